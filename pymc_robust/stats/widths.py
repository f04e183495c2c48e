"""Whether a width is off by more than chance allows a right model."""

from dataclasses import dataclass

import numpy as np
import scipy

from pymc_robust.core.arrays import Bools, Floats
from pymc_robust.core.linalg import quadratic
from pymc_robust.core.lines import local_curvature
from pymc_robust.core.tails import effective_units
from pymc_robust.objective import Objective
from pymc_robust.stats.estimate import Estimate
from pymc_robust.stats.estimate.variability import add_up

SIMULATIONS = 200
LEAST_RATIO = 1.15


@dataclass(frozen=True)
class Verdict:
    """Which widths are off, and the least ratio that would have been noticed in each."""

    flagged: Bools
    detectable: Floats


def judge(result: Estimate, axes: Floats, rng: np.random.Generator) -> Verdict:
    """Test the width of each quantity, given as a unit vector in the estimate's frame."""
    own = quadratic(result.nominal, axes)
    plain = np.log(quadratic(result.plain, axes).clip(1e-300) / own) / 2
    final = np.log(quadratic(result.covariance, axes) / own) / 2
    large = (np.abs(final) > np.log(LEAST_RATIO)) & (np.sign(final) == np.sign(plain))
    below, above = _by_rule(result, axes)
    verdict = Verdict(large & ((plain < -below) | (plain > above)), np.exp(above).clip(LEAST_RATIO))
    if not large.any() or not _can_simulate(result):
        return verdict
    objective = result.problem.objective
    null = np.array(
        [
            _log_ratios(result, objective.with_observed(objective.simulate(theta, rng)), axes)
            for theta in [result.frame.center] * SIMULATIONS
        ]
    )
    null = null[np.isfinite(null).all(axis=1)]
    observed = _log_ratios(result, objective, axes)
    if len(null) < 0.9 * SIMULATIONS or not np.isfinite(observed).all():
        return verdict
    limit = max(3, -scipy.special.ndtri(0.01 / len(final))) * null.std(axis=0)
    off = (observed - null.mean(axis=0)) * np.sign(final) > limit
    return Verdict(large & off, np.exp(limit).clip(LEAST_RATIO))


def _by_rule(result: Estimate, axes: Floats) -> tuple[Floats, Floats]:
    """How far below and above 0 a right model's log ratio can stray, from the count of units."""
    design = result.problem.units
    count = max(result.dof, 1) + 1
    effective = np.minimum(effective_units(result.curvatures, axes), count)
    limit = np.maximum(4.5 / np.sqrt(count), 2.8 / np.sqrt(effective))
    if design.single_terms or len(design.groupings) > 1 or design.groupings[0].combine:
        return limit, limit
    # Sums over clusters are close to normal, and a variance's upper tail is its short one.
    squares = (result.steps @ axes) ** 2
    kurtosis = (squares**2).mean(axis=0) / squares.mean(axis=0).clip(1e-150) ** 2
    upper = 3.5 * np.sqrt((kurtosis.clip(3) - 1) / (4 * effective))
    return limit, np.minimum(limit, upper)


def _can_simulate(result: Estimate) -> bool:
    """Whether a simulated null applies and is worth its time. On large data the rule is sharp."""
    problem = result.problem
    objective = problem.objective
    return (
        not result.kinked
        and not result.kept
        and problem.fit.approximate is None
        and not result.frame.has_followers
        and len(objective.rows) * objective.size**2 < 2e6
        and min(result.dof, len(objective.rows)) < 2000
        and bool((objective.factors == 1).all())
        and objective.simulates_quickly()
    )


def _log_ratios(result: Estimate, objective: Objective, axes: Floats) -> Floats:
    """The log width ratios on one data set, after one Newton step towards its own estimate."""
    frame, problem = result.frame, result.problem
    step = objective.gradient(frame.center)[1] @ frame.basis
    if objective is problem.objective:
        step = np.zeros(frame.size)
    frame = frame.moved(step)
    scores = objective.scores(frame.center, frame.basis)
    curvature = local_curvature(
        lambda z: objective.gradient(frame.point(z))[1] @ frame.basis, frame.size
    )
    sums = [data @ scores for data, _ in problem.sums]
    meat = add_up(problem.units.groupings, [values - values.mean(axis=0) for values in sums])
    if not np.isfinite(curvature + meat).all():
        return np.full(axes.shape[1], np.nan)
    hessian = curvature + result.prior
    solved = np.linalg.lstsq(hessian, axes)[0]
    with np.errstate(all="ignore"):
        return np.log(quadratic(meat + result.prior, solved) / quadratic(hessian, solved)) / 2
