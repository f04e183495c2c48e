"""Repairs that no other file tests. `tests.benchmarks.mutations` names the test of each."""

import numpy as np
import pymc as pm
import statsmodels.api as sm

import pymc_robust as pmr
from pymc_robust.engine.repairs import Repair
from tests.benchmarks.mutations import MUTATIONS, ROOT
from tests.exact import as_fit, poisson_draws, poisson_model, standard_errors


def known_noise(X, y, shift=0.0):
    """A regression with a noise sd of 1, and draws whose mean is off by `shift` sds."""
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Flat("b", shape=X.shape[1]), 1, observed=y)
    z = np.random.default_rng(0).normal(size=(2000, X.shape[1]))
    root = np.linalg.cholesky(np.linalg.inv(X.T @ X))
    return model, as_fit({"b": np.linalg.lstsq(X, y)[0] + (z - z.mean(axis=0) + shift) @ root.T})


def test_the_error_of_the_draws_mean_is_not_magnified():
    """Four rows have most of the leverage, and that error would move all their steps one way."""
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    X, y = np.r_[[10] * 4, x[4:]][:, None], np.r_[[1] * 4, (y - x / 4)[4:]]
    model, fit = known_noise(X, y, shift=0.15)
    found = standard_errors(pmr.sandwich(fit, model=model))
    np.testing.assert_allclose(found, sm.OLS(y, X).fit(cov_type="HC2").bse, rtol=0.03)


def test_clusters_of_high_leverage_are_really_left_out():
    rng, cluster = np.random.default_rng(0), np.arange(80) // 10
    X = np.column_stack([np.ones(80), rng.normal(size=8)[cluster]])
    y = rng.poisson(np.exp(1 + X[:, 1] + rng.normal(size=8)[cluster]))
    best, *without = (
        sm.Poisson(y[rows], X[rows]).fit(disp=0).params
        for rows in (cluster >= 0, *(cluster != g for g in range(8)))
    )
    given = {"model": poisson_model(X, y), "design": pmr.Clustered(cluster), "at": "mle"}
    found = pmr.sandwich(poisson_draws(X, y, rng), **given)
    steps = without - best
    np.testing.assert_allclose(found["covariance"], steps.T @ steps, rtol=0.02)


def test_a_two_way_sum_that_cancels():
    """The table's rows and columns vary too little, so the two-way variance is negative."""
    y = 3 * np.random.default_rng(0).normal(size=(12, 12))
    y -= 0.6 * (y.mean(axis=0) + y.mean(axis=1, keepdims=True))
    (first, second), X = np.indices(y.shape).reshape(2, -1), np.ones((144, 1))
    model, fit = known_noise(X, y.ravel())
    found = pmr.sandwich(fit, model=model, design=pmr.Clustered(first, second))
    assert "cancellation" in found.attrs["repairs"]
    ols = sm.OLS(y.ravel(), X).fit()
    both, *each = sm.stats.sandwich_covariance.cov_cluster_2groups(ols, first, second)
    assert both < 0
    np.testing.assert_allclose(found["covariance"], np.mean(each), rtol=0.05)


def test_each_repair_has_a_mutation_and_each_mutation_applies():
    assert set(Repair) <= set(MUTATIONS)
    for name, mutation in MUTATIONS.items():
        assert (ROOT / "pymc_robust" / mutation.file).read_text().count(mutation.old) == 1, name
