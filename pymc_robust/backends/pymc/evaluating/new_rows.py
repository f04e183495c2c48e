"""A PyMC model's new rows, checked against what the model reads of the fitted ones."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Constant, Variable

from pymc_robust.backends.pymc.evaluating.new_groups import with_new_groups
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.outcome import (
    NewRows,
    RowDistribution,
    distribution,
    read_by_rows,
)
from pymc_robust.designs.columns import as_pandas
from pymc_robust.designs.rows import Block
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.refusal import Refusal, listing, quoted, warn

TRIED_ROWS = 7  # So few rows have another mean, range and order than all of them.
ALONE_TOLERANCE = 1e-4  # In a log density. It allows for draws in single precision.


def pymc_rows(
    fit: Fit[PyMCObjective],
    block: Block,
    data: Any,
    count: int | None,
    theta: Floats,
    rng: np.random.Generator,
) -> NewRows:
    """From new values of `pm.Data`, in a dict or as a table's columns.

    `count` is the number of rows, if none of those has one value a row.
    """
    objective = fit.objective
    containers = {variable.name: variable for variable in objective.model.data_vars}
    needed = read_by_rows(objective, block)
    _refuse_fixed(block, [v for v in needed if v not in containers.values()])
    count = len(data) if isinstance(data, pd.DataFrame) else count
    data = dict(data) | {
        v.name: data for v in needed if v.name not in data and _has_columns(objective, v, data)
    }
    refuse_lacking([v.name for v in needed if v.name not in data])
    new = {
        v: _like(name, _by_label(objective, v, block, data[name]), v.get_value())
        for name, v in containers.items()
        if name in data
    }
    indexes = {n: data[n].index for n in data if isinstance(data[n], pd.Series | pd.DataFrame)}
    for (name, own), (other, theirs) in pairwise(indexes.items()):
        if not own.equals(theirs) and len(own) == len(theirs) and own.isin(theirs).all():
            raise Refusal(
                f"The new `{name}` and `{other}` have their indexes in different orders. Pass them "
                "as one table, or as arrays to be read by position."
            )
    counts = {
        v.name: x.shape[v.get_value().shape.index(block.shape[0])]
        for v, x in new.items()
        if block.shape[0] in v.get_value().shape
    }
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise Refusal(f"The new data must have one length, above 0, but have {counts}.")
    count, new_groups = next(iter(counts.values()), count or block.shape[0]), 0
    drawn: dict[Variable, np.ndarray] = {}
    fresh: Bools | bool = False
    if not block.joint:
        check_alone(objective, block, theta, partial(_some_rows, needed, block.shape[0]))
        for index in (v for v in needed if new[v].dtype.kind == "i"):
            given = distribution(objective, block), index, new[index], theta, rng
            new[index], effects, at = with_new_groups(fit, *given)
            new_groups += len(np.unique(new[index][at]))
            drawn, fresh = drawn | effects, fresh | at.reshape(count, -1).any(axis=1)
    outcome = objective.model.rvs_to_values[objective.model[block.name]]
    known = [data[name] for name in (block.name, outcome.name) if name in data]
    return NewRows(count, new, drawn, np.asarray(known[-1]) if known else None, new_groups, fresh)


def check_alone(
    objective: PyMCObjective, block: Block, theta: Floats, some: Callable[[Ints], NewRows]
) -> None:
    """Refuse a model in which a row's distribution depends on the rows beside it.

    `some` gives a few of the fitted rows as if they were new, at the first row of `theta`.
    """
    rows = np.random.default_rng(0).permutation(block.shape[0])[:TRIED_ROWS]
    observed = objective.observed[block.name]
    wanted = RowDistribution(objective, block, theta).logp(0, observed).reshape(block.shape)[rows]
    found = RowDistribution(objective, block, theta, some(rows)).logp(0, observed[rows])
    if not np.allclose(found, wanted.ravel(), ALONE_TOLERANCE, ALONE_TOLERANCE):
        raise Refusal(
            f"A row of `{block.name}` depends on which rows are beside it, as with `x - x.mean()` "
            "or a running sum in the model. New rows would be centred on one another. Compute such "
            "predictors before they go into the model."
        )


def _some_rows(needed: list[Variable], count: int, rows: Ints) -> NewRows:
    values = {v: v.get_value() for v in needed}
    return NewRows(len(rows), {v: x.take(rows, x.shape.index(count)) for v, x in values.items()})


def _column_labels(objective: PyMCObjective, variable: Variable) -> list[Any]:
    """The coords of a `pm.Data` table's columns, if it has any."""
    dims = objective.dims(variable.name)
    return [*(objective.model.coords.get(dims[1]) or ())] if len(dims) == 2 else []


def _has_columns(objective: PyMCObjective, variable: Variable, data: Any) -> bool:
    labels = _column_labels(objective, variable)
    return isinstance(data, pd.DataFrame) and bool(labels) and {*labels} <= {*data.columns}


def _by_label(objective: PyMCObjective, variable: Variable, block: Block, given: Any) -> Any:
    """A table or a DataArray, with its axes and its columns in the order of the model's coords."""
    dims, given = objective.dims(variable.name), as_pandas(given)
    if isinstance(given, pd.DataFrame) and not _column_labels(objective, variable):
        if given.shape[1] > 1 and any(isinstance(label, str) for label in given):
            warn(
                f"The model has no coords for the columns of `{variable.name}`, so they are read "
                f"by position, as {quoted(given.columns, 10)}. Check that they were fitted in that "
                "order. An array gives no warning."
            )
    elif isinstance(given, pd.DataFrame):
        given = xr.DataArray(
            given.to_numpy(), {dims[1]: [*given.columns]}, (dims[0] or "", dims[1])
        )
    if not isinstance(given, xr.DataArray) or {*dims[1:]} - {*given.dims}:
        return given
    given = given.transpose(*dims) if {*dims} == {*given.dims} else given
    for dim, size in zip(dims, variable.get_value().shape, strict=True):
        wanted, own = objective.model.coords.get(dim), given.indexes.get(dim)
        numbered = own is None or own.equals(pd.RangeIndex(len(own)))
        if (
            size == block.shape[0]
            or wanted is None
            or (numbered and {*wanted} != {*range(size)})
            or own is None
        ):
            continue
        if lacking := [label for label in wanted if [*own].count(label) != 1]:
            raise Refusal(
                f"The new `{variable.name}` must have the column {quoted(lacking)} once, as the "
                f"coords of `{dim}` do, but it has {quoted(own, 10)}. An array is read by position."
            )
        given = given.sel({dim: [*wanted]})
    return given


def _refuse_fixed(block: Block, fixed: list[Variable]) -> None:
    if fixed:
        what = "a plain array" if isinstance(fixed[0], Constant) else f"`{fixed[0].name}`"
        raise Refusal(
            f"`{block.name}` uses {what}, which has an entry for each of the {block.shape[0]} "
            "fitted rows and none for new ones. Put each predictor in a `pm.Data`."
        )


def refuse_lacking(names: list[str]) -> None:
    """Refuse new data that lack these predictors, if there are any."""
    if names:
        raise Refusal(f"The new data lack {quoted(names)}, which the model uses for each row.")


def refuse_missing(name: str, missing: np.ndarray) -> None:
    """Refuse a new predictor that has any missing value."""
    if missing.any():
        rows = np.unique(np.nonzero(np.atleast_1d(missing))[0])
        raise Refusal(f"The new `{name}` has missing or infinite values (rows {listing(rows)}).")


def _like(name: str, given: Any, old: np.ndarray) -> np.ndarray:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        raise Refusal(f"The new `{name}` must be numbers, coded as the fitted ones are.") from None
    refuse_missing(name, ~np.isfinite(values))
    if values.ndim != old.ndim:
        raise Refusal(
            f"The new `{name}` must be like the fitted one, {old.shape}, but is {values.shape}."
        )
    if old.dtype.kind != "f" and (values % 1).any():
        raise Refusal(
            f"The new `{name}` has fractions, but its `pm.Data` holds whole numbers. Build the "
            "model with `.astype(float)` on that column. The same fit then serves."
        )
    # Pandas gives a new level the code -1, which as an index would mean the last group.
    codes = old.dtype.kind == "i" and np.array_equal(np.unique(old), np.arange(old.max() + 1))
    if codes and (values < 0).any():
        raise Refusal(
            f"The new `{name}` has a negative code, as pandas gives a new level. Give each new "
            "group its own code, past the fitted ones."
        )
    return values.astype(old.dtype)
