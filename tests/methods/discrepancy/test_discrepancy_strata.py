"""Regressions, and which of their rows share a correction."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_robust as pmr
from tests.exact import as_fit, linear_fit, poisson_draws
from tests.known_discrepancies import distance, fan, fan_total_variation, quick

X, Y = fan(2000, np.random.default_rng(0))
WIDE = X[:, 1] > 1


@pytest.fixture(scope="module")
def fanned():
    return linear_fit(X, Y, draws=400)


@pytest.fixture(scope="module")
def by_default(fanned):
    return quick(*fanned)


def test_a_fan_is_flagged_and_its_errors_do_not_cancel(fanned, by_default):
    assert by_default["flagged"]
    assert distance(by_default) == pytest.approx(fan_total_variation(), abs=0.03)
    assert distance(quick(*fanned, strata=1)) < 0.7 * fan_total_variation()
    centre = by_default["correction"].sel(pit=0.5, method="nearest").mean(["chain", "draw"])
    assert centre[0] > 3 > 0.8 > centre[-1]
    assert by_default["stratum_total_variation"].mean(["chain", "draw"])[0] > 0.5
    assert (by_default["stratum_floor"] < 0.05).all()


@pytest.mark.parametrize(
    "covariate", [X[:, 1], pd.Timestamp("2020") + pd.to_timedelta(X[:, 1], "D")], ids=["x", "dates"]
)
def test_a_covariate_is_cut_into_equal_parts(fanned, by_default, covariate):
    result = quick(*fanned, strata=covariate)
    np.testing.assert_allclose(result["share"], 1 / 8)
    np.testing.assert_allclose(
        result["total_variation"], by_default["total_variation"], equal_nan=False
    )


def test_labels_of_any_type_give_one_result(fanned):
    words = np.where(WIDE, "wide", "narrow")
    series = pd.Series(pd.Categorical(words, ["narrow", "unused", "wide"]), np.arange(2000)[::-1])
    first, second = quick(*fanned, strata=series), quick(*fanned, strata=WIDE)
    assert first["stratum"].values.tolist() == ["narrow", "wide"]
    assert first["share"].sel(stratum="wide") == pytest.approx(WIDE.mean())
    xr.testing.assert_equal(first["total_variation"], second["total_variation"])


def test_a_trials_arms_are_its_strata():
    rng = np.random.default_rng(0)
    arm = np.arange(600) % 3
    result = quick(*linear_fit(np.eye(3)[arm], rng.normal(0, 1 + arm), draws=400))
    np.testing.assert_allclose(result["share"], [1 / 3] * 3)
    assert result["flagged"]


def test_many_group_effects_raise_no_alarm():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 300
    y = rng.normal(size=300)[labels] + rng.normal(size=600)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", shape=300)[labels], observed=y)
    effects = rng.normal(np.bincount(labels, y) / 3, np.sqrt(1 / 3), (400, 300))
    assert not quick(model, as_fit({"effect": effects}))["flagged"]


def test_a_wrong_link_for_binary_data_is_flagged():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2000)
    y = rng.random(2000) < np.where(x > 0, 0.9, 0.1)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("b") * x, observed=y)
    result = quick(model, as_fit({"b": rng.normal(3.4, 0.13, 400)}))
    gaps = np.where(x > 0, 0.9, 0.1) - 1 / (1 + np.exp(-3.4 * x))
    assert result["flagged"]
    assert distance(result) == pytest.approx(np.abs(gaps).mean(), abs=0.03)


def test_bambi_gives_what_pymc_does(fanned, by_default):
    data = pd.DataFrame({"x": np.r_[np.nan, X[:, 1]], "y": np.r_[0, Y]})
    data["side"] = np.where(data.x > 1, "wide", "narrow")
    model, draws = bmb.Model("y ~ x", data, dropna=True), fanned[1].posterior
    b, sigma = draws["b"].values.reshape(-1, 2), draws["sigma"].values.ravel()
    idata = as_fit({"Intercept": b[:, 0], "x": b[:, 1], "sigma": sigma})
    assert distance(quick(model, idata)) == pytest.approx(distance(by_default), abs=0.003)
    tree = quick(model, idata, strata="side", predictive=True)
    assert tree["discrepancy"]["share"].sel(stratum="wide") == pytest.approx(WIDE.mean())
    assert tree["posterior_predictive"]["y"].dims == ("chain", "draw", "__obs__")


@pytest.mark.parametrize("shape", [1, 3])
def test_bambis_survival_times_with_their_own_bounds(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    times, ends = rng.gamma(shape, np.exp(x / 2) / shape), rng.exponential(2, 1000)
    seen, y = times < ends, np.minimum(times, ends)
    data = pd.DataFrame({"x": x, "y": y, "status": np.where(seen, "none", "right")})
    model = bmb.Model("censored(y, status) ~ x", data, family="exponential", link="log")
    # This likelihood is a Poisson regression's, of events per unit of time.
    rates = poisson_draws(np.column_stack([x**0, x]), seen / y, rng, 400, weights=y)
    b = -rates.posterior["b"].values.reshape(-1, 2)
    result = quick(model, as_fit({"Intercept": b[:, 0], "x": b[:, 1]}))
    assert result["flagged"] == (shape != 1)


@pytest.mark.parametrize(
    ("strata", "message"),
    [
        (np.where(np.arange(2000) < 7, "rare", "usual"), "too small.*`rare` has 7"),
        (np.arange(2000) % 80, "80 labels, and the limit is 50"),
        (500, "from 1 to 50"),
        (np.r_[np.nan, X[1:, 1]], r"1 missing strata \(rows 0\)"),
        (WIDE[1:], "length 1999"),
        ("age", "no data or coord named `age`"),
    ],
)
def test_bad_strata_are_named(fanned, strata, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.discrepancy(fanned[1], model=fanned[0], strata=strata)


def test_the_outcome_is_no_stratum():
    with pytest.raises(pmr.Refusal, match="values of `y` itself"):
        quick(*linear_fit(*fan(100, np.random.default_rng(0))), strata="outcome")


@pytest.mark.parametrize(("signal", "fans"), [(0, False), (0.1, False), (0.3, True)])
def test_a_hundred_coefficients_are_flagged_only_if_the_model_is_wrong(signal, fans):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(500), rng.normal(size=(500, 99))])
    mean = X @ rng.normal(0, signal, 100)
    model, fit = linear_fit(X, mean + rng.normal(size=500) * np.exp(fans * mean / 4))
    result = pmr.discrepancy(fit, model=model, draws=100)
    assert result["flagged"] == fans
    over_floor = result["total_variation"].mean() / result["floor"].sel(
        divergence="total_variation"
    )
    assert over_floor > 2 if fans else over_floor < 1.4
