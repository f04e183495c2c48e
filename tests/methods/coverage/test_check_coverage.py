"""The coverage check, on a mean whose plain intervals are three times too narrow."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.methods.coverage.validation import flat_truth
from pymc_robust.refit.nuts import refit
from tests.exact import as_fit

N, PROB = 200, 0.9
RNG = np.random.default_rng(0)
Y = 3 * scipy.stats.zscore(RNG.normal(size=N))
with pm.Model(coords={"arm": ["$5 to $10"]}) as MODEL:
    pm.Normal("y", pm.Flat("m", dims="arm")[0], 1, observed=pm.Data("outcome", Y))
FIT = as_fit({"m": RNG.normal(0, N**-0.5, (1000, 1))}, MODEL)


def simulator(rng):
    return {"outcome": rng.normal(0, 3, N)}


def check(replicates=10, **options):
    given = {"model": MODEL, "prob": PROB, "random_seed": 1, "progressbar": False, "cores": 1}
    return pmr.check_coverage(FIT, replicates=replicates, **given | options)


def recorded(**options):
    """A check, and each replicate's data and counts."""
    seen = []

    def recording(objective, rng, **given):
        seen.append([np.array(objective.observed["y"]), given.get("weights", np.ones(N))])
        return refit(objective, rng, **given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pymc_robust.methods.coverage.replicates.refit", recording)
        return check(30, **options), *np.swapaxes(seen, 0, 1)


def test_a_bug_is_not_reported_as_a_refusal(monkeypatch):
    monkeypatch.setattr("pymc_robust.methods.coverage.replicates.choose_route", lambda *_: int("x"))
    with pytest.raises(ValueError, match="invalid literal") as caught:
        check()
    assert not isinstance(caught.value, pmr.Refusal)


@pytest.fixture(scope="module")
def resampled():
    return recorded()


@pytest.mark.parametrize("simulated", [True, False])
def test_coverage_and_width_have_their_closed_forms(simulated, resampled):
    result, y, counts = recorded(simulator=simulator, truth={"m": 0}) if simulated else resampled
    z = scipy.special.ndtri((1 + PROB) / 2)
    expected = np.array([2 * scipy.special.ndtr(z / 3) - 1, PROB])
    error = np.sqrt(expected * (1 - expected) / 30)
    assert (abs(result["coverage"].values[:, 0] - expected) < 3 * error).all()
    assert result["width"].values[:, 0] == pytest.approx(
        2 * z * np.array([1, 3]) / N**0.5, rel=0.07
    )

    # Thirty hits and misses say little, but each replicate's intervals have a closed form too.
    means = np.average(y, axis=1, weights=counts)
    spreads = np.average((y - means[:, None]) ** 2, axis=1, weights=counts) ** 0.5
    errors = np.column_stack([np.ones(30), spreads]) / N**0.5
    intervals = result["interval"].values[:, :, 0]
    gaps = (intervals - means[:, None, None]) / errors[..., None] - [-z, z]
    # A 5% point of 500 effective draws has an error of .095 sd. Four allow for 120 bounds.
    assert abs(gaps).max() < 4 * 0.095
    assert abs(gaps.mean(axis=0)).max() < 3 * 0.095 / np.sqrt(30) + 0.02  # Student's adds .02.
    truth = result["truth"].item()
    assert truth == (0 if simulated else pytest.approx(np.median(FIT.posterior["m"])))
    covered = (intervals[..., 0] <= truth) & (truth <= intervals[..., 1])
    assert result["coverage"].values[:, 0] == pytest.approx(covered.mean(axis=0))
    # Between replicates, the data vary as the simulator's do, or the counts as a multinomial's.
    varied, variance = (y / 3, 1) if simulated else (counts, 1 - 1 / N)
    assert varied.var(axis=0, ddof=1).mean() == pytest.approx(variance, abs=3 * (3 / y.size) ** 0.5)

    plain = result.sel(posterior="plain").squeeze()
    wilson = scipy.stats.binomtest(round(30 * plain["coverage"].item()), 30)
    assert [plain["lower"], plain["upper"]] == pytest.approx(wilson.proportion_ci(method="wilson"))
    np.testing.assert_array_equal(MODEL["outcome"].get_value(), Y)


def test_resampled_clusters_count_as_new_clusters():
    clusters = np.argsort(np.argsort(Y)) // 5
    width = check(design=pmr.Clustered(clusters))["width"].sel(posterior="adjusted").item()
    error = np.bincount(clusters, Y).std() / 5 / np.sqrt(39)
    assert width == pytest.approx(2 * scipy.stats.t.ppf(0.95, 39) * error, rel=0.15)


def test_the_plot_of_a_saved_check(resampled, tmp_path):
    result = resampled[0]
    result.to_netcdf(tmp_path / "check.nc")
    axes = pmr.plot_coverage(xr.load_dataset(tmp_path / "check.nc")).get_target("coverage", {})
    axes.figure.canvas.draw()
    assert [label.get_text() for label in axes.get_yticklabels()] == ["m[$5 to $10]"]
    points = [bars[0].get_xdata()[0] for bars in axes.containers]
    assert points == pytest.approx(result["coverage"].values[:, 0])
    with pytest.raises(pmr.Refusal, match="`k`"):
        pmr.plot_coverage(result, var_names="k")
    with pytest.raises(TypeError, match="check_coverage"):
        pmr.plot_coverage(FIT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": {"m": 0}}, "needs a `simulator`"),
        ({"design": pmr.Serial(np.arange(N))}, "Pass a `simulator`"),
        ({"prob": 95}, "between 0 and 1"),
        ({"replicates": 3}, "at least 10"),
        ({"simulator": simulator, "truth": {"m": [0, 1]}}, "shape"),
        ({"simulator": lambda rng: {"z": Y}}, "gave `z`"),
        ({"simulator": lambda rng: {"y": Y}}, "same values every time"),
        ({"simulator": lambda params, rng: Y}, "wrap a design's"),
        ({"simulator": simulator, "truth": {"m[0]": 0}}, "each variable whole"),
        ({"simulator": simulator, "truth": {"m": {"$1": 0}}}, "labels `m` with"),
        ({"simulator": lambda rng: Y}, "must return a dict"),
        ({"simulator": lambda rng: {"y": Y * np.nan}}, "not finite"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        check(**options)


def test_a_truth_with_labels_is_read_by_them():
    with pm.Model(coords={"term": ["const", "x"]}) as model:
        pm.Normal("y", pm.Flat("b", dims="term").sum(), 1, observed=Y)
    given = pd.Series({"x": 0.5, "const": 1})
    for truth in (given, given.to_dict(), xr.DataArray(given), [1, 0.5], pd.Series([1, 0.5])):
        assert flat_truth(PyMCObjective(model), {"b": truth}, ["b"]).tolist() == [1, 0.5]
