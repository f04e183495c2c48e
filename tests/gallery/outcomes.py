"""Outcomes that are censored, ordered, mixed or missing, and predictors with error."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import expit

import pymc_robust as pmr
from tests.gallery.catalogue import Case, counts, fanning, kind, named, shared


@kind("piecewise hazards", "frailty that a clinic shares")
def hazards(rng, wrong, form):
    clinic = np.repeat(np.arange(40), 4)
    x = clinic % 2
    rate = 0.12 * np.exp(0.5 * x + wrong * rng.normal(size=40)[clinic])
    death, leaving = rng.exponential(1 / rate), rng.exponential(8, 160)
    edges, time = np.arange(0, 24, 2.0), np.minimum(death, leaving)
    exposure = (time[:, None] - edges).clip(0, 2)
    who, when = np.nonzero(exposure)
    died = (death < leaving)[who] & (time[who] < edges[when] + 2)
    with pm.Model() as model:
        hazard, b = pm.Gamma("hazard", 0.1, 0.1, shape=12), pm.Normal("b", 0, 2)
        pm.Deterministic("survival", pt.exp(-2 * hazard.cumsum()[:6]))
        mean = exposure[who, when] * hazard[when] * pt.exp(b * x[who])
        pm.Poisson("y", mean, observed=died.astype(int))
    return Case(model, named("survival", "b"), pmr.Clustered(clinic[who]))


@kind("censored Weibull", "frailty that a clinic shares")
def weibull(rng, wrong, form):
    clinic = np.repeat(np.arange(40), 8)
    x = clinic % 2
    time = np.exp(1 + 0.4 * x + 0.6 * wrong * rng.normal(size=40)[clinic]) * rng.weibull(1.5, 320)
    with pm.Model() as model:
        shape, b = pm.Gamma("shape", 2, 1), pm.Normal("b", 0, 2, shape=2)
        pm.Deterministic("survival", pt.exp(-((3 / pt.exp(b.cumsum())) ** shape)))
        times = pm.Weibull.dist(shape, pt.exp(b[0] + b[1] * x))
        pm.Censored("y", times, lower=None, upper=5, observed=np.minimum(time, 5))
    return Case(model, named("survival", "b", "shape"), pmr.Clustered(clinic))


@kind("ordinal", "a leaning that a rater shares")
def ordinal(rng, wrong, form):
    rater = np.repeat(np.arange(40), 10)
    x = shared(rng, rater, True)
    latent = 0.8 * x + 1.5 * wrong * rng.normal(size=40)[rater] + rng.logistic(size=400)
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", [-2, -1, 1, 2], 2, transform=ordered)
        y = np.digitize(latent, [-2, -0.5, 0.7, 2.5])
        pm.OrderedLogistic("y", pm.Normal("b", 0, 2) * x, cuts, observed=y, compute_p=False)
        pm.Deterministic("top", pt.sigmoid(-cuts[-1]))
    return Case(model, named("b", "cuts", "top"), pmr.Clustered(rater))


@kind("mixture with a spare component", "skewed components")
def mixture(rng, wrong, form):
    # The sizes and the two humps are those of Old Faithful's waiting times.
    noise = (rng.gamma(4, size=272) - 4) / 2 if wrong else rng.normal(size=272)
    y = np.where(rng.random(272) < 0.36, 54.5, 80) + 5.9 * noise
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        means = pm.Normal("means", [55, 80, 100], [5, 5, 10], transform=ordered)
        shares, sd = pm.Dirichlet("shares", [2, 2, 0.5]), pm.LogNormal("sd", 1.8, 0.3, shape=3)
        pm.NormalMixture("y", shares, means, sd, observed=y)
    # A jittered chain can start, and stay, in the mode whose spare component is the middle one.
    unjittered = {"compile_kwargs": {"jitter_rvs": set()}}
    return Case(model, named("means", "shares"), target_accept=0.95, sampling=unjittered)


@kind("zero-inflated counts", "overdispersed counts")
def zero_inflated(rng, wrong, form):
    x = rng.normal(size=300)
    y = counts(rng, np.exp(1.2 + 0.4 * x), wrong) * (rng.random(300) < 0.7)
    with pm.Model() as model:
        b, share = pm.Normal("b", 0, 2, shape=2), pm.Beta("share", 1, 1)
        pm.Deterministic("mean", share * pt.exp(b[0]))
        pm.ZeroInflatedPoisson("y", share, pt.exp(b[0] + b[1] * x), observed=y)
    return Case(model, named("b", "share", "mean"))


@kind("measurement error", "noise that fans out")
def measurement_error(rng, wrong, form):
    x = rng.normal(size=150)
    y = 1 + 0.8 * x + 0.7 * fanning(rng, x, wrong)
    with pm.Model(coords={"row": np.arange(150)}) as model:
        true = pm.Normal("x", pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 2), dims="row")
        pm.Normal("seen", true, 0.4, observed=rng.normal(x, 0.4), dims="row")
        mean = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * true
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y, dims="row")
    return Case(model, named("a", "b", "sigma", "x"), pmr.Independent(), truth={"x": x})


@kind("imputed predictor", "noise that fans out")
def imputation(rng, wrong, form):
    x = rng.normal(size=200)
    y, missing = 1 + 0.8 * x + 0.7 * fanning(rng, x, wrong), rng.random(200) < 0.2
    with pm.Model(coords={"row": np.arange(200)}) as model:
        mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 2)
        filled = pm.Normal("x", mu, tau, observed=np.where(missing, np.nan, x), dims="row")
        mean = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * filled
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y, dims="row")
    return Case(model, named("a", "b", "sigma", "mu"))


@kind("mediation", "noise that fans out")
def mediation(rng, wrong, form):
    x = rng.normal(size=200)
    m = 0.3 * x + fanning(rng, x, wrong)
    y = 0.2 * x + 0.3 * m + fanning(rng, m, wrong)
    with pm.Model(coords={"row": np.arange(200)}) as model:
        a, b, c = (pm.Normal(name, 0, 2) for name in "abc")
        sd = pm.HalfNormal("sd", 2, shape=2)
        pm.Normal("m", a * x, sd[0], observed=m, dims="row")
        pm.Normal("y", c * x + b * m, sd[1], observed=y, dims="row")
        pm.Deterministic("indirect", a * b)
    return Case(model, named("indirect", "c", total=lambda p: p["indirect"] + p["c"]))


@kind("choice among three", "tastes that a person keeps")
def choice(rng, wrong, form):
    person, price = np.repeat(np.arange(60), 8), rng.normal(size=(480, 3))
    taste = 1.2 * wrong * rng.normal(size=(60, 3))[person]
    y = ([0, 0.5, -0.3] + taste - price + rng.gumbel(size=(480, 3))).argmax(axis=1)
    with pm.Model() as model:
        brand, b = pm.ZeroSumNormal("brand", 2, shape=3), pm.Normal("b", 0, 2)
        pm.Deterministic("shares", pt.special.softmax(brand))
        pm.Deterministic("worth", -brand / b)
        pm.Categorical("y", logit_p=brand + b * price, observed=y)
    return Case(model, named("shares", "worth", "b"), pmr.Clustered(person))


@kind("occupancy", "detection that varies by site")
def occupancy(rng, wrong, form):
    x = rng.normal(size=200)
    detection = expit(-1 + 1.2 * wrong * rng.normal(size=200))
    y = rng.binomial(4, detection) * (rng.random(200) < expit(0.5 + x))
    with pm.Model() as model:
        b, p = pm.Normal("b", 0, 1.5, shape=2), pm.Beta("p", 1, 1)
        pm.ZeroInflatedBinomial("y", pt.sigmoid(b[0] + b[1] * x), 4, p, observed=y)

    def occupied(p):
        return expit(p["b"][..., 0] + p["b"][..., 1] * xr.DataArray(x, dims="site")).mean("site")

    return Case(model, named("p", "b", occupied=occupied))
