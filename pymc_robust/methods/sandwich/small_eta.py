"""A learning rate so small that the posterior's mean is a poor estimate.

A posterior's mean is off the likelihood's maximum by its skew and by the prior's pull, and both
grow in proportion to its variance. So where the variance is narrowed, that offset is narrowed too.
"""

import numpy as np

from pymc_robust.methods.sandwich.allowance import INFORMED
from pymc_robust.methods.sandwich.problem import Problem
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.draws import scattered, skewness
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply, quadratic, without
from pymc_robust.numerics.maximise import maximise
from pymc_robust.refusal import Refusal, quoted

# Narrowing keeps a skew, and with this one a 95% interval covers 93%.
MOST_SKEW = 1
# Below this η, the data count for far less against the group effects' prior, which is not tempered.
SHRINKS_EFFECTS = 1 / 3
DRAWS = 1000  # They show how the mean moves with η, to a tenth of an sd.


class TooFlat(Refusal):
    """The refusal of such a fit."""

    def __init__(self, names: np.ndarray) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return (
            f"`eta` is too small for these data: it has skewed or moved the posterior of "
            f"{quoted(self.names)}, and no correction would be centred. Fit again with "
            "no tempering, or an `eta` at least 10 times as large."
        )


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
    whiten = apply(sensitivity, lambda d: (d > INFORMED) / np.sqrt(d.clip(INFORMED)))
    informed = whiten @ sensitivity @ whiten
    share = apply(whiten @ variability @ whiten, lambda ratio: 1 - ratio.clip(floor, 1))
    tilt = 0 if pull else objective.prior_gradient(frame.center)[1] @ frame.basis

    def height(z: Floats) -> tuple[float, Floats]:
        terms, slope = objective.gradient(frame.point(free @ z))
        value = terms[objective.rows.used].sum() + (tilt - prior @ z / 2) @ free @ z
        return float(value), free @ (slope @ frame.basis + tilt - prior @ z)

    tolerance = 0.01 * np.sqrt(np.clip(np.trace(variability) / frame.size, 1e-8, 1))
    with np.errstate(all="ignore"):
        found = maximise(height, np.zeros(frame.size), free, tolerance, 3, 50 + 2 * frame.size)
    return informed @ share @ informed @ found.point * found.converged


def check_shape(problem: Problem, frame: Frame, covariance: Floats) -> None:
    """Refuse to narrow a parameter whose posterior is skewed, as the result would be too."""
    skewed = np.abs(skewness(problem.fit.theta[:, frame.targets])) > MOST_SKEW
    if (skewed := skewed & _narrowed(frame, covariance)).any():
        raise TooFlat(problem.names[skewed])


def check_tails(problem: Problem, frame: Frame, covariance: Floats, long: Bools) -> None:
    """Refuse `long` tails, which are never narrowed, if η has at least doubled their width."""
    if 0 < least_ratio(problem.objective) <= 1 / 4:
        own = frame.coordinates(problem.fit.theta) @ frame.axes
        if (long := long & (quadratic(covariance, frame.axes) < own.var(axis=0) / 2)).any():
            raise TooFlat(problem.names[long])


def off_centre(problem: Problem, frame: Frame, covariance: Floats) -> Bools:
    """The targets that would miss the maximum by over an sd if narrowed to `covariance`.

    In `frame` the curvature is I, so the gradient is the distance to the maximum.
    """
    objective = problem.objective
    slope = objective.gradient(frame.center)[1] + objective.prior_gradient(frame.center)[1]
    # The mean's own Monte Carlo error is allowed for: three standard errors, of effective draws.
    offset = np.abs(slope @ frame.basis @ frame.axes) - 6 / np.sqrt(len(problem.fit.theta))
    scaled = any(block.scaled for block in objective.rows.blocks)
    far = offset > np.sqrt(quadratic(covariance, frame.axes))
    return scaled & far & _narrowed(frame, covariance)


def offsets(problem: Problem) -> Floats:
    """At least how far each entry's mean is from where an infinite η would put it.

    A mean's derivative by log η is its covariance with the log-likelihood, and its offset goes as
    1 / η. That needs no maximum, so it serves group effects, whose prior is not tempered.
    """
    objective, theta = problem.objective, problem.fit.theta
    some = theta[scattered(len(theta))[:DRAWS]]
    heights = np.array([objective.terms(point)[0][objective.rows.used].sum() for point in some])
    parts = (heights - heights.mean())[:, None] * (some - some.mean(axis=0))
    slopes = np.abs(parts.mean(axis=0)) - 2 * parts.std(axis=0) / np.sqrt(len(some))
    return slopes.clip(0)


def moved_by_eta(problem: Problem, adjusted: Floats) -> Bools:
    """The entries of θ that tempering has moved, where group effects are integrated out."""
    objective = problem.objective
    moved = np.zeros(objective.size, bool)
    if len(problem.targets) == objective.size or not 0 < (eta := least_ratio(objective)) < 1:
        return moved
    far = (1 - eta) * offsets(problem) > adjusted.std(axis=0)
    moved[problem.targets] = far[problem.targets]
    if eta < SHRINKS_EFFECTS and problem.hyperparameters.any():
        # The effects' scale may have shrunk to 0 already, and the noise's taken up their variance.
        scales = np.concatenate([[p.constrained] * p.size for p in objective.parameters])
        moved[problem.targets] |= problem.hyperparameters | scales[problem.targets]
    return moved


def _narrowed(frame: Frame, covariance: Floats) -> Bools:
    """The targets whose sd is more than halved."""
    return quadratic(covariance, frame.axes) < 1 / 4
