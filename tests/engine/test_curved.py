"""Refits on a ridge whose posterior can be drawn exactly: the data pin only (1 + a) · b."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine import choose_route, refit_route
from pymc_robust.engine.draws import last_stretch
from pymc_robust.methods.coverage.resampled import Resampled
from pymc_robust.model.fit import Fit
from pymc_robust.refit.workers import WorkerOptions
from tests.exact import as_fit, as_if_curved, sd

ROWS, QUIET = 240, {"progressbar": False, "cores": 1}


def ridge(y, kind="observed", eta=1.0, counts=None):
    """The model and exact draws. `a` comes from a fine grid, and `b` is normal given it."""
    with pm.Model() as model:
        mean = pm.Deterministic("mean", (1 + pm.LogNormal("a", 0, 1)) * pm.Normal("b", 0, 2))
        if kind == "potential":
            pm.Potential("y", -((y - mean) ** 2) / 2)
        else:
            pm.Normal("y", mean, 1, observed=y)
    model = pmr.temper(model, eta) if eta != 1 else model
    model = model if counts is None else pmr.weight(model, frequency=counts)
    rng, grid = np.random.default_rng(0), np.linspace(-5, 5, 20001)
    size, center = eta * (len(y) if counts is None else counts.sum()), np.average(y, weights=counts)
    heights = scipy.stats.norm.pdf(center, 0, np.sqrt(4 * (1 + np.exp(grid)) ** 2 + 1 / size))
    heights *= scipy.stats.norm.pdf(grid)
    a = np.exp(rng.choice(grid, 2000, p=heights / heights.sum()))
    precision = size * (1 + a) ** 2 + 1 / 4
    b = size * (1 + a) * center / precision + rng.normal(size=2000) / np.sqrt(precision)
    return model, as_fit({"a": a, "b": b, "mean": (1 + a) * b})


def noise(seed=0):
    """Its mean is exactly 0 and its sd exactly 1."""
    return scipy.stats.zscore(np.random.default_rng(seed).normal(size=ROWS))


@pytest.fixture(scope="module")
def noisy():
    return ridge(2 + 3 * noise())


@pytest.fixture(scope="module")
def robust(noisy):
    return pmr.adjust(noisy[1], model=noisy[0], **QUIET)


@pytest.mark.parametrize("kind", ["observed", "potential"])
@pytest.mark.parametrize("scale", [1, 3])
def test_the_product_gets_the_standard_error_of_a_mean(kind, scale):
    model, fit = ridge(2 + scale * noise(), kind)
    result = pmr.adjust(fit, model=model, **QUIET)
    assert result.attrs["correction"] == "refit"
    assert sd(result, "mean") == pytest.approx(scale / np.sqrt(ROWS), rel=0.12)
    assert abs(result.posterior["mean"].median() - 2) < 0.2 * sd(result, "mean")
    # Along the ridge only the prior has a say, and nothing changes.
    before, after = (np.log(x.posterior["a"].values).std() for x in (fit, result))
    assert after == pytest.approx(before, rel=0.1)
    assert result.attrs["uncorrected"] == ""


@pytest.mark.parametrize("count", [6, 12])
def test_clusters_get_a_t_interval(count):
    cluster = np.arange(ROWS) % count
    y = 2 + noise() + 0.7 * noise(1)[cluster]
    model, fit = ridge(y)
    result = pmr.adjust(fit, model=model, design=pmr.Clustered(cluster), **QUIET)
    half = scipy.stats.t.ppf(0.975, count - 1) * scipy.stats.sem(y.reshape(-1, count).mean(axis=0))
    found = np.ptp(np.quantile(result.posterior["mean"], [0.025, 0.975])) / 2
    assert found == pytest.approx(half, rel=0.12)


def test_a_series_gets_the_width_that_its_mean_has_without_a_ridge():
    y = 2 + scipy.signal.lfilter([0.7], [1, -0.7], noise())
    design, (model, fit) = pmr.Serial(np.arange(ROWS)), ridge(y)
    with pm.Model() as straight:
        pm.Normal("y", pm.Flat("mean"), 1, observed=y)
    draws = as_fit({"mean": np.random.default_rng(0).normal(y.mean(), ROWS**-0.5, 2000)})
    results = (
        pmr.adjust(fit, model=model, design=design, **QUIET),
        pmr.adjust(draws, model=straight, design=design),
    )
    assert [own.attrs["correction"] for own in results] == ["refit", "stretch"]
    assert sd(results[0], "mean") == pytest.approx(sd(results[1], "mean"), rel=0.15)


@pytest.mark.parametrize("options", [{"eta": 0.5}, {"eta": 2}, {"counts": 1 + np.arange(ROWS) % 3}])
def test_a_learning_rate_changes_nothing_and_frequencies_are_repeated_rows(options):
    y = 2 + 2 * noise()
    model, fit = ridge(y, **options)
    expected = scipy.stats.sem(np.repeat(y, options.get("counts", 1)))
    assert sd(pmr.adjust(fit, model=model, **QUIET), "mean") == pytest.approx(expected, rel=0.12)


def test_a_resample_of_check_coverage_is_refitted_as_its_repeated_rows():
    y, counts = 2 + 2 * noise(), np.arange(ROWS) % 3 * 2
    objective = Resampled(PyMCObjective(ridge(y)[0]), counts.astype(float))
    draws = ridge(y, counts=counts)[1].posterior
    fit = Fit.of_chains(objective, np.dstack([np.log(draws["a"]), draws["b"]]))
    log_a, b = choose_route(fit, None, None).draw(np.random.default_rng(0), WorkerOptions()).draws.T
    expected = scipy.stats.sem(np.repeat(y, counts))
    assert ((1 + np.exp(log_a)) * b).std() == pytest.approx(expected, rel=0.12)


def test_a_learning_rate_that_refits_cannot_make_up_for_is_refused():
    model, fit = ridge(2 + 0.3 * noise(), eta=2)
    with pytest.raises(pmr.Refusal, match="times too wide. Multiply `eta` by"):
        pmr.adjust(fit, model=model, **QUIET)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, fit: pmr.adjust(fit, model=model, method="stretch"),
        lambda model, fit: pmr.sandwich(fit, model=model),
        lambda model, fit: pmr.learning_rate(fit, model=model),
        lambda model, fit: pmr.curvature(model, fit),
    ],
)
def test_whatever_needs_a_stretch_refuses(noisy, call):
    with pytest.raises(pmr.Refusal, match="`pmr.adjust`, with its default `method`, refits"):
        call(*noisy)


def test_an_unknown_method_is_named(noisy):
    with pytest.raises(pmr.Refusal, match="but got 'bag'"):
        pmr.adjust(noisy[1], model=noisy[0], method="bag")


def test_diagnose_predicts_the_refits_and_says_first_what_to_do(noisy, robust):
    diagnosis = pmr.diagnose(noisy[1], model=noisy[0])
    assert diagnosis.summary["flagged"].to_dict() == {"a": False, "b": False, "mean": True}
    assert diagnosis.summary["robust_sd"]["mean"] == pytest.approx(sd(robust, "mean"), rel=0.1)
    assert repr(diagnosis).startswith("Report the intervals of `pmr.adjust`")
    model, fit = ridge(2 + noise())
    assert not pmr.diagnose(fit, model=model).miscalibrated


def test_refits_that_fall_short_are_marked(noisy, monkeypatch):
    monkeypatch.setattr(refit_route, "refitted_draws", lambda target, *_: target.fit.theta)
    monkeypatch.setattr(last_stretch, "MOST_PASSES", 0)
    with pytest.warns(pmr.RobustWarning, match="`mean` .the refits missed"):
        result = pmr.adjust(noisy[1], model=noisy[0], **QUIET)
    assert result["status"]["mean"].item().startswith("uncorrected")
    assert result["status"]["a"] == "corrected"


def test_the_draws_depend_on_the_seed_alone(noisy, robust):
    with ThreadPoolExecutor(2) as executor:
        again = pmr.adjust(robust, model=noisy[0], executor=executor, progressbar=False)
    xr.testing.assert_identical(again["posterior"], robust["posterior"])
    other = pmr.adjust(noisy[1], model=noisy[0], random_seed=1, **QUIET)
    assert not other.posterior["a"].equals(robust.posterior["a"])


def test_it_is_saved_and_plotted(robust, tmp_path):
    robust.to_netcdf(tmp_path / "robust.nc")
    again = xr.load_datatree(tmp_path / "robust.nc")
    assert again["status"]["mean"].item() == "corrected"
    assert pmr.plot_adjustment(again).viz["figure"].item().axes[0].has_data()


def test_refits_agree_with_the_stretch_on_a_regression(fan):
    stretched, refitted = (
        pmr.adjust(fan[1], model=fan[0], method=method, **QUIET) for method in ("stretch", "refit")
    )
    assert sd(refitted, "b")[1] == pytest.approx(sd(stretched, "b")[1], rel=0.2)


def test_no_draw_breaks_a_potentials_constraint():
    rng = np.random.default_rng(0)
    y = [0.1, 0] + 3 * np.column_stack([noise(), noise(1)])
    with pm.Model() as model:
        means = pm.Flat("means", shape=2)
        pm.Potential("order", pm.math.switch(means[0] >= means[1], 0, -np.inf))
        pm.Normal("y", means, 1, observed=y)
    draws = rng.normal([0.1, 0], ROWS**-0.5, (4000, 2))
    fit = as_fit({"means": draws[draws[:, 0] > draws[:, 1]][:2000]})
    result = pmr.adjust(fit, model=model, likelihood="y", design=pmr.Independent(0), **QUIET)
    first, second = result.posterior["means"].values.T
    assert (first >= second).all()
    assert (first + second).std() == pytest.approx(scipy.stats.sem(y.sum(axis=1)), rel=0.15)


@pytest.mark.parametrize("curved", [False, True])
def test_a_noise_scale_beside_a_latent_value_for_each_unit(curved, monkeypatch):
    """The scale's variance is that of a sum of heavy-tailed squares, one for each pair of rows."""
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(150), 2)
    y = rng.normal(size=150)[unit] * 5 + rng.lognormal(0, 0.4, 150)[unit] * rng.normal(size=300)
    squares = np.diff(y.reshape(-1, 2))[:, 0] ** 2 / 2
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("own", shape=150)[unit], pm.HalfFlat("sigma"), observed=y)
    sigma = np.sqrt(squares.sum() / rng.chisquare(149, 4000))
    own = rng.normal(y.reshape(-1, 2).mean(axis=1), sigma[:, None] / np.sqrt(2))
    fit, design = as_fit({"own": own, "sigma": sigma}), pmr.Clustered(unit)
    if curved:
        as_if_curved(monkeypatch)
    diagnosis = pmr.diagnose(fit, model=model, design=design, method="refit")
    found = diagnosis.summary
    expected = scipy.stats.sem(squares) / (2 * np.sqrt(squares.mean()))
    assert expected > 1.25 * sigma.std()
    student = scipy.stats.t.ppf(0.975, found["dof"]["sigma"]) / 1.96
    # The heavy tails make the interval lopsided, which lengthens it by at most 80%.
    assert 1.1 < found["robust_sd"]["sigma"] / (student * expected) < 1.8 * 1.15
    assert diagnosis.attrs["uncorrected"] == ("own, sigma" if curved else "own")


def test_a_curved_target_keeps_the_priors_share(monkeypatch):
    """The prior has half of the precision, and the data's variance is 3 times the model's."""
    as_if_curved(monkeypatch)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, ROWS**-0.5), 1, observed=3**0.5 * noise())
    fit = as_fit({"mean": np.random.default_rng(0).normal(0, (2 * ROWS) ** -0.5, 8000)})
    ratio = pmr.diagnose(fit, model=model).summary["ratio"]["mean"]
    assert ratio == pytest.approx(np.sqrt((1 + 3) / 2), rel=0.05)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("error", [-0.3, 0.1, 0.5])
def test_the_last_stretch_mends_one_axis_alone(size, error):
    errors = error * np.eye(size)[0]
    found = np.eye(size) + last_stretch._stretch(np.eye(size), errors, np.ones(size))
    np.testing.assert_allclose(found, np.diag(np.exp(-errors)), atol=0.005)
