import numpy as np
import pandas as pd
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.methods.martingale import copula

Y = np.random.default_rng(0).normal(5, 2, 60)
LOGS = {"logs": lambda y: np.log(y).mean()}


def update(cdf, density, v, a, rho):
    """The paper's recursion, from SciPy's distributions."""
    normal = scipy.stats.norm
    given = (z := normal.ppf(cdf)), rho * v, np.sqrt(1 - rho**2)
    ratio = normal.pdf(*given) / normal.pdf(z)
    return (1 - a) * cdf + a * normal.cdf(*given), density * (1 - a + a * ratio)


def test_the_copula_fit_is_the_papers_recursion():
    values, grid = np.array([0.5] * 3), np.r_[-1e4, np.linspace(-2.5, 2.5, 11), 1e4]
    guess = scipy.stats.t(4, scale=0.5**0.5)
    cdf, density, score = guess.cdf(grid).clip(1e-12, 1 - 1e-12), guess.pdf(grid), 0
    for i in (1, 2, 3):
        score += np.log(density[7]) / 3
        cdf, density = update(
            cdf, density, scipy.stats.norm.ppf(cdf[7]), (2 - 1 / i) / (i + 1), 0.8
        )
    found = copula.fit(values, grid, np.array([0.8]), 2, np.random.default_rng(0))
    np.testing.assert_allclose(np.append(*found), np.append(cdf, score), atol=1e-9)


def test_batches_resample_as_single_values_do():
    rng, grid = np.random.default_rng(0), np.add.outer([-2.0, 0, 1], [-0.01, 0, 0.01]).ravel()
    cdf, density = scipy.stats.norm.cdf(grid[1::3]), scipy.stats.norm.pdf(grid[1::3])
    for i in range(21, 700):
        cdf, density = update(cdf, density, rng.normal(size=(1500, 1)), 1.1 / (i + 1), 0.97)
    found = copula.resample(scipy.stats.norm.cdf(grid), 20, 1500, rng)
    for own, exact in ((found, cdf), (copula.density(found, grid), density)):
        assert scipy.stats.ks_2samp(own[:, 1::3], exact).pvalue.min() > 0.001


def test_the_density_finds_two_modes_and_gives_any_functional(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.normal(size=400) + 6 * (rng.random(400) < 0.3)
    functionals = {"upper": lambda y: np.mean(y > 3), "ends": lambda y: np.quantile(y, [0.1, 0.9])}
    fit = pmr.sample_martingale_density(y, 300, functionals=functionals, random_seed=0)
    fit.to_netcdf(tmp_path / "fit.nc")
    draws = xr.load_datatree(tmp_path / "fit.nc").posterior.to_dataset().sel(chain=0)
    assert (pmr.summary(fit)["status"] == "uncorrected: not checked against a sandwich").all()
    np.testing.assert_allclose(draws["density"].integrate("value"), 1, atol=0.01)
    truth = 0.7 * scipy.stats.norm.pdf(draws["value"]) + 0.3 * scipy.stats.norm.pdf(
        draws["value"], 6
    )
    assert abs(draws["density"].mean("draw") - truth).integrate("value") / 2 < 0.1
    assert abs(draws["upper"].mean() - 0.3) < 2 * draws["upper"].std()
    # A wide posterior would pass for a well-centred one. A share has a binomial's error.
    assert 0.5 < draws["upper"].std() / np.sqrt(0.3 * 0.7 / 400) < 2
    gaps = abs(draws["ends"].mean("draw") - np.quantile(y, [0.1, 0.9]))
    assert (gaps < 2 * draws["ends"].std("draw")).all()
    heights = np.interp(np.quantile(y, [0.1, 0.9]), draws["value"], truth)
    ratios = draws["ends"].std("draw").values / (np.sqrt(0.1 * 0.9 / 400) / heights)
    assert 0.5 < ratios.min() <= ratios.max() < 2


@pytest.mark.parametrize("spread", [0.5, 3])
def test_every_density_has_mass_one_however_long_the_tail(spread):
    y = np.random.default_rng(0).lognormal(0, spread, 200)
    draws = pmr.sample_martingale_density(y, 100, random_seed=0).posterior
    np.testing.assert_allclose(draws["density"].integrate("value"), 1, atol=1e-3)
    assert draws["density"].min() >= 0
    assert abs(draws["median"].mean() - np.median(y)) < draws["median"].std()
    # The sample median's own standard error, whose estimate the skew makes noisy.
    assert 1 / 3 < draws["median"].std() / (spread * np.sqrt(np.pi / 2 / 200)) < 3


def test_the_density_ignores_units_and_order():
    plain = pmr.sample_martingale_density(Y, 20, random_seed=0).posterior
    other = pd.Series(1000 * Y + 7, dtype="Float64").sample(frac=1, random_state=0)
    scaled = pmr.sample_martingale_density(other, 20, random_seed=0).posterior
    np.testing.assert_allclose(scaled["median"], 1000 * plain["median"] + 7, equal_nan=False)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Y[:5], {}, "5 rows"),
        (np.r_[Y, np.nan], {}, "rows 60"),
        (Y > 5, {}, "tied"),
        (Y.reshape(30, 2), {}, "one variable"),
        (Y.astype(str), {}, "numbers"),
        (Y, {"rho": 1}, "`rho`"),
        (Y, {"bounds": (4, None)}, "outside the `bounds`"),
        (Y, {"bounds": 0}, "two numbers"),
        (Y, {"functionals": {"density": np.mean}}, "`density`"),
    ],
)
def test_the_density_names_bad_input(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pmr.sample_martingale_density(data, **options)


def test_a_heap_of_zeros_and_an_undefined_functional_are_refused():
    waits = np.random.default_rng(0).exponential(size=100)
    with pytest.raises(pmr.Refusal, match="15 of the 100 values are tied at 0"):
        pmr.sample_martingale_density(waits * (np.arange(100) >= 15))
    with pytest.raises(pmr.Refusal, match="`logs` gives NaN"), np.errstate(invalid="ignore"):
        pmr.sample_martingale_density(waits, 20, functionals=LOGS, bounds=(None, None))


@pytest.mark.parametrize("truth", [scipy.stats.norm(), scipy.stats.gamma(2)])
def test_a_mean_has_its_standard_error(truth):
    y = truth.rvs(300, random_state=0)
    mean = pmr.sample_martingale_density(y, 1000, random_seed=0).posterior["mean"]
    assert 1 < mean.std() / scipy.stats.sem(y) < 1.15
    assert abs(mean.mean() - y.mean()) < 0.25 * scipy.stats.sem(y)


@pytest.mark.parametrize(
    ("truth", "bounds"),
    [(scipy.stats.expon(), None), (scipy.stats.uniform(), None), (scipy.stats.expon(5), (5, None))],
)
def test_no_mass_lies_beyond_a_bound(truth, bounds):
    y, ends = truth.rvs(200, random_state=0), {"ends": lambda y: y[[0, -1]]} | LOGS
    fit = pmr.sample_martingale_density(y, 100, functionals=ends, bounds=bounds, random_seed=0)
    low, high = truth.support()
    assert (fit.attrs["lower"], fit.attrs["upper"]) == (low, high)
    assert low <= fit.posterior["ends"].min() < fit.posterior["ends"].max() <= high
    np.testing.assert_allclose(fit.posterior["density"].integrate("value"), 1, atol=1e-3)
    assert fit.posterior["logs"].mean() == pytest.approx(np.log(y).mean(), abs=0.05)


def test_a_long_tail_keeps_its_sd():
    y = scipy.stats.lognorm(1).rvs(300, random_state=3)
    sd = pmr.sample_martingale_density(y, 400, random_seed=0).posterior["sd"]
    assert np.sqrt((sd**2).mean()) == pytest.approx(y.std(), rel=0.04)
