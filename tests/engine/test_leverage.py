"""Rows of high leverage: in wide regressions, and where one row informs a direction."""

import numpy as np
import statsmodels.api as sm

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.model.fit import Fit
from tests.exact import linear_fit, poisson_model


def test_they_have_hc3_less_its_bias_from_a_few_passes(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(700), rng.normal(size=(700, 119))])
    y = np.abs(X[:, 1]) * rng.normal(size=700)
    model, fit = linear_fit(X, y, draws=4000)
    passes, scores = [], PyMCObjective.scores
    monkeypatch.setattr(PyMCObjective, "scores", lambda *x: passes.append(1) or scores(*x))
    found = np.sqrt(np.diag(pmr.adjust(fit, model=model)["adjustment"]["covariance"]))[:-1]
    rows, leverage = np.linalg.pinv(X), np.diag(X @ np.linalg.pinv(X))
    bias = rows**2 @ (1 / (1 - leverage)) / (rows**2).sum(axis=1)
    np.testing.assert_allclose(found, sm.OLS(y, X).fit().HC3_se / np.sqrt(bias), rtol=0.03)
    assert len(passes) < 30


def test_no_seed_hides_the_direction_of_one_small_count():
    """The last coefficient has one row, whose simulated counts are mostly 0 or 1."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(200), rng.normal(0, 0.2, (200, 8)), np.arange(200) == 0])
    sds = np.append(np.sqrt(np.diag(np.linalg.inv(X.T @ X)))[:-1], 0.5)
    objective = PyMCObjective(poisson_model(X, rng.poisson(1, 200)))
    fit = Fit.of_chains(objective, rng.normal(0, sds, (1, 400, 10)))
    for seed in range(30):
        assert Covariances.of(fit, np.random.default_rng(seed)).components.shape[1] == 10
