import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Block, Rows

N = 60
RNG = np.random.default_rng(0)
SCORES, GROUP, PLACES = RNG.normal(size=(N, 2)), RNG.integers(8, size=N), RNG.random((N, 2))


def block(name="y", shape=(N,), dims=None, **event):
    return Block(name, shape, dims or (None,) * len(shape), np.arange(np.prod(shape)), **event)


def rows(*blocks, **names):
    blocks = blocks or (block(),)
    ones = np.ones(sum(len(b.present) for b in blocks))
    return Rows(blocks, ones, ones, **names)


def variance(design, scores=SCORES, layout=None):
    units = design.units(layout or rows())
    return units.covariance([grouping.sums @ scores for grouping in units.groupings])


DESIGNS = [
    lambda order: pmr.Clustered(GROUP[order]),
    lambda order: pmr.Clustered(GROUP[order], order % 7),
    lambda order: pmr.Serial(order // 2),
    lambda order: pmr.Serial(order, lags=3),
    lambda order: pmr.Spatial(PLACES[order], radius=0.3, metric="euclidean"),
    lambda order: pmr.Survey(psu=order % 5, strata=GROUP[order] % 2, population_psus=20),
]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(DESIGNS), st.permutations(range(N)).map(np.array))
def test_row_order_never_matters(design, order):
    np.testing.assert_allclose(
        variance(design(order), SCORES[order]), variance(design(np.arange(N)))
    )


@pytest.mark.parametrize(
    "labels",
    [
        GROUP.tolist(),
        GROUP / 10,
        pd.Series(GROUP, index=np.arange(N)[::-1]),
        pd.Series(GROUP, dtype="Int64"),
        pd.Categorical(GROUP, categories=range(20, -1, -1)),
        np.array(list("hgfedcba"))[GROUP],
        pd.date_range("2020", periods=8)[GROUP],
        pd.DataFrame({"firm": GROUP}),
        xr.DataArray(GROUP),
        {"y": GROUP},
        "data",
        "coord",
    ],
)
def test_labels_come_in_any_form(labels):
    layout = rows(data={"data": (GROUP, ())}, coords={"coord": tuple(GROUP)})
    sums = np.array([SCORES[g == GROUP].sum(axis=0) for g in range(8)])
    np.testing.assert_allclose(variance(pmr.Clustered(labels), layout=layout), sums.T @ sums)


def test_nested_clusters_are_the_outer_ones():
    nested = pmr.Clustered(GROUP * 10 + np.arange(N) % 3, GROUP)
    np.testing.assert_allclose(variance(nested), variance(pmr.Clustered(GROUP)))


STEPS = np.delete(np.arange(N + 6), [5, 6, 20, 21, 22, 40])


@pytest.mark.parametrize(
    "times",
    [
        STEPS * 5 + 1900,
        1990 + STEPS / 12,
        *(
            pd.date_range("2001", periods=N + 6, freq=f)[STEPS]
            for f in ["D", "B", "W", "MS", "ME", "QE", "YS", "h"]
        ),
        pd.date_range("2001-03-01", periods=N + 6, tz="Europe/Paris")[STEPS],
        pd.period_range("2001", periods=N + 6, freq="M")[STEPS],
        pd.date_range("2001", periods=N + 6, freq="MS")[STEPS].strftime("%Y-%m-%d"),
        pd.date_range("2001", periods=N + 6, freq="MS")[STEPS].date,
    ],
)
def test_times_may_have_gaps_and_calendar_steps_are_even(times):
    weights = np.maximum(1 - np.abs(STEPS[:, None] - STEPS) / 4, 0)
    np.testing.assert_allclose(variance(pmr.Serial(times, lags=3)), SCORES.T @ weights @ SCORES)


def test_the_cosine_estimator_on_a_panel():
    sums = SCORES.reshape(30, 2, 2).sum(axis=1)
    cosines = np.cos(np.pi * np.arange(1, 4)[:, None] * (np.arange(30) + 0.5) / 30)
    projections = np.sqrt(2) * cosines @ sums
    design = pmr.Serial(np.arange(N) // 2)
    np.testing.assert_allclose(variance(design), projections.T @ projections / 3)
    assert design.units(rows()).dof == 3


@pytest.mark.filterwarnings("ignore")
def test_labels_line_up_with_missing_values():
    y, labels = SCORES[:, 0].copy(), GROUP.astype(float)
    y[[3, 9]] = labels[3] = np.nan
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=y)
    [grouping] = pmr.Clustered(labels).units(PyMCObjective(model).rows).groupings
    np.testing.assert_array_equal(grouping.index, np.delete(GROUP, [3, 9]))


GRID = rows(block(shape=(20, 3), dims=("subject", "visit")))
ARMS = rows(block("a", (30,)), block("b", (30,)))
JOINT = rows(block(shape=(20,), dims=("subject",), event_shape=(3,), event_dims=("outcome",)))


@pytest.mark.parametrize(
    ("design", "layout", "count"),
    [
        (pmr.Independent("subject"), GRID, 20),
        (pmr.Independent(("subject", "visit")), GRID, 60),
        (pmr.Independent(paired=True), ARMS, 30),
        (pmr.Independent(paired=False), ARMS, 60),
        (pmr.Independent(), rows(block("a", (30,), ("row",)), block("b", (30,), ("row",))), 30),
        (pmr.Independent(), rows(block("a", (30,)), block("b", (20,))), 50),
        (pmr.Clustered(np.arange(20) // 2), GRID, 10),
        (pmr.Clustered({"a": np.arange(30) % 5, "b": np.arange(30) % 7}), ARMS, 7),
    ],
)
def test_units_are_counted(design, layout, count):
    assert len(design.units(layout).groupings[0]) == count


@pytest.mark.parametrize(
    ("design", "layout", "message"),
    [
        (pmr.Independent(), GRID, r"Independent\(dim='subject'\)"),
        (pmr.Independent(), ARMS, r"`a` and `b`.*paired=True"),
        (pmr.Independent("site"), GRID, "no dim `site`"),
        (pmr.Independent("outcome"), JOINT, "cuts across the terms of `y`"),
        (pmr.Clustered(np.arange(60).reshape(20, 3)), JOINT, "cuts across the terms of `y`"),
        (
            pmr.Clustered(pd.Series(GROUP, name="firm").mask(np.arange(N) == 7)),
            None,
            r"`firm` has 1 missing labels \(rows 7\)",
        ),
        (pmr.Clustered(GROUP[1:]), None, "length 59"),
        (pmr.Clustered(GROUP % 4), None, "only 4 clusters"),
        (pmr.Clustered("firm"), None, "no data or coord named `firm`"),
        (pmr.Clustered([1, "1", 2, 3, 4, 5] * 10), None, "differ only in type"),
        (pmr.Serial(["03/04/2020", "04/03/2020"] * 30), None, "ambiguous"),
        (pmr.Serial(PLACES[:, 0], lags=2), None, "even grid"),
        (pmr.Spatial(PLACES * 200, radius=5, metric="haversine"), None, "latitude"),
        (pmr.Survey(psu=GROUP, strata=GROUP == 0), None, "Stratum `True` has only one PSU"),
        (pmr.Survey(population_psus=0.1), None, "not sampling fractions"),
    ],
)
def test_bad_input_is_named(design, layout, message):
    with pytest.raises(pmr.Refusal, match=message):
        design.units(layout or rows())


def test_longitude_is_known_by_its_name():
    named = pd.DataFrame({"gps_lon": 80 * PLACES[:, 0], "gps_lat": 80 * PLACES[:, 1]})
    given, plain = (
        variance(pmr.Spatial(places, radius=3000, metric="haversine"))
        for places in (named, 80 * PLACES[:, ::-1])
    )
    np.testing.assert_allclose(given, plain)


def test_population_sizes_may_be_a_series_by_stratum():
    sizes = pd.Series({1: 50, 0: 900})
    given, plain = (
        variance(pmr.Survey(strata=GROUP % 2, population_psus=population))
        for population in (sizes, np.where(GROUP % 2, 50, 900))
    )
    np.testing.assert_allclose(given, plain)
