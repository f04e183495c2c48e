"""A user's array, Series or table column, read as one flat pandas Series."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow
import xarray as xr

from pymc_robust.numerics.arrays import Bools
from pymc_robust.refusal import Refusal


@dataclass(frozen=True)
class Column:
    """A user's array, flattened, with its shape and whatever names came with it.

    Attributes
    ----------
    dims
        The name of each axis, if it has any.
    indexes
        The labels along each of its first axes, or None for an axis that has none.
    """

    values: pd.Series
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    name: str
    indexes: tuple[pd.Index | None, ...] = ()

    @classmethod
    def read(cls, values: Any, name: str, dims: tuple[Any, ...] = ()) -> Self:
        """Read anything array-like. In a list of tuples, each tuple is one value."""
        indexes: tuple[pd.Index | None, ...] = ()
        if isinstance(values, pd.Series | pd.DataFrame):
            indexes = (values.index,)
        values = as_pandas(values)
        if isinstance(values, xr.DataArray):
            indexes = tuple(values.indexes.get(dim) for dim in values.dims)
            values, dims = values.data, values.dims
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        elif isinstance(values, pd.MultiIndex):
            values = values.to_flat_index()
        elif isinstance(values, list | tuple):
            tuples = any(isinstance(value, tuple) for value in values)
            values = pd.Series(values, dtype=object) if tuples else np.array(values, dtype=object)
        shape = np.shape(values)
        flat = pd.Series(values if len(shape) == 1 else np.asanyarray(values).ravel())
        if isinstance(flat.dtype, pd.ArrowDtype):
            flat = pyarrow.array(flat).to_pandas(integer_object_nulls=True)
        if flat.dtype == object and len(flat) and isinstance(flat.iloc[0], dict):
            flat = flat.map(lambda fields: tuple(fields.values()), na_action="ignore")
        return cls(flat.reset_index(drop=True).infer_objects(), shape, dims, name, indexes)

    def rows(self, keep: Bools) -> Self:
        """Only some entries of the first axis."""
        values = self.values[np.repeat(keep, len(self.values) // len(keep))]
        shape = (int(keep.sum()), *self.shape[1:])
        indexes = tuple(i if axis or i is None else i[keep] for axis, i in enumerate(self.indexes))
        return replace(self, values=values.reset_index(drop=True), shape=shape, indexes=indexes)

    def check_order(self, axis: int, dim: str, coords: pd.Index) -> None:
        """Refuse an index that holds a dim's coords in another order: it reads two ways."""
        index = self.indexes[axis] if axis < len(self.indexes) else None
        if index is None or len(index) != len(coords) or index.equals(coords):
            return
        own, wanted = np.split(pd.factorize(_objects(index).append(_objects(coords)))[0], 2)
        if not np.array_equal(np.sort(own), np.sort(wanted)):
            return
        codes = pd.factorize(self.values)[0].reshape(self.shape)
        by_label, by_position = (codes.take(x.argsort(stable=True), axis) for x in (own, wanted))
        if (by_label != by_position).any():
            raise Refusal(
                f"{self.name} has an index that holds the rows of `{dim}` in another order, so it "
                "could be read by position or by label. If its values are already in the order of "
                "the model's data, pass `.to_numpy()`. If not, put them in that order with `.loc`."
            )


def name_of(values: Any) -> str | None:
    """The name that a user's column goes by, if it has one."""
    if isinstance(values, Mapping):
        return name_of(next(iter(values.values()), None))
    name = values if isinstance(values, str) else getattr(values, "name", None)
    return str(name) if name else None


def as_pandas(values: Any) -> Any:
    """A table or column of Polars, Arrow or the like as pandas has it. The rest is unchanged."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values
    if isinstance(values, np.ndarray):
        return pd.DataFrame(values) if values.dtype.names else values
    if isinstance(values, pyarrow.Array):
        values = pyarrow.chunked_array([values])
    known = nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)
    return known.to_pandas() if isinstance(known, nw.DataFrame | nw.Series) else values


def _objects(index: pd.Index) -> pd.Index:
    return index.to_flat_index().astype(object)
