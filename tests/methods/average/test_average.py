"""A population's average of a per-row quantity."""

import warnings
from functools import partial

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.engine import choose_route
from tests.backends.test_draws import POSITIVE, normal_terms, with_terms
from tests.exact import (
    linear_draws,
    linear_fit,
    linear_model,
    metropolis_fit,
    multilevel_draws,
    multilevel_model,
    poisson_draws,
    poisson_model,
    sd,
)

FIRM = np.repeat(np.arange(40), 10)


def trial(size=400, clustered=False, seed=0):
    """y = 1 + x + t(1 + 2x) + e. Each row's effect is 1 + 2x."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=size), rng.integers(2, size=size)
    x = (x + rng.normal(size=40)[FIRM]) / np.sqrt(2) if clustered else x
    return x, np.column_stack([x**0, x, t, t * x]), 1 + x + t * (1 + 2 * x) + rng.normal(size=size)


def effect(fit, x):
    b = fit.posterior["b"].drop_vars("b_dim_0")
    return (b[..., 2] + b[..., 3] * xr.DataArray(x, dims="row")).rename("effect")


def jackknife(estimate, units):
    """The standard error from really leaving out each unit. `estimate` takes a mask of rows."""
    left = np.array([estimate(units != unit) for unit in np.unique(units)])
    return np.sqrt((len(left) - 1) * left.var(axis=0))


@pytest.fixture(scope="module")
def study():
    x, X, y = trial()
    return x, X, y, *linear_fit(X, y)


def test_the_population_has_twice_the_variance_of_fixed_rows():
    x, X, y = trial(5000)
    model, fit = linear_fit(X, y)
    result = pmr.average(fit, effect(fit, x), model=model)
    assert 5000 * result["unadjusted"]["effect"].var() == pytest.approx(4, rel=0.1)
    assert 5000 * result.posterior["effect"].var() == pytest.approx(8, rel=0.1)
    assert result.posterior["effect"].mean() == pytest.approx(effect(fit, x).mean())


@pytest.mark.parametrize("clustered", [False, True])
def test_subgroups_and_their_difference_have_the_jackknife_errors(clustered):
    x, X, y = trial(clustered=clustered)
    y += X[:, 2] * x**2  # The model misses this, so the two parts correlate.
    (model, fit), old = linear_fit(X, y), np.arange(400) % 3 == 0
    design, units = (pmr.Clustered(FIRM), FIRM) if clustered else (None, np.arange(400))
    by = pd.Series(np.where(old, "old", "young"), name="age")
    drawn = pmr.average(fit, effect(fit, x), by=by, design=design, model=model).posterior["effect"]

    def estimate(kept):
        b = np.linalg.lstsq(X[kept], y[kept])[0]
        means = [b[2] + b[3] * x[kept & own].mean() for own in (old, ~old)]
        return [*means, means[0] - means[1]]

    found = [drawn.sel(age="old"), drawn.sel(age="young"), drawn.diff("age")]
    ratios = np.array([x.std() for x in found]) / jackknife(estimate, units)
    assert ((ratios > 0.95) & (ratios < 1.12)).all(), ratios


def test_the_mean_fitted_value_has_the_error_of_the_sample_mean():
    """Under uneven noise that holds only with the cross term, and with the weights."""
    rng = np.random.default_rng(0)
    x, weights = rng.exponential(size=2000), rng.uniform(0.2, 2, 2000)
    X, y = np.column_stack([x**0, x]), np.exp(x / 3) + x * rng.normal(size=2000)
    fit = linear_draws(X, y, rng, weights=weights / weights.mean())
    fitted = xr.DataArray(fit.posterior["b"].values @ X.T, dims=["chain", "draw", "row"], name="m")
    result = pmr.average(fit, fitted, model=pmr.weight(linear_model(X, y), sampling=weights))
    peer = sm.WLS(y, X[:, :1], weights).fit(cov_type="HC1")
    assert result.posterior["m"].mean() == pytest.approx(peer.params[0], abs=0.1 * peer.bse[0])
    assert sd(result, "m") == pytest.approx(peer.bse[0], rel=0.04)


def test_a_count_of_two_is_a_repeated_row():
    x, X, y = trial(200)
    counts = 1 + np.arange(200) % 3
    again = np.repeat(np.arange(200), counts)
    model, fit = linear_fit(X[again], y[again])
    repeated = pmr.average(fit, effect(fit, x[again]), model=model)
    counted = pmr.average(
        fit, effect(fit, x), model=pmr.weight(linear_model(X, y), frequency=counts)
    )
    pd.testing.assert_frame_equal(pmr.summary(counted), pmr.summary(repeated), rtol=0.01)


def test_an_effect_that_is_the_same_for_all_is_what_adjust_gives(study):
    x, _, _, model, fit = study
    result = pmr.average(fit, effect(fit, 0 * x), by=x > 0, model=model)
    wanted = pmr.adjust(fit, model=model).posterior["b"][..., 2]
    for own in result.posterior["effect"].transpose("subgroup", ...):
        np.testing.assert_allclose(own, wanted, atol=1e-6)


def test_a_name_its_draws_and_a_fit_with_no_model_agree(study):
    x, X, y, _, fit = study
    with pm.Model(coords={"row": np.arange(400)[::-1]}):
        b, sigma = pm.Flat("b", shape=4), pm.LogNormal("sigma", 0, 1000, initval=1)
        pm.Deterministic("effect", b[2] + b[3] * x, dims="row")
        pm.Data("sign", np.sign(x), dims="row")
        pm.Normal("y", X @ b, sigma, observed=y, dims="row")
        wanted = pmr.summary(pmr.average(fit, "effect", by="sign"))
        shuffled = effect(fit, x).assign_coords(row=np.arange(400)[::-1]).sortby("row").T
        results = [
            pmr.average(fit, shuffled, by=np.sign(x)),
            pmr.average(pmr.adjust(fit), "effect", by="sign"),
        ]
    alone = with_terms(fit, normal_terms(fit, X, y))
    results.append(pmr.average(alone, effect(fit, x), by=np.sign(x), weights=1, bounds=POSITIVE))
    for result in results:
        pd.testing.assert_frame_equal(pmr.summary(result), wanted, rtol=0.01)


def test_a_table_crosses_its_columns(study):
    x, X, _, model, fit = study
    table = pd.DataFrame({"high": x > 0, "t": X[:, 2].astype(int)})
    result = pmr.average(fit, effect(fit, x), by=table, model=model)
    wanted = (
        effect(fit, x).mean(["chain", "draw"]).to_series().groupby([table.high, table.t]).mean()
    )
    assert result.posterior["subgroup"].values[0] == "False, 0"
    np.testing.assert_allclose(pmr.summary(result)["mean"], wanted)


def test_a_mean_rate_stays_positive():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    X, y = np.column_stack([x**0, x]), rng.poisson(np.exp(x / 2 + 2 * rng.normal(size=40)[FIRM]))
    fit = poisson_draws(X, y, rng)
    rates = xr.DataArray(
        np.exp(fit.posterior["b"].values @ X.T), dims=["chain", "draw", "i"], name="r"
    )
    result = pmr.average(fit, rates, design=pmr.Clustered(FIRM), model=poisson_model(X, y))
    assert result.posterior["r"].min() > 0
    assert sd(result, "r") > 0.9 * jackknife(lambda kept: y[kept].mean(), FIRM)


@pytest.mark.parametrize("centred", [True, False])
def test_the_groups_of_a_multilevel_model_are_sampled_too(centred):
    x, X, y = trial()
    rng = np.random.default_rng(1)
    y = y + 2 * rng.normal(size=40)[FIRM]
    fit, model = (
        multilevel_draws(X, y, FIRM, rng, centred=centred),
        multilevel_model(X, y, FIRM, centred),
    )
    means = fit.posterior["b"].values @ X.T + fit.posterior["u"].values[..., FIRM]
    means = xr.DataArray(means, dims=["chain", "draw", "row"], name="m")
    result = pmr.average(fit, means, design=pmr.Clustered(FIRM), model=model)
    assert sd(result, "m") == pytest.approx(jackknife(lambda kept: y[kept].mean(), FIRM), rel=0.1)
    assert result["status"]["m"].item() == "corrected"
    with pytest.warns(UserWarning, match="Not corrected.*too few units"):
        result = pmr.average(fit, means, by=FIRM > 0, design=pmr.Clustered(FIRM), model=model)
    assert (result["status"]["m"] == "corrected").values.tolist() == [False, True]


def test_beside_bambi_interpret():
    x, X, y = trial(300)
    table = pd.DataFrame({"x": x, "t": X[:, 2], "y": 1 * (y > 1)}, np.arange(300)[::-1])
    model = bmb.Model("y ~ x * t", table, family="bernoulli", center_predictors=False)
    model.build()
    fit = metropolis_fit(model.backend.model, draws=1000)
    fit["posterior"] = fit.posterior.to_dataset().drop_vars("p").drop_dims("__obs__")
    treated, control = (
        model.predict(fit, data=table.assign(t=t), inplace=False).posterior["p"] for t in (1, 0)
    )
    result = pmr.average(fit, (treated - control).rename("ate"), model=model)

    def estimate(kept):
        b = sm.Logit(table.y[kept], X[kept]).fit(disp=False).params.values
        chances = scipy.special.expit([b[0] + b[2] + (b[1] + b[3]) * x, b[0] + b[1] * x])
        return (chances[0] - chances[1])[kept].mean()

    assert sd(result, "ate") == pytest.approx(jackknife(estimate, np.arange(300)), rel=0.1)
    chance = pmr.average(fit, "p", by="t", model=model)
    np.testing.assert_allclose(sd(chance, "p"), table.groupby("t").y.sem(), rtol=0.1)


def test_bad_input_is_named(study):
    x, _, _, model, fit = study
    own = effect(fit, x)
    for quantity, by, message in [
        ("b", None, r"`b` must have one value a row.*\(4,\)"),
        ("sigma", None, "`sigma` must have one value a row"),
        ("gain", None, "no variable `gain`"),
        (own.isel(row=slice(50)), None, "one value a row"),
        (own.mean("chain"), None, "`chain`"),
        (own.rename(None), None, "no name"),
        (own.where(own.row != 7), None, r"NaN or infinite for `y` \(rows 7\)"),
        (0 * own + 1, None, "same in every draw"),
        (own, pd.Categorical(np.where(x > 0, "a", "b"), ["a", "b", "c"]), "`c` is empty"),
        (own, np.where(x > 2, None, "a"), "missing subgroups"),
        (own, x[:9] > 0, "length 9"),
    ]:
        with pytest.raises(pmr.Refusal, match=message):
            pmr.average(fit, quantity, by=by, model=model)
    with pytest.raises(pmr.Refusal, match="Compute it from the original fit"):
        pmr.average(pmr.adjust(fit, model=model), own, model=model)
    with pytest.raises(TypeError, match="DataArray of draws"):
        pmr.average(fit, own.values, model=model)
    with pytest.warns(UserWarning, match="do not determine it"):
        pmr.average(fit, own.roll(draw=1), model=model)


def test_a_curved_posterior_needs_no_refits(monkeypatch):
    monkeypatch.setattr(
        "pymc_robust.methods.average.average.choose_route", partial(choose_route, method="refit")
    )
    rng = np.random.default_rng(0)
    x = rng.exponential(size=300)
    y = 3 * x / (8 + x) + 0.3 * np.sqrt(x) * rng.normal(size=300)
    with pm.Model() as model:
        curve = pm.Deterministic(
            "curve", pm.LogNormal("top", 1, 1) * x / (pm.LogNormal("half", 1, 1) + x)
        )
        pm.Normal("y", curve, pm.HalfNormal("sigma"), observed=y)
        fit = metropolis_fit(model)
        with warnings.catch_warnings(action="error"):
            result = pmr.average(fit, "curve")

    def estimate(kept):
        def loss(v):
            gaps = y[kept] - np.exp(v[0]) * x[kept] / (np.exp(v[1]) + x[kept])
            return np.append(gaps / fit.posterior["sigma"].mean().item(), v - 1)

        top, half = np.exp(scipy.optimize.least_squares(loss, [1, 1]).x)
        return np.mean(top * x[kept] / (half + x[kept]))

    assert sd(result, "curve") == pytest.approx(jackknife(estimate, np.arange(300)), rel=0.2)
