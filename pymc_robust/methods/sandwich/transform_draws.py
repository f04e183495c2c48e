"""Draws of θ moved to the sandwich's covariance."""

import numpy as np

from pymc_robust.designs.small_sample import MIN_DOF
from pymc_robust.methods.sandwich.problem import NoStretch
from pymc_robust.methods.sandwich.repairs import Repair
from pymc_robust.methods.sandwich.result import Estimate
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import spread_over
from pymc_robust.numerics.linalg import power, quadratic
from pymc_robust.numerics.tails import normal_beyond, student_tails

# Bounds are looked for along this many entries of θ, those that moved most, to limit the time.
MOST_CHECKED = 100
MOST_SHORTENED = 0.01  # Shortening more of the moves would narrow the intervals.


def stretched_draws(result: Estimate, effects: Floats | float = 0.0) -> Floats:
    """Stretch the draws about their mean, give them Student-t tails, and move the rest along.

    `effects` are further shifts, of the parameters that were integrated out.
    """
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
    parameters = problem.objective.parameters
    bounded = np.repeat([p.constrained for p in parameters], [p.size for p in parameters])
    axes = result.frame.axes[:, bounded[frame.targets]]
    sds = np.sqrt(np.diag(result.frame.covariance(result.width)))[bounded[frame.targets]]
    axes = root @ axes / np.sqrt(quadratic(result.width, axes))
    tailed *= normal_beyond(tailed @ axes, stretched @ axes, MIN_DOF, sds)[:, None]
    shifts = (tailed - tailed.mean(axis=0) - z) @ frame.regression(theta).T
    shifts += effects
    shifts += result.shift
    moved = inside_support(problem.objective, theta, shifts, problem.repairs)
    if (share := (moved != theta + shifts).any(axis=1).mean()) > MOST_SHORTENED:
        raise NoStretch(f"A stretch would take {share:.0%} of the draws across a constraint.")
    return moved


def stretch(result: Estimate) -> Floats:
    """The matrix A that stretches the reported parameters, from the draws that the user gave."""
    frame, fit = result.frame, result.problem.fit
    matrix = frame.root @ result.matrix @ frame.inverse
    if fit.approximate is None:
        return matrix
    given, completed = (x[:, frame.targets] for x in (fit.approximate, fit.theta))
    return matrix @ np.linalg.lstsq(given - given.mean(axis=0), completed)[0].T


def inside_support(
    objective: Objective, theta: Floats, shifts: Floats, repairs: set[Repair] | None = None
) -> Floats:
    """Shorten any move that crosses a constraint which no transform guards."""
    moved = theta + shifts
    some = spread_over(len(theta), 500)  # They give each entry's centre and spread.
    center, precisions = moved[some].mean(axis=0), 1 / moved[some].var(axis=0).clip(1e-300)
    # The farthest draws cross a bound if any do.
    parts = np.array_split(moved, -(-len(moved) // 200))
    farthest = np.argsort(np.concatenate([(x - center) ** 2 @ -precisions for x in parts]))[:20]
    most = moved[:, np.argsort(-shifts[some].var(axis=0) * precisions)[:MOST_CHECKED]]
    extremes = np.unique([*farthest, *most.argmin(axis=0), *most.argmax(axis=0)])
    # A wall that the user wrote may run in any direction, so then every draw is tried.
    if np.isfinite(objective.logps(moved if objective.walls else moved[extremes])).all():
        return moved
    if repairs is not None:
        repairs.add(Repair.SUPPORT)
    for draw in np.flatnonzero(~np.isfinite(objective.logps(moved))):
        for share in (0.75, 0.5, 0.25, 0.1, 0):
            if np.isfinite(objective.logp(moved[draw])):
                break
            moved[draw] = theta[draw] + share * shifts[draw]
    return moved
