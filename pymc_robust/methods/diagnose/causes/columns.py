"""A table's columns, lined up with one variable's terms, and read as numbers, labels or times."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.designs.columns import Column, as_pandas
from pymc_robust.designs.labels import is_missing
from pymc_robust.designs.rows import Rows
from pymc_robust.designs.times import as_numbers
from pymc_robust.model.fit import Fit
from pymc_robust.model.quantities import LARGE_VARIABLE
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.numerics.draws import spread_over
from pymc_robust.refusal import Refusal

# A column of numbers or text counts as times if a word of its name is one of these.
TIMES = re.compile(
    r"(?<![a-z])(t|time|timestamp|date|day|week|month|quarter|year|yr|period|wave|visit|step)s?(?![a-z])"
)
MOST_DISTINCT = 0.9  # With a larger share of distinct labels, a column identifies its rows.
MOST_WORDS = 6  # A label has at most this many, on average.
LEAST_ROWS = 20  # A test needs this many rows that have a value.


@dataclass(frozen=True)
class Candidate:
    """One column, with one value a term. Whole numbers may be both numbers and labels.

    Attributes
    ----------
    numbers, codes
        Its values as numbers, with NaN where one is missing, and as `labels`, with -1 there.
    is_grouping, is_time
        Whether its labels may be groups, and whether its numbers are times.
    """

    name: str
    numbers: Floats | None
    codes: Ints
    labels: pd.Index
    is_grouping: bool
    is_time: bool


def candidates(fit: Fit, data: Any) -> tuple[dict[str, list[Candidate]], dict[str, str]]:
    """For each observed variable, the columns that fit it. Also, why each other one is skipped."""
    rows, found, skipped, refusals = fit.objective.rows, {}, dict[str, str](), []
    table, totals = _as_table(data), fit.objective.outcome_totals()
    response = fit.objective.formula.partition("~")[0]
    # The second argument of these is a number of trials, or a weight.
    response = (
        response.partition(",")[0] if re.match(r"\s*(p|prop\w*|weighted)\(", response) else response
    )
    named = {*re.findall(r"[\w.]+", response)}
    for block, where in zip(rows.blocks, rows.slices, strict=True):
        own = replace(
            rows, blocks=(block,), weight=rows.weight[where], frequency=rows.frequency[where]
        )
        try:
            columns = [*(_of_model(own) if table is None else _of_table(own, table))]
        except Refusal as refusal:
            refusals.append(refusal)
            columns = []
        for name, values in columns if table is not None else ():
            _check_order(name, values, own, totals[where])
        read = {name: _read(name, x, own, totals[where], named) for name, x in columns}
        found[block.name] = [x for x in read.values() if isinstance(x, Candidate)]
        skipped |= {name: why for name, why in read.items() if isinstance(why, str)}
    if len(refusals) == len(rows.blocks):
        raise refusals[0]
    return found, skipped


def _as_table(data: Any) -> pd.DataFrame | None:
    table = pd.DataFrame(data) if isinstance(data, Mapping | pd.Series) else as_pandas(data)
    if not isinstance(table, pd.DataFrame | None):
        raise TypeError(f"`data` must be a table, such as a DataFrame, not {type(data).__name__}.")
    if table is not None and not (names := table.columns.map(str)).is_unique:
        raise Refusal(f"`data` has two columns named `{names[names.duplicated()][0]}`.")
    return table


def _of_table(rows: Rows, table: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    block, complete = rows.blocks[0], () if rows.complete is None else rows.complete.shape
    if len(table) not in (*block.shape, len(block.present), *complete):
        raise Refusal(
            f"`data` has {len(table)} rows, but `{block.name}` has {block.shape[0]}. Pass the "
            "table that was fitted."
        )
    places = rows.spread(pd.Series(np.arange(len(table)), table.index, name="data"), "rows")
    for dim in {*block.dims} & {*rows.indexes}:
        coords, index = pd.Index(rows.indexes[dim], tupleize_cols=False), table.index
        counting = any(x.equals(pd.RangeIndex(len(x))) for x in (coords, index))
        if len(coords) == len(index) and not counting and 0 < index.isin(coords).mean() < 1:
            raise Refusal(
                f"The index of `data` has other rows than the coords of `{dim}`. Pass the table "
                "that was fitted, or `.reset_index(drop=True)` to read it by position."
            )
    for name, column in table.items():
        yield str(name), Column.read(column, "").values.iloc[places]


def _check_order(name: str, values: pd.Series, rows: Rows, outcome: Floats) -> None:
    """Refuse a column that has the model's own values, or its outcome's, in another order."""
    if values.dtype.kind not in "iuf" or values.nunique() <= MIN_UNITS:
        return
    # A lagged outcome could have the same values, so only a column of the outcome's name counts.
    known = [outcome] * (name == rows.blocks[0].name)
    with suppress(Refusal, TypeError, ValueError):
        known += [rows.spread(name).to_numpy(float)] if name in rows.data else []
    given = values.to_numpy(float, na_value=np.nan)
    for own in known:
        if np.allclose(np.sort(given), np.sort(own)) and not np.allclose(given, own):
            raise Refusal(
                f"`{name}` has the model's values in another order, so the rows of `data` are not "
                "the model's. Pass the table in the order in which it was fitted."
            )


def _of_model(rows: Rows) -> Iterator[tuple[str, pd.Series]]:
    """The model's data and coords that have a value a row, and the columns of its matrices."""
    coords = {dim: (own, (dim,)) for dim, own in rows.indexes.items() if not dim.startswith("__")}
    for name, (values, dims) in (coords | {**rows.data}).items():
        whole = Column.read(pd.Index(values, tupleize_cols=False) if name in coords else values, "")
        places = np.arange(len(whole.values)).reshape(whole.shape)
        parts = {str(name): (places, dims)}
        if places.ndim == 2 and places.shape != rows.blocks[0].shape:
            labels = rows.coords.get(dims[-1] if dims else None, range(places.shape[1]))
            pairs = zip(labels, places.T[:LARGE_VARIABLE], strict=False)
            parts = {f"{name}[{label}]": (own, dims[:1]) for label, own in pairs}
        for label, (own, along) in parts.items():
            with suppress(Refusal, TypeError):
                given = xr.DataArray(own, dims=along) if along and all(along) else own
                yield label, whole.values.iloc[rows.spread(given)]


def _read(
    name: str, values: pd.Series, rows: Rows, outcome: Floats, named: set[str]
) -> Candidate | str:
    """A candidate, or the reason for which the column is none."""
    try:
        present = ~is_missing(values) & rows.used
        codes, labels = pd.factorize(values.where(present))
    except TypeError:
        return "not numbers, labels or times"
    count, labels = int(present.sum()), pd.Index(np.asarray(labels), tupleize_cols=False)
    if count < LEAST_ROWS or len(labels) < 2:
        return "a constant" if count >= LEAST_ROWS else "too few values"
    is_time = values.dtype.kind in "mM" or isinstance(values.dtype, pd.PeriodDtype)
    numbers, is_time = _numbers(
        values, codes, len(labels), is_time or bool(TIMES.search(name.lower()))
    )
    if name in named or _is_outcome(codes if numbers is None else numbers, outcome, present):
        return "the outcome"
    if numbers is not None and np.array_equal(numbers[present], rows.frequency[present]):
        return "the rows' frequencies"
    whole = numbers is None or is_time or not np.any(numbers[present] % 1)
    if (
        labels.inferred_type == "string"
        and labels.str.count(r"\s+").to_numpy().mean() >= MOST_WORDS
    ):
        return "free text"
    distinct = len(labels) > MOST_DISTINCT * count
    counts = numbers is None or (whole and np.ptp(numbers[present]) < 2 * count)
    if distinct and not is_time and (counts or re.search(r"(?<![a-z])id$", name.lower())):
        return "an identifier"
    return Candidate(
        name, numbers, codes, labels, whole and not distinct and len(labels) > 2, is_time
    )


def _numbers(values: pd.Series, codes: Ints, count: int, timed: bool) -> tuple[Floats | None, bool]:
    """The column as numbers, if it has any, and whether those are times."""
    found, present = np.full(len(values), np.nan), codes >= 0
    if count == 2 and values.dtype.kind not in "iuf":
        return np.where(present, codes, np.nan), False
    if values.dtype.kind in "iuf":
        found[present] = values[present].to_numpy(float)
        return np.where(np.isfinite(found), found, np.nan), timed and count >= MIN_UNITS
    with suppress(Refusal):
        if timed:
            found[present] = as_numbers(values[present])
            return found, count >= MIN_UNITS
    return None, False


def _is_outcome(values: np.ndarray, outcome: Floats, present: Bools) -> bool:
    """Whether a column rises or falls with the outcome exactly, or has the same categories."""
    some = np.flatnonzero(present & np.isfinite(values))
    some = some[spread_over(len(some), MANY_DRAWS)]
    own, other = (scipy.stats.rankdata(x[some], "dense") for x in (values, outcome))
    if other.max(initial=0) < 2 or own.max() != other.max():
        return False
    pairs = len(pd.unique(own * len(own) + other))
    few = pairs == own.max() <= len(own) / 2
    return bool(few or (own == other).all() or (own + other == own.max() + 1).all())
