"""The scale on which each of some quantities is nearly linear, so that its width can be compared.

A rate that widens fourfold does so as its logarithm, and a slope as it stands.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.draws import quantiles_of

IDENTITY, LOG, LOGIT, NORMAL_SCORES = range(4)
# A scale replaces a simpler one only if it leaves under this share of the unexplained variance.
BETTER = 0.5
# Normal scores follow the draws' quantiles at these points, and are linear beyond them.
KNOTS = np.array([-2.5, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5])


@dataclass(frozen=True)
class Scales:
    """For each column: the values themselves, their logarithm, their logit or their normal scores.

    Attributes
    ----------
    kinds, quantiles
        Which of those each column takes, and its quantiles at `KNOTS`.
    explained
        The share of its variance that the regression explains, on that scale.
    """

    kinds: Ints
    quantiles: Floats
    explained: Floats

    @classmethod
    def of(cls, draws: Floats, regressors: Floats) -> Self:
        """Choose by a regression on centred `regressors`, which have a row for each draw."""
        quantiles = quantiles_of(draws, scipy.special.ndtr(KNOTS))
        basis = np.linalg.qr(regressors)[0]
        low, high = draws.min(axis=0), draws.max(axis=0)
        kinds, left = np.zeros(len(low), np.intp), np.full(len(low), np.inf)
        for kind, allowed in enumerate([low < high, low > 0, (low > 0) & (high < 1), low < high]):
            at = np.flatnonzero(allowed & (left > 1e-9))
            values = _transformed(draws[:, at], kind, quantiles[:, at])
            values = (values - values.mean(axis=0)) / values.std(axis=0)
            own = 1 - np.square(basis.T @ values).sum(axis=0) / len(values)
            # What the regression says little of is best measured by its ranks.
            better = (own < BETTER * left[at]) | ((kind == NORMAL_SCORES) & (left[at] > BETTER))
            kinds[at[better]], left[at[better]] = kind, own[better]
        return cls(kinds, quantiles, 1 - left)

    def __call__(self, draws: Floats, *, back: bool = False) -> Floats:
        """Any draws of the same quantities, each put on its scale, or taken `back` from it."""
        found = np.empty(draws.shape, order="F")
        for kind in np.unique(self.kinds):
            at = self.kinds == kind
            found[:, at] = _transformed(draws[:, at], kind, self.quantiles[:, at], back)
        return found


def _transformed(values: Floats, kind: int, quantiles: Floats, back: bool = False) -> Floats:
    if kind == IDENTITY:
        return values
    if kind == LOG:
        return np.exp(values) if back else np.log(values.clip(1e-300))
    if kind == LOGIT:
        inside = values.clip(1e-300, 1 - 1e-16)
        return scipy.special.expit(values) if back else scipy.special.logit(inside)
    # The outer knots are a unit apart, so this continues their slope for a hundred more.
    ends = quantiles[[0, -1]] + 100 * (quantiles[[0, -1]] - quantiles[[1, -2]])
    points, knots = np.vstack([ends[0], quantiles, ends[1]]), [-102.5, *KNOTS, 102.5]
    pairs = ((knots, at) if back else (at, knots) for at in points.T)
    found = [np.interp(own, *pair) for own, pair in zip(values.T, pairs, strict=True)]
    return np.reshape(found, values.shape[::-1]).T
