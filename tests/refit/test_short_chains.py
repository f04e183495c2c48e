"""Many short chains: exact on an easy posterior, and declined on a hard one."""

import numpy as np
import pymc as pm
import pytest
import scipy

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.refit.short_chains import from_cold, from_draws
from tests import exact

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(200), RNG.normal(50, 10, 200)])
Y = X @ [1, 0.5] + RNG.normal(size=200)


def assert_exact(fit, weights):
    wanted = exact.linear_draws(X, Y, RNG, 40_000, weights).posterior
    columns = [*np.vstack(wanted["b"]).T, np.log(wanted["sigma"]).values.ravel()]
    for found, own in zip(fit.theta.T, columns, strict=True):
        assert found.std() == pytest.approx(own.std(), rel=0.05)
        assert scipy.stats.ks_2samp(found, own).statistic < 0.04


def test_a_regression_from_scattered_starts_and_then_under_weights():
    objective, rng = PyMCObjective(exact.linear_model(X, Y)), np.random.default_rng(1)
    assert_exact(pilot := from_cold(objective, rng, 6000), None)
    weights = rng.poisson(1, 200).astype(float)
    assert_exact(from_draws(objective, weights, pilot.theta, rng, 6000), weights)


def funnel():
    effects = pm.Normal("u", 0, pm.HalfNormal("tau", 5), shape=8)
    pm.Normal("y", effects, 10, observed=np.linspace(-10, 10, 8))


def two_modes():
    pm.Normal("y", pm.Normal("root") ** 2, 1, observed=np.linspace(3, 5, 50))


@pytest.mark.parametrize("build", [funnel, two_modes])
def test_a_hard_posterior_is_declined(build):
    with pm.Model() as model:
        build()
    assert from_cold(PyMCObjective(model), np.random.default_rng(0), 2000) is None
