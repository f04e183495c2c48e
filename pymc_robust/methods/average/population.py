"""A per-row quantity, lined up with the data's terms and split into subgroups."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.designs import Units
from pymc_robust.designs.rows import Rows
from pymc_robust.methods.average.subgroups import Subgroups
from pymc_robust.model.fit import Fit, aligned, at_draws
from pymc_robust.model.objective import Objective
from pymc_robust.model.posterior import agree
from pymc_robust.model.provenance import made_by
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import BATCH_CELLS, SAMPLES_PER_PARAMETER
from pymc_robust.refusal import Refusal, quoted, warn


@dataclass(frozen=True)
class Population:
    """The quantity's averages at each draw, and its rows' deviations from them.

    Attributes
    ----------
    subgroups, further
        The subgroups, and the labels along each dim that the quantity has besides its rows.
    averages
        One row a draw, and one column for each subgroup and further entry.
    shares, deviations
        One row a term, and those columns. They are the term's share of the subgroup's weight, and
        that share times how far its posterior mean is from the subgroup's.
    least, greatest
        The quantity's range, over all rows and draws.
    under
        The function from the model on other data, and some draws, to the averages' means.
    """

    name: str
    subgroups: Subgroups
    further: dict[str, Any]
    averages: Floats
    shares: "scipy.sparse.csr_array"
    deviations: "scipy.sparse.csr_array"
    least: float
    greatest: float
    under: Callable[[Objective, Floats], Floats]

    @classmethod
    def of(cls, fit: Fit, quantity: Any, by: Any, weights: Any, units: Units) -> Self:
        """Read a variable's name, or a DataArray of draws. Any `weights` replace the rows' own."""
        name, dims, coords, batches = _read(fit, quantity)
        first, rows = next(batches), fit.objective.rows
        shape = first.shape[1:]
        dims = dims if len(dims) == len(shape) else (None,) * len(shape)
        along = _row_axes(rows, name, shape, dims)
        rest = [axis for axis in range(len(shape)) if axis not in along]
        further = {
            dims[axis] or f"{name}_dim_{axis}": coords.get(dims[axis], range(shape[axis]))
            for axis in rest
        }
        lengths, row_dims = tuple(shape[x] for x in along), tuple(dims[x] for x in along)
        own, where, positions = _located(rows, name, lengths, row_dims, units)

        def weighted(rows: Rows, given: Any = weights) -> Rows:
            found = replace(
                rows, blocks=own.blocks, weight=rows.weight[where], frequency=own.frequency
            )
            return found if given is None else _reweighted(found, given)

        def flat(batch: np.ndarray) -> Floats:
            moved = batch.transpose(0, *(1 + axis for axis in (*rest, *along)))
            return moved.reshape(-1, size).astype(float, copy=False)

        own = weighted(rows)
        subgroups, entries = Subgroups.of(own, by), math.prod(shape[axis] for axis in rest)
        codes, size = subgroups.codes, first[0].size // entries
        if (count := len(subgroups) * entries) > len(fit.theta) // SAMPLES_PER_PARAMETER:
            raise Refusal(
                f"`by` has {len(subgroups)} subgroups, so `{name}` has {count} averages, which "
                f"need {SAMPLES_PER_PARAMETER} draws each. Pass labels of groups, and cut a "
                "continuous variable into bins first."
            )
        weights, mixing = _mixing(own, codes, positions, size)
        averages, total, ends = [], np.zeros((entries, size)), list[float]()
        for batch in chain([first], batches):
            values = flat(batch)
            used = values[:, positions[own.used]]
            if not np.isfinite(used).all():
                bad = where.start + np.flatnonzero(own.used)[~np.isfinite(used).all(axis=0)]
                raise Refusal(f"`{name}` is NaN or infinite for {rows.describe(bad)}.")
            values = np.nan_to_num(values, posinf=0, neginf=0)
            averages.append((values @ mixing).reshape(len(batch), entries, -1))
            total += values.reshape(len(batch), entries, size).sum(axis=0)
            ends += [used.min(), used.max()]
        drawn = np.concatenate(averages)
        means = total / len(drawn)
        gaps = means[:, positions] - drawn.mean(axis=0)[:, codes]
        columns = (codes * entries + np.arange(entries)[:, None]).ravel()
        places = np.tile(np.r_[where], entries), columns
        shares, deviations = (
            scipy.sparse.csr_array(((weights * x).ravel(), places), (len(rows), count))
            for x in (np.ones_like(gaps), gaps)
        )
        drawn = drawn.mT.reshape(len(drawn), count)
        named = name in fit.objective.derived and not fit.objective.imputed
        if named and isinstance(quantity, xr.DataArray):  # It may be that variable's own draws.
            named = agree(fit.objective.constrain(fit.theta[:1], [name])[name], first[:1])

        def under(objective: Objective, theta: Floats) -> Floats:
            values = means
            if named:
                values = flat(objective.constrain(theta, [name])[name].mean(axis=0)[None])
            mixed = _mixing(weighted(objective.rows), codes, positions, size)[1]
            return (np.nan_to_num(values, posinf=0, neginf=0) @ mixed).T.ravel()

        return cls(name, subgroups, further, drawn, shares, deviations, min(ends), max(ends), under)


def _mixing(rows: Rows, codes: Ints, positions: Ints, size: int) -> tuple[Floats, Any]:
    """Each term's share of its subgroup, and the matrix from the rows to the averages."""
    weights = rows.weight * rows.frequency
    weights = weights / np.bincount(codes, weights)[codes]
    return weights, scipy.sparse.csr_array((weights, (positions, codes)), (size, codes.max() + 1))


def _read(fit: Fit, quantity: Any) -> tuple[str, tuple[Any, ...], Any, Iterator[np.ndarray]]:
    """The quantity's name, its dims and their labels, and its draws in batches."""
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
        found = (
            objective.constrain(fit.theta[at], [name], {n: x[at] for n, x in imputed.items()})
            for at in parts
        )
        coords = {dim: own for dim, own in objective.rows.coords.items() if own is not None}
        return name, objective.dims(name), coords, (own[name] for own in found)
    elif name in fit.posterior:
        draws = at_draws(aligned(objective, fit.posterior[name]), fit.posterior, f"`{name}`")
    else:
        known = dict.fromkeys([*objective.derived, *fit.posterior])
        raise Refusal(f"There is no variable `{name}`. The fit has {quoted(known, 10)}.")
    row_dims = {dim for block in objective.rows.blocks for dim in block.dims}
    for dim in set(draws.indexes) & set(objective.rows.coords) & row_dims:
        own, wanted = draws.indexes[dim], pd.Index(objective.rows.coords[dim], tupleize_cols=False)
        if own.is_unique and len(own) == len(wanted) and not own.equals(wanted):
            if (order := own.get_indexer(wanted)).min() < 0:
                raise Refusal(f"`{name}` has other labels along `{dim}` than the fitted rows.")
            draws = draws.isel({dim: order})
    values = draws.values.reshape(count, *draws.shape[2:])
    return name, draws.dims[2:], draws.indexes, (values[at[0] : at[-1] + 1] for at in parts)


def _row_axes(rows: Rows, name: str, shape: tuple[int, ...], dims: tuple[Any, ...]) -> list[int]:
    """The axes that run along the data: by their dims, or else by their lengths."""
    every, known = [*range(len(shape))], {dim for block in rows.blocks for dim in block.dims}
    if named := [axis for axis in every if dims[axis] and dims[axis] in known]:
        return named
    long = sorted(length for length in shape if length > 1)
    if len(long) < 2 or any(long == sorted(b.shape[a] for a in b.axes) for b in rows.blocks):
        return every
    lengths = {length for block in rows.blocks for length in (block.shape[0], len(block.present))}
    if len(found := [axis for axis in every if shape[axis] in lengths]) > 1:
        raise Refusal(
            f"`{name}` has shape {shape}, so its rows could lie along either axis. Give it the dim "
            "of the observed variable."
        )
    return found or every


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
            "For a value a group, index it by each row's."
        )
    found = [x for x in found if set(dims) & set(x[0].blocks[0].dims) - {None}] or found
    found.sort(key=lambda x: -len(x[2]))
    index = units.groupings[0].index
    rivals = (index[where] for _, where, _ in found)
    if len({frozenset(own) for own in rivals if len(own) == len(found[0][2])}) > 1:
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
