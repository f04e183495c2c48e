from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.core import copula
from pymc_robust.sampling.martingale_density import sample_martingale_density
from tests.contaminated import contaminated, least_squares, line

Y = np.random.default_rng(0).normal(5, 2, 60)


def sample(model, draws=400, **options):
    options = {"cores": 1, "random_seed": 0, "progressbar": False} | options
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
    assert_normal(sample(location(Y[:6]), 1500).posterior["mu"], Y[:6].mean(), sd)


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
    log_rate = np.full(4000, np.log(y.mean()))
    for i in range(len(y) + 1, 1000):
        log_rate += (rng.poisson(np.exp(log_rate)) / np.exp(log_rate) - 1) / i
    found = np.log(sample(model, 1000).posterior["rate"].values[0])
    assert scipy.stats.ks_2samp(found, log_rate).pvalue > 0.001


def test_the_result_is_a_fit_that_is_not_adjusted_again(tmp_path):
    fit = sample(model := location(), 110)
    with ThreadPoolExecutor(2) as pool:
        xr.testing.assert_equal(
            sample(model, 110, cores=None, executor=pool).posterior, fit.posterior
        )
    np.testing.assert_allclose(fit.posterior["twice"], 2 * fit.posterior["mu"])
    fit.to_netcdf(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="sample_martingale"):
        pmr.adjust(xr.load_datatree(tmp_path / "fit.nc"), model=model)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda a: pm.Potential("y", -((Y - a) ** 2)), "cannot simulate `y`"),
        (
            lambda a: pm.CustomDist("y", a, logp=lambda y, a: -((y - a) ** 2), observed=Y),
            "cannot s",
        ),
        (lambda a: pm.Normal("y", a, 1, observed=Y[:4]), "4 rows are too few"),
        (lambda a: pm.Normal("y", a + pm.Normal("b"), 1, observed=Y), "no smooth maximum"),
        (lambda a: pm.Uniform("y", -20, 20 + a, observed=Y), "no smooth maximum"),
        (lambda a: pm.Bernoulli("y", logit_p=a * (Y - 5), observed=Y > 5), "no smooth maximum"),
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
    with pytest.raises(ValueError, match=message):
        sample(model)


def test_dependent_designs_are_refused():
    with pytest.raises(ValueError, match="`Clustered` design"):
        sample(location(), design=pmr.Clustered(np.arange(60) % 10))


def update(cdf, density, v, i, rho):
    """The paper's recursion, from SciPy's distributions."""
    normal, a = scipy.stats.norm, (2 - 1 / i) / (i + 1)
    z, given = normal.ppf(cdf), normal(rho * v, np.sqrt(1 - rho**2))
    return (1 - a) * cdf + a * given.cdf(z), density * (1 - a + a * given.pdf(z) / normal.pdf(z))


def test_the_copula_fit_is_the_papers_recursion():
    values, grid = np.array([0.5] * 3), np.linspace(-3, 3, 13)
    guess = scipy.stats.t(4, scale=0.5**0.5)
    cdf, density = guess.cdf(grid), guess.pdf(grid)
    for i in (1, 2, 3):
        cdf, density = update(cdf, density, scipy.stats.norm.ppf(cdf[7]), i, 0.8)
    found = copula.fit(values, grid, np.array([0.8]), 2, np.random.default_rng(0))
    np.testing.assert_allclose([found[0][0], found[1][0]], [cdf, density])


def test_batches_resample_as_single_values_do():
    rng, grid = np.random.default_rng(0), np.array([-2.0, 0, 1])
    start = scipy.stats.norm.cdf(grid), scipy.stats.norm.pdf(grid)
    cdf, density = start
    for i in range(21, 1500):
        cdf, density = update(cdf, density, rng.normal(size=(1500, 1)), i, 0.8)
    found = copula.resample(*start, 0.8, 20, 1500, rng)
    for own, exact in zip(found, (cdf, density), strict=True):
        assert scipy.stats.ks_2samp(own, exact).pvalue.min() > 0.001


def test_the_density_finds_two_modes_and_gives_any_functional(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.normal(size=400) + 6 * (rng.random(400) < 0.3)
    functionals = {"upper": lambda y: np.mean(y > 3), "ends": lambda y: np.quantile(y, [0.1, 0.9])}
    fit = sample_martingale_density(y, 300, functionals=functionals, random_seed=0)
    fit.to_netcdf(tmp_path / "fit.nc")
    draws = xr.load_datatree(tmp_path / "fit.nc").posterior.to_dataset().sel(chain=0)
    np.testing.assert_allclose(draws["density"].integrate("value"), 1, atol=0.01)
    truth = 0.7 * scipy.stats.norm.pdf(draws["value"]) + 0.3 * scipy.stats.norm.pdf(
        draws["value"], 6
    )
    assert abs(draws["density"].mean("draw") - truth).integrate("value") / 2 < 0.1
    assert abs(draws["upper"].mean() - 0.3) < 2 * draws["upper"].std()
    gaps = abs(draws["ends"].mean("draw") - np.quantile(y, [0.1, 0.9]))
    assert (gaps < 2 * draws["ends"].std("draw")).all()


def test_the_density_ignores_units_and_order():
    plain = sample_martingale_density(Y, 20, random_seed=0).posterior
    other = pd.Series(1000 * Y + 7, dtype="Float64").sample(frac=1, random_state=0)
    scaled = sample_martingale_density(other, 20, random_seed=0).posterior
    np.testing.assert_allclose(scaled["median"], 1000 * plain["median"] + 7)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Y[:5], {}, "5 rows"),
        (np.r_[Y, np.nan], {}, "rows 60"),
        (Y > 5, {}, "tied"),
        (Y.reshape(30, 2), {}, "one variable"),
        (Y.astype(str), {}, "numbers"),
        (Y, {"rho": 1}, "`rho`"),
        (Y, {"functionals": {"density": np.mean}}, "`density`"),
    ],
)
def test_the_density_names_bad_input(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample_martingale_density(data, **options)
