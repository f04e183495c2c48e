"""The estimator itself: scores, curvature and a design in, a covariance out.

Everything is in coordinates where the posterior's curvature H is the identity. Unit g has the score
s_g and the curvature H_g, and P is the prior's curvature. Then

    δ_g = (I − H_g)⁻¹ s_g           how far the estimate moves when unit g is left out
    C   = Σ K[g, h] δ_g δ_hᵀ + P    with the design's weights K on pairs of units

With no prior, that is HC3 for rows and CR3 for clusters. With δ_g = s_g, it is HC0 and CR0.
Without P, a parameter that the data say little about would collapse to a point.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pymc_robust.designs.small_sample import Curvatures
from pymc_robust.numerics.arrays import Floats


@dataclass(frozen=True)
class UnitScores:
    """The units of one grouping. A unit that stands for several copies is given as one of them.

    Attributes
    ----------
    scores
        One row a unit.
    curvatures
        Their H_g, if steps are wanted.
    noise
        An independent copy of the Monte Carlo error in `scores`, if they have any.
    exact
        The steps of the units that were really left out, in place of Newton's.
    carried
        What each unit's step gains through an earlier fit.
    """

    scores: Floats
    curvatures: Curvatures | None = None
    noise: Floats | None = None
    exact: Mapping[int, Floats] = field(default_factory=dict)
    carried: Floats | float = 0.0

    @cached_property
    def steps(self) -> Floats:
        """Each unit's jackknife step δ_g. With no curvatures, it is the score itself."""
        if self.curvatures is None:
            return self.scores
        steps = self.curvatures.times(lambda leverage: 1 / (1 - leverage), self.scores)
        for unit, step in self.exact.items():
            steps[unit] = step
        steps += self.carried
        return steps
