"""The units' steps added up as the design says, with the repairs that the sum can need."""

from collections.abc import Sequence

import numpy as np

from pymc_robust.designs.base import Units
from pymc_robust.designs.small_sample import MAX_LEVERAGE
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import quadratic


def summed(
    units: Units,
    found: Sequence[UnitScores],
    factors: Sequence[float] | None,
    repairs: set[Repair],
    least: float = 0,
) -> Floats:
    """The design's covariance of the steps, less their Monte Carlo noise.

    No direction falls below `least` times its variance for independent units.
    """
    total = units.covariance([unit.steps for unit in found], factors)
    if noises := [UnitScores(x.noise, x.curvatures) for x in found if x.noise is not None]:
        total = total - units.covariance([unit.steps for unit in noises], factors)
    values, vectors = np.linalg.eigh(total)
    negative = values < -1e-9 * np.abs(values).max()
    if not least and not negative.any():
        return total
    # A negative variance is replaced by that of independent units: 0 would collapse an interval.
    ways = zip(units.groupings, (unit.steps for unit in found), strict=True)
    reference = np.mean([g.independent_covariance(own) for g, own in ways if g.sign > 0], axis=0)
    floor = np.where(negative, 1, least) * quadratic(reference, vectors)
    if (values < floor).any():
        repairs.add(Repair.CANCELLATION)
    return (vectors * np.maximum(values, floor)) @ vectors.T


def crossed_effect_factors(problem: Problem, frame: Frame, log_likelihood: float) -> list[float]:
    """For each grouping, a degrees-of-freedom correction for crossed effects that were integrated.

    `log_likelihood` is the posterior's mean. Twice its gap from the value at the centre is the
    effective number of parameters (Spiegelhalter's p_D).
    """
    objective = problem.objective
    if not frame.has_nuisance:
        return [1.0] * len(problem.locals)
    fitted = 2 * (objective.terms(frame.center)[0].sum() - log_likelihood) - frame.size
    shares = [(fitted - own.entries.sum()) / objective.rows.count for own in problem.locals]
    if max(shares) > 0:
        problem.repairs.add(Repair.CROSSED_EFFECTS)
    return [1 / (1 - np.clip(share, 0, MAX_LEVERAGE)) for share in shares]
