import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from tests import exact
from tests.exact import as_fit, linear_fit, metropolis_fit, sd
from tests.families import FAMILIES


@pytest.fixture(scope="module")
def diagnosis(fan):
    return pmr.diagnose(fan[1], model=fan[0])


def regression(rng, n=300):
    X = np.column_stack([np.ones(n), rng.normal(size=n)])
    return X, X[:, 1] + rng.normal(size=n)


def test_the_summary_agrees_with_adjust(fan, diagnosis):
    robust, summary = pmr.adjust(fan[1], model=fan[0]), diagnosis.summary
    assert summary.index.tolist() == ["b[0]", "b[1]", "sigma"]
    np.testing.assert_allclose(
        summary["robust_sd"], [*sd(robust, "b"), sd(robust, "sigma")], equal_nan=False
    )
    found = robust["adjustment"]
    half = scipy.stats.norm.ppf(0.945) * sd(fan[1], "b") / exact.standard_errors(found)[:2]
    expected = 2 * scipy.stats.t.cdf(half, found["dof"][:2]) - 1
    assert summary["coverage"].values[:2] == pytest.approx(expected, abs=0.02)
    assert summary["dof"].values == pytest.approx(found["dof"].values, rel=0.02)
    assert diagnosis.miscalibrated is True
    assert summary.loc["b[1]", "flagged"]
    assert "pmr.adjust" in repr(diagnosis)


def test_coverage_follows_arviz(fan, diagnosis):
    with az.rc_context({"stats.ci_prob": 0.5}):
        narrower = pmr.diagnose(fan[1], model=fan[0])
    assert (narrower.summary["coverage"] < diagnosis.summary["coverage"]).all()
    assert "50% interval" in repr(narrower)


def test_influence_is_the_move_when_a_row_is_left_out():
    X, y = regression(np.random.default_rng(0))
    y[17] += 15
    with pm.Model(coords={"person": [f"p{i}" for i in range(300)]}) as model:
        pm.Normal("y", X @ pm.Flat("b", shape=2), 1, observed=y, dims="person")
    ols = sm.OLS(y, X).fit()
    draws = np.random.default_rng(1).multivariate_normal(
        ols.params, ols.normalized_cov_params, 4000
    )
    influence = pmr.diagnose(as_fit({"b": draws}), model=model).influence
    assert influence.idxmax() == "p17"
    cook = ols.get_influence().cooks_distance[0]
    np.testing.assert_allclose(influence, np.sqrt(2 * cook * ols.scale), rtol=0.04, atol=1e-3)


def test_eigenvalues_show_overdispersion():
    rng = np.random.default_rng(0)
    X, y = np.ones((2000, 1)), rng.negative_binomial(2, 0.25, 2000)
    result = pmr.diagnose(exact.poisson_draws(X, y, rng), model=exact.poisson_model(X, y))
    assert result.eigenvalues == pytest.approx([y.var() / y.mean()], rel=0.02)


def test_a_right_model_gets_one_line():
    model, fit = linear_fit(*regression(np.random.default_rng(0)))
    result = pmr.diagnose(fit, model=model)
    assert result.miscalibrated is False
    assert "\n" not in repr(result)
    assert "assuming independent rows" in repr(result)


def test_false_alarms_are_rare_and_real_faults_are_caught():
    rng = np.random.default_rng(0)
    X = regression(rng)[0]
    model, alarms = exact.poisson_model(X, np.ones(300, int)), {1: 0, 2.25: 0}
    for dispersion in [1, 2.25] * 10:
        rate = np.exp(2 + X[:, 1] / 3)
        extra = (dispersion - 1) / rate
        y = rng.poisson(rate * (rng.gamma(1 / extra, extra) if dispersion > 1 else 1))
        pm.set_data({"outcome": y}, model)
        fit = exact.poisson_draws(X, y, rng, 500)
        alarms[dispersion] += pmr.diagnose(fit, model=model).miscalibrated
    assert alarms[1] <= 1
    assert alarms[2.25] >= 9


def test_a_tempered_right_model_is_too_wide():
    X, y = regression(np.random.default_rng(0))
    fit = exact.linear_draws(X, y, np.random.default_rng(0), weights=0.25)
    result = pmr.diagnose(fit, model=pmr.temper(exact.linear_model(X, y), 0.25))
    np.testing.assert_allclose(result.summary["ratio"][:2], 0.5, rtol=0.15)
    assert "too wide" in repr(result)


def test_a_prior_that_deserves_more_weight_is_pointed_out():
    y = np.random.default_rng(0).normal(size=25)
    y = 5 + 3 * (y - y.mean()) / y.std()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta"), 1, observed=y)
    fit = as_fit({"theta": np.random.default_rng(1).normal(125 / 26, 26**-0.5, 1000)})
    assert any("pmr.curvature" in note for note in pmr.diagnose(fit, model=model).notes)


def test_many_parameters_for_the_rows_are_pointed_out():
    rng = np.random.default_rng(0)
    model, fit = linear_fit(rng.normal(size=(80, 12)), rng.normal(size=80), draws=500)
    assert any("p³/n" in note for note in pmr.diagnose(fit, model=model).notes)


def test_the_summary_is_on_the_users_scale():
    model = FAMILIES["simplex"]()
    with model:
        pm.Deterministic("gap", model["p"][2] - model["p"][0])
    fit = metropolis_fit(model, draws=400)
    shown = pmr.diagnose(fit, model=model).summary.index.tolist()
    assert shown == ["p[a]", "p[b]", "p[c]", "gap"]
    assert pmr.diagnose(fit, model=model, var_names="gap").summary.index.tolist() == ["gap"]


@pytest.mark.parametrize("kind", ["text", "dates", "pairs", "flags"])
def test_it_survives_netcdf_and_keeps_labels_as_text(fan, kind, tmp_path):
    codes = np.arange(200) % 20
    design = {
        "text": pmr.Clustered([f"<b>${code}$</b>" for code in codes]),
        "dates": pmr.Clustered(pd.date_range("2020", periods=20, tz="UTC")[codes]),
        "pairs": pmr.Survey(psu=codes, strata=codes % 2 == 0),
        "flags": pmr.Clustered(pd.cut(codes, 10)),
    }[kind]
    result = pmr.diagnose(fan[1], model=fan[0], design=design)
    result.to_netcdf(tmp_path / "diagnosis.nc")
    again = pmr.Diagnosis.from_netcdf(tmp_path / "diagnosis.nc")
    xr.testing.assert_equal(again.dataset, result.dataset)
    assert repr(again) == repr(result)
    assert "<b>$" not in result._repr_html_()


def test_grunfelds_few_large_firms_are_flagged():
    firms = sm.datasets.grunfeld.load_pandas().data
    model, fit = linear_fit(
        sm.add_constant(firms[["value", "capital"]]).values, firms.invest.values
    )
    summary = pmr.diagnose(fit, model=model, design=pmr.Clustered(firms.firm)).summary
    assert summary.loc["b[2]", "flagged"]


def test_an_adjusted_fit_is_judged_as_it_was(fan):
    model, fit = fan
    assert "before the adjustment" in repr(pmr.diagnose(pmr.adjust(fit, model=model), model=model))


def test_variables_of_unequal_length_are_said_to_be_different_subjects():
    rng = np.random.default_rng(0)
    first = rng.normal(size=200)
    with pm.Model():
        mu = pm.Flat("mu")
        pm.Normal("first", mu, 1, observed=first)
        pm.Normal("second", mu, 1, observed=first[:-1])
        fit = as_fit({"mu": rng.normal(first.mean(), 399**-0.5, 2000)})
        assert "different subjects in `first`, `second`" in repr(pmr.diagnose(fit))
        with pytest.raises(pmr.Refusal, match="Clustered"):
            pmr.diagnose(fit, design=pmr.Independent(paired=True))
        same = pmr.Clustered({"first": np.arange(200), "second": np.arange(199)})
        robust_sd = pmr.diagnose(fit, design=same).summary["robust_sd"]
    np.testing.assert_allclose(robust_sd, first.std() / np.sqrt(200), rtol=0.03)


def test_a_large_ratio_with_no_flag_is_named(diagnosis):
    changed = diagnosis.dataset.copy(deep=True)
    changed["ratio"].loc["b[0]"], changed["flagged"].loc["b[0]"] = 2.4, False
    assert "chance could explain: b[0]" in repr(type(diagnosis)(changed))
