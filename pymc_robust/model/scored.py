"""The rows behind cross-validation's scores, kept so that another design can be read on them."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
import xarray as xr

from pymc_robust.designs.base import Grouping
from pymc_robust.designs.rows import Block, Rows
from pymc_robust.numerics.arrays import Floats, Ints

SAVED = "name", "shape", "dims", "event_shape", "event_dims", "kind", "loss"


@dataclass(frozen=True)
class Scored:
    """Some rows, and the units in which they were left out.

    Attributes
    ----------
    index, copies
        As in `Grouping`. A unit has one score for each of its copies.
    """

    rows: Rows
    index: Ints
    copies: Floats

    @classmethod
    def read(cls, result: Any) -> Self | None:
        """From a result of `loo`. ArviZ's have no rows, nor have those before format version 7."""
        if "blocks" not in (dataset := getattr(result, "dataset", xr.Dataset())).attrs:
            return None
        index, copies, weight, frequency, block, place = (
            dataset[f"term_{name}"].values
            for name in ("unit", "copies", "weight", "frequency", "block", "place")
        )
        blocks = tuple(
            Block(present=place[block == number], **{k: _frozen(x) for k, x in own.items()})
            for number, own in enumerate(json.loads(dataset.attrs["blocks"]))
        )
        complete = dataset["complete"].values.astype(bool) if "complete" in dataset else None
        rows = Rows(blocks, weight, frequency, complete=complete)
        first = np.unique(index[index >= 0], return_index=True)[1]
        rows = result.rows or replace(rows, weight_unit=float(dataset.attrs["weight_unit"]))
        return cls(rows, index, copies[index >= 0][first])

    def added_to(self, dataset: xr.Dataset) -> xr.Dataset:
        """A result with all of this but the rows' named data."""
        rows, blocks = self.rows, self.rows.blocks
        columns = {
            "unit": self.index,
            "copies": self.copies[self.index],
            "weight": rows.weight,
            "frequency": rows.frequency,
            "block": np.repeat(np.arange(len(blocks)), [len(own.present) for own in blocks]),
            "place": np.concatenate([own.present for own in blocks]),
        }
        found = {f"term_{name}": ("term", values) for name, values in columns.items()}
        if rows.complete is not None:
            found["complete"] = "row", rows.complete.astype(np.int8)
        layout = json.dumps([{key: getattr(own, key) for key in SAVED} for own in blocks])
        return dataset.assign(found).assign_attrs(blocks=layout, weight_unit=rows.weight_unit)

    @cached_property
    def sharing(self) -> "scipy.sparse.csr_array":
        """The matrix that shares each score (columns) among its unit's terms (rows), by weight."""
        mass, used = self.rows.weight * self.rows.frequency, np.flatnonzero(self.index >= 0)
        shares = mass[used] / np.bincount(self.index[used], mass[used])[self.index[used]]
        shape = len(mass), len(self.copies)
        return scipy.sparse.csr_array((shares, (used, self.index[used])), shape)[:, self._repeated]

    @cached_property
    def weights(self) -> Floats:
        """The sampling weight by which each score was multiplied."""
        rows, used = self.rows, self.index >= 0
        mass, count = (
            np.bincount(self.index[used], x[used])
            for x in (rows.weight * rows.frequency, rows.frequency)
        )
        return (mass / count)[self._repeated]

    def is_within(self, grouping: Grouping) -> bool:
        """Whether each of these units lies in one of another grouping's."""
        pairs = np.column_stack([self.index, grouping.index])[self.index >= 0]
        return len(np.unique(pairs, axis=0)) == len(self.copies)

    @cached_property
    def _repeated(self) -> Ints:
        return np.repeat(np.arange(len(self.copies)), self.copies.astype(np.intp))


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
