"""BayesBag against its closed forms, and against fits of data that were really resampled."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating import compiled
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine.draws.resamples import Widening
from pymc_robust.methods.bagging import bags, sample
from pymc_robust.methods.bagging.copies import Copies
from pymc_robust.refit import nuts
from pymc_robust.refit.nuts import refit
from pymc_robust.refit.resampling import Resampling, read_locals
from pymc_robust.refit.starts import structure_of, typical_point
from tests import exact
from tests.exact import sd

RNG = np.random.default_rng(0)
N = 300
x = RNG.normal(size=N)
X, GROUP = np.column_stack([x**0, x]), np.arange(N) % 15
Y = 1 + x + np.abs(x) * RNG.normal(size=N)
GROUPED = Y + 1.5 * RNG.normal(size=15)[GROUP]
LINEAR = exact.linear_model(X, Y)


def bag(y=Y, X=X, bags=4, **options):
    pm.set_data({"X": X, "outcome": y}, LINEAR)
    given = {"model": LINEAR, "random_seed": 1, "progressbar": False, "cores": 1} | options
    return pmr.sample_bagged(given.pop("draws", 1000), bags=bags, **given)


@pytest.fixture
def by_nuts(monkeypatch):
    """As for a posterior that short chains cannot sample."""
    monkeypatch.setattr(sample, "from_cold", lambda *_: None)


@pytest.mark.parametrize(
    ("size", "sampler"), [(1, "short chains"), (2, "short chains"), (1, "NUTS")]
)
def test_the_covariance_is_the_posteriors_plus_the_sandwich(size, sampler, request):
    if sampler == "NUTS":
        request.getfixturevalue("by_nuts")
    result, ols = bag(bags=40, resample_size=size), sm.OLS(Y, X).fit()
    table = result.bagging.to_dataset().sel(parameter=["b[0]", "b[1]"])
    expected = np.sqrt((ols.bse**2 + ols.HC0_se**2) / size)
    assert (abs(table["sd"] - expected) < 3 * table["mcse_sd"]).all()
    # An inflated error would excuse anything. From 40 bags, it is itself known to about 30%.
    between = ols.HC0_se**2 / size * np.sqrt(2 / 40)
    assert (table["mcse_sd"] < 2 * between / (2 * expected)).all()
    assert sd(result, "b") == pytest.approx(table["sd"].values, rel=0.1)
    mismatch = 1 - 2 * ols.bse**2 / (size * expected**2)
    assert (abs(table["mismatch"] - mismatch) < 3 * table["mcse_mismatch"] + 0.05).all()
    assert (table["mcse_mismatch"] < 2 * (1 - mismatch) * between / expected**2).all()
    assert table["mcse_mean"].values == pytest.approx(ols.HC0_se / np.sqrt(40 * size), rel=0.35)
    assert result.attrs["mismatch_index"] == result.bagging["mismatch"].max() > 0.3
    assert (result.bagging["r_hat"] <= 1.05).all()
    assert (np.bincount(result.sample_stats["bag"][0]) == 25).all()


def test_few_clusters_get_the_allowance():
    result = bag(GROUPED, bags=30, design=pmr.Clustered(GROUP))
    table = result.bagging.sel(parameter="b[0]")
    clustered = sm.OLS(GROUPED, X).fit(cov_type="cluster", cov_kwds={"groups": GROUP}).bse[0]
    assert abs(table["sd"] - clustered) < 3 * table["mcse_sd"]
    assert table["mcse_sd"] < 2 * clustered / np.sqrt(2 * 30)
    dof = 1 / (1 / 14 + 1 / 29)
    assert sd(result, "b")[0] / table["sd"] == pytest.approx(np.sqrt(dof / (dof - 2)), rel=0.07)


@pytest.mark.parametrize(
    ("design", "y", "lowest", "highest"),
    [
        (pmr.Serial(np.arange(N)), Y + np.repeat(RNG.normal(0, 3, 15), 20), 2, 6),
        (pmr.Survey(strata=GROUP), Y + 3 * GROUP, 0.85, 1.15),
    ],
)
def test_blocks_add_spread_and_strata_take_it_away(design, y, lowest, highest):
    table = bag(y, bags=10, design=design).bagging.sel(parameter="b[0]")
    assert lowest < table["sd"] / table["plain_sd"] < highest


def test_an_easy_model_is_never_compiled(monkeypatch):
    monkeypatch.setattr(compiled, "_compile", None)
    model = exact.linear_model(X, Y)
    xr.testing.assert_equal(bag(model=model, cores=2), bag(model=model))


def test_a_bag_that_short_chains_fail_goes_to_nuts(monkeypatch):
    monkeypatch.setattr(bags, "from_draws", lambda *_: None)
    assert not bag().bagging["failed"].any()


@pytest.mark.usefixtures("by_nuts")
def test_one_compile_and_the_same_draws_on_any_cores(monkeypatch, tmp_path):
    first = bag()
    monkeypatch.setattr(compiled, "_compile", None)
    assert bag(Y[:90] + 50, X[:90]).posterior["b"][..., 0].mean() == pytest.approx(51, abs=0.5)
    xr.testing.assert_equal(bag(cores=2), first)
    first.to_netcdf(tmp_path / "bagged.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "bagged.nc"), first)


def test_a_refit_is_the_weighted_posterior():
    pm.set_data({"X": X, "outcome": Y}, LINEAR)
    weights = RNG.exponential(size=N)
    fit = refit(PyMCObjective(LINEAR), 0, weights=weights, eta=0.25, draws=1000)
    expected = exact.linear_draws(X, Y, RNG, 20_000, weights / 4)
    assert fit.theta[:, :2].std(axis=0) == pytest.approx(sd(expected, "b"), rel=0.07)


@pytest.mark.filterwarnings("ignore:Too few units inform")
@pytest.mark.parametrize("coding", ["rare", "all but rare"])
def test_no_bag_loses_a_short_window(coding):
    window, y = np.arange(365) >= 351, np.random.default_rng(0).normal(size=365)
    design = np.column_stack([np.ones(365), window if coding == "rare" else ~window])
    result = bag(y, design, 20, design=pmr.Serial(np.arange(365)))
    width = np.ptp(result.posterior["b"][..., 1].quantile([0.025, 0.975]).values)
    assert 1 < width / (3.92 * sm.OLS(y, design).fit().bse[1]) < 2
    assert result["status"]["b"].values[1] == "borrowed"


def test_a_scale_is_centred_where_its_posterior_is():
    rng = np.random.default_rng(0)
    wide = np.column_stack([np.ones(100), rng.normal(size=(100, 19))])
    with exact.linear_model(wide, y := rng.normal(size=100)) as model:
        result = bag(model=model, bags=8)
    median = np.sqrt(sm.OLS(y, wide).fit().ssr / scipy.stats.chi2.median(80))
    assert result.posterior["sigma"].median() == pytest.approx(median, rel=0.025)
    assert result.bagging["mean"].sel(parameter="sigma") < 0.95 * median


def test_bags_that_disagree_with_the_adjusted_posterior_are_refused(monkeypatch):
    monkeypatch.setattr(Widening, "shifts", lambda _, departures, *__: 9 * departures)
    with pytest.raises(pmr.Refusal, match="too wide in `b`.*pmr.adjust"):
        bag(bags=10)


@pytest.mark.usefixtures("by_nuts")
def test_a_divergent_bag_is_retried_and_then_left_out(monkeypatch):
    calls, run = iter(range(100)), nuts._run

    def diverging(*arguments):
        result = run(*arguments)
        # The pilot takes two runs. The first bag then fails once, and the second three times.
        return replace(result, diverging=result.diverging | (next(calls) in (2, 4, 5, 6)))

    monkeypatch.setattr(nuts, "_run", diverging)
    with pytest.warns(UserWarning, match="1 of 10 bags failed.*diverged"):
        result = bag(bags=10)
    assert result.bagging["attempts"].values[:2].tolist() == [2, 3]
    assert np.flatnonzero(result.bagging["failed"]).tolist() == [1]
    assert result.posterior.sizes["draw"] == 900
    assert 1 not in result.sample_stats["bag"]


@pytest.mark.usefixtures("by_nuts")
def test_ctrl_c_gives_the_bags_so_far(monkeypatch):
    calls = iter(range(100))

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return nuts.sample(*arguments)

    monkeypatch.setattr(bags, "sample", interrupted)
    with pytest.warns(UserWarning, match="holds the 3 of 50 bags"):
        assert bag(bags=50).posterior.sizes["draw"] == 60


@pytest.mark.parametrize("centred", [True, False])
def test_a_group_drawn_twice_is_two_groups(centred, monkeypatch):
    def interpreted(objective, weights, prior):
        def evaluate(theta):
            terms, slope = objective.gradient(theta, weights)
            factors, pull = objective.prior_gradient(theta, 1.0 * prior)
            return weights @ terms + prior @ factors, slope + pull

        return evaluate

    monkeypatch.setattr("pymc_robust.methods.bagging.copies.compiled_density", interpreted)
    objective = PyMCObjective(exact.multilevel_model(X, GROUPED, GROUP, centred))
    point, counts = typical_point(objective), np.array([3, 0, 2, 1, 0] * 3, float)
    structure = structure_of(objective)
    resampling = Resampling.of(structure, pmr.Clustered(GROUP))
    pilot = nuts.Warm(point + RNG.normal(size=(30, len(point))))
    copies = Copies(objective, resampling, read_locals(structure, resampling), counts, pilot)
    drawn = np.concatenate([np.flatnonzero(counts > copy) for copy in range(3)])
    rows = np.concatenate([np.flatnonzero(g == GROUP) for g in drawn])
    relabelled = np.repeat(np.arange(len(drawn)), 20)
    real = PyMCObjective(exact.multilevel_model(X[rows], GROUPED[rows], relabelled, centred))
    state = typical_point(real)
    value, gradient = copies.posterior()[0](state)
    assert value == pytest.approx(real.logp(state))
    np.testing.assert_allclose(
        gradient, real.gradient(state)[1] + real.prior_gradient(state)[1], equal_nan=False
    )


@pytest.mark.slow
def test_a_multilevel_model_end_to_end():
    model = exact.multilevel_model(X, GROUPED, GROUP)
    with pytest.warns(UserWarning, match="Not corrected for 15 independent clusters: `u`"):
        result = bag(model=model, bags=10, draws=600, design=pmr.Clustered(GROUP))
    plain = exact.multilevel_draws(X, GROUPED, GROUP, RNG)
    assert result.bagging["parameter"].values.tolist() == ["b[0]", "b[1]", "tau", "sigma"]
    assert 1.1 < sd(result, "b")[0] / sd(plain, "b")[0] < 2.2
    # A group's own level rests on its own rows, whether or not a bag drew it.
    found, expected = (
        (fit.posterior["u"] + fit.posterior["b"][..., 0]).values.reshape(-1, 15)
        for fit in (result, plain)
    )
    # How far it is shrunk depends on tau, which bagging widens. So compare the spread given tau.
    spreads = (
        np.polyfit(np.log(fit.posterior["tau"].values.ravel()), x, 1, full=True)[1] / len(x)
        for fit, x in ((result, found), (plain, expected))
    )
    np.testing.assert_allclose(*map(np.sqrt, spreads), rtol=0.25, equal_nan=False)
    assert found.mean(axis=0) == pytest.approx(expected.mean(axis=0), abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": pmr.Clustered(GROUP, np.arange(N) // 15)}, "crossed.*pmr.adjust"),
        ({"design": pmr.Spatial(X, radius=0.05, metric="euclidean")}, "pmr.adjust"),
        ({"bags": 1}, "at least 2"),
        ({"draws": 3}, "4 bags need at least 4"),
        ({"resample_size": 1 / N}, "five are the least"),
        ({"resample_size": N}, "multiple of the data's size"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pmr.Refusal, match=message):
        bag(**options)


def test_group_effects_need_whole_units():
    model = exact.multilevel_model(X, GROUPED, GROUP)
    with pytest.raises(pmr.Refusal, match="looks like group effects"):
        bag(model=model)
    with pytest.raises(pmr.Refusal, match="whole number of times"):
        bag(model=model, design=pmr.Survey(psu=GROUP, strata=GROUP % 5))
