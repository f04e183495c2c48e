"""Weights that were poststratified, raked or calibrated, so that some totals are known.

What those columns explain of a row's score no longer varies from sample to sample.

References
----------
Deville and Särndal (1992). Calibration estimators in survey sampling. Journal of the American
Statistical Association 87.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_robust.designs.columns import as_pandas
from pymc_robust.designs.labels import numbered
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER
from pymc_robust.refusal import Refusal


@dataclass(frozen=True)
class Calibration:
    """A regression of the unweighted scores on the columns, for each variable's terms by itself.

    Attributes
    ----------
    fitted, coefficients
        Both have one row a term. The scores lose `fitted @ coefficients.T` times themselves.
    """

    fitted: Floats
    coefficients: Floats

    @classmethod
    def of(cls, rows: Rows, given: Any, base: Any) -> Self:
        """The regression has the `base` weights, or else the model's."""
        if not rows.weight.all():
            raise Refusal(
                "Calibration needs the weight of every sampled row, and some are 0. For a "
                "subpopulation, fit all the rows, and use `pmr.average` with `by`. Or leave out "
                "`calibrated_on`, which errs on the wide side."
            )
        table, weights = _table(rows, given), rows.weight * rows.frequency
        before = weights if base is None else rows.weights(base, "base weights") * rows.frequency
        fitted, coefficients = [], []
        for where in rows.slices:
            own = np.zeros(len(rows))
            own[where] = 1
            columns = np.column_stack([own, own[:, None] * table])
            _, values, axes = np.linalg.svd(np.sqrt(before)[:, None] * columns, full_matrices=False)
            kept = values > 1e-8 * values[0]
            basis = columns @ axes[kept].T / values[kept]
            shares = np.divide(own * before, weights, np.zeros(len(rows)), where=weights > 0)
            # Each row gets back its share of the total, which is the prior's pull.
            fitted += [weights[:, None] * basis, -own * weights / (own @ weights)]
            coefficients += [shares[:, None] * basis, own]
        return cls(np.column_stack(fitted), np.column_stack(coefficients))

    def residuals(self, scores: Floats) -> Floats:
        """From a matrix with one row a term, or from each in a stack."""
        return scores - self.fitted @ (self.coefficients.T @ scores)


def _table(rows: Rows, given: Any) -> Floats:
    """Numbers, standardised, and a dummy for each label."""
    found = []
    for column in _columns(rows, given):
        if column.dtype.kind in "biuf":
            found.append(column.to_numpy(float, na_value=0)[:, None])
            continue
        codes, labels = numbered(column, "calibration labels")
        if len(labels) * SAMPLES_PER_PARAMETER > rows.count:
            raise Refusal(
                f"{column.name} has {len(labels)} labels, which is too many for {rows.count:.0f} "
                "rows to be calibrated on. If it holds numbers, convert it with `pd.to_numeric`."
            )
        found.append(codes[:, None] == np.arange(len(labels)))
    if not found or not np.isfinite(table := np.hstack(found)).all():
        raise Refusal("`calibrated_on` needs at least one column, and none may be infinite.")
    table = table[:, (table != table[0]).any(axis=0)]
    return (table - table.mean(axis=0)) / table.std(axis=0)


def _columns(rows: Rows, given: Any) -> Iterator[pd.Series]:
    given = as_pandas(given)
    if isinstance(given, np.ndarray) and given.ndim == 2:
        each = [*given.T]
    elif isinstance(given, pd.DataFrame):
        each = [column for _, column in given.items()]
    elif isinstance(given, list | tuple) and all(_is_column(rows, own) for own in given):
        each = [*given]
    else:
        each = [given]
    return (rows.spread(own, "calibration values") for own in each)


def _is_column(rows: Rows, given: Any) -> bool:
    return np.ndim(given) > 0 or (isinstance(given, str) and given in {*rows.data, *rows.coords})
