"""Draws on the scale on which they are standard normal, which no monotone transform changes."""

from functools import cached_property

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats


class Ranks:
    """The normal scale of each column of some draws.

    Ties take their middle rank, and whatever lies beyond the draws takes the score of their end.
    """

    def __init__(self, draws: Floats) -> None:
        self._columns, count = np.ascontiguousarray(draws.T), len(draws)
        self.ordered = ordered = np.sort(self._columns)
        self._knots = np.tile(
            scipy.special.ndtri((np.arange(count) + 0.5) / count), (len(ordered), 1)
        )
        for tied in np.flatnonzero((ordered[:, 1:] == ordered[:, :-1]).any(axis=1)):
            ends = (ordered[tied].searchsorted(ordered[tied], side) for side in ("left", "right"))
            self._knots[tied] = scipy.special.ndtri(np.add(*ends) / (2 * count))

    @cached_property
    def scores(self) -> Floats:
        """The draws' own normal scores."""
        found = np.empty(self._columns.shape)
        for own, order, knots in zip(found, self._columns.argsort(), self._knots, strict=True):
            own[order] = knots
        return found.T

    def scores_of(self, values: Floats, columns: np.ndarray) -> Floats:
        """The scores of other values, which have a column for each of the numbered `columns`."""
        pairs = zip(values.T, columns, strict=True)
        found = [np.interp(own, self.ordered[i], self._knots[i]) for own, i in pairs]
        return np.reshape(found, values.shape[::-1]).T

    def values_at(self, scores: Floats, columns: np.ndarray) -> Floats:
        """The inverse of `scores_of`. A score that no draw reaches has an infinite value."""
        found = np.empty(scores.shape)
        for own, given, i in zip(found.T, scores.T, columns, strict=True):
            own[:] = np.interp(given, self._knots[i], self.ordered[i], -np.inf, np.inf)
        return found


def normal_scores(draws: Floats) -> Floats:
    """Each column's normal scores."""
    return Ranks(draws).scores
