"""One design over the rows of several fits, which may be the same rows, overlap, or be separate.

Each fit gets all the units, and those that it lacks have no terms. Where one fit holds all the
rows, the design is resolved on that one. Otherwise it is resolved on each, and joined by label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_robust.designs.base import Design, Units
from pymc_robust.designs.independent import Independent
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Ints
from pymc_robust.refusal import Refusal, quoted

HOW_TO_MATCH = (
    "Give both observed variables one dim, whose coords are the rows' ids. Or pass "
    "`design=pmr.Clustered({variable: ids, ...})`, or `pmr.Independent(paired=False)` if the "
    "stages are separate samples."
)


class _Table(NamedTuple):
    """One fit's rows. `places` has each term's row, and `labels` any that the user gave them."""

    rows: Rows
    places: Ints
    dim: str | None
    length: int
    labels: pd.Index | None

    @property
    def counts(self) -> bool:
        """Whether the labels, if there are any, only count the rows."""
        starts = (pd.RangeIndex(start, start + self.length) for start in (0, 1))
        return self.labels is None or any(map(self.labels.equals, starts))


def shared_units(
    design: Design | None, fits: Sequence[Rows], along: Sequence[Ints | None]
) -> list[Units]:
    """The same units for each fit, of which the first is the last stage.

    `along` has, for each earlier one that gives the last a value a row, its own rows' places.
    """
    names = frozenset(block.name for rows in fits for block in rows.blocks)
    fits, design = [replace(rows, others=names) for rows in fits], design or Independent()
    if isinstance(design, Independent):
        return _joined(_as_rows(design, fits, along), "rows")
    apart = [replace(rows, shared_order=False) for rows in fits]
    try:
        ids = _ids(Independent(), fits, along)
    except Refusal:
        return _joined([design.units(rows) for rows in apart], "labels")
    refusals = []
    for rows, own in _holders(fits, ids):
        try:
            found = _within(design.units(rows), own, fits, ids)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            if all(_agrees(design, *pair) for pair in zip(apart, found, strict=True)):
                return found
    try:
        return _joined([design.units(rows) for rows in apart], "labels")
    except Refusal as refusal:
        raise [*refusals, refusal][0] from None


def _table(design: Independent, rows: Rows, length: int | None = None) -> _Table:
    """With any rows that Bambi dropped, unless that leaves it another `length` than is wanted."""
    every = replace(rows, weight=np.ones(len(rows)), frequency=np.ones(len(rows)))
    whole, has_term = every.with_missing()
    if length == len(short := design.grouping(every)) and rows.complete is not None:
        whole, has_term = every, np.ones(len(rows), bool)
    grouping = short if whole is every else design.grouping(whole)
    dims = {block.dims[axis] for block in rows.blocks for axis in block.axes} & {*rows.indexes}
    dims = {dim for dim in dims if len(dims) == 1 or dim == design.dim}
    dim, labels = next(iter(dims), None), None
    if dim is not None:
        labels = pd.Index(rows.indexes[dim], tupleize_cols=False)
        labels = labels[rows.complete] if whole is every else labels
    fitting = labels is not None and len(labels) == len(grouping)
    return _Table(rows, grouping.index[has_term], dim, len(grouping), labels if fitting else None)


def _ids(design: Independent, fits: Sequence[Rows], along: Sequence[Ints | None]) -> list[Ints]:
    """For each fit, a number for each term's row, which is the same for the same row of another."""
    last = _table(design, fits[0])
    found, known = [last.places], last.labels
    for rows, given in zip(fits[1:], along, strict=True):
        own, start = _table(design, rows, last.length), max(int(x.max()) for x in found) + 1
        numbers = max(start, last.length) + np.arange(own.length)
        given = given if given is not None and len(given) == last.length else None
        if design.paired is False:
            pass
        elif _by_label(last, own, given, bool(design.paired)):
            assert known is not None
            assert own.labels is not None
            known = known.append(own.labels[~own.labels.isin(known)])
            numbers = known.get_indexer(own.labels)
        elif given is not None and given.max() < own.length and len(np.unique(given)) == len(given):
            numbers[given] = np.arange(last.length)
        elif last.length == own.length and (last.counts == own.counts or not _labelled(last, own)):
            # Pairing rows that are in fact separate only allows for more dependence than there is.
            numbers = np.arange(own.length)
        else:
            names = quoted(table.rows.blocks[0].name for table in (own, last))
            raise Refusal(
                f"The stages' rows cannot be matched: {names} have {own.length} and {last.length}, "
                f"and nothing says which are the same. {HOW_TO_MATCH}"
                + " If their coords are such ids, pass `pmr.Independent(paired=True)`."
                * _labelled(last, own)
            )
        found.append(numbers[own.places])
    return found


def _labelled(*tables: _Table) -> bool:
    return all(table.labels is not None for table in tables)


def _by_label(last: _Table, own: _Table, given: Ints | None, paired: bool) -> bool:
    """Whether two tables' labels are ids. Those that only count the rows may not be."""
    if last.labels is None or own.labels is None or last.labels.equals(own.labels):
        return False
    counting = last.counts + own.counts
    if counting and given is not None:
        return False
    _check_alike(last.labels, own.labels)
    if not (last.labels.is_unique and own.labels.is_unique):
        raise Refusal(f"The stages' rows cannot be matched, as some labels repeat. {HOW_TO_MATCH}")
    shared = last.labels.isin(own.labels).sum()
    nested = shared == min(last.length, own.length) and (last.length != own.length or own.counts)
    return bool(
        paired or not counting or not shared or (counting == 1 and (last.dim == own.dim or nested))
    )


def _check_alike(*labels: pd.Index) -> None:
    if len({own.inferred_type in ("string", "mixed") for own in labels}) > 1:
        raise Refusal("One stage's labels are text and another's are not. Give them alike.")


def _as_rows(
    design: Independent, fits: Sequence[Rows], along: Sequence[Ints | None]
) -> list[Units]:
    """Each fit's independent rows, labelled by their number among all the fits' rows."""
    found = []
    for rows, ids in zip(fits, _ids(design, fits, along), strict=True):
        units = design.units(rows)
        [grouping], used = units.groupings, rows.used
        numbers = np.zeros(len(grouping), np.intp)
        numbers[grouping.index[used]] = ids[used]
        found.append(replace(units, groupings=(replace(grouping, labels=pd.Index(numbers)),)))
    return found


def _holders(fits: Sequence[Rows], ids: Sequence[Ints]) -> Iterator[tuple[Rows, Ints]]:
    """The fits that have a term for every row that any uses, even if they give it no weight."""
    used = np.concatenate([own[rows.used] for rows, own in zip(fits, ids, strict=True)])
    for rows, own in zip(fits, ids, strict=True):
        if np.isin(used, own).all():
            weight = np.where(np.isin(own, used) & (rows.weight == 0), 1, rows.weight)
            alike = all(np.array_equal(own, other) for other in ids if len(other) == len(own))
            yield replace(rows, weight=weight, shared_order=alike), own


def _within(units: Units, held: Ints, fits: Sequence[Rows], ids: Sequence[Ints]) -> list[Units]:
    """Each fit's terms, placed in the units of the fit whose terms have the rows `held`."""
    if units.calibration:
        raise Refusal(
            "Stages cannot take `calibrated_on`. Leave it out, which errs on the wide side."
        )
    terms = np.zeros(max(own.max() for own in ids) + 1, np.intp)
    terms[held] = np.arange(len(held))
    found = []
    for rows, own in zip(fits, ids, strict=True):
        ways = (
            replace(g, index=np.where(rows.used, g.index[terms[own]], -1)) for g in units.groupings
        )
        found.append(replace(units, groupings=tuple(ways), pieces=None))
    return found


def _agrees(design: Design, rows: Rows, units: Units) -> bool:
    """Whether any labels of this stage's own group its rows as the units do.

    If they do not, rows that were paired by position are other rows, and only the labels match.
    """
    try:
        own = design.units(rows)
    except Refusal:
        return True

    def partitions(found: Units) -> set[bytes]:
        return {pd.factorize(g.index[rows.used])[0].tobytes() for g in found.groupings}

    return partitions(own) <= partitions(units)


def _joined(each: Sequence[Units], what: str) -> list[Units]:
    """Units that were resolved on each fit by itself. Those that share a label are one."""
    groupings = [units.groupings[0] for units in each]
    if any(len(units.groupings) > 1 or units.groupings[0].kernel for units in each):
        raise Refusal(
            f"Assuming {each[0].description}, one stage must have all the rows of the others, and "
            f"it must be clear which they are. {HOW_TO_MATCH}"
        )
    codes, labels = pd.factorize(groupings[0].labels.append([g.labels for g in groupings[1:]]))
    places = np.split(codes, np.cumsum([len(g) for g in groupings[:-1]]))
    _check_alike(*(g.labels for g in groupings))
    copies = np.zeros(len(labels))
    copies[codes] = every = np.concatenate([g.copies for g in groupings])
    if (copies[codes] != every).any():
        raise Refusal("A row that the stages share must have the same frequency in each.")
    shared = int((np.bincount(codes) > 1).sum())
    words = f"{len(labels)} independent clusters" if what == "labels" else each[0].description
    words += f", of which the stages share {'all' if shared == len(labels) else shared or 'none'}"
    found = []
    for units, grouping, own in zip(each, groupings, places, strict=True):
        index = np.where(grouping.index >= 0, own[grouping.index], -1)
        joined = replace(grouping, index=index, labels=pd.Index(labels), copies=copies)
        found.append(replace(units, groupings=(joined,), dof=copies.sum() - 1, description=words))
    return found
