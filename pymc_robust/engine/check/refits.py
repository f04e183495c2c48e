"""The check of refits: every quantity must have its plain median, and its target's width."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_robust.engine.check.departure import Departure, quantiles
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import KEPT_VARIANCE
from pymc_robust.numerics.scales import Scales


@dataclass(frozen=True)
class Intervals:
    """The medians and the 95% intervals that some quantities should have.

    Attributes
    ----------
    ends
        Those, as `quantiles` gives them, on each quantity's scale.
    widths, powers
        Each interval's width as it is reported, and the power of the width on its scale that this
        grows as. For a logarithm that spans a wide range, the power is well above 1.
    """

    scales: Scales
    ends: Floats
    widths: Floats
    powers: Floats

    @classmethod
    def of(
        cls,
        plain: Floats,
        leaned: Floats,
        regressors: Floats,
        ratios: Floats,
        stretched: Floats | None,
    ) -> Self:
        """The plain intervals, widened by `ratios` on the scale where each is most linear.

        They take the shape that they have in the `leaned` draws. Where there are `stretched` draws,
        those show a linear quantity's target, with its tails.
        """
        scales = Scales.of(plain, regressors)
        ends, shaped = quantiles(scales(plain)), quantiles(scales(leaned))
        ends = ends[1] + (shaped - shaped[1]) * ratios * np.ptp(ends, axis=0) / np.ptp(
            shaped, axis=0
        )
        if stretched is not None:
            ends = np.where(scales.explained > KEPT_VARIANCE, quantiles(scales(stretched)), ends)
        wider = ends[1] + (ends - ends[1]) * 1.01
        widths, grown = (np.ptp(scales(own, back=True), axis=0) for own in (ends, wider))
        return cls(scales, ends, widths, (np.log(grown / widths) / np.log(1.01)).clip(1))

    def departure(self, scaled: Floats) -> Departure:
        """For draws on those scales. The last stretch fits the same draws, so it has no margin."""
        found = quantiles(scaled)
        ratio = np.ptp(self.scales(found, back=True), axis=0) / self.widths
        return replace(Departure.of_quantiles(self.ends, found), ratio=ratio ** (1 / self.powers))
