"""Intervals from draws: for each entry by itself, or for all of a variable's at once."""

import numpy as np

from pymc_robust.numerics.arrays import Floats


def pointwise(draws: Floats, level: float, kind: str) -> Floats:
    """Each column's two ends, as `az.summary` gives them."""
    from arviz_stats.base import array_stats

    return np.asarray(getattr(array_stats, kind)(draws, level, axis=0)).T


def band(draws: Floats, level: float, kind: str) -> Floats:
    """The `pointwise` intervals, scaled about their medians until they hold whole draws.

    One factor serves all. No end passes the last draw, so a band stays in the support.
    """
    ends, median = pointwise(draws, level, kind), np.median(draws, axis=0)
    if draws.shape[1] == 1:
        return ends
    least, most = draws.min(axis=0), draws.max(axis=0)
    # An indicator's interval can have a side of no length, which no factor would extend.
    sides = np.where(ends == median, [least, most], ends) - median
    with np.errstate(invalid="ignore"):
        departures = np.nan_to_num((draws - median) / np.where(draws < median, *sides))
    factor = max(float(np.quantile(departures.max(axis=1), level)), 1)
    return (median + factor * sides).clip(least, most)
