from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from tests.contaminated import contaminated, least_squares, line
from tests.exact import linear_model, poisson_model

Y = np.random.default_rng(0).normal(5, 2, 60)
QUIET = {"cores": 1, "random_seed": 0, "progressbar": False}


def sample(model, draws=250, **options):
    options = QUIET | {"robust": False} | options
    return pmr.sample_martingale(draws, model=model, **options)


def assert_normal(draws, mean, sd):
    """Within 3.5 Monte Carlo errors."""
    draws = draws.values[0]
    assert (np.abs(draws.mean(axis=0) - mean) < 3.5 * sd / np.sqrt(len(draws))).all()
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=3.5 / np.sqrt(2 * len(draws)))


def location(y=Y):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 0.1)
        pm.Deterministic("twice", 2 * mu)
        pm.Normal("y", mu, 2, observed=y)
    return model


def test_a_normal_mean_has_the_closed_form_and_no_prior():
    sd = 2 * np.sqrt((1 / np.arange(7, 1e6) ** 2).sum())
    assert_normal(sample(location(Y[:6]), 700).posterior["mu"], Y[:6].mean(), sd)


def test_frequencies_and_eta_count():
    counts = np.arange(60) % 4
    model = pmr.temper(pmr.weight(location(), frequency=counts), 0.25)
    sd = 2 * np.sqrt(scipy.special.polygamma(1, counts.sum() + 1) / 0.25)
    assert_normal(sample(model).posterior["mu"], np.average(Y, weights=counts), sd)


def test_a_regression_in_other_units():
    x, _, y, _ = contaminated(0)
    assert_normal(sample(line(x, y, 1000)).posterior["b"] / 1000, *least_squares(x, y))


def test_a_logistic_regression_against_statsmodels():
    rng = np.random.default_rng(1)
    X = sm.add_constant(rng.normal(size=(400, 2)) @ [[1, 0.8], [0, 0.6]])
    y = rng.random(400) < scipy.special.expit(X @ [-0.5, 1, 0])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Flat("b", shape=3), observed=y)
    peer = sm.Logit(y, X).fit(disp=0)
    assert_normal(sample(model).posterior["b"], peer.params, peer.bse)


def test_the_skew_is_that_of_one_row_at_a_time():
    y, rng = np.array([1, 0, 2, 0, 1, 0, 0, 3, 1, 0]), np.random.default_rng(0)
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=y)
    log_rate = np.full(4000, scipy.special.digamma(y.sum()) - np.log(len(y)))
    for i in range(len(y) + 1, 1000):
        log_rate += (rng.poisson(np.exp(log_rate)) / np.exp(log_rate) - 1) / i
    found = np.log(sample(model, 500).posterior["rate"].values[0])
    assert scipy.stats.ks_2samp(found, log_rate).pvalue > 0.001


def test_the_result_is_a_fit_that_is_not_adjusted_again(tmp_path):
    fit = sample(model := location(), 110)
    with ThreadPoolExecutor(2) as pool:
        xr.testing.assert_equal(
            sample(model, 110, cores=None, executor=pool).posterior, fit.posterior
        )
    np.testing.assert_allclose(fit.posterior["twice"], 2 * fit.posterior["mu"])
    fit.to_netcdf(tmp_path / "fit.nc")
    for method in (pmr.adjust, pmr.diagnose, pmr.sandwich, pmr.discrepancy, pmr.check_coverage):
        with pytest.raises(pmr.Refusal, match="sample_martingale"):
            method(xr.load_datatree(tmp_path / "fit.nc"), model=model)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_values_carry_no_information():
    fit = sample(location(np.where(np.arange(60) < 20, Y, np.nan)), 250)
    assert_normal(fit.posterior["mu"], Y[:20].mean(), 2 * scipy.special.polygamma(1, 21) ** 0.5)


def test_bambis_intercept_is_the_uncentred_one():
    import bambi

    x, _, y, _ = contaminated(0)
    fit = sample(bambi.Model("y ~ x", pd.DataFrame({"x": x + 5, "y": y})), 150)
    peer = sm.OLS(y, sm.add_constant(x + 5)).fit()
    assert_normal(fit.posterior["Intercept"], peer.params[0], peer.bse[0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda a: pm.Potential("y", -((Y - a) ** 2)), "cannot simulate `y`"),
        (
            lambda a: pm.CustomDist("y", a, logp=lambda y, a: -((y - a) ** 2), observed=Y),
            "cannot s",
        ),
        (lambda a: pm.Normal("y", a, 1, observed=Y[:4]), "4 rows are too few"),
        (lambda a: pm.Normal("y", a + pm.Normal("b"), 1, observed=Y), "maximum in `a`, `b`"),
        (lambda a: pm.Uniform("y", -20, 20 + a, observed=Y), "no clear maximum"),
        (lambda a: pm.Bernoulli("y", logit_p=a * (Y - 5), observed=Y > 5), "edge. Predictive"),
        (lambda a: pmr.Gibbs("y", lambda y, a: abs(y - a), a, eta=1, observed=Y), "cannot sim"),
        (
            lambda a: pm.CustomDist(
                "y",
                a,
                logp=lambda y, a: -((y - a) ** 2),
                random=lambda a, rng, size: rng.normal(a + 1, 1, size),
                observed=Y,
            ),
            "do not follow its log density",
        ),
    ],
)
def test_refusals(build, message):
    with pm.Model() as model:
        build(pm.Normal("a"))
    with pytest.raises(pmr.Refusal, match=message):
        sample(model)


def test_a_design_is_refused_if_the_model_is_believed():
    with pytest.raises(pmr.Refusal, match="`Clustered` design"):
        sample(location(), design=pmr.Clustered(np.arange(60) % 10))


def test_believing_a_model_that_is_plainly_wrong_warns():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("m"), 1, observed=np.tile([-3.0, 3.0], 50))
    with pytest.warns(UserWarning, match="`m` are up to 3.0 times too narrow"):
        fit = sample(model, 2)
    assert fit["status"]["m"] == "uncorrected: assumes that the model is right"


@pytest.mark.parametrize("clustered", [False, True])
def test_by_default_overdispersed_counts_get_the_sandwich(clustered):
    rng, group = np.random.default_rng(0), np.arange(1000) % 100
    X = sm.add_constant(rng.uniform(-1, 1, 100)[group])
    y = rng.poisson(np.exp(X @ [2, 0.5]) * rng.gamma(4, 1 / 4, 100)[group])
    design = pmr.Clustered(group) if clustered else None
    fit = pmr.sample_martingale(300, model=poisson_model(X, y), design=design, **QUIET)
    kind = {"cov_type": "cluster", "cov_kwds": {"groups": group}} if clustered else {}
    peer = sm.GLM(y, X, sm.families.Poisson()).fit(**{"cov_type": "HC0"} | kind)
    assert_normal(fit.posterior["b"], peer.params, peer.bse)
    assert (fit["status"]["b"] == "corrected").all()


@pytest.mark.parametrize("robust", [True, False])
def test_a_scale_is_centred_where_its_posterior_is(robust):
    rng = np.random.default_rng(0)
    X, y = sm.add_constant(rng.normal(size=(60, 9))), rng.normal(size=60)
    sigma = sample(linear_model(X, y), 150, robust=robust).posterior["sigma"]
    # The maximum is 9% below this.
    median = np.sqrt(sm.OLS(y, X).fit().ssr / scipy.stats.chi2.median(50))
    assert sigma.median() == pytest.approx(median, rel=0.035)


def test_a_constraint_that_the_draws_would_cross_is_refused():
    with pm.Model() as model:
        mu = pm.Flat("mu", initval=6)
        pm.Potential("floor", pm.math.switch(mu > Y.mean() - 0.3, 0, -np.inf))
        pm.Normal("y", mu, 2, observed=Y)
    with pytest.raises(pmr.Refusal, match="pmr.adjust"):
        pmr.sample_martingale(100, model=model, likelihood="y", **QUIET)
