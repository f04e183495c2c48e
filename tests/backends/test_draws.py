"""Fits with no model, read from `log_likelihood` alone."""

import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from tests.exact import (
    as_fit,
    informed_draws,
    informed_model,
    linear_fit,
    logit_draws,
    logit_model,
    multilevel_draws,
    poisson_draws,
    poisson_model,
    sd,
    standard_errors,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"
POSITIVE = {"sigma": (0, None)}
GROUP = np.repeat(np.arange(30), 10)


def data(size=3, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(300, size)) + rng.normal(size=(30, size))[GROUP]) / np.sqrt(2)
    X[:, 0] = 1
    return X, 1 + X[:, 1] + rng.normal(size=30)[GROUP] + X[:, 1] * rng.normal(size=300), rng


def with_terms(fit, terms, **others):
    """A copy of a fit, with a log-likelihood and with more variables in its posterior."""
    fit = fit.copy()
    fit["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "y_dim_0"), terms)})
    extra = as_fit({n: np.reshape(x, (-1, *np.shape(x)[2:])) for n, x in others.items()})
    fit["posterior"] = fit.posterior.to_dataset().assign(extra.posterior.data_vars)
    return fit


def normal_terms(fit, X, y, offset=0):
    b, sigma = fit.posterior["b"].values, fit.posterior["sigma"].values
    return scipy.stats.norm.logpdf(y, b @ X.T + offset, sigma[..., None])


def regression(size=3, draws=2000):
    X, y, _ = data(size)
    model, fit = linear_fit(X, y, draws=draws)
    return model, with_terms(fit, normal_terms(fit, X, y)), X, y


@pytest.fixture(scope="module")
def line():
    return regression()


def width(fit, name):
    return np.ptp(fit.posterior[name].quantile([0.025, 0.975], ["chain", "draw"]).values, axis=0)


def quietly(fit, **options):
    with warnings.catch_warnings(action="ignore"):
        return pmr.adjust(fit, **options)


@pytest.mark.parametrize("size", [2, 19])
@pytest.mark.parametrize("design", [None, pmr.Clustered(GROUP), pmr.Serial(np.arange(300))])
def test_a_normal_regression_gets_what_its_model_gives(size, design):
    model, fit, _, _ = regression(size)
    own = pmr.adjust(fit, design=design, bounds=POSITIVE)
    wanted = pmr.adjust(fit, design=design, model=model)
    for name in ("b", "sigma"):
        np.testing.assert_allclose(width(own, name), width(wanted, name), rtol=0.02)


@pytest.mark.parametrize("family", ["Poisson", "logit", "informed"])
def test_other_regressions_are_within_5_percent_of_their_models(family):
    X, y, rng = data(2 if family == "informed" else 4)
    y = {"Poisson": rng.poisson(np.exp(y / 3)), "logit": 1 * (y > 1), "informed": y}[family]
    model, draw, logp = {
        "Poisson": (poisson_model, poisson_draws, lambda m: y * m - np.exp(m)),
        "logit": (logit_model, logit_draws, lambda m: y * m - np.logaddexp(0, m)),
        "informed": (informed_model, informed_draws, lambda m: -((y - m) ** 2) / 2),
    }[family]
    fit, design = draw(X, y, rng, 4000), pmr.Clustered(GROUP)
    fit = with_terms(fit, logp(fit.posterior["b"].values @ X.T))
    own, wanted = pmr.adjust(fit, design=design), pmr.adjust(fit, design=design, model=model(X, y))
    np.testing.assert_allclose(width(own, "b"), width(wanted, "b"), rtol=0.05)


def test_with_a_known_scale_the_parts_give_hc3():
    X, y, rng = data()
    ols, z = sm.OLS(y, X).fit(cov_type="HC3"), rng.normal(size=(1000, 3))
    b = ols.params + np.vstack([z, -z]) @ np.linalg.cholesky(np.linalg.inv(X.T @ X)).T
    fit = as_fit({"b": b})
    found = pmr.sandwich(with_terms(fit, -((y - fit.posterior["b"].values @ X.T) ** 2) / 2))
    bread = np.linalg.inv(found["sensitivity"].values)
    np.testing.assert_allclose(bread @ found["variability"].values @ bread, ols.cov_params(), 1e-5)


def test_a_strong_prior_is_found_in_the_draws_and_exactly_in_the_stored_density():
    X, y, rng = data(2)
    X, y = X[::10], y[::10]
    fit, model = informed_draws(X, y, rng, 4000), informed_model(X, y)
    b = fit.posterior["b"].values
    fit = with_terms(fit, terms := -((y - b @ X.T) ** 2) / 2)
    wanted = standard_errors(pmr.sandwich(fit, model=model))
    np.testing.assert_allclose(standard_errors(pmr.sandwich(fit)), wanted, rtol=0.05)
    lp = terms.sum(axis=-1) + scipy.stats.norm.logpdf(b, [0, 0.5], [10, 0.15]).sum(axis=-1)
    for sign in (1, -1):
        fit["sample_stats"] = xr.Dataset(
            {"lp": (("chain", "draw"), sign * lp)}, fit.posterior.coords
        )
        np.testing.assert_allclose(standard_errors(pmr.sandwich(fit)), wanted, rtol=0.005)


def test_more_parameters_than_a_full_quadratic_allows():
    model, fit, _, _ = regression(20, draws=800)
    own, wanted = pmr.adjust(fit, bounds=POSITIVE), pmr.adjust(fit, model=model)
    np.testing.assert_allclose(width(own, "b"), width(wanted, "b"), rtol=0.15)


def test_deterministics_are_found_and_moved_and_the_rest_are_marked(line):
    _, fit, X, _ = line
    rules = {
        "a_contrast": lambda b, sigma: b[..., 1] - b[..., 2],
        "a_factor": lambda b, sigma: np.exp(b),
        "precision": lambda b, sigma: sigma**-2,
        "chance": lambda b, sigma: scipy.special.expit(b @ X[:20].T),
        "mean": lambda b, sigma: b @ X.T,
        "product": lambda b, sigma: b[..., 0] * b[..., 2],
    }
    b, sigma, rng = (
        fit.posterior["b"].values,
        fit.posterior["sigma"].values,
        np.random.default_rng(1),
    )
    others = {name: rule(b, sigma) for name, rule in rules.items()}
    others |= {
        "capped": np.tanh(scipy.stats.zscore(b[..., 2], axis=None)),
        "new": rng.normal(b[..., 0], sigma),
    }
    others |= {"above": b[..., 2] > b[..., 2].mean(), "fixed": 0 * sigma + 0.5}
    richer = with_terms(fit, fit["log_likelihood"]["y"].values, **others)
    richer["posterior"] = richer.posterior.to_dataset()[sorted(richer.posterior)]
    options = {"design": pmr.Clustered(GROUP), "bounds": POSITIVE}
    with pytest.warns(UserWarning, match="Not corrected.*`above`.*`new`.*`capped`"):
        robust = pmr.adjust(richer, **options)
    np.testing.assert_allclose(
        robust.posterior["b"], pmr.adjust(fit, **options).posterior["b"], atol=1e-4
    )
    moved = robust.posterior["b"].values, robust.posterior["sigma"].values
    for name, rule in rules.items():
        np.testing.assert_allclose(robust.posterior[name], rule(*moved), 1e-6, 1e-8)
        assert (robust["status"][name] == "corrected").all()
    assert "discrete" in robust["status"]["above"].item()
    assert "not a function of" in robust["status"]["new"].item()
    assert "wider interval" in robust["status"]["capped"].item()
    assert (robust.posterior["fixed"] == 0.5).all()
    assert "a_contrast" in pmr.diagnose(richer).summary.index


def test_a_deterministic_with_a_bound_is_not_taken_for_a_parameter(line):
    _, fit, _, _ = line
    b, sigma = fit.posterior["b"].values, fit.posterior["sigma"].values
    others = {"R2": b[..., 1] ** 2 / (b[..., 1] ** 2 + sigma**2), "absolute": np.abs(b[..., 1])}
    others["above"] = (b[..., 0] - np.quantile(b[..., 0], 0.003)).clip(0)
    richer = with_terms(fit, fit["log_likelihood"]["y"].values, **others)
    richer["posterior"] = richer.posterior.to_dataset()[sorted(richer.posterior)]
    design, bounds = pmr.Clustered(GROUP), POSITIVE | {"R2": (0, 1), "absolute": (0, None)}
    robust = quietly(richer, design=design, bounds=bounds)
    wanted = pmr.adjust(fit, design=design, bounds=POSITIVE)
    np.testing.assert_allclose(robust.posterior["b"], wanted.posterior["b"], atol=1e-4)
    assert "wider interval" in robust["status"]["above"].item()


def test_a_simplex_and_an_ordered_vector_keep_their_constraints():
    rng = np.random.default_rng(0)
    y = np.array([rng.choice(4, p=p) for p in rng.dirichlet([2, 0.25, 1, 1], 30)[GROUP]])
    p = rng.dirichlet(np.bincount(y) + 1, (2, 1000))
    design, empty = pmr.Clustered(GROUP), as_fit({"p": p.reshape(-1, 4)})
    robust = pmr.adjust(with_terms(empty, np.log(p[..., y])), design=design)
    assert robust.posterior["p"].min() > 0
    np.testing.assert_allclose(robust.posterior["p"].sum("p_dim_0"), 1)
    shares = np.eye(4)[y].reshape(30, 10, 4).mean(axis=1)
    np.testing.assert_allclose(sd(robust, "p"), scipy.stats.sem(shares), rtol=0.25)
    y = np.where(y == 1, 2, y)
    y[:60:3] = 1  # Few clusters have this category, so a stretch would close its gap.
    p = rng.dirichlet(np.bincount(y) + 1, (2, 1000))
    cuts = as_fit({"cuts": scipy.special.logit(p.cumsum(axis=-1)[..., :3]).reshape(-1, 3)})
    cuts = with_terms(cuts, np.log(p[..., y]))
    with pytest.raises(pmr.Refusal, match='"cuts": "ordered"'):
        pmr.adjust(cuts, design=design)
    robust = pmr.adjust(cuts, design=design, bounds={"cuts": "ordered"})
    assert (robust.posterior["cuts"].diff("cuts_dim_0") > 0).all()


@pytest.mark.parametrize("centred", [True, False])
def test_group_effects(centred):
    X, y, rng = data(2)
    fit = multilevel_draws(X, y, GROUP // 3, rng, centred=centred)
    fit = with_terms(fit, normal_terms(fit, X, y, fit.posterior["u"].values[..., GROUP // 3]))
    bounds = POSITIVE | {"tau": (0, None)}
    for groups in (GROUP // 3, GROUP // 6):
        with pytest.raises(pmr.Refusal, match="conditional on `u`.*too narrow"):
            pmr.adjust(fit, design=pmr.Clustered(groups), bounds=bounds)
    with pytest.raises(pmr.Refusal, match="`u` looks like group effects"):
        pmr.adjust(fit, bounds=bounds)
    robust = pmr.adjust(fit, design=pmr.Independent(), bounds=bounds)
    ols = sm.OLS(y, np.column_stack([X[:, 1], np.eye(10)[GROUP // 3]])).fit(cov_type="HC3")
    assert sd(robust, "b")[1] == pytest.approx(ols.bse[0], rel=0.15)
    assert sd(robust, "b")[0] > 0.9 * sd(fit, "b")[0]
    assert "not a function of" in robust["status"]["tau"].item()
    del fit["posterior"]["u"]
    if centred:
        with pytest.raises(pmr.Refusal, match="a parameter is missing"):
            pmr.adjust(fit, design=pmr.Independent(), bounds=bounds)


def test_a_bounded_variable_is_refused_with_the_call_that_settles_it(line):
    _, fit, _, _ = line
    with pytest.raises(pmr.Refusal, match=r'`sigma` looks.*bounds=\{"sigma": \(0, None\)\}`'):
        pmr.adjust(fit)
    assert pmr.diagnose(fit).summary.equals(pmr.diagnose(fit, bounds=POSITIVE).summary)
    assert pmr.adjust(fit, bounds={"sigma": (None, None)}).attrs["correction"] == "stretch"


@pytest.mark.parametrize(("cases", "bound"), [(4, 0), (8, 0), (26, 1)])
def test_a_share_is_never_stretched_across_its_bound(cases, bound):
    y, rng = (cases > GROUP) * 1, np.random.default_rng(0)
    fit = as_fit({"p": rng.beta(y.sum() + 1, 301 - y.sum(), 2000)})
    fit = with_terms(fit, scipy.stats.bernoulli.logpmf(y, fit.posterior["p"].values[..., None]))
    with pytest.raises(pmr.Refusal, match=r'"p": \(0, 1\)' if bound else r'"p": \(0, '):
        quietly(fit, design=pmr.Clustered(GROUP))
    moved = quietly(fit, design=pmr.Clustered(GROUP), bounds={"p": (0, 1)}).posterior["p"]
    assert 0 < moved.min() < moved.max() < 1


def edited(fit, group, change):
    fit = fit.copy()
    fit[group] = change(fit[group].to_dataset())
    return fit


@pytest.mark.parametrize(
    ("group", "change", "message"),
    [
        ("log_likelihood", lambda x: xr.Dataset(), "no model, and the fit has no `log_likelihood`"),
        ("log_likelihood", lambda x: x.sum("y_dim_0"), "`y`.*one term a row"),
        ("log_likelihood", lambda x: x.where(x.y_dim_0 != 7), r"`y` \(rows 7\) is NaN"),
        ("log_likelihood", lambda x: x.isel(draw=slice(500)), "lacks some.*`draw`"),
        ("log_likelihood", lambda x: x.roll(draw=1), "other draws"),
        ("log_likelihood", lambda x: -x, "little or none"),
        ("log_likelihood", np.exp, "little or none"),
        ("log_likelihood", lambda x: 4 * x, "less spread.*tempered"),
        ("posterior", lambda x: x.isel(b_dim_0=[0, 1]), "more than `b`, `sigma`.*is missing"),
        ("posterior", lambda x: x.isel(draw=slice(150)), "300 draws are too few"),
        ("posterior", lambda x: x.assign(b=x.b.where(x.draw != 3)), "`b` are NaN"),
    ],
)
def test_bad_input_is_named(line, group, change, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.adjust(edited(line[1], group, change), bounds=POSITIVE)


def test_bad_arguments_are_named(line):
    model, fit, _, _ = line
    for options, message in [
        ({"bounds": {"sd": (0, None)}}, "`sd`, but the posterior has"),
        ({"bounds": {"sigma": (0, 1)}}, "`sigma` are outside"),
        ({"bounds": POSITIVE, "model": model}, "a model has its own"),
        ({"bounds": POSITIVE, "likelihood": "z"}, "`log_likelihood` has `y`"),
        ({"bounds": POSITIVE, "method": "refit"}, "Refits need a PyMC model"),
        ({"bounds": POSITIVE, "variational": True}, "variational draws need"),
        ({"design": lambda params, rng: 0}, "simulator"),
    ]:
        with pytest.raises(pmr.Refusal, match=message):
            pmr.adjust(fit, **options)
    with pytest.raises(TypeError, match="bounds of `sigma` must be"):
        pmr.adjust(fit, bounds={"sigma": "positive"})
    with pytest.raises(pmr.Refusal, match="a parameter is missing"):
        pmr.adjust(edited(fit, "posterior", lambda x: x[["b"]]))
    with pytest.raises(pmr.Refusal, match="the original fit"):
        pmr.diagnose(pmr.adjust(fit, bounds=POSITIVE))


def test_the_layout_of_the_arrays_changes_nothing(line):
    _, fit, _, _ = line
    before, design = fit.copy(deep=True), pmr.Clustered(pd.Series(GROUP).map("firm {}".format))
    wanted = pmr.adjust(fit, design=design, bounds=POSITIVE).posterior["b"]
    for change in (
        lambda x: x.transpose("y_dim_0", "draw", "chain"),
        lambda x: x.chunk(chain=1, draw=300, y_dim_0=70),
        lambda x: x.assign_coords(draw=range(1000)).isel(draw=slice(None, None, -1)),
    ):
        other = edited(fit, "log_likelihood", change)
        found = pmr.adjust(other, design=design, bounds=POSITIVE).posterior["b"]
        np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert fit.identical(before)


def test_a_chunked_array_is_never_held_whole():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 20_000))
    fit = as_fit({"b": rng.normal(x @ y / (x @ x), (x @ x) ** -0.5, 2000)})
    rows = xr.Dataset({"x": ("row", x), "y": ("row", y)}).chunk(row=2000)
    terms = -((rows["y"] - fit.posterior["b"].chunk(chain=1, draw=500) * rows["x"]) ** 2) / 2
    fit["log_likelihood"] = terms.to_dataset(name="y")
    tracemalloc.start()
    robust = pmr.adjust(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < terms.nbytes / 4
    assert sd(robust, "b") == pytest.approx(sm.OLS(y, x).fit(cov_type="HC3").bse[0], rel=0.01)


def test_a_fit_from_stan():
    fit = xr.load_datatree(FIXTURES / "stan.nc")
    X, y, firm = (
        fit.constant_data["X"].values,
        fit.observed_data["y"].values,
        fit.constant_data["firm"],
    )
    robust = quietly(fit, design=pmr.Clustered("firm"), bounds=POSITIVE).posterior
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("b", 0, 5, shape=3), pm.HalfNormal("sigma", 5), observed=y)
        wanted = quietly(fit, design=pmr.Clustered(firm.values))
    for name in ("b", "sigma"):
        np.testing.assert_allclose(width(robust.parent, name), width(wanted, name), rtol=0.02)
    b, sigma = robust["b"].values, robust["sigma"].values
    np.testing.assert_allclose(robust["gap"], b[..., 1] - b[..., 2], atol=1e-5)
    np.testing.assert_allclose(robust["variance"], sigma**2, rtol=1e-5)
    assert sd(robust.parent, "standardised") == pytest.approx((b[..., 1] / sigma).std(), rel=0.02)


def test_a_fit_from_numpyro():
    fit = xr.load_datatree(FIXTURES / "numpyro.nc")
    table, cured = fit.constant_data.to_dataset().to_dataframe(), fit.observed_data["cured"].values
    robust = pmr.adjust(fit, design=pmr.Clustered(table.clinic))
    with pm.Model():
        logit = pm.Normal("intercept", 0, 3) + table[["treated", "age"]].values @ pm.Normal(
            "b", 0, 3, shape=2
        )
        pm.Bernoulli("cured", logit_p=logit, observed=cured)
        wanted = quietly(fit, design=pmr.Clustered(table.clinic))
    np.testing.assert_allclose(width(robust, "b"), width(wanted, "b"), rtol=0.05)
    assert width(robust, "b")[0] > 1.3 * width(fit, "b")[0]
    odds = np.exp(robust.posterior["b"][..., 0])
    np.testing.assert_allclose(robust.posterior["odds_ratio"], odds, rtol=1e-4)


def test_pymc_is_not_imported():
    program = f"""
import sys, xarray, pymc_robust as pmr
fit = xarray.load_datatree({str(FIXTURES / "numpyro.nc")!r})
str(pmr.diagnose(fit)), pmr.adjust(fit, design=pmr.Clustered("clinic"))
assert not {{"pymc", "pytensor"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
