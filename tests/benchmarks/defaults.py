"""The other methods at their defaults, on the inputs that are hardest for each.

Samplers make `DRAWS` draws, and their intervals use the quantiles that hold 95% at any number.
"""

from functools import cache

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr
from tests import exact
from tests.benchmarks.study import QUIET, Study, share

DRAWS = 200


def interval(draws):
    return np.quantile(draws, [0.025, 0.975], method="weibull")


def covers(draws, truth):
    low, high = interval(draws)
    return low < truth < high


@cache
def linear():
    return exact.linear_model(np.ones((5, 20)), np.zeros(5))


def wide_regression(rng, n):
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 19))])
    pm.set_data({"X": X, "outcome": X[:, 1] + rng.normal(size=n)}, linear())
    return linear()


def sigma_and_slope(fit):
    return {
        "σ": [covers(fit.posterior["sigma"], 1)],
        "a slope": [covers(fit.posterior["b"][..., 1], 1)],
    }


def bootstrap_sigma(rng):
    model = wide_regression(rng, 100)
    return sigma_and_slope(pmr.sample_bootstrap(DRAWS, model=model, random_seed=rng, **QUIET))


@cache
def bounded():
    with pm.Model() as model:
        y = pm.Data("outcome", np.zeros(100))
        pm.Normal("y", pm.HalfNormal("mean", 2), pm.HalfNormal("sigma", 2), observed=y)
    return model


def bootstrap_bound(rng):
    """The truth is half a standard error from the bound."""
    pm.set_data({"outcome": rng.normal(0.05, 1, 100)}, bounded())
    fit = pmr.sample_bootstrap(DRAWS, model=bounded(), random_seed=rng, **QUIET)
    return [covers(fit.posterior["mean"], 0.05)]


@cache
def median_model():
    with pm.Model() as model:
        line = pm.Data("X", np.ones((60, 2))) @ pm.Normal("b", 0, 10, shape=2)
        y = pm.Data("outcome", np.arange(60.0))
        pmr.Gibbs("y", pmr.losses.quantile(0.5), line, eta=15, observed=y)
    return model


def bootstrap_median(rng):
    """Half the samples have two equal groups, whose medians are not unique."""
    x = rng.normal(size=60) if rng.random() < 0.5 else np.arange(60.0) % 2
    pm.set_data({"X": np.c_[x**0, x], "outcome": x + rng.normal(size=60)}, median_model())
    fit = pmr.sample_bootstrap(DRAWS // 2, model=median_model(), random_seed=rng, **QUIET)
    return [covers(fit.posterior["b"][..., 1], 1)]


def martingale_sigma(rng):
    model = wide_regression(rng, 120)
    return sigma_and_slope(pmr.sample_martingale(DRAWS, model=model, random_seed=rng, **QUIET))


def density(rng):
    truth = scipy.stats.gamma(2)
    y = truth.rvs(200, random_state=rng)
    fit = pmr.sample_martingale_density(y, DRAWS, random_seed=rng).posterior
    targets = {"mean": truth.mean(), "sd": truth.std(), "median": truth.median()}
    return {name: [covers(fit[name], value)] for name, value in targets.items()}


@cache
def tempered():
    return pmr.temper(exact.linear_model(np.ones((5, 2)), np.zeros(5)), 0.03)


def tiny_eta(rng):
    X = np.column_stack([np.ones(400), rng.normal(size=400)])
    pm.set_data({"X": X, "outcome": (y := X[:, 1] + rng.normal(size=400))}, tempered())
    fit = exact.linear_draws(X, y, rng, weights=0.03)
    return sigma_and_slope(pmr.adjust(fit, model=tempered(), **QUIET))


CASES = {
    "Bootstrap, 20 coefficients in 100 rows": bootstrap_sigma,
    "Bootstrap, a mean near its bound": bootstrap_bound,
    "Bootstrap, median regression on 60 rows": bootstrap_median,
    "Martingale, 20 coefficients in 120 rows": martingale_sigma,
    "Martingale density, 200 Gamma(2) values": density,
    "`adjust` at η = 0.03": tiny_eta,
}
STUDIES = [Study("hard-inputs", "Method and data", CASES, 50, {"Covers": share})]
