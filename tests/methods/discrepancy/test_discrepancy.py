"""The distances, against known truths."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import scipy
import xarray as xr
from scipy import stats

import pymc_robust as pmr
from tests.exact import as_fit
from tests.known_discrepancies import CASES, conjugate_draws, conjugate_fit, distance, quick

OWN = {"pearson": lambda r: (r - 1) ** 2, "entropy": lambda r: r * np.log(r)}


@cache
def known(name):
    return quick(*CASES[name].fit(10_000, np.random.default_rng(0)), divergence=OWN)


@pytest.mark.parametrize("name", CASES)
def test_known_distances_are_recovered(name):
    case, result = CASES[name], known(name)
    # At this n, the sampling sd is about .004 for total variation, and at most 9% for Hellinger².
    assert distance(result) == pytest.approx(case.total_variation, abs=0.015)
    assert (result["hellinger"] ** 2).mean() == pytest.approx(case.hellinger_squared, rel=0.25)
    assert result["kl"].mean() == pytest.approx(case.kl, rel=0.35)
    assert result["flagged"]


def test_a_users_own_divergence():
    result = known("gamma")
    # Gamma(2) against an exponential of mean 2: the integral of p²/q is 32/27.
    assert result["pearson"].mean() == pytest.approx(32 / 27 - 1, rel=0.1)
    np.testing.assert_allclose(result["entropy"], result["kl"], equal_nan=False)
    assert 0 < result["floor"].sel(divergence="pearson") < 0.005


@pytest.mark.parametrize(
    ("name", "truth", "fitted"),
    [
        ("gamma", stats.gamma(2).pdf, stats.expon(0, 2).pdf),
        ("negative binomial", stats.nbinom(2, 1 / 3).pmf, stats.poisson(4).pmf),
    ],
)
def test_the_corrected_density_is_the_true_one(name, truth, fitted):
    means = known(name).mean(["chain", "draw"]).sel(value=slice(0.5 * (name == "gamma"), None))
    np.testing.assert_allclose(means["corrected_density"], truth(means["value"]), atol=0.02)
    np.testing.assert_allclose(means["model_density"], fitted(means["value"]), atol=0.01)


def test_the_result_is_saved_whole(tmp_path):
    known("gamma").to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), known("gamma"))


@pytest.mark.parametrize("kind", ["normal", "poisson"])
def test_a_right_model_shows_the_floor(kind):
    rng = np.random.default_rng(0)
    y = rng.normal(size=500) if kind == "normal" else rng.poisson(0.7, 500)
    result = quick(*conjugate_fit(kind, y, rng))
    assert not result["flagged"]
    assert 0.5 < distance(result) / result["floor"][0] < 1.5


def test_units_and_row_order_do_not_matter():
    y = np.random.default_rng(0).laplace(size=500)
    first, second = (
        quick(*conjugate_fit("normal", values, np.random.default_rng(1)))
        for values in (y, 1e4 + 1e-3 * y[::-1])
    )
    assert distance(second) == pytest.approx(distance(first), abs=0.005)


@pytest.mark.parametrize("family", [pm.Normal, pm.Poisson])
def test_values_whose_pit_rounds_to_0_or_1_are_counted(family):
    rng = np.random.default_rng(0)
    y = np.r_[[5000] * 30, [12_500] * 60, rng.poisson(10_000, 910)]
    with pm.Model() as model:
        family("y", pm.Normal("mu", 10_000, 0.1), *[100] * (family is pm.Normal), observed=y)
    result = quick(model, as_fit({"mu": rng.normal(10_000, 0.1, 400)}))
    mass = (result["correction"] * result["width"]).mean(["chain", "draw", "stratum"])
    np.testing.assert_allclose(mass[[0, -1]], [0.03, 0.06], rtol=0.25)
    assert distance(result) == pytest.approx(0.09, abs=0.025)
    assert np.isfinite(result["kl"]).all()


def test_one_wild_value_is_flagged():
    rng = np.random.default_rng(0)
    assert quick(*conjugate_fit("poisson", np.r_[rng.poisson(2, 500), 40], rng))["flagged"]


def test_fractional_is_judged_by_its_untempered_density():
    rng = np.random.default_rng(0)
    y = CASES["gamma"].sample(rng, 2000)
    plain = quick(*conjugate_fit("exponential", y, rng))
    with pm.Model() as model:
        rate = pm.LogNormal("positive", 0, 1000, initval=1)
        pmr.Fractional("y", pm.Exponential.dist(rate), eta=0.02, observed=y)
    tempered = quick(model, conjugate_draws("exponential", y, rng, 0.02))
    assert distance(tempered) == pytest.approx(distance(plain), abs=0.005)
    assert 0.7 < tempered["total_variation"].std() / plain["total_variation"].std() < 1.4


def test_a_count_is_a_repeated_row_and_0_a_deleted_one():
    rng = np.random.default_rng(0)
    y = CASES["negative binomial"].sample(rng, 2000)
    model, idata = conjugate_fit("poisson", y, rng)
    plain, (values, counts) = quick(model, idata), np.unique(y, return_counts=True)
    pm.set_data({"data": np.r_[values, 500]}, model=model)
    counted = quick(pmr.weight(model, frequency=np.r_[counts, 0]), idata)
    assert distance(counted) == pytest.approx(distance(plain), abs=0.005)
    assert counted["effective_size"] == pytest.approx(plain["effective_size"], rel=0.1)


def test_sampling_weights_undo_a_biased_sample():
    rng = np.random.default_rng(0)
    y = rng.normal(size=3000)
    chance = np.where(np.abs(y) < 0.7, 0.2, 1)
    taken = rng.random(3000) < chance
    y, weights = y[taken], 1 / chance[taken]
    model, idata = conjugate_fit("normal", y, rng)
    assert quick(model, idata)["flagged"]
    idata = conjugate_draws("normal", y, rng, weights / weights.mean())
    assert not quick(pmr.weight(model, sampling=weights), idata)["flagged"]


def test_copies_in_a_cluster_count_once():
    rng = np.random.default_rng(0)
    model, idata = conjugate_fit("normal", np.repeat(rng.normal(size=100), 20), rng)
    assert quick(model, idata)["flagged"]
    result = quick(model, idata, design=pmr.Clustered(np.arange(2000) // 20))
    assert not result["flagged"]
    assert result["effective_size"].item() == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize("shape", [1, 2])
def test_censored_data_are_judged_as_recorded(shape):
    rng = np.random.default_rng(0)
    y = rng.gamma(shape, size=4000).clip(max=2)
    with pm.Model() as model:
        pm.Censored("y", pm.Exponential.dist(pm.HalfFlat("rate")), None, 2, observed=y)
    rates = rng.gamma((y < 2).sum(), 1 / y.sum(), 400)
    result = quick(model, as_fit({"rate": rates}))
    cuts = np.r_[np.linspace(0, 2, 500), np.inf]
    gaps = np.diff(stats.gamma.cdf(cuts, shape) - stats.expon.cdf(cuts, 0, 1 / rates.mean()))
    assert distance(result) == pytest.approx(np.abs(gaps).sum() / 2, abs=0.02)
    assert result["flagged"] == (shape != 1)


def test_an_adjusted_or_reloaded_fit_gives_the_same_result(tmp_path):
    model, idata = CASES["laplace"].fit(300, np.random.default_rng(0))
    before = idata.copy(deep=True)
    pmr.adjust(idata, model=model).to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as reloaded:
        xr.testing.assert_identical(quick(model, reloaded), quick(model, idata))
    xr.testing.assert_identical(idata, before)


def test_kl_counts_the_rows_that_lie_far_out():
    """Ten rows in 2000 have normal scores of up to 18. A bin would count them as 7."""
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=1990), rng.choice([-1, 1], 10) * rng.uniform(10, 30, 10))
    # The entropy is that of the two parts, which do not overlap, and of the choice between them.
    entropy = (
        0.995 * np.log(2 * np.pi * np.e) / 2 + 0.005 * np.log(40) + scipy.stats.entropy([199, 1])
    )
    kl = quick(*conjugate_fit("normal", y, rng))["kl"]
    assert kl.median() == pytest.approx(np.log(2 * np.pi * np.e * y.var()) / 2 - entropy, rel=0.15)


def test_the_interval_of_kl_allows_for_a_tail_that_was_not_seen():
    covered = 0
    for rng in np.random.default_rng(0).spawn(10):
        kl = quick(*conjugate_fit("normal", rng.standard_t(3, 2000), rng))["kl"]
        covered += kl.quantile(0.025) < 0.1948 < kl.quantile(0.975)
    assert covered >= 8
