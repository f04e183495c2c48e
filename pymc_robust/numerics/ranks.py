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
        self._columns = np.ascontiguousarray(draws.T)
        self._ordered = np.sort(self._columns)
        # Twice a middle rank is a whole number, so its score can be looked up.
        levels = scipy.special.ndtri(np.arange(1, 2 * len(draws)) / (2 * len(draws)))
        self._knots = np.tile(levels[::2], (len(self._ordered), 1))
        tied = self._ordered[:, 1:] == self._ordered[:, :-1]
        for i in np.flatnonzero(tied.any(axis=1)):
            own, at = self._ordered[i], np.flatnonzero(tied[i])
            ends = own.searchsorted(own[at]) + own.searchsorted(own[at], "right")
            self._knots[i, at] = self._knots[i, at + 1] = levels[ends - 1]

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
        found = [np.interp(own, self._ordered[i], self._knots[i]) for own, i in pairs]
        return np.reshape(found, values.shape[::-1]).T

    def values_at(self, scores: Floats, columns: np.ndarray) -> Floats:
        """The inverse of `scores_of`. A score that no draw reaches has an infinite value."""
        found = np.empty(scores.shape)
        for own, given, i in zip(found.T, scores.T, columns, strict=True):
            own[:] = np.interp(given, self._knots[i], self._ordered[i], -np.inf, np.inf)
        return found


def normal_scores(draws: Floats) -> Floats:
    """Each column's normal scores."""
    return Ranks(draws).scores
