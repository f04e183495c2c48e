"""The target for any quantities, in the form that both routes give it."""

from typing import NamedTuple

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Bools, Floats

# A smaller error in a width moves a 95% interval's coverage by under 4 points.
LEAST_RATIO = 1.15
# The chance of a false alarm on each side: that of 3 sds, and at most this much over all widths.
CHANCE, TOTAL_CHANCE = 0.0013, 0.01


class Prediction(NamedTuple):
    """The target for some quantities, each scaled to a posterior variance of 1.

    Attributes
    ----------
    variance, width
        The variance that each should have, and that of the normal with the same 95% interval.
    share, excess
        The data's share of its posterior variance, and the factor by which that share is off.
    working_dof, capped_dof, dof
        As in `Precision`.
    few
        Whether too few units inform it for an estimate of its own variance.
    lent
        The ratio to the model's variance that it then borrows from the other units, or else 1.
    """

    variance: Floats
    width: Floats
    share: Floats
    excess: Floats
    working_dof: Floats
    capped_dof: Floats
    dof: Floats
    few: Bools
    lent: Floats

    def coverage(self, level: float) -> Floats:
        """How often the plain interval at `level` holds the truth."""
        variance = self.variance.clip(1e-300)
        reach = scipy.special.ndtri((1 + level) / 2) / np.sqrt(variance)
        # Satterthwaite's degrees of freedom: the prior's part of the variance is known exactly.
        part = (self.share * self.excess / variance).clip(1e-6, 1)
        return 2 * scipy.special.stdtr(self.capped_dof / part**2, reach) - 1

    def flagged(self, tests: int, narrows: bool, dof: float) -> Bools:
        """Which plain widths are off by more than chance allows a right model, in so many `tests`.

        Under a right model, the data's part of the estimate over the model's own is a chi-square
        over its degrees of freedom. Unless the route `narrows`, no width counts as too large. A
        borrowed ratio has about half of the design's `dof`, or more.
        """
        # Heavy-tailed scores are themselves a sign of a wrong model, so they excuse no large ratio.
        above = scipy.special.chdtrc(self.working_dof, self.working_dof * self.excess)
        above = np.minimum(above, scipy.special.chdtrc(dof / 2, dof / 2 * self.lent))
        below = (
            scipy.special.chdtr(self.capped_dof, self.capped_dof * self.excess) if narrows else 1
        )
        unlikely = np.minimum(above, below) < min(CHANCE, TOTAL_CHANCE / tests)
        return unlikely & (np.abs(np.log(self.variance.clip(1e-300))) > 2 * np.log(LEAST_RATIO))
