"""Regressions with many coefficients, whose rows all have high leverage."""

import numpy as np
import statsmodels.api as sm

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from tests.exact import linear_fit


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
