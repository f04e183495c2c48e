import arviz as az
import numpy as np
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.engine.influence import jackknife
from tests import exact
from tests.exact import as_fit, linear_draws, linear_fit, metropolis_fit, sd, standard_errors
from tests.families import FAMILIES


@pytest.fixture(scope="module")
def robust(fan):
    return pmr.adjust(fan[1], model=fan[0])


def test_engel_has_hc3_less_its_bias():
    data = sm.datasets.engel.load_pandas().data
    X, y = sm.add_constant(data.income).to_numpy(), data.foodexp.to_numpy()
    model, fit = linear_fit(X, y)
    hc3 = sm.OLS(y, X).fit().HC3_se
    assert (hc3 / sd(fit, "b") > 3.5).all()
    # One household dominates, so the slope has few degrees of freedom, and HC3 is biased.
    hat, steps = X @ np.linalg.pinv(X), np.linalg.pinv(X)[1] / (1 - np.diag(X @ np.linalg.pinv(X)))
    bias = steps**2 @ (1 - np.diag(hat)) / np.linalg.inv(X.T @ X)[1, 1]
    result = pmr.sandwich(fit, model=model)
    assert exact.standard_errors(result)[1] == pytest.approx(hc3[1] / bias**0.5, rel=0.03)
    assert 2 < result["dof"][1] < 3
    textbook = exact.standard_errors(pmr.sandwich(fit, model=model, at="mle"))
    np.testing.assert_allclose(textbook[:2], hc3, rtol=0.01)


def test_randhie_is_within_7_percent_of_hc0():
    data = sm.datasets.randhie.load_pandas()
    X, y = sm.add_constant(data.exog).to_numpy(), data.endog.to_numpy()
    fit = exact.poisson_draws(X, y, np.random.default_rng(0), 1000)
    hc0 = sm.GLM(y, X, sm.families.Poisson()).fit(cov_type="HC0").bse
    np.testing.assert_allclose(
        sd(pmr.adjust(fit, model=exact.poisson_model(X, y)), "b"), hc0, rtol=0.07
    )


def test_the_prior_keeps_its_share():
    rng = np.random.default_rng(0)
    y = 3 * rng.normal(size=400)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 0.05), 1, observed=y)
    fit = as_fit({"mu": rng.normal(y.sum() / 800, 800**-0.5, 2000)})
    result = pmr.sandwich(fit, model=model)
    assert result["covariance"].item() == pytest.approx((400 * y.var() + 400) / 800**2, rel=0.01)
    assert result["sensitivity"].item() == pytest.approx(400, rel=1e-3)
    drawn = sd(pmr.adjust(fit, model=model), "mu")
    assert drawn**2 == pytest.approx((400 * y.var() + 400) / 800**2, rel=0.02)


def test_underdispersed_counts_are_narrowed():
    rng = np.random.default_rng(0)
    X, y = np.ones((400, 1)), rng.binomial(10, 0.9, 400)
    fit = exact.poisson_draws(X, y, rng)
    robust = pmr.adjust(fit, model=exact.poisson_model(X, y))
    assert sd(robust, "b") == pytest.approx(y.std() / y.mean() / 20, rel=0.03)


@pytest.mark.parametrize("eta", [0.03, 0.3, 30])
def test_the_widths_do_not_depend_on_eta(fan, robust, eta):
    model = fan[0]
    X, y = model["X"].get_value(), model["outcome"].get_value()
    fit = exact.linear_draws(X, y, np.random.default_rng(1), weights=eta)
    tempered = pmr.adjust(fit, model=pmr.temper(model, eta))
    np.testing.assert_allclose(sd(tempered, "b"), sd(robust, "b"), rtol=0.07, equal_nan=False)


def test_the_centre_stays_and_the_matrix_gives_the_covariance(fan, robust):
    before, after = (
        np.dstack([d["b"], np.log(d["sigma"])]).reshape(-1, 3)
        for d in (fan[1].posterior, robust.posterior)
    )
    np.testing.assert_allclose(after.mean(axis=0)[:2], before.mean(axis=0)[:2], atol=1e-12)
    # A lopsided interval keeps its median.
    assert np.median(after[:, 2]) == pytest.approx(
        np.median(before[:, 2]), abs=after[:, 2].std() / 20
    )
    matrix = robust["adjustment"]["matrix"].values
    np.testing.assert_allclose(
        matrix @ np.cov(before.T) @ matrix.T, robust["adjustment"]["covariance"], equal_nan=False
    )


def test_few_clusters_give_student_t_tails():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(6), 50)
    model, fit = linear_fit(
        np.ones((300, 1)), rng.normal(size=6)[group] + rng.normal(size=300), draws=20_000
    )
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(group))
    levels = np.array([0.75, 0.975, 0.995])
    half_widths = np.ptp(np.quantile(robust.posterior["b"], [1 - levels, levels]), axis=0) / 2
    scale = exact.standard_errors(robust["adjustment"])[0]
    np.testing.assert_allclose(half_widths / scale, scipy.stats.t.ppf(levels, 5), rtol=0.04)


def test_a_linear_change_of_parameters_changes_only_degrees_of_freedom(fan, robust):
    model, fit = fan
    change = np.array([[1, 2000.0], [0, 1e-3]])
    other = exact.linear_model(model["X"].get_value() @ change, model["outcome"].get_value())
    b, sigma = fit.posterior["b"].values.reshape(-1, 2), fit.posterior["sigma"].values.ravel()
    moved = pmr.adjust(as_fit({"b": b @ np.linalg.inv(change).T, "sigma": sigma}), model=other)
    back = moved.posterior["b"].values @ change.T
    gaps = np.abs(back - robust.posterior["b"].values).mean(axis=(0, 1)) / sd(robust, "b")
    assert gaps[1] < 0.02
    # The intercept has 25 degrees of freedom as a parameter, and no fewer than the other model's
    # parameters have as a contrast of them.
    quantiles = [
        scipy.special.stdtrit(x["adjustment"]["dof"].item(0), 0.975) for x in (moved, robust)
    ]
    assert gaps[0] < 0.03
    assert back[..., 0].std() / sd(robust, "b")[0] == pytest.approx(
        np.divide(*quantiles), abs=0.015
    )


def test_adjusting_twice_equals_adjusting_once(fan, robust, tmp_path):
    robust.to_netcdf(tmp_path / "robust.nc")
    reloaded = xr.load_datatree(tmp_path / "robust.nc")
    xr.testing.assert_identical(reloaded, robust)
    xr.testing.assert_identical(pmr.adjust(reloaded, model=fan[0]), robust)
    assert robust.attrs["format_version"] == 8
    assert (robust.attrs["method"], robust.attrs["design"]) == ("adjust", "independent rows")


def test_stale_groups_go_and_the_input_is_untouched(fan):
    model, fit = fan[0], fan[1].copy(deep=True)
    for name in ("log_likelihood", "posterior_predictive", "prior"):
        fit[name] = fan[1]["posterior"].copy()
    zeros = xr.zeros_like(fit.posterior["sigma"])
    fit["sample_stats"] = xr.DataTree(xr.Dataset({"energy": zeros, "diverging": zeros > 0}))
    fit["posterior"]["twice"] = 2 * fit.posterior["sigma"]
    before = fit.copy(deep=True)
    with pytest.warns(UserWarning, match="does not define `twice`"):
        robust = pmr.adjust(fit, model=model)
    xr.testing.assert_identical(fit, before)
    assert set(robust.children) == {
        "dof",
        "posterior",
        "unadjusted",
        "adjustment",
        "status",
        "prior",
        "sample_stats",
    }
    assert list(robust["sample_stats"]) == ["diverging"]
    assert "twice" in robust["unadjusted"]


@pytest.mark.parametrize(
    "name",
    ["ordinal", "categorical", "simplex", "mixture", "dependent_bounds", "named_dims", "potential"],
)
def test_adjusted_draws_keep_their_support_dims_and_coords(name):
    model = FAMILIES[name](150)
    fit = metropolis_fit(model, draws=500)
    after = pmr.adjust(fit, model=model).posterior.to_dataset()
    xr.testing.assert_equal(after * 0, fit.posterior.to_dataset() * 0)
    holds = {
        "ordinal": lambda d: np.diff(d["cuts"]) > 0,
        "categorical": lambda d: abs(d["a"].sum("three")) < 1e-12,
        "simplex": lambda d: abs(d["p"].sum("three") - 1) < 1e-12,
        "mixture": lambda d: (d["w"] > 0) & (d["w"] < 1),
        "dependent_bounds": lambda d: (d["mu"] > d["low"]) & (d["mu"] < d["low"] + 4),
        "named_dims": lambda d: np.isclose(
            d["mu"][..., 0], d["b"].values @ model["x"].get_value()[0]
        ),
        "potential": lambda d: d["sigma"] > 0,
    }
    assert holds[name](after).all()
    # Draws that never moved would keep their support too.
    assert any(not np.allclose(after[v], fit.posterior[v]) for v in after)


def test_a_curved_ridge_in_a_right_model_is_left_alone():
    model = FAMILIES["dependent_bounds"](300)
    fit = metropolis_fit(model)
    assert sd(pmr.adjust(fit, model=model), "mu") / sd(fit, "mu") == pytest.approx(1, abs=0.15)


def test_draws_do_not_cross_a_constraint_without_a_transform():
    rng = np.random.default_rng(0)
    y = 8 * rng.normal(size=100)
    y += 0.5 - y.mean()
    with pm.Model() as model:
        pm.Normal("y", pm.HalfFlat("mu", default_transform=None), 1, observed=y)
    after = pmr.adjust(as_fit({"mu": rng.normal(0.5, 0.1, 1000)}), model=model).posterior["mu"]
    assert (after > 0).all()
    assert after.max() > 2


def test_dims_and_coords_may_be_in_another_order():
    model = FAMILIES["simplex"]()
    fit = metropolis_fit(model, draws=400)
    turned = fit.posterior.to_dataset().sel(three=list("cab")).transpose("three", "draw", "chain")
    result = pmr.adjust(xr.DataTree.from_dict({"posterior": turned}), model=model).posterior["p"]
    expected = pmr.adjust(fit, model=model).posterior["p"]
    assert np.isfinite(result).all()
    xr.testing.assert_allclose(result, expected.sel(three=list("cab")).transpose(*turned["p"].dims))


def test_var_names_leaves_no_cheap_correction_undone(fan, robust):
    result = pmr.adjust(fan[1], model=fan[0], var_names="b")
    xr.testing.assert_allclose(result["posterior"].to_dataset(), robust["posterior"].to_dataset())
    assert result.attrs["uncorrected"] == ""
    assert az.summary(result).index.tolist() == ["b[0]", "b[1]", "sigma"]


@pytest.mark.parametrize("eta", [0.5, 0.1, 0.04])
def test_a_centre_that_a_small_eta_has_moved_is_put_back(fan, eta):
    model, rng = fan[0], np.random.default_rng(0)
    X, y = model["X"].get_value(), model["outcome"].get_value()
    robust = pmr.adjust(linear_draws(X, y, rng, 4000, eta), model=pmr.temper(model, eta))
    # At η = 1 the median has a closed form. At 0.04 the plain one is 17% above it.
    median = np.sqrt(np.linalg.lstsq(X, y)[1][0] / scipy.stats.chi2.median(198))
    sigma = robust.posterior["sigma"]
    assert sigma.median() == pytest.approx(median, abs=0.35 * sigma.std().item())
    assert "untempered" in robust.attrs["repairs"]


def test_a_posterior_that_a_tiny_eta_has_skewed_is_refused(fan):
    model = fan[0]
    X, y = model["X"].get_value(), model["outcome"].get_value()
    fit = linear_draws(X, y, np.random.default_rng(0), weights=0.02)
    with pytest.raises(pmr.Refusal, match="`eta` is (too small|far off)"):
        pmr.adjust(fit, model=pmr.temper(model, 0.02))


def test_units_of_slight_leverage_need_no_matrix(monkeypatch):
    """Of 12,000 rows, 30 have a rare dummy, and a leverage above 1%."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(12_000), np.arange(12_000) < 30, rng.normal(size=(12_000, 8))])
    y = (1 + np.abs(X[:, 2]) + X[:, 1]) * rng.normal(size=len(X))
    model, fit = linear_fit(X, y)
    found = pmr.sandwich(fit, model=model)
    np.testing.assert_allclose(standard_errors(found)[:10], sm.OLS(y, X).fit().HC2_se, rtol=0.02)
    monkeypatch.setattr(jackknife, "SLIGHT_LEVERAGE", 0)
    wanted = pmr.sandwich(fit, model=model)
    np.testing.assert_allclose(standard_errors(found), standard_errors(wanted), rtol=3e-3)
    np.testing.assert_allclose(1 / found["dof"], 1 / wanted["dof"], atol=3e-3)
