"""The coverage of `average`."""

from functools import partial

import numpy as np
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from tests.benchmarks.study import HELD, Study, held_by
from tests.exact import (
    as_fit,
    independence_draws,
    linear_draws,
    linear_model,
    logit_model,
)
from tests.situations import swapped

DRAWS = 1000
FIRM = np.repeat(np.arange(40), 10)
LINKS = {"linear": lambda v: v, "logit": scipy.special.expit}


def logit_draws(X, y, rng, draws):
    """The slopes are steep, so the sampler starts from the likelihood's maximum."""
    best = sm.Logit(y, X).fit(disp=False)

    def logp(b):
        return -np.logaddexp(0, (1 - 2 * y) * (b @ X.T)).sum(axis=1)

    return as_fit({"b": independence_draws(logp, best.params, best.cov_params(), rng, draws)})


FITS = {
    "linear": (linear_model, linear_draws),
    "logit": (logit_model, logit_draws),
}


def average(family, design, rng):
    """400 rows of 1 + x + t(1 + 2x). In clusters, each shares half of x and of any noise."""
    (nodes, weights), link = np.polynomial.hermite_e.hermegauss(80), LINKS[family]
    truth = np.average(link(2 + 3 * nodes) - link(1 + nodes), weights=weights)
    x, noise = rng.normal(size=(2, 400))
    if design:
        x, noise = ([x, noise] + rng.normal(size=(2, 40))[:, FIRM]) / np.sqrt(2)
    t = rng.integers(2, size=400)
    X, line = np.column_stack([x**0, x, t, t * x]), 1 + x + t * (1 + 2 * x)
    y = line + noise if family == "linear" else 1 * (scipy.special.ndtr(noise) < link(line))
    fit = FITS[family][1](X, y, rng, DRAWS)
    b = fit.posterior["b"].values[..., None, :]
    control = b[..., 0] + b[..., 1] * x
    effects = link(control + b[..., 2] + b[..., 3] * x) - link(control)
    effects = xr.DataArray(effects, dims=["chain", "draw", "row"], name="effect")
    model = swapped(FITS[family][0], X=X, outcome=y)
    return held_by(pmr.average(fit, effects, design=design, model=model), truth, "effect")


CASES = {
    f"{family.capitalize()}, {units}": partial(average, family, design)
    for family in LINKS
    for units, design in {"400 rows": None, "40 clusters": pmr.Clustered(FIRM)}.items()
}
STUDIES = [Study("averages", "Average effect", CASES, 300, HELD)]
