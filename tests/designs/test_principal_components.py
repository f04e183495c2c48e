import tracemalloc

import numpy as np
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust.designs import principal_components as module
from pymc_robust.designs.principal_components import principal_components
from tests.designs.test_designs import block, rows
from tests.exact import linear_fit, sd

LINE = (np.arange(200)[:, None] + 0.5) / 200


@pytest.mark.parametrize(
    ("correlation", "decay", "rank", "value"), [(0.03, 56.77, 11, 2.346), (0.1, 18.09, 6, 2.914)]
)
def test_points_on_a_line_have_the_known_values(correlation, decay, rank, value):
    found = principal_components(LINE, correlation)
    assert found.columns.shape == (200, rank)
    assert (found.decay, found.critical_value) == pytest.approx((decay, value), rel=5e-4)


def test_a_mean_gets_that_critical_value():
    y = np.random.default_rng(0).normal(size=200)
    model, fit = linear_fit(np.ones((200, 1)), y)
    result = pmr.sandwich(fit, model=model, design=pmr.Spatial(LINE, metric="euclidean"))
    columns = principal_components(LINE, 0.03).columns
    assert result["covariance"][0, 0] == pytest.approx(np.mean((y @ columns) ** 2) / 200, rel=0.04)
    assert scipy.stats.t.ppf(0.975, result["dof"][0]) == pytest.approx(2.346, abs=0.003)


def test_the_test_has_its_size_in_the_worst_case_when_extended_from_a_sample(monkeypatch):
    monkeypatch.setattr(module, "MOST_EXACT", 400)
    rng = np.random.default_rng(0)
    points = rng.random((1500, 2)) ** 2
    columns, decay, value = principal_components(points, 0.03)
    field = np.exp(-decay * scipy.spatial.distance.cdist(points, points))
    basis = np.column_stack([np.full(1500, 1500**-0.5), columns])
    draws = rng.multivariate_normal(0 * basis[0], basis.T @ field @ basis, 40_000)
    size = np.mean(draws[:, 0] ** 2 > value**2 * (draws[:, 1:] ** 2).mean(axis=1))
    assert size == pytest.approx(0.05, abs=0.008)


def test_fifty_thousand_points_fit_in_little_memory():
    places = np.random.default_rng(0).random((50_000, 2)) * 40
    tracemalloc.start()
    units = pmr.Spatial(places, metric="haversine").units(rows(block(shape=(50_000,))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 5 <= units.dof <= 12
    assert peak < 1e8


def test_bad_input_is_named():
    with pytest.raises(pmr.Refusal, match="all at one place"):
        pmr.Spatial(np.ones((60, 2)), metric="euclidean").units(rows())
    with pytest.raises(pmr.Refusal, match="`max_correlation` must be between 0 and 1"):
        pmr.Spatial(LINE, metric="euclidean", max_correlation=3)


def test_a_few_towns_are_refused_and_a_dozen_count_as_their_clusters():
    rng = np.random.default_rng(0)
    for count in (2, 5, 12):
        town = np.arange(240) % count
        places = np.column_stack(np.divmod(town, 3)) + 0.02 * rng.normal(size=(240, 2))
        y = rng.normal(size=count)[town] + rng.normal(size=240)
        (model, fit), design = (
            linear_fit(np.ones((240, 1)), y),
            pmr.Spatial(places, metric="euclidean"),
        )
        if count < 12:
            with pytest.raises(pmr.Refusal, match="lie in clumps.*`pmr.Clustered`"):
                pmr.adjust(fit, model=model, design=design)
            continue
        error = scipy.stats.sem(np.bincount(town, y) / 20)
        assert 1 < sd(pmr.adjust(fit, model=model, design=design), "b")[0] / error < 1.6
