"""Replicate weights, which is how surveys such as the ACS and the CPS publish their design.

Replicate r moves the summed score by U_r = Σ (w_ir − w_i) s_i, and V = scale · Σ U_r U_rᵀ.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_robust.designs.base import MIN_UNITS, Grouping, Units, group
from pymc_robust.designs.independent import Independent
from pymc_robust.designs.kernels import LowRank
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import null_space
from pymc_robust.refusal import Refusal, warn

# The replicates average to the weights. Calibration may move them by this share.
SLACK = 0.2
# For independent rows, a scale gives their variance times 1 less the sampling fraction. Every
# mix-up between two of the usual scales is off by more than this factor.
MOST_SCALE_ERROR = 2
LEAST_DROP = 0.15  # A bootstrap drops a PSU by 1, and raises it by up to 6. Calibration does less.


def checked_scale(scale: Any) -> Floats:
    """The factor on the replicates' sum of squares, or one for each replicate."""
    if scale is None:
        raise Refusal(
            "`replicates` needs a `scale`, which the survey's documentation gives. For R "
            "replicates it is 4/R for the ACS and the CPS, (R - 1)/R for JK1, 1/R for BRR, and "
            "1/(R(1 - k)²) for Fay's method."
        )
    values = np.asarray(scale)
    numbers = values.dtype.kind in "iuf" and values.ndim < 2
    if not (numbers and np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise Refusal(f"`scale` must be a positive number, or one a replicate, but is {scale!r}.")
    return values.astype(float)


def replicate_units(rows: Rows, replicates: Any, scale: Floats) -> Units:
    """Make each row a unit, with the kernel that the replicates imply."""
    grouping, used = Independent().grouping(rows), rows.used
    table = _by_term(rows, replicates)[used]
    # With no model the weights may be unknown, but the replicates average to them.
    weights = rows.weight[used] * (rows.weight_unit or table.mean() / rows.weight[used].mean())
    weights = weights if rows.weight_unit or np.ptp(weights) else table.mean(axis=1)
    count = table.shape[1]
    if scale.shape not in ((), (count,)):
        raise Refusal(f"`scale` has {len(scale)} values, but there are {count} replicates.")
    if count < MIN_UNITS:
        raise Refusal(f"`replicates` has {count} columns, and five are the least.")
    _check_average(table, weights)
    ratios = np.ones((len(grouping), count))
    ratios[grouping.index[used]] = np.divide(
        table.T, weights, np.ones(table.T.shape), where=weights != 0
    ).T
    columns = (ratios - 1) * np.sqrt(scale)
    if np.allclose(ratios, 1):
        raise Refusal("Every one of the `replicates` equals the model's own sampling weights.")
    factor = np.median((columns**2).sum(axis=1)[~np.isclose(ratios, 1).all(axis=1)])
    if abs(np.log(factor)) > np.log(MOST_SCALE_ERROR):
        warn(
            f"With this `scale`, the replicates give independent rows {factor:.2g} times their "
            "variance, where 1 is usual. Unless most of the population was sampled, check `scale` "
            "against the survey's documentation."
        )
    rank = count - null_space(columns.T @ columns, 1e-10).shape[1]
    pieces = _pieces(rows, grouping, ratios - 1)
    grouping = replace(grouping, copies=np.ones(len(grouping)), kernel=LowRank(columns, False))
    description = f"a survey with {count} replicate weights"
    return Units(
        (grouping,), min(rank, count - 1), description, replicates=(ratios, scale), pieces=pieces
    )


def _pieces(rows: Rows, grouping: Grouping, changes: Floats) -> Grouping:
    """The PSUs, as far as the replicates show them: the rows that the same replicates drop.

    Calibration moves every weight a little, so only a row's larger changes count. In a paired
    jackknife, one PSU of each pair is only ever raised.
    """
    dropped = changes.min(axis=1) < -np.abs(changes).max(axis=1) * LEAST_DROP
    changes = np.where(dropped[:, None], -changes, changes)
    marks = np.column_stack([changes > changes.max(axis=1, keepdims=True) / 2, dropped])
    codes = np.unique(np.packbits(marks, axis=1), axis=0, return_inverse=True)[1]
    # No replicate changes a row that was sampled with certainty.
    codes = np.where(np.isclose(changes, 0).all(axis=1), -1 - np.arange(len(codes)), codes)
    codes, labels = pd.factorize(codes[grouping.index])
    return group(rows, codes, pd.RangeIndex(len(labels)))


def _check_average(table: Floats, weights: Floats) -> None:
    """On average, a replicate has the weights' total, and a slope of 1 on them."""
    varied = [] if np.allclose(weights, weights[0], atol=0) else [weights - weights.mean()]
    for along in (np.ones(len(weights)), *varied):
        shares = along @ table / (along @ weights)
        if abs(shares.mean() - 1) > SLACK + 4 * shares.std() / np.sqrt(len(shares)):
            raise Refusal(
                "The `replicates` do not average to the model's sampling weights, row by row. Give "
                "the full-sample weights to `pmr.weight`, or with no model as `weights`, and the "
                "replicates as weights on that "
                "scale, not as multipliers, and in the same row order."
            )


def _by_term(rows: Rows, replicates: Any) -> Floats:
    """The replicates with one row a term."""
    if isinstance(replicates, list | tuple) and all(isinstance(x, str) for x in replicates):
        replicates = pd.concat([rows.column(x, "replicates").values for x in replicates], axis=1)
        replicates = replicates.to_numpy()
    column = rows.column(replicates, "replicates")
    lengths = {length for b in rows.blocks for length in (b.shape[0], len(b.present))}
    if len(column.shape) != 2 or column.shape[0] not in lengths:
        raise Refusal(
            f"`replicates` has shape {column.shape}, but needs {rows.blocks[0].shape[0]} rows, "
            "one an observation, and one column a replicate."
        )
    index = column.indexes[0] if column.indexes else None
    places = np.arange(column.shape[0])
    places = rows.spread(places if index is None else pd.Series(places, index, name="replicates"))
    numbers = pd.to_numeric(column.values, errors="coerce").to_numpy(float, na_value=np.nan)
    table = numbers.reshape(column.shape)[places]
    if len(bad := np.flatnonzero(~np.isfinite(table).all(axis=1) & rows.used)):
        raise Refusal(f"The `replicates` of {rows.describe(bad)} are NaN, infinite or not numbers.")
    return table
