"""Intervals from draws: for each entry by itself, or for all of a variable's at once."""

import numpy as np

from pymc_robust.backends.draws.supports import Interval
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import skewness


def pointwise(draws: Floats, level: float, kind: str) -> Floats:
    """Each column's two ends, as `az.summary` gives them."""
    from arviz_stats.base import array_stats

    return np.asarray(getattr(array_stats, kind)(draws, level, axis=0)).T


def band(draws: Floats, level: float, kind: str) -> Floats:
    """The `pointwise` intervals, scaled about their medians until they hold whole draws.

    One factor serves all. Each is scaled where it is most nearly symmetric, so an odds ratio's band
    is that of its logarithm. No end passes the last draw, so a band stays in the support.
    """
    ends = pointwise(draws, level, kind)
    if draws.shape[1] == 1:
        return ends
    scale = _most_symmetric(draws)
    draws, ends = scale.forward(draws), scale.forward(ends)
    least, median, most = np.quantile(draws, [0, 0.5, 1], axis=0)
    # An indicator's interval can have a side of no length, which no factor would extend.
    sides = np.where(ends == median, [least, most], ends) - median
    with np.errstate(invalid="ignore"):
        departures = np.nan_to_num((draws - median) / np.where(draws < median, *sides))
    factor = max(float(np.quantile(departures.max(axis=1), level)), 1)
    return scale.backward((median + factor * sides).clip(least, most))


def _most_symmetric(draws: Floats) -> Interval:
    """For each column, the identity, the logarithm or the logit."""
    supports, skews = np.array([(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (0, 1)]), []
    for lower, upper in supports:
        with np.errstate(all="ignore"):
            own = np.abs(skewness(Interval(lower, upper).forward(draws)))
        inside = ((lower < draws) & (draws < upper)).all(axis=0)
        skews.append(np.where(inside & np.isfinite(own), own, np.inf))
    return Interval(*supports[np.argmin(skews, axis=0)].T)
