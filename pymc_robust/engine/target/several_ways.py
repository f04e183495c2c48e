"""Clustering in several ways, for the parameters that few units inform.

One way's fixed effects absorb the other way's placebo effects, and a difference of sums that a few
units decide can cancel. So such a parameter gets at least its largest variance under one way.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_robust.designs.base import Design, Known
from pymc_robust.designs.small_sample import MIN_DOF
from pymc_robust.engine.influence.earlier import Earlier
from pymc_robust.engine.influence.sources import Source
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.engine.target.small_sample_matrix import with_variances
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import power, quadratic


def at_least_each_way(
    result: Estimate, under: Callable[[Design, list[Earlier]], Estimate]
) -> Estimate:
    """`under` gives the estimate of the same fit under another design, given some earlier fits."""
    units, frame, caveats = result.problem.units, result.frame, result.caveats
    ways = {way: own for way, own in enumerate(units.groupings) if own.sign > 0}
    estimable = np.isin(caveats.reasons, ["", "single unit", "few units"])
    few = estimable & (result.dofs < MIN_DOF)
    if len(ways) < 2 or result.rule is None or not few.any():
        return result
    others = [
        under(
            Known(replace(units, groupings=(g,), dof=len(g) - 1)),
            [_one_way(own.earlier, way) for own in result.carried],
        )
        for way, g in ways.items()
    ]
    raised = {}
    for name in ("covariance", "width"):
        largest, matrix = np.zeros(len(frame.center)), getattr(result, name)
        for other in others:
            own = np.diag(other.frame.covariance(getattr(other, name)))
            largest[other.frame.targets] = np.maximum(largest[other.frame.targets], own)
        present = quadratic(matrix, frame.axes)
        largest = largest[frame.targets] / (frame.root**2).sum(axis=1)
        # What one unit alone informs has no variance of its own to keep.
        wanted = np.maximum(largest, present * (caveats.reasons != "single unit"))
        wanted = np.where(few & (largest > 0), wanted, present)
        raised[name] = with_variances(matrix, frame.axes[:, estimable], wanted[estimable])
    # `tails` is a share of `width`, so it grows with it.
    growth = power(raised["width"], 0.5) @ power(result.width, -0.5)
    tails = growth @ result.tails @ growth.T
    return replace(result, covariance=raised["covariance"], width=raised["width"], tails=tails)


def _one_way(earlier: Earlier, way: int) -> Earlier:
    def source(slopes: Floats) -> Source:
        found = earlier.source(slopes)
        return replace(found, steps=[found.steps[way]])

    return replace(earlier, source=source)
