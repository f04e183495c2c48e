"""The choice between two wrong models, and the ρ-posterior on clean data."""

from dataclasses import replace
from functools import cache, partial

import arviz as az
import numpy as np
import pymc as pm
import scipy
import xarray as xr

import pymc_robust as pmr
from tests.backends.test_draws import regression
from tests.benchmarks.study import Study, each, mean, share, span
from tests.exact import sd


def left_out(x, y):
    """The exact leave-one-out scores of a normal regression on x, under flat priors."""
    X = np.column_stack([x**0, x])
    leverage, errors = (X * np.linalg.pinv(X).T).sum(axis=1), y - X @ np.linalg.lstsq(X, y)[0]
    dof, gaps = len(y) - 3, errors / (1 - leverage)
    scale = np.sqrt((errors @ errors - errors * gaps) / dof / (1 - leverage))
    return scipy.stats.t.logpdf(gaps, dof, 0, scale)


@cache
def template():
    return replace(az.loo(regression()[1], pointwise=True), n_data_points=1000, pareto_k=None)


def choice(clusters, rng):
    """y = x₁ + x₂ + e in 1000 rows, and two models that each have one predictor."""
    parts = rng.normal(size=(3, 1000))
    parts += 0 if clusters is None else rng.normal(size=(3, 30))[:, clusters]
    own = {name: left_out(x, parts.sum(axis=0)) for name, x in zip("ab", parts, strict=False)}
    scores = {n: replace(template(), elpd=x.sum(), elpd_i=xr.DataArray(x)) for n, x in own.items()}
    table = pmr.compare(scores, design=None if clusters is None else pmr.Clustered(clusters))
    total, error = (gaps := own["a"] - own["b"]).sum(), 1000 * scipy.stats.sem(gaps)
    sure = [scipy.special.expit(abs(total)) > 0.95, table["weight"].max() > 0.95]
    return [sure, [error, total], [table["dse"].max(), total]]


def over_true_sd(values):
    errors, totals = np.transpose(values)
    return mean(errors / totals.std())


def rho(rng):
    """The sds on 200 clean normal rows, over the ordinary posterior's."""
    with pm.Model():
        y = rng.normal(size=200)
        pm.Normal("y", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 10), observed=y)
        fit = pmr.sample_rho(2000, random_seed=rng, progressbar=False)
    return ([sd(fit, "mu"), sd(fit, "sigma")] / (y.std(ddof=1) / np.sqrt([197, 2 * 196]))).tolist()


CHOICES = {
    "Independent rows": partial(choice, None),
    "30 clusters": partial(choice, np.arange(1000) * 30 // 1000),
}
COLUMNS = {"A weight above .95: pseudo-BMA, `compare`": each(share)}
COLUMNS |= dict.fromkeys(["`dse` over the true sd: by rows", "By the design"], over_true_sd)
STUDIES = [
    Study("compare", "Data", CHOICES, 500, COLUMNS),
    Study(
        "rho",
        "sd over the ordinary posterior's",
        {"200 normal rows": rho},
        5,
        {"Mean": span, "σ": span},
    ),
]
