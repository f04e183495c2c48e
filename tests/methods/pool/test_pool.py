"""`pool` against Rubin's rules, worked by hand."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from tests.exact import as_fit, linear_draws, linear_model
from tests.two_stages import half_missing, imputations


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    return imputations(*half_missing(rng, 200), rng, draws=4000)


def test_the_interval_is_barnard_and_rubins(fits):
    means = [fit.posterior["b"].mean().item() for fit in fits]
    within = np.mean([fit["adjustment"]["covariance"][0, 0] for fit in fits])
    complete, between = np.mean([fit["dof"]["b"] for fit in fits]), 1.2 * np.var(means, ddof=1)
    share = between / (within + between)
    dof = 1 / (share**2 / 4 + (complete + 3) / ((complete + 1) * complete * (1 - share)))
    wanted = scipy.stats.t.interval(0.95, dof, np.mean(means), np.sqrt(within + between))
    row = pmr.summary(pooled := pmr.pool(fits), ci_prob=0.95, ci_kind="eti").loc["b[0]"]
    np.testing.assert_allclose(
        row[["lower", "upper"]].astype(float), wanted, atol=0.02 * np.ptp(wanted)
    )
    assert row["dof"] == pytest.approx(dof, rel=0.05)
    assert pooled["missing_information"]["b"] == pytest.approx(share, abs=0.01)
    assert row["ratio"] > 1.03
    assert row["status"] == "corrected"


def test_the_result_is_one_that_the_rest_take(fits, tmp_path):
    before = fits[0].copy(deep=True)
    pmr.pool(iter(fits)).to_netcdf(tmp_path / "pooled.nc")
    pooled = xr.load_datatree(tmp_path / "pooled.nc")
    assert fits[0].identical(before)
    assert pooled.posterior.sizes["chain"] == 10
    assert float(az.rhat(pooled)["b"].max()) < 1.01
    assert "5 imputations" in pmr.describe(pooled)
    assert "imputer allows for the rows' dependence" in pooled.attrs["assumes"]
    for plot in (pmr.plot_intervals, pmr.plot_adjustment):
        assert plot(pooled).viz["figure"].item().axes[0].has_data()
    with pytest.raises(pmr.Refusal, match="come from `pool`"):
        pmr.adjust(pooled, model=linear_model(np.ones((200, 1)), np.zeros(200)))


def test_a_ridge_a_bound_and_a_simplex_survive():
    rng, years = np.random.default_rng(1), np.linspace(1990, 2020, 60)
    X, found = np.column_stack([years**0, years]), []
    derived = {
        "middle": lambda p: p["b"][..., 0] + 2005 * p["b"][..., 1],
        "shares": lambda p: xr.concat([p["sigma"], 0 * p["sigma"] + 1], "part") / (1 + p["sigma"]),
        "falls": lambda p: p["b"][..., 1] < -0.05,
    }
    for scale in (0.4, 1, 2.5):
        y = (2005 - years) / 20 + scale * rng.normal(size=60)
        found.append(pmr.adjust(linear_draws(X, y, rng), model=linear_model(X, y), derived=derived))
    posterior = (pooled := pmr.pool(found)).posterior
    assert posterior["sigma"].min() > 0
    np.testing.assert_allclose(posterior["shares"].sum("part"), 1)
    assert derived["middle"](posterior).std() == pytest.approx(posterior["middle"].std(), rel=0.25)
    assert posterior["falls"].dtype == bool
    assert "only joined" in pooled["status"]["falls"].item()


def test_bad_input_is_named(fits):
    X, y, _ = half_missing(rng := np.random.default_rng(2), 200)
    given = {"idata": linear_draws(X[:, :1], y, rng, 4000), "model": linear_model(X[:, :1], y)}
    with pm.Model() as other:
        pm.Normal("y", pm.Flat("mu"), 1, observed=y)
    others = {
        "designs differ": pmr.adjust(**given, design=pmr.Clustered(np.arange(200) // 5)),
        "different models: only one has `b`": pmr.adjust(
            as_fit({"mu": rng.normal(y.mean(), 200**-0.5, 4000)}), model=other
        ),
        "different models: `b` has other dims": pmr.adjust(
            linear_draws(X, y, rng, 4000), model=linear_model(X, y)
        ),
        "not a whole result of `pmr.adjust`": given["idata"],
        "are the same": fits[0],
        "chains or draws": fits[1].isel(draw=slice(100)),
    }
    for message, own in others.items():
        with pytest.raises(pmr.Refusal, match=message):
            pmr.pool([fits[0], own])
    with pytest.raises(pmr.Refusal, match="at least two"):
        pmr.pool(fits[:1])
    with pytest.raises(TypeError, match="a list of adjusted fits"):
        pmr.pool(fits[0])


def test_a_slope_that_is_positive_in_every_imputation_may_cross_zero():
    rng, X = np.random.default_rng(3), np.ones((400, 1))
    outcomes = (level + rng.normal(size=400) for level in (0.3, 0.4, 1.5))
    fits = [pmr.adjust(linear_draws(X, y, rng), model=linear_model(X, y)) for y in outcomes]
    row = pmr.summary(pmr.pool(fits), ci_prob=0.95).loc["b[0]"]
    assert row["lower"] < 0 < row["plain_lower"]
