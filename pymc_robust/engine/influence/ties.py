"""Ties at a kinked loss's maximum, as in the median of counts.

The estimate then takes one value in nearly every sample, so it has no standard error.
"""

import numpy as np

from pymc_robust.engine.structure.problem import Problem
from pymc_robust.model.surface import surface
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.maximise import maximise
from pymc_robust.refusal import Refusal

# A kink within this many sds of the maximum counts as on it. Untied kinks so near add 1% to the
# gradient's jump.
NEAR = 0.005
# The gradient's jump over its sd is the gap between tied values, in standard errors. Up to this,
# an interval spans two gaps, and the ties are only rounding.
MOST_JUMP = 2


def check_ties(problem: Problem, frame: Frame, variability: Floats, most: float) -> None:
    """Refuse if ties make the gradient jump at the maximum by over `most` of its sds.

    The curvature in `frame` is I. As many terms as there are parameters are at a kink in any case.
    """
    objective, rows = problem.objective, problem.objective.rows
    sds = np.sqrt(np.diag(variability).clip(1e-12))
    step = NEAR * min(float(sds.max()), 1)

    height = surface(objective, frame.center, frame.basis, None, True)
    identity = np.eye(frame.size)
    top = maximise(height, 0 * sds, tolerance=step / 10, longest=3).point
    for axis, sd in zip(identity, sds, strict=True):
        behind, ahead = (
            objective.scores(frame.point(top + side * axis), frame.basis @ axis[:, None])[:, 0]
            for side in (-step, step)
        )
        jumps = np.where(rows.used, np.nan_to_num(behind - ahead), 0)
        tied = np.flatnonzero(jumps > 0.1 * (np.abs(behind) + np.abs(ahead)))
        # A term with a frequency stands for that many tied rows.
        chance = np.sort(jumps[tied] / rows.frequency[tied])[-frame.size :].sum()
        if jumps[tied].sum() - chance > most * sd:
            raise Refusal(
                f"The data have ties: {rows.frequency[tied].sum():.0f} rows lie exactly on the "
                f"best fit ({rows.describe(tied)}), as with a quantile of counts. The estimate "
                "then moves in jumps, and has no standard error at any `eta`. Add uniform noise "
                "of one step's width to the outcome, and fit that; or model the counts."
            )
