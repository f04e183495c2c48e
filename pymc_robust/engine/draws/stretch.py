"""Draws of θ moved to the sandwich's covariance."""

import numpy as np

from pymc_robust.designs.small_sample import MIN_DOF
from pymc_robust.engine.refusals import NoStretch
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.model.support import inside_support
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import power, quadratic
from pymc_robust.numerics.tails import NORMAL_LENGTH, normal_beyond, student_tails

MOST_SHORTENED = 0.01  # Shortening more of the moves would narrow the intervals.


def stretched(result: Estimate) -> Floats:
    """Stretch the draws about their mean, give them Student-t tails, and move the rest along."""
    return result.problem.fit.theta + _shifts(result)


def _shifts(result: Estimate) -> Floats:
    """Every move is along a few directions, so one product makes them all."""
    problem, theta = result.problem, result.problem.fit.theta
    root, whiten = power(result.spread, 0.5), power(result.spread, -0.5)
    frame, (directions, dofs) = result.frame.rebased(root), result.shape()
    z = frame.coordinates(theta)
    z -= z.mean(axis=0)
    # The symmetric root moves the draws least, and leaves a right model's where they are.
    stretched = z @ power(whiten @ result.width @ whiten, 0.5)
    standard = root @ power(result.width, -0.5) @ directions
    tailed = student_tails(stretched @ standard, dofs) @ np.linalg.inv(standard)
    # It is the exponential in a transform that makes the far tails matter.
    bounded = problem.objective.constrained
    axes = result.frame.axes[:, bounded[frame.targets]]
    sds = np.sqrt(np.diag(result.frame.covariance(result.width)))[bounded[frame.targets]]
    axes = root @ axes / np.sqrt(quadratic(result.width, axes))
    tailed *= normal_beyond(tailed @ axes, stretched @ axes, MIN_DOF, sds)[:, None]
    sizes, moves = tailed - tailed.mean(axis=0) - z, frame.regression(theta)
    if leaning := result.leaning:
        plain, follows = theta @ leaning.contrasts, moves.T @ leaning.contrasts
        # A long side is often exponentiated, which would magnify the error of the draws' quantiles.
        lengths = NORMAL_LENGTH * (plain + (stretched - z) @ follows).std(axis=0)
        changes = leaning.changes(plain + sizes @ follows, lengths)
        sizes, moves = np.hstack([sizes, changes]), np.hstack([moves, leaning.moves])
    shifts = sizes @ moves.T
    shifts += result.shift
    return shifts


def stretched_draws(result: Estimate, shifts: Floats | float) -> Floats:
    """`stretched`, within the support. The group effects' `shifts` are added, and overwritten."""
    problem, theta = result.problem, result.problem.fit.theta
    shifts += _shifts(result)
    moved = inside_support(problem.objective, theta, shifts)
    if share := (moved != np.add(shifts, theta, out=shifts)).any(axis=1).mean():
        problem.repairs.add(Repair.SUPPORT)
    if share > MOST_SHORTENED:
        raise NoStretch(f"A stretch would take {share:.0%} of the draws across a constraint.")
    return moved


def stretch_matrix(result: Estimate) -> Floats:
    """The matrix A that stretches the reported parameters, from the draws that the user gave."""
    frame, fit = result.frame, result.problem.fit
    matrix = frame.root @ result.matrix @ frame.inverse
    if fit.approximate is None:
        return matrix
    given, completed = (x[:, frame.targets] for x in (fit.approximate, fit.theta))
    return matrix @ np.linalg.lstsq(given - given.mean(axis=0), completed)[0].T
