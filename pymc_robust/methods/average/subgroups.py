"""The subgroups that `by` names, in the order and with the types that the user gave them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_robust.designs.columns import as_pandas, name_of
from pymc_robust.designs.labels import numbered
from pymc_robust.designs.rows import Rows
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Ints
from pymc_robust.refusal import Refusal, quoted


@dataclass(frozen=True)
class Subgroups:
    """Each term's subgroup, and for each column of `by`, each subgroup's label."""

    codes: Ints
    labels: dict[str, pd.Index]

    def __len__(self) -> int:
        return int(self.codes.max()) + 1

    @classmethod
    def of(cls, rows: Rows, by: Any) -> Self:
        """Several columns are crossed. With no `by`, all the rows are one subgroup."""
        if (by := as_pandas(by)) is None:
            return cls(np.zeros(len(rows), np.intp), {})
        if isinstance(by, pd.DataFrame):
            by = [column for _, column in by.items()]
        elif not (isinstance(by, list) and all(isinstance(x, str) and x in rows.data for x in by)):
            by = [by]
        columns = [_numbered(rows, own) for own in by]
        every = np.column_stack([codes for codes, _ in columns])
        cells, found = np.unique(every[rows.used], axis=0, return_inverse=True)
        codes = np.zeros(len(rows), np.intp)
        codes[rows.used] = found
        pairs = zip(by, columns, cells.T, strict=True)
        return cls(codes, {name_of(x) or "subgroup": own[at] for x, (_, own), at in pairs})

    def coords(self, taken: set[Any]) -> dict[str, Any]:
        """The dim comes first. Crossed subgroups also have a coord for each column."""
        found = {
            name: np.asarray(x) if x.dtype == bool else storable(x)
            for name, x in self.labels.items()
        }
        if len(found) <= 1:
            return {"subgroup" if name in taken else name: x for name, x in found.items()}
        cells = pd.Index([*zip(*self.labels.values(), strict=True)], tupleize_cols=False)
        others = {name: ("subgroup", x) for name, x in found.items() if name not in taken}
        return {"subgroup": storable(cells)} | others


def _numbered(rows: Rows, column: Any) -> tuple[Ints, pd.Index]:
    values = rows.spread(column, "subgroups")
    codes, labels = numbered(values, "subgroups")
    known = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else labels
    filled = labels[np.bincount(codes[rows.used], minlength=len(labels)) > 0]
    if empty := [label for label in known if label not in filled]:
        raise Refusal(
            f"The subgroup {quoted(empty)} is empty: it has no row with an outcome and a weight. "
            "Merge it with another. For a categorical, call `.cat.remove_unused_categories()`."
        )
    return codes, labels
