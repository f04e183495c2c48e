"""Bambi's models, and other packages', in the functions that make a new model."""

from types import SimpleNamespace

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm

import pymc_robust as pmr
from tests.exact import linear_fit, sd

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(3, 1, 400), "w": RNG.uniform(1, 3, 400)})
TABLE["y"] = TABLE.x + np.abs(TABLE.x - 3) * RNG.normal(size=400)
TABLE["event"] = RNG.binomial(1, scipy.special.expit(TABLE.x - 3))
TABLE["survey"] = TABLE.w * (1 + 3 * TABLE.event)
X = sm.add_constant(TABLE.x)
QUICK = {"draws": 700, "tune": 300, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def slopes(fit):
    return np.array([fit.posterior[name].values.ravel() for name in ("Intercept", "x")])


def log_likelihood(model):
    own = model.backend.model
    return own.compile_fn(own.datalogp, mode="FAST_COMPILE", on_unused_input="ignore")(
        {value.name: 0.5 for value in own.value_vars}
    )


def test_a_survey_weighted_logit_equals_statsmodels():
    plain = bmb.Model("event ~ x", TABLE, family="bernoulli")
    model = pmr.weight(plain, sampling="survey")
    model.build()
    robust = pmr.adjust(fit := model.fit(**QUICK), model=model, design=pmr.Survey())
    peer = sm.GLM(TABLE.event, X, sm.families.Binomial(), var_weights=TABLE.survey)
    peer = peer.fit(cov_type="HC1")
    np.testing.assert_allclose(slopes(robust).mean(axis=1), peer.params, rtol=0.05)
    np.testing.assert_allclose(slopes(robust).std(axis=1), peer.bse, rtol=0.08)
    assert model.predict(robust, data=TABLE[:3], inplace=False).posterior["p"].shape == (2, 700, 3)
    with pytest.raises(pmr.Refusal, match="another model"):
        pmr.adjust(fit, model=plain)
    model.set_priors({"x": bmb.Prior("Normal", mu=0, sigma=1)})
    with pytest.raises(pmr.Refusal, match="would undo that"):
        model.fit(**QUICK)


@pytest.mark.parametrize("formula", ["y ~ x", "weighted(y, w) ~ x"])
def test_tempering_and_coarsening_scale_the_likelihood_of_a_copy(formula):
    model = bmb.Model(formula, TABLE)
    tempered, coarsened = pmr.temper(model, 0.25), pmr.coarsen(model, 400)
    found = [log_likelihood(x) for x in (tempered, coarsened, pmr.temper(tempered, 2))]
    np.testing.assert_allclose(np.array(found) / log_likelihood(model), [0.25, 0.5, 0.5])


@pytest.mark.slow
def test_a_curvature_model_has_the_sandwichs_spread_in_bambis_terms():
    model = bmb.Model("y ~ x", TABLE)
    fit = pmr.curvature(model, model.fit(**QUICK)).fit(**QUICK)
    peer = sm.OLS(TABLE.y, X).fit(cov_type="HC3")
    np.testing.assert_allclose((slopes(fit).mean(axis=1) - peer.params) / peer.bse, 0, atol=0.2)
    np.testing.assert_allclose(slopes(fit).std(axis=1), peer.bse, rtol=0.2)  # Plain: 0.6.
    assert pmr.summary(fit).loc["x", "status"] == "corrected"


@pytest.mark.slow
def test_outliers_are_downweighted():
    table = TABLE.assign(y=TABLE.x + RNG.normal(size=400) + 30 * (TABLE.index < 20))
    fit = pmr.downweight_outliers(bmb.Model("y ~ x", table)).fit(**QUICK)
    clean = sm.OLS(table.y[20:], X[20:]).fit()
    np.testing.assert_allclose((slopes(fit).mean(axis=1) - clean.params) / clean.bse, 0, atol=0.6)
    assert fit.posterior["y_weight"][..., :20].max() < 0.01


def test_weights_in_another_order_are_refused_though_rows_are_dropped():
    model = bmb.Model("y ~ x", TABLE.assign(x=TABLE.x.where(TABLE.index != 5)), dropna=True)
    by_name, by_series = (pmr.weight(model, sampling=x) for x in ("w", TABLE.w))
    assert log_likelihood(by_name) == log_likelihood(by_series)
    with pytest.raises(pmr.Refusal, match="in another order"):
        pmr.weight(model, sampling=TABLE.w.sort_values())


def test_an_object_that_holds_a_model_stands_for_it():
    model, fit = linear_fit(X.to_numpy(), TABLE.y.to_numpy())
    found, wanted = (pmr.adjust(fit, model=x) for x in (SimpleNamespace(model=model), model))
    np.testing.assert_array_equal(sd(found, "b"), sd(wanted, "b"))
    with pytest.raises(TypeError, match="built PyMC model"):
        pmr.adjust(fit, model=SimpleNamespace(model=None))
