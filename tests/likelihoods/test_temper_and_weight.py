import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from tests import exact
from tests.families import FAMILIES

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(80), RNG.normal(size=80)])
Y = X[:, 1] * (1 + RNG.normal(size=80))
COUNTS = RNG.integers(4, size=80)
SOME = [
    "normal",
    "ordinal",
    "lkj",
    "potential",
    "two_outcomes",
    "missing_counts",
    "missing_censored",
    "named_dims",
    "autoregression",
]


@pytest.mark.parametrize("name", SOME)
def test_only_the_data_terms_are_multiplied(name):
    model = FAMILIES[name]()
    plain = PyMCObjective(model)
    theta, weights = plain.start + 0.1, np.arange(60) % 3
    terms, prior = plain.terms(theta)
    changed = PyMCObjective(pmr.temper(pmr.weight(pmr.temper(model, 0.5), frequency=weights), 0.5))
    by_term = np.concatenate([weights[block.present] for block in plain.rows.blocks])
    np.testing.assert_allclose(changed.terms(theta)[0], 0.25 * by_term * terms, equal_nan=False)
    assert changed.terms(theta)[1] == pytest.approx(prior)
    assert changed.eta == 0.25
    np.testing.assert_array_equal(changed.start, plain.start)
    np.testing.assert_array_equal(PyMCObjective(model).terms(theta)[0], terms)


def test_eta_can_be_data():
    model = exact.linear_model(X, Y)
    with pm.Model():
        eta = pm.Data("eta", 0.5)
    tempered = pmr.temper(model, eta)
    pm.set_data({"eta": 0.1}, tempered)
    expected = 0.1 * scipy.stats.norm.logpdf(Y)
    np.testing.assert_allclose(PyMCObjective(tempered).terms(np.zeros(3))[0], expected)
    assert "eta" not in model.named_vars
    pm.set_data({"eta": -1.0}, tempered)
    with pytest.raises(pmr.Refusal, match="`eta` must be finite and not negative"):
        PyMCObjective(tempered)


@pytest.mark.parametrize("eta", [-1, np.nan, np.inf, [0.5, 0.5], "half", None])
def test_a_bad_eta_is_refused(eta):
    with pytest.raises((ValueError, TypeError), match="`eta`"):
        pmr.temper(exact.linear_model(X, Y), eta)


def sandwiches(weights, keyword, rows, design=None, same=None):
    weighted = pmr.weight(exact.linear_model(X, Y), **{keyword: weights})
    fit = exact.linear_draws(X[rows], Y[rows], np.random.default_rng(0))
    plain = exact.linear_model(X[rows], Y[rows])
    return [
        pmr.sandwich(fit, model=model, design=own)["covariance"]
        for model, own in ((weighted, design), (plain, same))
    ]


@pytest.mark.parametrize(
    "make", [lambda _: None, pmr.Clustered, lambda g: pmr.Survey(strata=g % 2)]
)
def test_a_frequency_is_a_repeated_row(make):
    rows, group = np.repeat(np.arange(80), COUNTS), np.arange(80) // 5
    first, second = sandwiches(pd.Series(COUNTS), "frequency", rows, make(group), make(group[rows]))
    np.testing.assert_allclose(first, second, rtol=1e-3, equal_nan=False)


def test_a_weight_of_0_is_a_deleted_row():
    first, second = sandwiches(7.0 * (COUNTS > 0), "sampling", COUNTS > 0)
    np.testing.assert_allclose(first, second, rtol=1e-3, equal_nan=False)


def test_a_weight_of_0_deletes_an_impossible_row():
    with pm.Model() as model:
        pm.Gamma("y", 2, pm.HalfNormal("rate"), observed=[1, 2, -9, 3])
    objective = PyMCObjective(pmr.weight(model, frequency=[1, 1, 0, 1]))
    terms, gradient = objective.gradient(np.zeros(1))
    assert terms[2] == 0
    assert gradient == pytest.approx([0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sampling": np.r_[1, -1, np.ones(78)]}, r"`y` \(rows 1\) are negative"),
        ({"sampling": np.r_[1, np.nan, np.ones(78)]}, r"1 missing sampling weights \(rows 1\)"),
        ({"sampling": np.ones(79)}, "length 79"),
        ({"sampling": np.zeros(80)}, "all 0"),
        ({"frequency": np.full(80, 1.5)}, "not whole numbers"),
    ],
)
def test_bad_weights_are_named(given, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.weight(exact.linear_model(X, Y), **given)
