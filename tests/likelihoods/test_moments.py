from functools import partial
from itertools import product

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.likelihoods.moments.tilting import tilt
from tests.contaminated import gmm, instrumental_model, instrumented
from tests.exact import as_fit, sd
from tests.two_stages import tilted_draws, tilted_heights

Y = np.random.default_rng(0).gamma(2, size=80)


def location(conditions=lambda y, mu: y - mu, observed=Y, **options):
    with pm.Model() as model:
        pmr.Moments("y", conditions, pm.Normal("mu", 0, 10, **options), observed=observed)
    return model


def logp(model):
    """The log-likelihood at a point on the user's scale."""
    graph = pm.logp(model["y"], model.rvs_to_values[model["y"]])
    return lambda point: graph.eval(point, mode="FAST_COMPILE")


@pytest.mark.parametrize("seed", range(5))
def test_the_tilt_against_a_general_optimiser(seed):
    rng = np.random.default_rng(seed)
    g, mix = rng.gamma(2, size=(60, 3)) - 1.7, rng.normal(size=(3, 3)) * [1e-6, 1, 1e6]
    t = scipy.optimize.minimize(lambda t: scipy.special.logsumexp(g @ t), np.zeros(3), tol=1e-9).x
    value, gradient, _ = tilt(g)
    assert value == pytest.approx(scipy.special.log_softmax(g @ t).sum(), abs=1e-4)
    assert tilt(rng.permutation(g) @ mix)[0] == pytest.approx(value)
    step = 1e-6 * rng.normal(size=g.shape)
    slope = (tilt(g + step)[0] - tilt(g - step)[0]) / 2
    assert (gradient * step).sum() == pytest.approx(slope, rel=1e-5)


def test_it_is_finite_exactly_inside_the_hull():
    rng = np.random.default_rng(0)
    seen = set()
    for _ in range(200):
        g = rng.normal(size=(12, 2)) + rng.normal(size=2)
        inside = scipy.spatial.Delaunay(g).find_simplex([0, 0]) >= 0
        assert np.isfinite(tilt(g)[0]) if inside else tilt(g)[0] == -np.inf
        seen.add(bool(inside))
    assert seen == {True, False}


def test_binary_data_give_the_binomial_likelihood():
    density = logp(location(observed=np.arange(40) < 12))
    points = np.array([1e-6, 0.1, 0.3, 0.9, 1 - 1e-6])
    gaps = [density({"mu": p}) for p in points] - scipy.stats.binom.logpmf(12, 40, points)
    assert np.ptp(gaps) < 1e-6
    assert [density({"mu": p}) for p in (-0.1, 0.0, 1.0, 2.0)] == [-np.inf] * 4


@pytest.mark.slow
def test_nuts_matches_gmm_with_a_regressor_in_other_units():
    X, Z, y = instrumented(0)
    X = X * [1, 1000]
    model = instrumental_model(X, Z, y)
    fit = pm.sample(600, tune=200, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    estimate, errors = gmm(X, Z, y)
    draws = fit.posterior["b"].values.reshape(-1, 2)
    assert (np.abs(draws.mean(axis=0) - estimate) < 0.5 * errors).all()
    np.testing.assert_allclose(draws.std(axis=0), errors, rtol=0.15)
    assert not fit.sample_stats["diverging"].any()


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e4, 1), (0, 1e-4), (0, 1e8)])
def test_it_starts_inside_the_hull_whatever_the_jitter(shift, unit):
    with pm.Model() as model:
        mu, sd = pm.Flat("mu"), pm.HalfFlat("sd")
        pmr.Moments(
            "y", lambda y, m, s: [y - m, (y - m) ** 2 - s**2], mu, sd, observed=Y * unit + shift
        )
    start, rng = model.initial_point(), np.random.default_rng(0)
    density = model.compile_logp(model.observed_RVs, mode="FAST_COMPILE")
    assert density(start) == pytest.approx(-len(Y) * np.log(len(Y)))
    jittered = [{k: v + rng.uniform(-1, 1) for k, v in start.items()} for _ in range(30)]
    assert np.min([density(point) for point in jittered]) > density(start) - 10


@pytest.mark.parametrize("api", [pm, pmd])
def test_the_start_leaves_the_posterior_as_it_is(api):
    two, three = np.array([2.0, 3.0])  # PyTensor 3.3 takes an integer's log in single precision.
    with pm.Model(coords={"power": [1, 2]}) as model:
        mu, sd = api.Normal("mu", 0, three, dims="power"), api.HalfNormal("sd", two)
        conditions = lambda y, m, s: [y - m[0], y**0.5 - m[1], (y - m[0]) ** 2 - s**2]  # noqa: E731
        pmr.Moments("y", conditions, mu, sd, observed=Y)
    density = model.compile_logp(mode="FAST_COMPILE")
    natural = model.replace_rvs_by_values([mu, sd])
    natural = model.compile_fn(natural, inputs=model.value_vars, mode="FAST_COMPILE")
    gaps = []
    for step in (-1, 0, 1):
        point = {name: value + step for name, value in model.initial_point().items()}
        m, s = natural(point)
        prior = scipy.stats.norm(0, 3).logpdf(m).sum() + scipy.stats.norm(0, 2).logpdf(s)
        likelihood = tilt(np.column_stack(conditions(Y, m, s)))[0]
        ahead = natural({name: value + 1 for name, value in point.items()})
        jacobian = np.log([*(ahead[0] - m), s * np.log(ahead[1] / s)]).sum()
        gaps.append(density(point) - prior - np.log(2) - jacobian - likelihood)
    assert np.isfinite(gaps).all()
    np.testing.assert_allclose(gaps, 0, atol=1e-8)


def test_other_ways_to_write_it():
    expected = logp(location())({"mu": 2.1})
    with pm.Model() as closed:
        mu = pm.Normal("mu", 0, 10)
        pmr.Moments("y", lambda y: y - mu, observed=pm.Data("outcome", Y))
    series = pd.Series(Y, dtype="Float64").sample(frac=1, random_state=0)
    frame = location(lambda d, mu: d[:, 0] - mu, pd.DataFrame({"y": Y, "other": 1}))
    copy = cloudpickle.loads(cloudpickle.dumps(closed))
    for model in (closed, location(observed=series), frame, copy):
        assert logp(model)({"mu": 2.1}) == pytest.approx(expected)
    assert logp(pmr.temper(closed, 0.5))({"mu": 2.1}) == pytest.approx(expected / 2)
    pm.set_data({"outcome": Y + 1}, model=closed)
    assert logp(closed)({"mu": 3.1}) == pytest.approx(expected)


def test_shares_that_sum_to_one_need_one_moment_fewer():
    with pm.Model() as model:
        shares, y = pm.Dirichlet("p", np.ones(3)), np.eye(3)[np.arange(80) % 4 % 3]
        pmr.Moments("y", lambda y, p: (y - p)[:, :2], shares, observed=y)
    np.testing.assert_allclose(model.rvs_to_initial_values[shares], [0.5, 0.25, 0.25], atol=1e-5)
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


def test_two_samples_start_inside_both_hulls():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pmr.Moments("narrow", lambda y, m: y - m, mu, observed=np.linspace(2.2, 2.3, 20))
        pmr.Moments("wide", lambda y, m: y - m, mu, observed=Y)
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


@pytest.mark.parametrize(
    ("conditions", "options", "message"),
    [
        (lambda y, m: y - m.sum(), {"shape": 2}, r"fewer moments \(1\) than parameters \(2"),
        (lambda y, m: [y - m, y**2 - 6, 3 * (y - m)], {}, "columns 0, 2 are collinear"),
        (lambda y, m: [y - m, 0 * y], {}, "columns 1 are collinear"),
        (lambda y, m: (y - m) ** 2 + 1, {}, "hull .* never held zero"),
        (lambda y, m: [y - m, y - m - 1], {}, "hull .* never held zero"),
        (lambda y, m: y - m, {"observed": Y[:3]}, "3 rows, which are too few"),
        (lambda y, m: (y - m)[None, :], {}, "one row an observation"),
        (lambda y, m: (y - m).mean(), {}, "n × k"),
        (lambda y, m: y - 2, {}, "none of the model's parameters"),
        (lambda y, m: y - m, {"observed": np.r_[Y, np.nan]}, r"missing .*\(rows 80\)"),
    ],
)
def test_bad_input_is_named(conditions, options, message):
    with pytest.raises(pmr.Refusal, match=message):
        location(conditions, **options)


def test_no_method_weights_or_simulates_its_rows():
    fit = as_fit({"mu": np.random.default_rng(0).normal(2, 0.15, 400)})
    methods = [
        partial(pmr.discrepancy, fit),
        *(pmr.sample_bootstrap, pmr.sample_bagged, pmr.sample_martingale, pmr.downweight_outliers),
        partial(pmr.coarsen, alpha=5),
    ]
    for model, method in product((location(), pmr.temper(location(), 0.5)), methods):
        with pytest.raises(pmr.Refusal, match="`y` is a `Moments` variable"):
            method(model=model)


def test_sums_within_clusters_give_the_clustered_standard_error():
    rng, group = np.random.default_rng(0), np.arange(1000) % 200
    y = rng.normal(size=200)[group] + rng.normal(size=1000)
    density = logp(location(lambda y, mu: pt.zeros(200)[group].inc(y - mu), y))
    error = sm.OLS(y, y**0).fit(cov_type="cluster", cov_kwds={"groups": group}).bse[0]
    low, top, high = (density({"mu": y.mean() + step}) for step in (-error, 0, error))
    assert 2 * top - low - high == pytest.approx(1, rel=0.03)


def stacked_sandwich(X, Z, y, clusters):
    """Schennach's (2007) just-identified system for θ, the tilt and two further parameters."""

    def equations(point):
        b, t, kappa, tau = np.split(point, [2, 6, 10])
        g = Z * (y - X @ b)[:, None]
        e = np.exp(g @ t)
        along = e * (Z @ kappa) + (e * (g @ kappa) - e + tau) * (Z @ t)
        tilted = (tau - e + e * (g @ kappa))[:, None] * g
        return np.column_stack([X * along[:, None], e[:, None] * g, tilted, e - tau])

    def total(point):
        return equations(point).sum(axis=0)

    root = scipy.optimize.root(total, np.r_[gmm(X, Z, y)[0], np.zeros(8), 1]).x
    steps = equations(root) @ np.linalg.inv(scipy.optimize.approx_fprime(root, total)).T
    return np.array([np.linalg.norm(np.bincount(clusters, own)) for own in steps.T[:2]])


@pytest.mark.parametrize("direct", [0, 0.35])
def test_adjust_gives_the_stacked_sandwich_in_clusters_whether_or_not_the_conditions_hold(direct):
    rng, clusters = np.random.default_rng(0), np.arange(600) // 10
    X, Z, y = instrumented(0, 600)
    y = y + direct * (Z[:, 1] - Z[:, 2]) + 0.5 * rng.normal(size=60)[clusters]
    fit, model = tilted_draws(X, Z, y, rng, 2000), instrumental_model(X, Z, y)
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(clusters))
    found = sd(robust, "b")
    np.testing.assert_allclose(found, stacked_sandwich(X, Z, y, clusters), rtol=0.1)
    assert found[0] > 1.3 * sd(fit, "b")[0]
    assert set(robust["status"]["b"].values) == {"corrected"}


def test_adjust_leaves_a_right_model_as_it_is_and_its_terms_add_up():
    X, Z, y = instrumented(1, 600)
    fit, model = tilted_draws(X, Z, y, np.random.default_rng(0), 2000), instrumental_model(X, Z, y)
    points = fit.posterior["b"].values.reshape(-1, 2)
    heights = tilted_heights(X, Z, y, points) - (points**2).sum(axis=1) / 200
    fit["sample_stats"] = xr.Dataset({"lp": (("chain", "draw"), heights.reshape(2, -1))})
    np.testing.assert_allclose(sd(pmr.adjust(fit, model=model), "b"), sd(fit, "b"), rtol=0.06)
    assert not pmr.diagnose(fit, model=model).miscalibrated
