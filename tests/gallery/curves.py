"""Shrinkage priors and nonlinear curves."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.interpolate import BSpline
from scipy.special import expit

import pymc_robust as pmr
from tests.gallery.catalogue import Case, counts, fanning, kind, named, persistent, shared


def _horseshoe(x, y, slab=False):
    with pm.Model() as model:
        tau, local = pm.HalfCauchy("tau", 0.1), pm.HalfCauchy("local", 1, shape=x.shape[1])
        scale = tau * local
        if slab:
            scale = scale / pt.sqrt(1 + scale**2 / pm.InverseGamma("slab", 2, 8))
        beta = pm.Deterministic("beta", pm.Normal("z", shape=x.shape[1]) * scale)
        mean = pm.Normal("a", 0, 2) + pm.Data("x", x) @ beta
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=pm.Data("outcome", y))
    return model


@kind("horseshoe", "noise that fans out")
def horseshoe(rng, wrong, form):
    x, beta = rng.normal(size=(100, 30)), np.r_[1.5, -1.4, 1, np.zeros(27)]
    model = _horseshoe(x, x @ beta + fanning(rng, x[:, 0], wrong))
    reported = named("beta", "sigma", first=lambda p: p["beta"][..., 0])
    return Case(model, reported, target_accept=0.95)


@kind("regularised horseshoe, 50 clusters", "noise that a cluster shares")
def clustered_horseshoe(rng, wrong, form):
    cluster, beta = np.repeat(np.arange(50), 8), np.r_[1.5, -1, 0.7, np.zeros(17)]
    x = np.column_stack([shared(rng, cluster, True) for _ in beta])
    model = _horseshoe(x, x @ beta + shared(rng, cluster, wrong), slab=True)
    reported = named(
        "sigma", strong=lambda p: p["beta"][..., :3], null=lambda p: p["beta"][..., 3:]
    )
    return Case(model, reported, pmr.Clustered(cluster), {"strong": beta[:3], "null": beta[3:]})


@kind("saturating channels", "noise that fans out")
def channels(rng, wrong, form):
    spend = rng.gamma(2, 0.5, (150, 3))
    parts = [3, 2, 1.5] * spend / (spend + [0.8, 1.5, 0.5])
    y = 1 + parts.sum(axis=1) + 0.4 * fanning(rng, spend[:, 0], wrong)
    with pm.Model() as model:
        x = pm.Data("spend", spend)
        top, half = pm.HalfNormal("top", 3, shape=3), pm.LogNormal("half", 0, 0.7, shape=3)
        each = top * x / (x + half)
        pm.Deterministic("totals", each.sum(axis=0))
        mean = pm.Deterministic("mean", pm.Normal("base", 0, 2) + each.sum(axis=1))
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=pm.Data("sales", y))
    truth = {"totals": parts.sum(axis=0), "mean": 1 + parts.sum(axis=1)}
    top = np.argsort(-spend[:, 0])[:15]
    truth["noisiest means"] = truth["mean"][top]
    reported = named("totals", "mean", "sigma") | {"noisiest means": lambda p: p["mean"][..., top]}
    return Case(model, reported, truth=truth)


@kind("marketing mix", "noise that persists")
def marketing(rng, wrong, form):
    spend = rng.gamma(1, 0.5, (163, 2)) * rng.binomial(1, 0.6, (163, 2))
    lagged = np.stack([spend[7 - lag : 163 - lag] for lag in range(8)])
    season = np.sin(2 * np.pi * np.arange(156) / 52)

    def response(decay, rate, top, lib):
        weights = decay ** np.arange(8)[:, None]
        return top * lib.tanh(rate * (lagged * (weights / weights.sum(0))[:, None]).sum(0) / 2)

    parts = response(np.array([0.5, 0.2]), [3, 1], [1, 1.5], np)
    mean = 2 + 0.3 * season + parts.sum(axis=1)
    y = mean + 0.2 * persistent(rng, 156, 0.6 * wrong)
    with pm.Model() as model:
        decay, rate = pm.Beta("decay", 1, 3, shape=2), pm.Gamma("rate", 3, 1, shape=2)
        each = response(decay, rate, pm.HalfNormal("top", 2, shape=2), pt)
        pm.Deterministic("totals", each.sum(axis=0))
        mean = pm.Normal("base", 0, 2) + pm.Normal("season", 0, 1) * season + each.sum(axis=1)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)
    truth = {"totals": parts.sum(axis=0)}
    return Case(model, named("totals", "decay", "sigma"), pmr.Serial(np.arange(156)), truth)


@kind("penalised spline", "uneven noise", ("centred", "non-centred"))
def spline(rng, wrong, form):
    x, grid = np.linspace(0, 1, 250), np.linspace(0.05, 0.95, 19)
    knots = np.r_[[0] * 3, np.linspace(0, 1, 11), [1] * 3]
    basis, at_grid = (BSpline.design_matrix(at, knots, 3).toarray() for at in (x, grid))
    true = np.cumsum(0.6 * rng.normal(size=13))
    y = basis @ true + 0.5 * fanning(rng, 0.15 + x**2, wrong)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", 1)
        if form == "centred":
            steps = pm.Normal("steps", 0, tau, shape=12)
        else:
            steps = tau * pm.Normal("z", shape=12)
        weights = pm.Normal("first", 0, 2) + pt.concatenate([[0], steps.cumsum()])
        pm.Deterministic("curve", at_grid @ weights)
        pm.Normal("y", basis @ weights, pm.HalfNormal("sigma", 1), observed=pm.Data("outcome", y))
    reported = named("curve", "sigma") | {"noisy end": lambda p: p["curve"][..., -4:]}
    return Case(model, reported, truth={"curve": at_grid @ true, "noisy end": at_grid[-4:] @ true})


@kind("dose and response", "noise that fans out")
def emax(rng, wrong, form):
    dose = np.repeat([0, 0.5, 1, 2, 4, 8.0], 20)
    y = 1 + 4 * dose / (dose + 5) + 0.6 * fanning(rng, 1 + dose, wrong)
    with pm.Model() as model:
        base, top = pm.Normal("base", 0, 3), pm.Normal("top", 0, 10)
        half = pm.LogNormal("half", 1, 1.5)
        pm.Deterministic("curve", base + top * dose[::20] / (dose[::20] + half))
        pm.Normal("y", base + top * dose / (dose + half), pm.HalfNormal("sigma", 1), observed=y)
    return Case(model, named("curve", "half", "top"))


@kind("logistic growth", "overdispersed counts")
def growth(rng, wrong, form):
    t = np.linspace(0, 10, 120)
    y = counts(rng, 80 * expit(0.7 * (t - 8)), wrong, 6)
    with pm.Model() as model:
        top, rate = pm.LogNormal("top", 4, 1), pm.LogNormal("rate", 0, 1)
        curve = pm.Deterministic(
            "curve", top * pm.math.sigmoid(rate * (t - pm.Normal("mid", 6, 4)))
        )
        pm.Poisson("y", curve, observed=y)
    return Case(model, named("curve", "top", "rate"))


@kind("ODE, an epidemic", "overdispersed counts")
def epidemic(rng, wrong, form):
    def step(well, ill, spread, recovery):
        return well - 0.5 * spread * well * ill, ill + 0.5 * (spread * well - recovery) * ill

    state, path = (0.99, 0.01), []
    for _ in range(60):
        state = step(*state, 0.8, 0.25)
        path.append(state[1])
    y = counts(rng, 300 * np.array(path), wrong, 10)
    with pm.Model() as model:
        spread, recovery = pm.LogNormal("spread", -0.5, 0.3), pm.LogNormal("recovery", -1.3, 0.3)
        first = pm.Beta("first", 2, 150)
        _, ill = pytensor.scan(
            step,
            outputs_info=[1 - first, first],
            non_sequences=[spread, recovery],
            n_steps=60,
            return_updates=False,
        )
        pm.Deterministic("R0", spread / recovery)
        pm.Poisson("y", pm.Deterministic("curve", 300 * ill), observed=y)
    return Case(model, named("R0", "curve"))


@kind("change point", "overdispersed counts")
def change_point(rng, wrong, form):
    t = np.arange(110.0)
    y = counts(rng, 6 - 4 * expit((t - 40) / 2), wrong, 4)
    with pm.Model() as model:
        when, rates = pm.Normal("when", 50, 15), pm.Exponential("rates", 0.3, shape=2)
        after = pm.math.sigmoid((t - when) / 2)
        pm.Poisson("y", rates[0] * (1 - after) + rates[1] * after, observed=y)
    return Case(model, named("when", "rates"))


@kind("constrained by a Potential", "noise that fans out")
def constrained(rng, wrong, form):
    x = rng.normal(size=(150, 2))
    y = x @ [0.6, 0.45] + fanning(rng, x[:, 0], wrong)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2, shape=2)
        pm.Potential("order", pt.switch(b[0] > b[1], 0, -np.inf))
        pm.Normal("y", x @ b, pm.HalfNormal("sigma", 2), observed=y)
    model.set_initval(b, [0.7, 0.3])
    return Case(model, named("b", gap=lambda p: p["b"][..., 0] - p["b"][..., 1]), likelihood=["y"])
