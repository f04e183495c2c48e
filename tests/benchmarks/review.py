"""Edges, bagged model choice and the ρ-posterior, against the truth.

python -m tests.benchmarks.review edges choice rho
"""

import sys
import warnings
from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import scipy
import xarray as xr

import pymc_robust as pmr
from tests.backends.test_draws import regression
from tests.engine.test_edges import edge_draws, edge_model
from tests.exact import sd

SAMPLES = 1000


def edges():
    """100 rows from an edge at 0, with exact draws. The model's density there is 1."""
    model = edge_model(np.arange(100.0))
    for density in (0.3, 1, 3):
        held = []
        for seed in range(SAMPLES):
            rng = np.random.default_rng([seed, round(10 * density)])
            pm.set_data({"outcome": (y := rng.exponential(1 / density, 100))}, model)
            robust = pmr.adjust(edge_draws(y, rng, 400), model=model, cores=1, progressbar=False)
            row = pmr.summary(robust, ci_prob=0.95).loc["edge"]
            held.append([row.plain_lower < 0 < row.plain_upper, row.lower < 0 < row.upper])
        print(density, "plain, adjusted:", np.mean(held, axis=0), flush=True)


def left_out(x, y):
    """The exact leave-one-out scores of a normal regression on x, under flat priors."""
    X = np.column_stack([x**0, x])
    leverage, errors = (X * np.linalg.pinv(X).T).sum(axis=1), y - X @ np.linalg.lstsq(X, y)[0]
    dof, gaps = len(y) - 3, errors / (1 - leverage)
    scale = np.sqrt((errors @ errors - errors * gaps) / dof / (1 - leverage))
    return scipy.stats.t.logpdf(gaps, dof, 0, scale)


def choice():
    """y = x₁ + x₂ + e in 1000 rows, and two models that each have one predictor."""
    template = az.loo(regression()[1], pointwise=True)
    template = replace(template, n_data_points=1000, pareto_k=None)
    for clusters in (None, np.arange(1000) * 30 // 1000):
        found = []
        for seed in range(SAMPLES):
            rng = np.random.default_rng(seed)
            parts = rng.normal(size=(3, 1000))
            parts += 0 if clusters is None else rng.normal(size=(3, 30))[:, clusters]
            own = {
                name: left_out(x, parts.sum(axis=0)) for name, x in zip("ab", parts, strict=False)
            }
            scores = {
                n: replace(template, elpd=x.sum(), elpd_i=xr.DataArray(x)) for n, x in own.items()
            }
            table = pmr.compare(
                scores, design=None if clusters is None else pmr.Clustered(clusters)
            )
            gaps = own["a"] - own["b"]
            sure = scipy.special.expit(abs(gaps.sum())) > 0.95, table["weight"].max() > 0.95
            found.append([*sure, 1000 * scipy.stats.sem(gaps), table["dse"].max(), gaps.sum()])
        means, true = np.mean(found, axis=0), np.std(found, axis=0)[-1]
        print("beyond .95 (plain, bagged):", means[:2], "dse over the true sd:", means[2:4] / true)


def rho():
    """The sd on clean normal data, over the ordinary posterior's, in 10 samples of 200 rows."""
    ratios = []
    for seed in range(10):
        y = np.random.default_rng(seed).normal(size=200)
        with pm.Model():
            pm.Normal("y", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 10), observed=y)
            fit = pmr.sample_rho(2000, random_seed=seed, progressbar=False)
        ordinary = y.std(ddof=1) / np.sqrt([197, 2 * 196])
        ratios.append([sd(fit, "mu"), sd(fit, "sigma")] / ordinary)
    print("mean, least, greatest:", *(f(ratios, axis=0) for f in (np.mean, np.min, np.max)))
    with pm.Model():
        pm.Uniform(
            "y", 0, pm.LogNormal("top", 0, 2), observed=np.r_[np.arange(1, 199) / 198, 100, 100]
        )
        drawn = pmr.sample_rho(4000, random_seed=0, progressbar=False).posterior["top"]
    print("The uniform's top:", drawn.quantile([0.025, 0.5, 0.975]).values)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for study in sys.argv[1:]:
        globals()[study]()
