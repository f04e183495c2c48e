"""Units' scores and curvatures by regression over draws, where no one point gives them."""

from typing import NamedTuple

import numpy as np

from pymc_robust.designs.base import Grouping
from pymc_robust.methods.sandwich.curvature import PRECISION, mirrored_probes, posterior_probes
from pymc_robust.methods.sandwich.halves import MOST_POINTS
from pymc_robust.methods.sandwich.problem import Problem
from pymc_robust.methods.sandwich.repairs import Repair
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.derivatives import coefficients
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import along_rows, apply

MAX_CELLS = 20_000_000  # The most numbers in the units' curvature matrices (160 MB).
# Where at least this many units share the leverage in each direction, these points may be enough.
MANY_UNITS, FEW_POINTS = 20, 100
ORDINARY = 4  # Draws whose noise is within this factor of the median's all count the same.


class Measured(NamedTuple):
    """One grouping's units as measured: the arguments of `UnitScores` and of `Curvatures.of`."""

    scores: Floats
    heavy: Ints
    matrices: Floats
    diagonals: Floats
    leverage: Floats
    noise: Floats | None = None


def averaged(problem: Problem, frame: Frame, points: Floats) -> list[Measured]:
    """Units' curvatures under a kinked loss, as their means over some points z."""
    probes = mirrored_probes(frame, points)[: _point_count(frame) // 2]
    return _regressed(problem, frame, probes, frame.basis)


def integrated(problem: Problem, frame: Frame) -> list[Measured]:
    """Units' scores with the nuisance parameters integrated out, by Fisher's identity.

    A unit's score is the posterior mean of that of its data and its own effects' prior. The
    nuisance parameters' gradients have mean 0, so differentiating along their regression on the
    targets adds them as control variates. The two halves of the fit show the noise that is left.
    """
    problem.repairs.add(Repair.INTEGRATED)
    bases, groupings = [own.slopes @ frame.root for own in problem.halves], problem.units.groupings
    # Over many independent units the noise averages out, and then a few points are enough.
    many = all(len(g) > MANY_UNITS * frame.size and not g.kernel for g in groupings)
    counts = {_point_count(frame, FEW_POINTS if many else MOST_POINTS), _point_count(frame)}
    for count in sorted(counts):
        probes = posterior_probes(problem, count)
        halves = [_regressed(problem, frame, probes[i::2], bases[i]) for i in (0, 1)]
        if all(map(_is_precise, *halves, groupings)):
            break
    return [
        first._replace(
            scores=(first.scores + second.scores) / 2,
            noise=(first.scores - second.scores) / 2,
            matrices=_as_shares(problem, grouping, (first.matrices + second.matrices) / 2),
        )
        for first, second, grouping in zip(*halves, groupings, strict=True)
    ]


def _is_precise(first: Measured, second: Measured, grouping: Grouping) -> bool:
    """Whether two halves' mean has under `PRECISION` of noise in the sd along each principal axis.

    A few units of high leverage would magnify their own noise, and show too little of its size.
    """
    scores, noise = (grouping.centred(first.scores + s * second.scores) for s in (1, -1))
    variances, axes = np.linalg.eigh(grouping.independent_covariance(scores))
    errors = np.sqrt(grouping.copies**2 @ ((scores @ axes) * (noise @ axes)) ** 2)
    concentration = np.linalg.norm((first.matrices @ second.matrices.mT).sum(axis=0), 2)
    return bool(concentration < 1 / MANY_UNITS and (errors < PRECISION * variances).all())


def _point_count(frame: Frame, least: int = MOST_POINTS) -> int:
    """Enough points for a regression on z. 400 leave 5% of a gradient's noise in its mean."""
    return max(least, 8 * frame.size)


def _as_shares(problem: Problem, grouping: Grouping, matrices: Floats) -> Floats:
    """Scale curvatures so that their sizes add up to no more than H, as leverages do.

    In a funnel, regression gives large ones of both signs, which cancel and mean nothing. A
    hyperparameter's curvature grows with the square of a group's effect, so its mean stands in.
    """
    matrices, scales = problem.decoupled(matrices), problem.hyperparameters
    if len(matrices):
        matrices = np.where(scales[:, None] & scales, matrices.mean(axis=0), matrices)
    total = apply(matrices, np.abs).sum(axis=0) / grouping.overlap
    shrink = apply(total, lambda values: values.clip(1) ** -0.5)
    return shrink @ matrices @ shrink


def _noise(problem: Problem, frame: Frame, points: Floats) -> Floats | float:
    """How noisy the scores are at each point, as a multiple of what is ordinary.

    In a funnel's neck the effects' prior has a gradient of about 1/τ, which has no finite variance.
    One such draw could decide a regression, and so a width.
    """
    pulls = problem.objective.totals(problem.objective.prior_gradient, points)[1]
    pulls[:, frame.targets] = 0
    sizes = np.linalg.norm(pulls * points.std(axis=0), axis=1)
    return (sizes / usual).clip(1) if (usual := ORDINARY * np.median(sizes)) else 1.0


def _regressed(problem: Problem, frame: Frame, points: Floats, basis: Floats) -> list[Measured]:
    """Regress every unit's score on z. Past `MAX_CELLS`, the units are taken to be equal."""
    objective, size, groupings = problem.objective, frame.size, problem.units.groupings
    points = points[np.isfinite(objective.logps(points))]
    weights = coefficients(frame.coordinates(points), _noise(problem, frame, points))
    priors = [g.summing(own.prior_unit) for g, own in zip(groupings, problem.locals, strict=True)]
    fits = [np.zeros((1 + size * (len(g) * size**2 <= MAX_CELLS), len(g), size)) for g in groupings]

    def summed(theta: Floats) -> tuple[Floats, ...]:
        scores = objective.scores(theta, basis)
        found = [grouping.totals(scores) for grouping in groupings]
        if problem.true_prior.all():
            return tuple(found)
        effects = objective.prior_scores(theta, basis)
        return tuple(x + along_rows(prior, effects) for x, prior in zip(found, priors, strict=True))

    for rows, found in objective.batches(summed, points, width=size):
        for fit, own in zip(fits, found, strict=True):
            fit += np.tensordot(weights[: len(fit), rows], own, 1)
    measured = []
    for fit, grouping in zip(fits, groupings, strict=True):
        matrices = -np.moveaxis(fit[1:], 0, -1) if len(fit) > 1 else np.empty((0, size, size))
        equal = np.full(fit[0].shape, 1 / grouping.copies.sum())
        measured.append(Measured(fit[0], np.arange(len(matrices)), matrices, equal, equal[:, 0]))
    return measured
