"""The columns on which the size of the noise may depend."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_robust.numerics.arrays import Bools, Floats

# Numbers that take at most this many values have a level each, and so do at most so many labels.
FEW_VALUES, MOST_LABELS = 12, 60
KNOTS = np.linspace(0, 1, 6)  # For other numbers, the quantiles between which it is linear.

type Columns = dict[str, tuple[Any, Any]]  # Each name's fitted and new values.


@dataclass(frozen=True)
class Predictor:
    """One column, as numbers for the fitted and the new rows. A new label is NaN."""

    fitted: Floats
    new: Floats
    knots: Floats

    @classmethod
    def every(cls, columns: Columns, used: Bools) -> Iterator[Self]:
        """Those that vary over the `used` rows, and are numbers or have few enough labels."""
        for column in joined(columns):
            own = column[np.append(used, np.ones(len(column) - len(used), bool))]
            labels = own.dtype.kind not in "biuf"
            codes = pd.factorize(own)[0] if labels else own
            fitted, new = np.split(np.asarray(codes, float), [used.sum()])
            distinct = np.unique(fitted)
            if 1 < len(distinct) <= (MOST_LABELS if labels else FEW_VALUES):
                yield cls(fitted, np.where(labels & (new > distinct[-1]), np.nan, new), distinct)
            elif len(distinct) > 1 and not labels:
                yield cls(fitted, new, np.unique(np.quantile(fitted, KNOTS)))


def joined(columns: Columns) -> Iterator[pd.Series]:
    """Each column's fitted values, and then its new ones. A matrix has several columns."""
    for pair in columns.values():
        old, new = (pd.DataFrame(x) for x in pair)
        for at in range(old.shape[1] * (old.shape[1] == new.shape[1])):
            yield pd.concat([old.iloc[:, at], new.iloc[:, at]], ignore_index=True)


def hats(values: Floats, knots: Floats) -> Floats:
    """A basis of functions that are linear between knots, and flat beyond. A NaN gets zeros."""
    return np.nan_to_num(np.column_stack([np.interp(values, knots, x) for x in np.eye(len(knots))]))
