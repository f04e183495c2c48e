"""What a small learning rate does to a posterior's centre, and the one refusal of too small a rate.

A posterior's mean is off the likelihood's maximum by its skew and by the prior's pull, and both
grow in proportion to its variance. So where the variance is narrowed, that offset is narrowed too.
That needs a smooth likelihood with a maximum. Otherwise the offset stays, and must be small.
"""

import numpy as np

from pymc_robust.designs.small_sample import MIN_DATA_SHARE
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.numerics.draws import skewness, subset
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply, inverse_root_above, quadratic, without
from pymc_robust.numerics.maximise import TOLERANCE, maximise

# Narrowing keeps a skew, and with this one a 95% interval covers 93%.
MOST_SKEW = 1
# Below this, a learning rate is small: it has made some variance over three times too large.
SMALL_ETA = 1 / 3


def least_ratio(objective: Objective) -> float:
    """The least ratio of V to D that the learning rate can explain. A loss's has no scale."""
    rows = objective.rows
    etas = objective.factors[rows.used] / (rows.weight * rows.frequency)[rows.used]
    return 0.0 if rows.has("loss") else float(min(etas.min(), 1))


def narrowed_offset(
    objective: Objective,
    frame: Frame,
    prior: Floats,
    variability: Floats,
    degenerate: Floats,
    *,
    pull: bool,
) -> Floats:
    """The move in z that narrows the centre's offset as the variance is narrowed.

    `frame` is centred on the posterior's mean, and the curvature in it is I. With `pull`, the part
    of the offset that the prior causes is narrowed too.
    """
    free, floor = without(degenerate), least_ratio(objective)
    sensitivity = free - prior
    whiten = inverse_root_above(sensitivity, MIN_DATA_SHARE)
    informed = whiten @ sensitivity @ whiten
    share = apply(whiten @ variability @ whiten, lambda ratio: 1 - ratio.clip(floor, 1))
    tilt = 0 if pull else objective.prior_gradient(frame.center)[1] @ frame.basis

    def height(z: Floats) -> tuple[float, Floats]:
        terms, slope = objective.gradient(frame.point(free @ z))
        value = terms[objective.rows.used].sum() + (tilt - prior @ z / 2) @ free @ z
        return float(value), free @ (slope @ frame.basis + tilt - prior @ z)

    tolerance = TOLERANCE * np.sqrt(np.clip(np.trace(variability) / frame.size, 1e-8, 1))
    found = maximise(height, np.zeros(frame.size), free, tolerance=tolerance, longest=3)
    return informed @ share @ informed @ found.point * found.converged


def thrown_off(
    problem: Problem, frame: Frame, covariance: Floats, kinked: bool, long_tails: Bools
) -> Bools:
    """The targets that η has moved or skewed so far that draws of this `covariance` would miss.

    In `frame`, the posterior's curvature is I.
    """
    eta, variances = least_ratio(problem.objective), quadratic(covariance, frame.axes)
    narrowed = variances.clip(eta) < SMALL_ETA
    if not (kinked or frame.has_nuisance):
        skewed = np.abs(skewness(problem.fit.theta[:, frame.targets])) > MOST_SKEW
        return narrowed & (skewed | long_tails)
    sds = np.sqrt(np.diag(frame.covariance(covariance)).clip(0))
    if eta:
        return displaced(problem, eta, eta, sds)
    # A loss's η has no natural size, so only a posterior that is too wide shows it to be small.
    return narrowed & (_offsets(problem) > sds)


def displaced(problem: Problem, fitted: float, eta: float, limits: Floats) -> Bools:
    """The targets whose means at `eta` are over `limits` from their untempered means.

    The fit is at the rate `fitted`. Group effects' prior is not tempered, so a small `eta` shrinks
    their scale towards 0, and the noise's scale takes up their variance.
    """
    found = fitted * (1 / eta - 1) * _offsets(problem) > limits
    if eta < SMALL_ETA and problem.hyperparameters.any():
        found |= problem.hyperparameters | problem.objective.constrained[problem.targets]
    return found


def _offsets(problem: Problem) -> Floats:
    """At least how far each target's mean is from where an infinite η would put it.

    A mean's derivative by log η is its covariance with the log-likelihood, and its offset goes as
    1 / η. That needs neither a maximum nor a gradient.
    """
    some = subset(problem.fit.theta, MANY_DRAWS)
    heights, targets = problem.objective.log_likelihoods(some), some[:, problem.targets]
    parts = (heights - heights.mean())[:, None] * (targets - targets.mean(axis=0))
    return (np.abs(parts.mean(axis=0)) - 2 * parts.std(axis=0) / np.sqrt(len(some))).clip(0)
