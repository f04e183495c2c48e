"""The one check: whether each quantity's draws have the centre and the width of its target.

Stretches, refits, the bootstrap, bagging, martingales and tempering are all held to it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import STANDARD_ERRORS
from pymc_robust.numerics.draws import quantiles_of
from pymc_robust.numerics.ranks import Ranks
from pymc_robust.numerics.tails import NORMAL_LENGTH

# Beyond Monte Carlo error, a median may miss its target by this many sds, and a width by this
# factor. A 95% interval at the first limit covers 94%, and one at the second 91%.
MAX_SHIFT, MAX_RATIO = 0.25, 1.15


@dataclass(frozen=True)
class Departure:
    """How far some draws are from their target. Each array has one entry a quantity.

    Attributes
    ----------
    shift
        The draws' median less the target's, in the draws' sds.
    ratio
        The draws' width over the target's.
    error
        The Monte Carlo standard error of the ratio's logarithm. That of a shift is 1.25 times this.
    slack
        What is added to both tolerances, where the target itself is only approximate.
    """

    shift: Floats
    ratio: Floats
    error: float = 0.0
    slack: Floats | float = 0.0

    @classmethod
    def between(cls, target: Floats, draws: Floats, refits: float = np.inf) -> Self:
        """From draws of the target. Both have a column a quantity. `draws` may pool `refits`."""
        found = cls.of_quantiles(quantiles(target), quantiles(draws))
        return replace(found, error=_error(len(target), len(draws), refits))

    @classmethod
    def of_quantiles(cls, target: Floats, draws: Floats) -> Self:
        """From the `quantiles` of each, with no allowance for Monte Carlo error."""
        (low, middle, high), (lower, median, upper) = target, draws
        with np.errstate(all="ignore"):
            return cls(
                NORMAL_LENGTH * (median - middle) / (upper - lower), (upper - lower) / (high - low)
            )

    @classmethod
    def on_ranks(cls, target: Floats, draws: Floats, ranks: Ranks, columns: Ints) -> Self:
        """From a target that is given in normal scores of the plain posterior, which has `ranks`.

        Those scores end at the plain draws' range, so widths are compared by the shares of the
        draws within it. Each of `draws` was moved from a row of `target`.
        """
        wanted, reach = quantiles_of(target, 0.5), 1.96 * target.std(axis=0).clip(max=1)
        median = ranks.scores_of(quantiles_of(draws, [0.5]), columns)[0]
        center, own = wanted.clip(-1, 1), median.clip(-1, 1)
        split, low, high = ranks.values_at(np.array([center, own - reach, own + reach]), columns)
        by_share = np.subtract(
            *scipy.special.ndtri([_share(target < center), _share(draws < split)])
        )
        shift = np.where(np.abs(by_share) < np.abs(median - wanted), by_share, median - wanted)
        inside = np.abs(target - center) < reach, (low < draws) & (draws < high)
        ratio = np.divide(*(scipy.special.ndtri((1 + _share(which)) / 2) for which in inside))
        # For paired draws, McNemar's test tells a real difference between the shares from chance.
        gap, discordant = inside[0].sum(0) - inside[1].sum(0), (inside[0] ^ inside[1]).sum(0)
        return cls(shift, np.where(np.abs(gap) > STANDARD_ERRORS * np.sqrt(discordant), ratio, 1))

    def allowing(self, narrowest: Floats | float, widest: Floats | float) -> Self:
        """For a method whose widths may rightly lie between these multiples of the target."""
        return replace(self, ratio=self.ratio / self.ratio.clip(narrowest, widest))

    @property
    def off_centre(self) -> Bools:
        """Which medians miss their target."""
        return ~(np.abs(self.shift) <= MAX_SHIFT + self.slack + 1.25 * STANDARD_ERRORS * self.error)

    @property
    def too_narrow(self) -> Bools:
        """Which widths fall short of their target."""
        return self.ratio < 1 / self._widest

    @property
    def too_wide(self) -> Bools:
        """Which widths exceed their target."""
        return self.ratio > self._widest

    @property
    def _widest(self) -> Floats:
        return np.asarray((MAX_RATIO + self.slack) * np.exp(STANDARD_ERRORS * self.error))


@np.errstate(all="ignore")
def quantiles(draws: Floats) -> Floats:
    """Three rows: the lower end of each column's 95% interval, its median, and the upper end."""
    return quantiles_of(draws, [0.025, 0.5, 0.975], "weibull")


def _error(target: int, draws: int, refits: float) -> float:
    """About half of pooled draws' variance is between refits, so each counts as four draws."""
    return float(np.sqrt(1 / target + 1 / min(draws, 4 * refits)))


def _share(which: Bools) -> Floats:
    return (which.sum(axis=0) + 0.5) / (len(which) + 1)
