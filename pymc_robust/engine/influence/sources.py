"""Influence that does not come from the model's own scores, as a mean's own deviations do not."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_robust.designs.means import MeanSteps
from pymc_robust.designs.small_sample import must_borrow
from pymc_robust.numerics.arrays import Bools, Floats


@dataclass(frozen=True)
class Source:
    """The units' steps in some quantities (columns), which add to those through the parameters.

    Attributes
    ----------
    steps
        For each of the design's groupings, one row a unit.
    dof
        The degrees of freedom of each quantity's steps.
    doubts
        For each status but "corrected", the part of each variance that it applies to.
    rest
        The covariance that belongs to no unit, such as a prior's share.
    """

    steps: list[Floats]
    dof: Floats
    doubts: dict[str, Floats]
    rest: Floats | float = 0.0

    @classmethod
    def of_means(cls, means: MeanSteps, uneven: Bools, if_few: str) -> Self:
        """The rows' own deviations from some averages, of which only the `uneven` have any.

        Where few units give them, the status is `if_few`.
        """
        doubts = {if_few: np.where(must_borrow(means.dof) & uneven, np.inf, 0)}
        return cls(means.unbiased, means.dof, doubts)

    def scaled(self, factors: Floats) -> Self:
        """For the quantities on other scales, which have these slopes."""
        doubts = {status: own * factors**2 for status, own in self.doubts.items()}
        steps, rest = [own * factors for own in self.steps], self.rest * np.outer(factors, factors)
        return replace(self, steps=steps, rest=rest, doubts=doubts)
