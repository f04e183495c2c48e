"""Every ordinary spelling of labels, times and places reads as the clean one, or is refused."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import pymc_robust as pmr
from tests.designs.test_designs import GROUP, PLACES, STEPS, N, block, rows, variance

TEXT = np.array(list("abcdefgh"))[GROUP]
DAYS = pd.date_range("2001-03-01", periods=N + 6)[STEPS]
MONTHS = pd.date_range("2001", periods=N + 6, freq="MS")[STEPS]
LAT, LON = 80 * PLACES.T


def arrow(values):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values)))


def respelt(labels, spelling):
    labels = np.array(labels, dtype=object)
    labels[::2] = [spelling(label) for label in labels[::2]]
    return labels


@pytest.mark.parametrize(
    "labels",
    [
        arrow(GROUP),
        arrow(GROUP + 2**60),
        arrow(GROUP / 4),
        arrow(TEXT),
        arrow(pa.array(TEXT).dictionary_encode()),
        arrow(DAYS.date[GROUP]),
        arrow([Decimal(int(g)) / 4 for g in GROUP]),
        arrow(GROUP).to_frame(),
        pa.array(TEXT),
        pa.chunked_array([GROUP[:9], GROUP[9:]]),
        pd.Series(TEXT, dtype="string"),
        pd.Series(GROUP, dtype="UInt8"),
        pl.Series(GROUP),
        pl.Series(TEXT),
        pl.Series(TEXT, dtype=pl.Categorical),
        pl.DataFrame({"firm": TEXT}),
        pl.DataFrame({"a": GROUP // 2, "b": GROUP % 2}).to_struct(),
        list(zip(GROUP // 2, TEXT, strict=True)),
        pd.MultiIndex.from_arrays([GROUP // 2, GROUP % 2]),
        pd.period_range("2020", periods=8, freq="Q")[GROUP],
        DAYS.tz_localize("Asia/Tokyo")[GROUP],
        TEXT.astype("S"),
        np.char.add(TEXT, " "),
        np.array(["NA", "None", "Nan", "1e1", "10", "d", "e", "f"])[GROUP],
    ],
)
def test_labels(labels):
    np.testing.assert_allclose(variance(pmr.Clustered(labels)), variance(pmr.Clustered(GROUP)))


@pytest.mark.parametrize(
    "labels",
    [
        respelt(TEXT, "{} ".format),
        respelt(TEXT, "\xa0{}".format),
        respelt(TEXT, str.upper),
        respelt(GROUP.astype(str), "{}.0".format),
        respelt(GROUP.astype(str), "0{}".format),
        respelt(GROUP, lambda g: f"{g}.0"),
        respelt(GROUP / 10, lambda x: x + 1e-16),
        respelt(np.char.add(TEXT, "é"), lambda label: label[0] + "e\u0301"),
        respelt(DAYS[GROUP], lambda day: day.strftime("%Y-%m-%d")),
        respelt(DAYS[GROUP], lambda day: day.date()),
        respelt(DAYS[GROUP], lambda day: day.to_period("D")),
        pd.Categorical(respelt(TEXT, "{} ".format)),
        pl.Series(respelt(TEXT, "{} ".format).tolist()),
        [(1, label) for label in respelt(TEXT, "{} ".format)],
    ],
)
def test_one_label_in_two_spellings_is_refused(labels):
    with pytest.raises(pmr.Refusal, match="differ only in type or spelling.*factorize"):
        variance(pmr.Clustered(labels))


@pytest.mark.parametrize("blank", [None, " ", "nan", "<NA>"])
@pytest.mark.parametrize("form", [list, arrow, pl.Series, lambda x: [(1, label) for label in x]])
def test_a_blank_label_is_missing(form, blank):
    labels = [*TEXT[:7].tolist(), blank, *TEXT[8:].tolist()]
    with pytest.raises(pmr.Refusal, match=r"1 missing labels \(rows 7\)"):
        variance(pmr.Clustered(form(labels)))


@pytest.mark.parametrize(
    "times",
    [
        arrow(STEPS),
        arrow(DAYS),
        arrow(MONTHS.date),
        arrow(DAYS.tz_localize("Europe/Paris")),
        arrow(DAYS - DAYS[0]),
        pl.Series(MONTHS.date.tolist()),
        pl.Series(DAYS.to_numpy()).dt.replace_time_zone("Europe/Paris"),
        pl.Series(DAYS.strftime("%Y-%m-%d").tolist()),
        [day.isoformat() for day in DAYS.tz_localize("Europe/Paris")],
        [day.to_pydatetime() for day in DAYS.tz_localize("Europe/Paris")],
        list(MONTHS.to_period("M")),
        pd.period_range("2001", periods=N + 6, freq="Q")[STEPS].astype(str),
        pd.bdate_range("2020", periods=N + 6, tz="Asia/Tokyo")[STEPS].tz_convert("UTC"),
        pd.bdate_range("2020", periods=N + 6)[STEPS].to_period("D"),
        DAYS.tz_localize("Europe/London").tz_convert("UTC"),
        MONTHS.tz_localize("Europe/London").tz_convert(None),
        2000 + STEPS / 4,
        pd.Categorical(MONTHS.to_period("M"), ordered=True),
        pd.Categorical(MONTHS.strftime("%Y-%m")),
        MONTHS.strftime("%Y%m"),
        MONTHS.strftime("%Y%m").astype(int),
        DAYS.strftime("%Y%m%d"),
        DAYS.strftime("%Y%m%d").astype(float),
        (STEPS + 1950).astype(str),
        STEPS.astype(str),
        pd.Categorical.from_codes(STEPS, np.arange(N + 6)[::-1], ordered=True),
        pd.cut(STEPS, np.arange(-1, N + 6)),
        pl.Series([f"w{s}" for s in STEPS], dtype=pl.Enum([f"w{s}" for s in range(N + 6)])),
    ],
)
def test_times(times):
    design, clean = pmr.Serial(times, lags=3), pmr.Serial(STEPS, lags=3)
    np.testing.assert_allclose(variance(design), variance(clean))
    steps = [own.resampler(own.units(rows())).steps for own in (design, clean)]
    np.testing.assert_array_equal(*steps)


@pytest.mark.parametrize(
    "times",
    [
        [f"{month.year}.{month.month}" for month in MONTHS],
        [float(f"{month.year}.{month.month}") for month in MONTHS],
        MONTHS.strftime("%m%d%Y"),
        MONTHS.strftime("%m%d%Y").astype(int),
        DAYS.strftime("%d%m%Y").astype(int),
        MONTHS.strftime("%m%Y").astype(int),
        MONTHS.strftime("%b %Y"),
        MONTHS.strftime("%d.%m.%Y"),
    ],
)
def test_times_whose_order_is_ambiguous_are_refused(times):
    with pytest.raises(pmr.Refusal, match="whose order is ambiguous"):
        variance(pmr.Serial(times))


@pytest.mark.parametrize(
    "times",
    [
        20001 + STEPS // 4 * 10 + STEPS % 4,
        2000.1 + STEPS // 4 + STEPS % 4 / 10,
        2000.01 + STEPS // 12 + STEPS % 12 / 100,
        200001 + STEPS // 52 * 100 + STEPS % 52,
        2020010100 + STEPS // 24 * 100 + STEPS % 24,
    ],
)
def test_period_codes_give_their_order_but_not_their_gaps(times):
    np.testing.assert_allclose(variance(pmr.Serial(times)), variance(pmr.Serial(STEPS)))
    with pytest.raises(pmr.Refusal, match="their gaps are ambiguous"):
        variance(pmr.Serial(times, lags=3))


@pytest.mark.parametrize(
    "places",
    [
        pl.DataFrame({"lon": LON, "lat": LAT}),
        pa.table({"Longitude": LON, "Latitude": LAT}),
        pd.DataFrame({"pickupLng": arrow(LON), "pickupLat": arrow(LAT)}),
        pd.DataFrame({"INTPTLON": LON, "INTPTLAT": LAT}),
        pd.DataFrame({"xcoord": LON, "ycoord": LAT}).to_records(index=False),
        pd.DataFrame({"X": LON, "Y": LAT}),
        (pl.Series("long", LON), pl.Series("lat", LAT)),
        xr.DataArray(np.c_[LON, LAT], {"axis": ["lon", "lat"]}, ("site", "axis")),
        list(zip(LAT, LON, strict=True)),
        pd.Series(zip(LAT, LON, strict=True)),
        "sites",
    ],
)
def test_places(places):
    layout = rows(
        data={"sites": (np.c_[LON, LAT], (None, "axis"))}, coords={"axis": ("lon", "lat")}
    )
    given, clean = (
        variance(pmr.Spatial(own, radius=3000, metric="haversine"), layout=layout)
        for own in (places, np.c_[LAT, LON])
    )
    np.testing.assert_allclose(given, clean)


def test_an_index_that_holds_the_coords_in_another_order_is_refused():
    people = pd.Index([f"p{i}" for i in range(N)], name="person")
    layout = rows(block(dims=("person",)), indexes={"person": tuple(people)})
    firm = pd.Series(GROUP, people, name="firm")
    clean = variance(pmr.Clustered(GROUP))
    for labels in (firm, firm.to_xarray(), firm.reset_index(drop=True), pl.Series(GROUP)):
        np.testing.assert_allclose(variance(pmr.Clustered(labels), layout=layout), clean)
    places = pd.DataFrame(PLACES, people).sort_values(0)
    for design in (
        pmr.Clustered(firm.sort_values()),
        pmr.Clustered(firm.sort_values().to_xarray()),
        pmr.Serial(places[1]),
        pmr.Spatial(places, radius=0.3, metric="euclidean"),
    ):
        with pytest.raises(pmr.Refusal, match="holds the rows of `person` in another order"):
            variance(design, layout=layout)
