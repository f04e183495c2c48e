"""The layout of a model's data terms, and how a user's arrays line up with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from pymc_robust.designs.columns import Column, name_of
from pymc_robust.designs.labels import is_missing, numbered
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.refusal import Refusal, listing, quoted

type Kind = Literal["density", "loss", "composite", "downweighted", "moments"]

JOINT_CELLS = 10  # This many entries of a joint variable's covariance count as one row's work.


@dataclass(frozen=True)
class Block:
    """The terms of one observed variable or Potential.

    Attributes
    ----------
    name
        The variable's name, as the user wrote it.
    shape, dims
        The axes of its terms, missing values included. An unnamed axis has the dim None.
    present
        The flat positions in `shape` that have a term.
    event_shape, event_dims
        The axes that one term of a multivariate variable spans.
    kind
        What the terms are. Only a "density" is normalised, and the units of a "loss" are arbitrary.
    linked
        Whether a row's term reads the values of other rows, so that rows are not independent.
    scaled
        Whether the user multiplied the terms by a learning rate or by weights.
    joint
        Whether its terms are the conditionals of one joint density, in an order that is arbitrary.
    loss
        For one of the package's losses, its name and its settings.
    """

    name: str
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    present: Ints
    event_shape: tuple[int, ...] = ()
    event_dims: tuple[str | None, ...] = ()
    kind: Kind = "density"
    linked: bool = False
    scaled: bool = False
    joint: bool = False
    loss: str = ""

    @property
    def axes(self) -> list[int]:
        """The axes that are longer than 1."""
        return [axis for axis, length in enumerate(self.shape) if length > 1]

    def along(self, axes: list[int]) -> Ints:
        """Each term's flat position in an array that has only these axes."""
        position = np.unravel_index(self.present, self.shape)
        lengths = [self.shape[axis] for axis in axes]
        return np.asarray(np.ravel_multi_index([position[axis] for axis in axes], lengths))

    def cut_error(self, what: str) -> Refusal:
        """The refusal of a design whose units would split this variable's terms."""
        return Refusal(
            f"{what} cuts across the terms of `{self.name}`: each term is the joint density of "
            f"{self.event_shape} values, and cannot belong to two units. Give one label a term, "
            f"shape {self.shape}, or write the variable as univariate terms."
        )


@dataclass(frozen=True)
class Rows:
    """All the data terms of a model, in order, and the named arrays that can label them.

    Attributes
    ----------
    blocks
        One for each variable that counts as data.
    weight, frequency
        Each term's sampling weight and count.
    coords
        The model's coords.
    data
        Its named data, each with its dims.
    complete
        If rows of the user's table were dropped before the model was built, those that were not.
    indexes
        For each dim that the user labelled, those labels. A Series' index is compared with them.
    weight_unit
        What a `weight` of 1 was on the user's own scale, before they were scaled to mean 1. It is
        None with no model, where that scale is not known.
    others, shared_order
        The variables of an analysis's other stages, which `{variable: labels}` may name too, and
        whether a bare array can be read by position without mistaking whose rows it follows.
    """

    blocks: tuple[Block, ...]
    weight: Floats
    frequency: Floats
    coords: Mapping[Any, Any] = field(default_factory=dict)
    data: Mapping[Any, tuple[Any, tuple[str | None, ...]]] = field(default_factory=dict)
    complete: Bools | None = None
    indexes: Mapping[Any, Any] = field(default_factory=dict)
    weight_unit: float | None = 1.0
    others: frozenset[str] = frozenset()
    shared_order: bool = True

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def used(self) -> Bools:
        """Which terms count. One of weight 0 is a deleted row."""
        return self.weight * self.frequency > 0

    @property
    def count(self) -> float:
        """How many observations the terms stand for."""
        return float(self.frequency[self.used].sum())

    @property
    def work(self) -> int:
        """How many plain terms take as long to evaluate as these do."""
        cells = sum(len(block.present) ** 2 for block in self.blocks if block.joint)
        return len(self) + cells // JOINT_CELLS

    @cached_property
    def slices(self) -> list[slice]:
        """Where each block's terms lie among all the terms."""
        ends = np.cumsum([len(block.present) for block in self.blocks])
        return [slice(e - len(b.present), e) for b, e in zip(self.blocks, ends, strict=True)]

    def has(self, *kinds: Kind) -> bool:
        """Whether any variable's terms are of one of these kinds."""
        return any(block.kind in kinds for block in self.blocks)

    def refuse_joint(self, action: str) -> None:
        """Refuse an action on single rows, where each row also enters the later rows' terms."""
        if joint := [block.name for block in self.blocks if block.joint]:
            raise Refusal(
                f"{quoted(joint)} is one draw of correlated values, so a row cannot be {action} by "
                "itself: the later rows' terms are conditional on it. Write the model with latent "
                "values and independent noise, as `pm.gp.Latent` and `pm.gp.HSGP` do."
            )

    def describe(self, terms: Ints) -> str:
        """Name the variables and rows of some terms, for a message."""
        parts = []
        for block, where in zip(self.blocks, self.slices, strict=True):
            own = terms[(terms >= where.start) & (terms < where.stop)] - where.start
            if len(own):
                rows = np.unique(np.unravel_index(block.present[own], block.shape)[0])
                parts.append(f"`{block.name}` (rows {listing(rows)})")
        return ", ".join(parts)

    def column(self, values: Any, role: str) -> Column:
        """Read an array, a Series, a `pm.Data`, or the name of a `pm.Data` or coord."""
        dims: tuple[Any, ...] = ()
        name = name_of(values)
        if isinstance(values, str) or hasattr(values, "owner"):
            if name in self.data:
                values, dims = self.data[name]
            elif name in self.coords:
                values, dims = pd.Index(self.coords[name], tupleize_cols=False), (name,)
            else:
                known = quoted([*self.data, *self.coords], 10) or "none"
                raise Refusal(
                    f"The model or the fit has no data or coord named `{name}` (it has: {known}). "
                    f"Pass the {role} themselves, as an array or a Series."
                )
        column = Column.read(values, f"`{name}`" if name else f"The array of {role}", dims)
        if not column.shape:
            raise TypeError(f"The {role} must have one value a row, but got {values!r}.")
        if self.complete is not None and column.shape[0] == len(self.complete):
            for dim, labels in self.indexes.items():
                column.check_order(0, str(dim), pd.Index(labels, tupleize_cols=False))
            return column.rows(self.complete)
        return column

    def columns(self, values: Any, role: str) -> list[Column]:
        """One column for each block, from one array for all or from `{variable: array}`."""
        names = [block.name for block in self.blocks]
        if isinstance(values, Mapping):
            if not {*names} <= {*values} <= {*names, *self.others}:
                raise Refusal(
                    f"The {role} are given for {quoted(values)}, but the data are {quoted(names)}. "
                    "Give an entry for each of those, or pick the data with `likelihood=`."
                )
            return [
                self.column(own if isinstance(own, str) or not np.isscalar(own) else [own], role)
                for own in (values[name] for name in names)
            ]
        if not (self.shared_order or isinstance(values, str)):
            raise Refusal(
                f"The stages' rows differ, so one array of {role} could follow either. Give each "
                f"stage its own, as `{{variable: {role}}}`, for {quoted(sorted(self.others))}."
            )
        column = self.column(values, role)
        dims = {
            block.dims[axis]
            for block in self.blocks
            for axis in _matching_axes(block, column) or ()
        } - {None}
        if len(dims) > len(column.shape):
            raise Refusal(
                f"One array of {role} fits {quoted(names)}, but their rows lie along different "
                f"dims ({quoted(sorted(map(str, dims)))}). Pass `{{variable: {role}}}`."
            )
        return [column] * len(names)

    def spread(self, values: Any, role: str = "labels") -> pd.Series:
        """Give each term its value. Arrays are read by position."""
        parts = []
        columns = self.columns(values, role)
        for block, where, column in zip(self.blocks, self.slices, columns, strict=True):
            take = locate(block, column)
            self._check_order(block, column)
            absent = np.unique(take[is_missing(column.values)[take] & self.used[where]])
            if len(absent):
                rows = np.unique(np.unravel_index(absent, column.shape)[0])
                raise Refusal(
                    f"{column.name} has {len(absent)} missing {role} (rows {listing(rows)}). "
                    "Drop those rows before fitting, or fill them in."
                )
            parts.append(column.values.iloc[take])
        return pd.concat(parts, ignore_index=True).rename(columns[0].name)

    def weights(self, values: Any, role: str, whole: bool = False) -> Floats:
        """Give each term its weight, or its count if they must be `whole`. A number serves all."""
        each = (
            pd.Series([values] * len(self))
            if isinstance(values, Real)
            else self.spread(values, role)
        )
        numbers = pd.to_numeric(each, errors="coerce")
        found = numbers.to_numpy(float, na_value=np.nan)
        faults = {"are not finite numbers": ~np.isfinite(found), "are negative": found < 0}
        if whole:
            fault = "are not whole numbers; weights that are not counts are sampling weights"
            faults[fault] = np.nan_to_num(found) % 1 != 0
        for fault, bad in faults.items():
            if bad.any():
                raise Refusal(f"The {role} of {self.describe(np.flatnonzero(bad))} {fault}.")
        if not found.any():
            raise Refusal(f"The {role} are all 0, which leaves no data.")
        return found

    def codes(self, values: Any, role: str = "labels") -> tuple[Ints, pd.Index]:
        """Number the distinct labels in sorted order, and give each term its number."""
        return numbered(self.spread(values, role), role)

    def with_missing(self, *labels: Any) -> tuple["Rows", Bools]:
        """These rows and those whose outcome is missing, and which of them all have a term.

        A missing row is left out unless every set of `labels` has a value for it.
        """
        blocks = self.blocks
        if (complete := self.complete) is not None:
            blocks = tuple(
                replace(b, shape=complete.shape, present=np.flatnonzero(complete)) for b in blocks
            )
        whole = replace(self, blocks=blocks, complete=None)
        columns = [whole.columns(values, "labels") for values in labels]
        larger = []
        for block, *own in zip(blocks, *columns, strict=True):
            every = replace(block, present=np.arange(np.prod(block.shape)))
            known = np.ones(len(every.present), bool)
            for column in own:
                if column.shape[0] == len(block.present) < len(known):
                    return self, np.ones(len(self), bool)
                known &= ~is_missing(column.values)[locate(every, column)]
            larger.append(replace(block, present=np.union1d(block.present, every.present[known])))
        has_term = np.concatenate(
            [np.isin(new.present, old.present) for new, old in zip(larger, blocks, strict=True)]
        )
        weight, frequency = np.ones((2, len(has_term)))
        weight[has_term], frequency[has_term] = self.weight, self.frequency
        return replace(whole, blocks=tuple(larger), weight=weight, frequency=frequency), has_term

    def _check_order(self, block: Block, column: Column) -> None:
        """Compare each of a column's indexes with the labels of the axis that it runs along."""
        long = [axis for axis, length in enumerate(column.shape) if length > 1]
        for axis, along in zip(long, _matching_axes(block, column) or (), strict=False):
            if (dim := block.dims[along]) in self.indexes and column.indexes:
                coords = pd.Index(self.indexes[dim], tupleize_cols=False)
                coords = coords if self.complete is None else coords[self.complete]
                column.check_order(axis, str(dim), coords)


def locate(block: Block, column: Column) -> Ints:
    """Find each term's flat position in a user's array."""
    if axes := _matching_axes(block, column):
        return block.along(axes)
    if column.shape == block.present.shape and len(block.axes) <= 1:
        return np.arange(len(block.present))
    if block.event_shape and column.shape == block.shape + block.event_shape:
        codes = pd.factorize(column.values)[0].reshape(int(np.prod(block.shape)), -1)
        if (codes == codes[:, :1]).all():
            return block.present * codes.shape[1]
        raise block.cut_error(column.name)
    size = int(np.prod(block.shape + block.event_shape))
    if block.event_shape and column.shape in (block.event_shape, (size,)):
        raise block.cut_error(column.name)
    raise Refusal(
        f"{column.name} has shape {column.shape} (length {column.shape[0]}), but `{block.name}` "
        f"has terms of shape {block.shape}. Give one value a row, in the order of the data. "
        "Where variables differ in length, pass `{variable: values}`, or pick the data with "
        "`likelihood=`. Pass one set of values at a time, as in `Clustered(a, b)`."
    )


def _matching_axes(block: Block, column: Column) -> list[int] | None:
    """The axes of a block that a column runs along: by dim where it has them, else by length."""
    named = [dim for dim in column.dims if dim is not None]
    if named and len(named) == len(column.shape):
        if set(named) <= set(block.dims):
            axes = [block.dims.index(dim) for dim in named]
            return axes if tuple(block.shape[a] for a in axes) == column.shape else None
        if set(named) & set(block.event_dims):
            return None
    lengths = [length for length in column.shape if length > 1]
    if lengths == [block.shape[axis] for axis in block.axes]:
        return block.axes or [0]
    axes = [axis for axis in block.axes if [block.shape[axis]] == lengths]
    if len(axes) > 1:
        raise Refusal(
            f"{column.name} fits more than one axis of `{block.name}`, whose terms have shape "
            f"{block.shape}. Give it that full shape, or pass a DataArray that names its dim."
        )
    return axes or None
