"""Lopsided intervals, for scales and rates."""

import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from tests.backends.test_draws import normal_terms, with_terms
from tests.benchmarks.populations import compared, price
from tests.exact import (
    as_fit,
    as_if_curved,
    linear_fit,
    linear_model,
    logit_draws,
    logit_model,
    metropolis_fit,
    poisson_draws,
    poisson_model,
)

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(300), RNG.normal(size=300)])
Y = X[:, 1] + RNG.lognormal(0, 0.7, 300)
MODEL, FIT = linear_fit(X, Y, draws=4000)
QUIET = {"cores": 1, "progressbar": False}


def ends(draws):
    return np.quantile(draws, [0.025, 0.5, 0.975])


def sides(draws):
    return np.diff(ends(np.log(draws)))


@pytest.fixture(scope="module")
def robust():
    return pmr.adjust(FIT, model=MODEL)


@pytest.mark.parametrize(("name", "least"), [("workers", 0.9), ("school districts", 0.9)])
@pytest.mark.slow
def test_a_scale_covers_in_a_real_population(name, least):
    """The jackknife covers about .8 there. Each share has an error of .02 or so."""
    found = sum(compared(name, np.random.default_rng([1, i])) for i in range(100)) / 100
    assert found["adjust"]["sigma"] >= least > found["jackknife"]["sigma"]
    assert 0.9 <= found["adjust"]["slope"] < 0.99


def test_a_right_models_scale_pays_little():
    widths = [price(100, 0, np.random.default_rng([1, i]))[2] for i in range(60)]
    assert scipy.stats.gmean(widths) < 1.05


def test_the_upper_side_is_longer_by_the_lean_and_the_median_stays(robust):
    lean = robust["adjustment"]["lean"].values
    assert (lean[:2] == 0).all()
    assert lean[2] > 0.5
    (low, high), (below, above) = sides(robust.posterior["sigma"]), sides(FIT.posterior["sigma"])
    assert high / low == pytest.approx((1 + lean[2]) * above / below, rel=0.01)
    squares = (Y - X @ np.linalg.lstsq(X, Y)[0]) ** 2
    error = scipy.stats.sem(squares) / (2 * squares.mean())
    assert 0.8 < low / (1.96 * error) < 1.1
    medians = (np.log(fit.posterior["sigma"].median()) for fit in (robust, FIT))
    assert abs(np.subtract(*medians)) < error / 10


@pytest.mark.parametrize("seed", range(4))
def test_a_lopsided_interval_has_its_stated_length_from_few_draws(seed):
    model, fit = linear_fit(X, Y, draws=400, seed=seed)
    found = pmr.adjust(fit, model=model)
    lean, dof = (found["adjustment"][name].values[2] for name in ("lean", "dof"))
    error = found["adjustment"]["covariance"].values[2, 2] ** 0.5
    wanted = 2 * error * scipy.stats.t.ppf(0.975, dof) * (1 + lean**2 / (2 * lean + 1))
    assert sides(found.posterior["sigma"]).sum() == pytest.approx(wanted, rel=0.01)


def test_a_skewed_outcome_leaves_the_coefficients_of_a_mean_symmetric(robust):
    before, after = (fit.posterior["b"].mean(["chain", "draw"]) for fit in (FIT, robust))
    np.testing.assert_allclose(after, before, atol=1e-12)


@pytest.mark.parametrize("form", ["precision", "log", "no model", "refit", "curved"])
def test_the_interval_is_the_same_however_it_is_reached(form, robust, monkeypatch):
    b, sigma = FIT.posterior["b"].values.reshape(-1, 2), FIT.posterior["sigma"].values.ravel()
    fit, given = FIT, {"model": MODEL, "method": "refit"}
    if form == "no model":
        fit, given = with_terms(FIT, normal_terms(FIT, X, Y)), {"bounds": {"sigma": (0, None)}}
    elif form in ("precision", "log"):
        with pm.Model() as model:
            own = pm.Flat("own") if form == "log" else pm.LogNormal("own", 0, 1000, initval=1)
            scale = pm.Deterministic("sigma", pm.math.exp(own) if form == "log" else own**-0.5)
            pm.Normal("y", X @ pm.Flat("b", shape=2), scale, observed=Y)
        own = np.log(sigma) if form == "log" else sigma**-2
        fit, given = as_fit({"b": b, "own": own, "sigma": sigma}), {"model": model}
    elif form == "curved":
        as_if_curved(monkeypatch)
    found = pmr.adjust(fit, **given, **QUIET)
    wanted = sides(robust.posterior["sigma"])
    np.testing.assert_allclose(sides(found.posterior["sigma"]), wanted, rtol=0.15)
    assert found["status"]["sigma"] == "corrected"


def test_each_groups_scale_is_judged_on_its_own_rows():
    rng, group = np.random.default_rng(1), np.repeat([0, 1], [1500, 100])
    y = np.where(group, rng.standard_t(3, 1600), rng.normal(size=1600))
    with pm.Model() as model:
        pm.Normal("y", 0, pm.LogNormal("sigma", 0, 1000, shape=2)[group], observed=y)
    sigma = np.sqrt(np.bincount(group, y**2) / rng.chisquare([1500, 100], (2000, 2)))
    lean = pmr.sandwich(as_fit({"sigma": sigma}), model=model)["lean"].values
    assert lean[0] < 0.05 < 1 < lean[1]


def test_a_mean_rate_is_lopsided_wherever_the_predictor_is_centred():
    rng, x = np.random.default_rng(2), X[:150, 1]
    y, found = rng.poisson(np.exp(0.5 + 0.3 * x) * rng.gamma(0.5, 2, 150)), []
    b = poisson_draws(X[:150], y, rng, 4000).posterior["b"].values.reshape(-1, 2)
    for shift in (0, 5):
        change = np.array([[1, shift], [0, 1]])
        fit, model = as_fit({"b": b @ np.linalg.inv(change).T}), poisson_model(X[:150] @ change, y)
        moved = pmr.adjust(fit, model=model).posterior["b"].values @ change.T
        found.append(sides(np.exp(moved @ X[:150].T).mean(axis=-1)))
    assert found[0][1] > 1.3 * found[0][0]
    np.testing.assert_allclose(*found, rtol=0.1)


def test_the_bootstrap_is_lopsided_and_curvature_says_that_it_is_not(robust):
    drawn = pmr.sample_bootstrap(400, model=MODEL, random_seed=0, **QUIET).posterior["sigma"]
    np.testing.assert_allclose(sides(drawn), sides(robust.posterior["sigma"]), rtol=0.2)
    model = pmr.curvature(MODEL, FIT)
    table = model["curvature_status"].get_value()
    statuses = np.array(model.coords[model.named_vars_to_dims["curvature_status"][1]])
    assert [*statuses[np.argmax(table, axis=1)]] == [
        "corrected",
        "corrected",
        "uncorrected: its interval should be longer on one side",
    ]


def test_a_scale_that_one_row_decides_is_marked_on_a_curved_posterior(monkeypatch):
    as_if_curved(monkeypatch)
    model, fit = linear_fit(X, np.where(np.arange(300) == 7, 40, Y))
    assert "one unit decides" in pmr.diagnose(fit, model=model).summary["status"]["sigma"]


def test_what_a_constraint_cuts_off_is_marked_on_a_curved_posterior(monkeypatch):
    as_if_curved(monkeypatch)
    b, sigma = FIT.posterior["b"].values.reshape(-1, 2), FIT.posterior["sigma"].values.ravel()
    for limit, marked in [(np.median(b[:, 1]), True), (0.0, False)]:
        model, kept = linear_model(X, Y), np.flatnonzero(b[:, 1] > limit)[:1900]
        pm.Potential("limit", pm.math.switch(model["b"][1] > limit, 0, -np.inf), model=model)
        fit = as_fit({"b": b[kept], "sigma": sigma[kept]})
        statuses = pmr.diagnose(fit, model=model, likelihood="y").summary["status"]
        assert statuses.str.contains("constraint").tolist() == [False, marked, False]


def test_a_clustered_logit_has_no_unseen_tail():
    rng, cluster = np.random.default_rng(0), np.arange(300) // 20
    y = 1 * (rng.logistic(size=300) + 1.5 * rng.normal(size=15)[cluster] < 2 * X[:, 1] - 2)
    fit, design = logit_draws(X, y, rng), pmr.Clustered(cluster)
    assert not pmr.sandwich(fit, model=logit_model(X, y), design=design)["lean"].any()


def test_the_slope_of_a_skewed_predictor_is_not_lopsided():
    """In this sample the slope's influences happen to be one-sided."""
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(300), scipy.stats.zscore(rng.exponential(size=300))])
    y = rng.poisson(np.exp(1 + 0.3 * x[:, 1]) * rng.gamma(0.4, 2.5, 300))
    lean = pmr.sandwich(poisson_draws(x, y, rng), model=poisson_model(x, y))["lean"].values
    assert lean[1] == 0 < lean[0]


def test_a_lopsided_shape_leaves_a_gammas_mean_alone():
    """With a shape and a rate the mean lies across a ridge, which the lean must not turn."""
    y = np.random.default_rng(1).lognormal(0, 0.6, 150) + np.arange(150) // 146 * 4
    with pm.Model() as model:
        shape, rate = pm.LogNormal("shape", 0, 5), pm.LogNormal("rate", 0, 5)
        pm.Gamma("y", shape, rate, observed=y)
        pm.Deterministic("mean", shape / rate)
    robust = pmr.adjust(metropolis_fit(model), model=model, **QUIET)
    assert robust["adjustment"]["lean"][0] < -0.3
    assert 0.9 < np.ptp(ends(robust.posterior["mean"])) / (3.92 * scipy.stats.sem(y)) < 1.45
