"""A per-row quantity, lined up with the data's terms and split into subgroups."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.designs import Units
from pymc_robust.designs.labels import numbered
from pymc_robust.designs.rows import Rows
from pymc_robust.model.fit import SAMPLE_DIMS, Fit, aligned, at_draws
from pymc_robust.model.provenance import made_by
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import BATCH_CELLS, SAMPLES_PER_PARAMETER
from pymc_robust.refusal import Refusal, quoted, warn


@dataclass(frozen=True)
class Population:
    """The quantity's averages at each draw, and its rows' deviations from them.

    Attributes
    ----------
    labels
        The subgroups' names. With no subgroups there is one.
    averages
        One row a draw, and one column a subgroup.
    shares, deviations
        One row a term, and one column a subgroup. They are the term's share of the subgroup's
        weight, and that share times how far its posterior mean is from the subgroup's.
    least, greatest
        The quantity's range, over all rows and draws.
    """

    name: str
    labels: pd.Index
    averages: Floats
    shares: "scipy.sparse.csr_array"
    deviations: "scipy.sparse.csr_array"
    least: float
    greatest: float

    @classmethod
    def of(cls, fit: Fit, quantity: Any, by: Any, weights: Any, units: Units) -> Self:
        """Read a variable's name, or a DataArray of draws. Any `weights` replace the rows' own."""
        name, dims, batches = _read(fit, quantity)
        first = next(batches)
        own, where, positions = _located(fit.objective.rows, name, first.shape[1:], dims, units)
        own = own if weights is None else _reweighted(own, weights)
        codes, labels = _subgroups(own, by)
        if len(labels) > len(fit.theta) // SAMPLES_PER_PARAMETER:
            raise Refusal(
                f"`by` has {len(labels)} subgroups, which need {SAMPLES_PER_PARAMETER} draws each. "
                "Pass labels of groups, and cut a continuous variable into bins first."
            )
        weights = own.weight * own.frequency
        weights = weights / np.bincount(codes, weights)[codes]
        mixing = scipy.sparse.csr_array((weights, (positions, codes)), (first[0].size, len(labels)))
        averages, total, ends = [], 0.0, list[float]()
        for batch in (part for parts in ([first], batches) for part in parts):
            values = batch.reshape(len(batch), -1).astype(float, copy=False)
            used = values[:, positions[own.used]]
            if not np.isfinite(used).all():
                bad = where.start + np.flatnonzero(own.used)[~np.isfinite(used).all(axis=0)]
                raise Refusal(
                    f"`{name}` is NaN or infinite for {fit.objective.rows.describe(bad)}."
                )
            values = np.nan_to_num(values, posinf=0, neginf=0)
            averages.append(values @ mixing)
            total, ends = total + values.sum(axis=0), [*ends, used.min(), used.max()]
        drawn = np.vstack(averages)
        gaps = (np.asarray(total) / len(drawn))[positions] - drawn.mean(axis=0)[codes]
        places, shape = (np.r_[where], codes), (len(fit.objective.rows), len(labels))
        shares, deviations = (
            scipy.sparse.csr_array((x, places), shape) for x in (weights, weights * gaps)
        )
        return cls(name, labels, drawn, shares, deviations, min(ends), max(ends))


def _read(fit: Fit, quantity: Any) -> tuple[str, tuple[Any, ...], Iterator[np.ndarray]]:
    """The quantity's name, its dims, and its draws in batches."""
    objective, count = fit.objective, len(fit.theta)
    parts = np.array_split(
        np.arange(count), min(count * len(objective.rows) // BATCH_CELLS + 1, count)
    )
    if isinstance(quantity, xr.DataArray):
        if made_by(fit.tree["posterior"].attrs) == "adjust":
            raise Refusal(
                "This fit is adjusted, so the quantity could come from its adjusted draws or from "
                "its plain ones. Compute it from the original fit, and pass that fit."
            )
        if not isinstance(name := quantity.name, str):
            raise Refusal('The quantity has no name. Give it one, as with `.rename("effect")`.')
        draws = at_draws(quantity, fit.posterior, f"`{name}`")
    elif not isinstance(name := getattr(quantity, "name", quantity), str):
        raise TypeError(
            "`quantity` must be a variable's name or a DataArray of draws, but got "
            f"{type(quantity).__name__}."
        )
    # A stored Deterministic may be for other rows, as after Bambi's `predict`.
    elif name in objective.derived and (objective.exact or name not in fit.posterior):
        imputed = {n: fit.draws(n) for n in objective.imputed if n in fit.posterior}
        return (
            name,
            objective.dims(name),
            (
                objective.constrain(fit.theta[at], [name], {n: x[at] for n, x in imputed.items()})[
                    name
                ]
                for at in parts
            ),
        )
    elif name in fit.posterior:
        draws = at_draws(aligned(objective, fit.posterior[name]), fit.posterior, f"`{name}`")
    else:
        known = dict.fromkeys([*objective.derived, *fit.posterior])
        raise Refusal(f"There is no variable `{name}`. The fit has {quoted(known, 10)}.")
    for dim in set(draws.indexes) & set(objective.rows.coords) - set(SAMPLE_DIMS):
        own, wanted = draws.indexes[dim], pd.Index(objective.rows.coords[dim], tupleize_cols=False)
        if own.is_unique and len(own) == len(wanted) and not own.equals(wanted):
            if (order := own.get_indexer(wanted)).min() < 0:
                raise Refusal(f"`{name}` has other labels along `{dim}` than the fitted rows.")
            draws = draws.isel({dim: order})
    values = draws.values.reshape(count, *draws.shape[2:])
    return name, draws.dims[2:], (values[at[0] : at[-1] + 1] for at in parts)


def _located(
    rows: Rows, name: str, shape: tuple[int, ...], dims: tuple[Any, ...], units: Units
) -> tuple[Rows, slice, Ints]:
    """The variable whose rows the quantity has, its terms' place, and each one's flat position."""
    places: Any = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    places = xr.DataArray(places, dims=dims) if len(dims) == len(shape) and all(dims) else places
    found = []
    for block, where in zip(rows.blocks, rows.slices, strict=True):
        own = replace(
            rows, blocks=(block,), weight=rows.weight[where], frequency=rows.frequency[where]
        )
        with suppress(Refusal, TypeError):
            found.append((own, where, own.spread(places).to_numpy(np.intp)))
    if not found:
        data = "; ".join(f"`{block.name}` has {block.shape}" for block in rows.blocks)
        raise Refusal(
            f"`{name}` must have one value a row, but each draw has shape {shape}, and {data}. "
            "For one category of several, select it. For a value a group, index it by each row's."
        )
    found = [x for x in found if set(dims) & set(x[0].blocks[0].dims) - {None}] or found
    found.sort(key=lambda x: -len(x[2]))
    index = units.groupings[0].index
    if (
        len(
            {
                frozenset(index[where])
                for _, where, _ in found
                if len(index[where]) == len(found[0][2])
            }
        )
        > 1
    ):
        names = quoted(own.blocks[0].name for own, _, _ in found)
        raise Refusal(f"`{name}` fits the rows of each of {names}. Give it the dim of one of them.")
    if lost := places.size - len(np.unique(found[0][2])):
        warn(f"{lost} rows of `{name}` have no observed outcome, and are left out of the average.")
    return found[0]


def _reweighted(rows: Rows, given: Any) -> Rows:
    weights = rows.weights(given, "weights")
    if len(deleted := np.flatnonzero((weights > 0) & (rows.weight == 0))) and np.ptp(weights):
        raise Refusal(
            f"The model deletes {rows.describe(deleted)} by a weight of 0, so they belong to no "
            "unit of the design. Give them 0 in `weights` too."
        )
    return replace(rows, weight=weights * (rows.weight > 0))


def _subgroups(rows: Rows, by: Any) -> tuple[Ints, pd.Index]:
    if by is None:
        return np.zeros(len(rows), np.intp), pd.Index(["all"])
    named = isinstance(by, list) and all(isinstance(x, str) and x in rows.data for x in by)
    if named or (isinstance(by, pd.DataFrame) and by.shape[1] > 1):
        columns = [rows.spread(x if named else by[x], "subgroups") for x in by]
        values = pd.Series(zip(*columns, strict=True), name="`by`")
    else:
        values = rows.spread(by, "subgroups")
    codes, labels = numbered(values, "subgroups")
    known = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else labels
    filled = labels[np.bincount(codes[rows.used], minlength=len(labels)) > 0]
    if empty := [label for label in known if label not in filled]:
        raise Refusal(
            f"The subgroup {quoted(empty)} is empty: it has no row with an outcome and a weight. "
            "Merge it with another. For a categorical, call `.cat.remove_unused_categories()`."
        )
    return codes.clip(0), labels
