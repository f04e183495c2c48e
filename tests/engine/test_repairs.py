"""Repairs that no other file tests. `tests.benchmarks.mutations` names the test of each."""

import numpy as np
import pymc as pm
import statsmodels.api as sm

import pymc_robust as pmr
from pymc_robust.engine.repairs import Repair
from tests.benchmarks.mutations import MUTATIONS, ROOT
from tests.exact import as_fit, standard_errors


def known_noise(X, y, shift=0.0):
    """A regression with a noise sd of 1, and draws whose mean is off by `shift` sds."""
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Flat("b", shape=X.shape[1]), 1, observed=y)
    z = np.random.default_rng(0).normal(size=(2000, X.shape[1]))
    root = np.linalg.cholesky(np.linalg.inv(X.T @ X))
    return model, as_fit({"b": np.linalg.lstsq(X, y)[0] + (z - z.mean(axis=0) + shift) @ root.T})


def test_the_error_of_the_draws_mean_is_not_magnified():
    """The first row's leverage is 0.8, so its step has four times that error."""
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    x[0] = 20
    X = x[:, None]
    exact, off = (
        standard_errors(pmr.sandwich(fit, model=model))
        for model, fit in (known_noise(X, y), known_noise(X, y, 0.15))
    )
    np.testing.assert_allclose(off, exact, rtol=0.01)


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
