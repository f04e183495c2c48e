"""Joint likelihoods, split into one conditional term a row."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy
import statsmodels.api as sm

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from tests.exact import as_fit, metropolis_fit, sd, standard_errors
from tests.gallery.catalogue import persistent

RNG = np.random.default_rng(0)
TIME, Y = np.arange(12.0), RNG.normal(size=12)
KERNEL = np.exp(-np.abs(TIME[:, None] - TIME) / 3)


def marginal_gp(m, s):
    gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(m), cov_func=pm.gp.cov.Matern32(1, s))
    gp.marginal_likelihood("y", TIME[:, None], Y, 0.5 * s)


def step(x, m, s):
    return -m * x, s


START = pm.Normal.dist(0, 2)
JOINT = {
    "cov": lambda m, s: pm.MvNormal("y", m * TIME, s * KERNEL, observed=Y),
    "tau": lambda m, s: pm.MvNormal("y", m * TIME, tau=s * np.linalg.inv(KERNEL), observed=Y),
    "chol": lambda m, s: pm.MvNormal("y", m, chol=s * np.linalg.cholesky(KERNEL), observed=Y),
    "t": lambda m, s: pm.MvStudentT("y", 3 + s, mu=m * TIME, scale=s * KERNEL, observed=Y),
    "Kronecker": lambda m, s: pm.KroneckerNormal(
        "y", m * TIME, covs=[s * KERNEL[:3, :3], KERNEL[:4, :4]], sigma=0.3, observed=Y
    ),
    "GP": marginal_gp,
    "GARCH": lambda m, s: pm.GARCH11("y", s, pm.math.invlogit(m) / 3, 0.5, 1.2, observed=Y),
    "walk": lambda m, s: pm.GaussianRandomWalk("y", m, s, init_dist=START, observed=Y),
    "t walk": lambda m, s: pm.RandomWalk(
        "y", init_dist=START, innovation_dist=pm.StudentT.dist(4, mu=m, sigma=s), observed=Y
    ),
    "diffusion": lambda m, s: pm.EulerMaruyama("y", 0.5, step, (m, s), init_dist=START, observed=Y),
}


@pytest.mark.parametrize("name", JOINT)
def test_the_terms_add_up_to_the_joint_density(name):
    with pm.Model() as model:
        JOINT[name](pm.Normal("m"), pm.LogNormal("s"))
    objective, logp = PyMCObjective(model), model.compile_logp(model["y"], mode="FAST_COMPILE")
    for theta in np.random.default_rng(1).normal(0, 0.5, (2, 2)):
        terms = objective.terms(theta)[0]
        assert terms.shape == (12,)
        assert terms.sum() == pytest.approx(logp({"m": theta[0], "s_log__": theta[1]}), abs=1e-8)
    ahead, behind = (objective.terms(theta + side * np.array([1e-6, 2e-6]))[0] for side in (1, -1))
    scores = objective.scores(theta) @ [1, 2]
    np.testing.assert_allclose(scores, (ahead - behind) / 2e-6, atol=1e-5)


@pytest.mark.parametrize("name", ["cov", "t"])
def test_each_term_is_conditional_on_the_rows_before_it(name):
    with pm.Model() as model:
        JOINT[name](pm.Normal("m"), pm.LogNormal("s"))
    law = scipy.stats.multivariate_normal if name == "cov" else scipy.stats.multivariate_t
    more = {} if name == "cov" else {"df": 4}
    first = [law(0.1 * TIME[:n], KERNEL[:n, :n], **more).logpdf(Y[:n]) for n in range(1, 13)]
    terms = PyMCObjective(model).terms(np.array([0.1, 0]))[0]
    np.testing.assert_allclose(terms.cumsum(), first, atol=1e-8)


@pytest.mark.parametrize("name", ["GP", "GARCH", "walk"])
def test_temper_multiplies_the_terms(name):
    with pm.Model() as model:
        JOINT[name](pm.Normal("m"), pm.LogNormal("s"))
    plain, half = (
        PyMCObjective(m).terms(np.array([0.1, 0.2]))[0] for m in (model, pmr.temper(model, 0.5))
    )
    np.testing.assert_allclose(half, plain / 2)


@pytest.fixture(scope="module")
def series():
    """An AR(1) series whose shocks have clusters of volatility, and its fit as `pm.AR`."""
    rng, y = np.random.default_rng(0), np.zeros(100)
    for t, size in enumerate(np.exp(0.6 * persistent(rng, 100, 0.9))):
        y[t] = 0.5 * y[t - 1] + size * rng.normal()
    with pm.Model() as model:
        rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfNormal("sigma", 3)
        start = pm.Normal.dist(0, sigma / pt.sqrt(1 - rho**2))
        pm.AR("y", rho[None], sigma, init_dist=start, ar_order=1, observed=y)
    return y, model, metropolis_fit(model, draws=1000)


def as_covariance(y, time):
    with pm.Model() as model:
        rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfNormal("sigma", 3)
        lags = np.abs(time[:, None] - time)
        pm.MvNormal("y", 0 * y, sigma**2 / (1 - rho**2) * rho**lags, observed=y)
    return model


def test_an_ar_covariance_gives_what_pm_ar_gives(series):
    (y, model, fit), time = series, np.arange(100)
    order = np.random.default_rng(0).permutation(100)
    wanted = pmr.adjust(fit, model=model, design=pmr.Serial(time))
    found = pmr.adjust(fit, model=as_covariance(y[order], order), design=pmr.Serial(order))
    for name in ("rho", "sigma"):
        np.testing.assert_allclose(found.posterior[name], wanted.posterior[name], atol=1e-3)
    assert "conditional on those before it" in found.attrs["design"]
    arima = sm.tsa.SARIMAX(y, order=(1, 0, 0)).fit(disp=False, cov_type="robust_approx")
    slope = (1 - arima.params[0] ** 2) / 2
    # With no design, the covariance form has other terms, which estimate the same variance.
    for form, tolerance in ((model, 0.01), (as_covariance(y, time), 0.15)):
        textbook = pmr.sandwich(fit, model=form, at="mle", jackknife=False)
        assert slope * standard_errors(textbook)[0] == pytest.approx(arima.bse[0], rel=tolerance)


def test_the_order_of_a_normals_rows_changes_nothing():
    rng = np.random.default_rng(0)
    place, x = rng.uniform(0, 10, 80), rng.normal(size=80)
    known = np.exp(-np.abs(place[:, None] - place) / 2) + np.eye(80) / 4
    X, precision = np.column_stack([x**0, x]), np.linalg.inv(known)
    y = np.linalg.cholesky(known) @ rng.normal(size=80)
    spread = np.linalg.inv(X.T @ precision @ X)
    b = rng.multivariate_normal(spread @ X.T @ precision @ y, spread, 2000)
    fit, found = as_fit({"b": b}), []
    for order in (np.argsort(place), rng.permutation(80), rng.permutation(80)):
        with pm.Model():
            mean = X[order] @ pm.Flat("b", shape=2)
            pm.MvNormal("y", mean, known[order][:, order], observed=y[order])
            found.append(sd(pmr.adjust(fit), "b"))
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-6)
    # The model is right, and no row has much of the intercept's information.
    np.testing.assert_allclose(found[0], np.sqrt(np.diag(spread)), rtol=0.2)


def test_a_gp_predicts_from_the_adjusted_draws():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(0, 10, 60), rng.normal(size=60)])
    y = np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.3 * X[:, 1] ** 2 * rng.normal(size=60)
    with pm.Model() as model:
        mean = pm.gp.mean.Linear(pt.stack([0, pm.Normal("slope")]))
        gp = pm.gp.Marginal(mean_func=mean, cov_func=pm.gp.cov.ExpQuad(2, 1.5, active_dims=[0]))
        gp.marginal_likelihood("y", X, y, pm.HalfNormal("sigma"))
        fit, new = metropolis_fit(model, draws=600), np.array([[5.0, 8.0]])
        gp.conditional("f", new)
        robust = pmr.adjust(fit)
        spatial = pmr.adjust(fit, design=pmr.Spatial(X[:, :1], radius=0.3, metric="euclidean"))
        options = {"var_names": ["f"], "random_seed": 0, "progressbar": False}
        options["compile_kwargs"] = {"mode": "FAST_COMPILE"}
        plain, wide = (
            pm.sample_posterior_predictive(x, **options).posterior_predictive["f"].std().item()
            for x in (fit, robust)
        )
    assert sd(robust, "slope") > 1.3 * sd(fit, "slope")
    assert sd(spatial, "slope") == pytest.approx(sd(robust, "slope"), rel=0.4)
    assert wide / plain == pytest.approx(sd(robust, "slope") / sd(fit, "slope"), rel=0.15)


def test_what_needs_single_rows_is_refused(series):
    y, _, fit = series
    model = as_covariance(y, np.arange(100))
    for call in (lambda: pmr.loo(fit, model=model), lambda: pmr.weight(model, sampling=1 + y**2)):
        with pytest.raises(pmr.Refusal, match="`y` is one draw of correlated values"):
            call()


def test_a_gp_too_large_for_its_factor_is_refused_before_it_is_built():
    with pm.Model():
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("length")))
        gp.marginal_likelihood("y", np.arange(50_000.0)[:, None], np.zeros(50_000), 1)
        with pytest.raises(pmr.Refusal, match="`y`.*Cholesky"):
            pmr.adjust(as_fit({"length": RNG.lognormal(size=400)}))


def test_a_single_multivariate_t_keeps_the_width_of_its_scale():
    rng, x = np.random.default_rng(0), np.linspace(-2, 2, 80)
    kernel = np.exp(-np.abs(x[:, None] - x) / 0.2)
    y = scipy.stats.multivariate_t(x, kernel, df=5, seed=rng).rvs()
    with pm.Model() as model:
        scale = pm.LogNormal("scale") ** 2 * kernel
        pm.MvStudentT("y", nu=5, mu=pm.Normal("slope", 0, 5) * x, scale=scale, observed=y)
    fit = metropolis_fit(model)
    table = pmr.summary(pmr.adjust(fit, model=model, design=pmr.Independent()), ci_prob=0.95)
    plain = table.loc["scale", ["plain_lower", "plain_upper"]].astype(float)
    np.testing.assert_allclose(
        table.loc["scale", ["lower", "upper"]].astype(float), plain, rtol=0.1
    )
    assert 0.7 < sd(pmr.adjust(fit, model=model), "slope") / sd(fit, "slope") < 1.4


@pytest.mark.parametrize("name", ["cov", "GP"])
def test_a_small_joint_normal_needs_no_compiler_and_takes_weights_for_each_point(name):
    with pm.Model() as model:
        JOINT[name](pm.Normal("m"), pm.HalfNormal("s"))
    objective, rng = PyMCObjective(model), np.random.default_rng(0)
    theta, weights = rng.normal(size=(3, 2)), rng.poisson(1, (3, 12)).astype(float)
    assert objective.interprets_density
    values, slopes = objective.weighted_totals(theta, weights)
    here, *ahead = (objective.terms_at(theta + step) for step in 1e-7 * np.eye(3, 2, -1))
    np.testing.assert_allclose(values, np.vecdot(weights, here))
    np.testing.assert_allclose(slopes.T, np.vecdot(weights, ahead - here) / 1e-7, rtol=1e-4)
