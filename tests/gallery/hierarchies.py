"""Multilevel models, each centred and non-centred."""

from dataclasses import replace

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import pymc_robust as pmr
from tests.gallery.catalogue import FORMS, Case, counts, fanning, kind, named


def effects(name, mean, scale, count, form):
    """Normal effects, in either form."""
    if form == "centred":
        return pm.Normal(name, mean, scale, shape=count)
    return pm.Deterministic(name, mean + scale * pm.Normal(f"{name}_z", shape=count))


def grouped(rng, wrong, groups, size):
    """Rows in groups with their own intercepts, and if wrong their own slopes; and the truth."""
    g, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    means, slopes = 1 + rng.normal(size=groups), 0.5 + 0.6 * wrong * rng.normal(size=groups)
    y = means[g] + slopes[g] * x + rng.normal(size=len(g))
    return pd.DataFrame({"y": y, "x": x, "g": g}), {"x": 0.5, "group means": means}


def _bambi_default(rng, wrong, form, groups, size):
    data, truth = grouped(rng, wrong, groups, size)
    model = bmb.Model("y ~ x + (1|g)", data, noncentered=form != "centred")
    reported = named("x", "Intercept", "1|g_sigma", "sigma")
    reported["group means"] = lambda p: p["Intercept"] + p["1|g"]
    return Case(model, reported, pmr.Clustered(data.g), truth)


@kind("Bambi, 8 groups", "a missing random slope", FORMS)
def bambi_few(rng, wrong, form):
    # The intercept mixes slowly and has heavy tails, so its interval needs more draws.
    return replace(_bambi_default(rng, wrong, form, 8, 60), sampling={"draws": 4000})


@kind("Bambi, 30 groups", "a missing random slope", FORMS)
def bambi_many(rng, wrong, form):
    return _bambi_default(rng, wrong, form, 30, 20)


@kind("Bambi logit, crossed", "a missing slope by subject", FORMS)
def bambi_crossed(rng, wrong, form):
    subject, item = (a.ravel() for a in np.indices((40, 16)))
    x, slopes = rng.normal(size=640), 0.7 + wrong * rng.normal(size=40)
    subjects, items = rng.normal(size=40), rng.normal(size=16)
    logit = subjects[subject] + items[item] + slopes[subject] * x
    data = pd.DataFrame({"y": rng.binomial(1, expit(logit)), "x": x, "s": subject, "i": item})
    model = bmb.Model(
        "y ~ x + (1|s) + (1|i)", data, family="bernoulli", noncentered=form != "centred"
    )
    reported = named("x", "1|s_sigma", "1|i_sigma", items=lambda p: p["Intercept"] + p["1|i"])
    return Case(model, reported, pmr.Clustered(subject), {"items": items})


@kind("eight schools", "errors twice as large as stated", FORMS)
def eight_schools(rng, wrong, form):
    sd = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
    true = rng.normal(8, 5, 8)
    y = true + (1 + wrong) * sd * rng.normal(size=8)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 10), pm.Gamma("tau", 3, 0.5)
        pm.Normal("y", effects("theta", mu, tau, 8, form), sd, observed=y)
    return Case(model, named("mu", "tau", "theta"), truth={"theta": true}, target_accept=0.95)


@kind("radon, LKJ slopes", "noise that depends on the floor", FORMS)
def radon(rng, wrong, form):
    county = np.repeat(np.arange(60), rng.integers(4, 25, 60))
    floor = rng.binomial(1, 0.3, len(county))
    own = rng.normal(size=(60, 2)) * [0.35, 0.45] + [1.5, -0.6]
    y = own[county, 0] + own[county, 1] * floor + 0.7 * fanning(rng, 0.5 + floor, wrong)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        mu = pm.Normal("mu", 0, 5, shape=2)
        if form == "centred":
            ab = pm.MvNormal("ab", mu, chol=chol, shape=(60, 2))
        else:
            ab = pm.Deterministic("ab", mu + pm.Normal("z", shape=(60, 2)) @ chol.T)
        mean = ab[county, 0] + ab[county, 1] * floor
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=y)
    reported = named("mu", "chol_stds", "ab", "sigma")
    return Case(model, reported, pmr.Clustered(county), {"ab": own.ravel()})


@kind("pooled conditions", "subjects differ in each condition", FORMS)
def conditions(rng, wrong, form):
    subject, condition, _ = (a.ravel() for a in np.indices((30, 6, 8)))
    means = rng.normal(size=6)
    y = means[condition] + wrong * rng.normal(size=(30, 6))[subject, condition]
    with pm.Model() as model:
        level = effects("level", pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 2), 6, form)
        observed = pm.Data("outcome", y + rng.normal(size=len(y)))
        pm.Normal("y", level[condition], pm.HalfNormal("sigma", 2), observed=observed)
    reported = named("tau", "sigma", contrasts=lambda p: p["level"][..., 1:] - p["level"][..., 0])
    return Case(model, reported, pmr.Clustered(subject), {"contrasts": means[1:] - means[0]})


@kind("sports league", "overdispersed scores", FORMS)
def league(rng, wrong, form):
    home, away = np.nonzero(1 - np.eye(14))
    attack, defence = rng.normal(0, 0.3, (2, 14))
    rates = np.exp(2 + np.array([0.2 + attack[home] - defence[away], attack[away] - defence[home]]))
    scores = counts(rng, rates, wrong, 4)
    with pm.Model(coords={"match": np.arange(len(home))}) as model:
        base, advantage = pm.Normal("base", 2, 1), pm.Normal("advantage", 0, 1)
        a, d = (effects(n, 0, pm.HalfNormal(f"sd_{n}", 1), 14, form) for n in ("a", "d"))
        a, d = pm.Deterministic("attack", a - a.mean()), pm.Deterministic("defence", d - d.mean())
        means = base + advantage + a[home] - d[away], base + a[away] - d[home]
        for side, mean, seen in zip(("home", "away"), means, scores, strict=True):
            seen = pm.Data(f"{side}_seen", seen, dims="match")
            pm.Poisson(side, pm.math.exp(mean), observed=seen, dims="match")
    truth = {"attack": attack - attack.mean(), "defence": defence - defence.mean()}
    return Case(model, named("attack", "defence", "advantage", "sd_a"), pmr.Independent(), truth)


@kind("IRT, two parameters", "a second ability", FORMS)
def irt(rng, wrong, form):
    ability, second = rng.normal(size=(2, 150, 1))
    truth = {"discrimination": rng.lognormal(0, 0.3, 12), "difficulty": rng.normal(size=12)}
    logit = truth["discrimination"] * (ability - truth["difficulty"])
    y = rng.binomial(1, expit(logit + 1.5 * wrong * second * (np.arange(12) < 4)))
    with pm.Model(coords={"person": np.arange(150), "item": np.arange(12)}) as model:
        theta = pm.Normal("ability", dims="person")
        slope = pm.LogNormal("discrimination", 0, 0.5, dims="item")
        difficulty = effects("difficulty", 0, pm.HalfNormal("tau", 2), 12, form)
        logit = slope * (theta[:, None] - difficulty)
        pm.Bernoulli("y", logit_p=logit, observed=y, dims=("person", "item"))
    reported = named("difficulty", "discrimination", "ability")
    return Case(model, reported, pmr.Independent("person"), truth | {"ability": ability.ravel()})


@kind("meta-analysis", "heavy-tailed study effects", FORMS)
def meta_analysis(rng, wrong, form):
    sd, dose = rng.uniform(0.1, 0.3, 40), rng.normal(size=40)
    true = 0.3 + 0.2 * dose + 0.4 * (rng.standard_t(3, 40) if wrong else rng.normal(size=40))
    with pm.Model() as model:
        mean = pm.Normal("mu", 0, 1) + pm.Normal("b", 0, 1) * dose
        study = effects("study", mean, pm.HalfNormal("tau", 1), 40, form)
        pm.Normal("y", study, sd, observed=rng.normal(true, sd))
    return Case(model, named("mu", "b", "tau", "study"), truth={"study": true})


@kind("nested Poisson", "overdispersed counts", FORMS)
def nested(rng, wrong, form):
    ward = np.repeat(np.arange(60), 8)
    hospital, x = np.arange(60) // 3, rng.normal(size=480)
    level = rng.normal(1.5, 0.5, 20)[hospital] + rng.normal(0, 0.4, 60)
    y = counts(rng, np.exp(level[ward] + 0.3 * x), wrong)
    with pm.Model() as model:
        top = effects("hospital", pm.Normal("mu", 0, 2), pm.HalfNormal("sd_hospital", 1), 20, form)
        low = effects("ward", top[hospital], pm.HalfNormal("sd_ward", 1), 60, form)
        pm.Poisson("y", pm.math.exp(low[ward] + pm.Normal("b", 0, 1) * x), observed=y)
    reported = named("b", "mu", "sd_ward", rates=lambda p: np.exp(p["ward"]))
    return Case(model, reported, pmr.Clustered(hospital[ward]), {"rates": np.exp(level)})
