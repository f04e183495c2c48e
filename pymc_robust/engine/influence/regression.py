"""Units' scores and curvatures as regressions over many points, for kinked losses and effects."""

from typing import NamedTuple

import numpy as np

from pymc_robust.designs.base import Grouping
from pymc_robust.engine.influence.control_variates import Half, most_points
from pymc_robust.engine.influence.curvature import PRECISION, mirrored_probes
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import MIN_DRAWS, WORKING_CELLS
from pymc_robust.numerics.derivatives import coefficients
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import along_rows, apply
from pymc_robust.numerics.low_rank import LowRank

# Where at least this many units share the leverage in each direction, fewer draws may be enough.
MANY_UNITS = 20
# A draw is weighted down only if its scores are over this many times as noisy as the median draw's.
NOISY = 4


class Measured(NamedTuple):
    """One grouping's units as measured: the arguments of `UnitScores` and of `Curvatures.of`."""

    scores: Floats
    heavy: Ints
    matrices: LowRank
    diagonals: Floats
    leverage: Floats
    noise: Floats | None = None


class _Fitted(NamedTuple):
    """The intercepts and slopes of the units' scores. There are no slopes if they would not fit."""

    scores: Floats
    matrices: Floats


def _measured(grouping: Grouping, own: _Fitted, noise: Floats | None = None) -> Measured:
    """With no matrices, the units count as equal."""
    equal = np.full(own.scores.shape, 1 / grouping.copies.sum())
    heavy = np.arange(len(own.matrices))
    return Measured(own.scores, heavy, LowRank.of(own.matrices), equal, equal[:, 0], noise)


def averaged(problem: Problem, frame: Frame, points: Floats) -> list[Measured]:
    """Units' curvatures under a kinked loss, as their means over some points z."""
    probes = mirrored_probes(frame, points)[: most_points(2 * frame.size) // 2]
    inside = probes[np.isfinite(problem.objective.logps(probes))]
    found = _regressed(problem, frame, inside, frame.basis)
    return [*map(_measured, problem.units.groupings, found)]


def integrated(problem: Problem, frame: Frame, halves: list[Half]) -> list[Measured]:
    """Units' scores with the nuisance parameters integrated out, by Fisher's identity.

    A unit's score is the posterior mean of that of its data and its own effects' prior. The
    nuisance parameters' gradients have mean 0, so differentiating along their regression on the
    targets adds them as control variates. The two halves of the fit show the noise that is left.
    """
    problem.repairs.add(Repair.INTEGRATED)
    bases, groupings = [own.slopes @ frame.root for own in halves], problem.units.groupings
    # Over many independent units the noise averages out, and then a few points are enough.
    many = all(len(g) > MANY_UNITS * frame.size and not g.kernel for g in groupings)
    most = most_points(2 * frame.size)
    for count in sorted({max(MIN_DRAWS, 8 * frame.size) if many else most, most}):
        found = []
        for half, basis in zip(halves, bases, strict=True):
            points, gradients = (
                half.sample.theta[: count // 2],
                half.sample.whole_prior[: count // 2],
            )
            found.append(
                _regressed(problem, frame, points, basis, _noise(frame, points, gradients))
            )
        if all(map(_is_precise, *found, groupings)):
            break
    return [
        _measured(
            grouping,
            _Fitted(
                (first.scores + second.scores) / 2,
                _as_shares(problem, grouping, (first.matrices + second.matrices) / 2),
            ),
            (first.scores - second.scores) / 2,
        )
        for first, second, grouping in zip(*found, groupings, strict=True)
    ]


def _is_precise(first: _Fitted, second: _Fitted, grouping: Grouping) -> bool:
    """Whether the halves' mean has under `PRECISION` of noise in the sd along each principal axis.

    It never has if a few units have high leverage: they magnify their noise, and give a poor
    estimate of it.
    """
    scores, noise = (grouping.centred(first.scores + s * second.scores) for s in (1, -1))
    variances, axes = np.linalg.eigh(grouping.independent_covariance(scores))
    errors = np.sqrt(grouping.copies**2 @ ((scores @ axes) * (noise @ axes)) ** 2)
    concentration = np.linalg.norm((first.matrices @ second.matrices.mT).sum(axis=0), 2)
    return bool(concentration < 1 / MANY_UNITS and (errors < PRECISION * variances).all())


def _as_shares(problem: Problem, grouping: Grouping, matrices: Floats) -> Floats:
    """Scale the units' curvatures so that their absolute values add up to at most H.

    In a funnel, regression gives large curvatures of both signs, which are only noise. A
    hyperparameter's curvature grows with the square of a group's effect, so its mean over the
    groups is used.
    """
    matrices, scales = problem.decoupled(LowRank.of(matrices)).dense, problem.hyperparameters
    if len(matrices):
        matrices = np.where(scales[:, None] & scales, matrices.mean(axis=0), matrices)
    total = apply(matrices, np.abs).sum(axis=0) / grouping.overlap
    shrink = apply(total, lambda values: values.clip(1) ** -0.5)
    return shrink @ matrices @ shrink


def _noise(frame: Frame, points: Floats, prior_gradients: Floats) -> Floats | float:
    """How noisy the scores are at each point, where 1 is any ordinary point's noise.

    In a funnel's neck the effects' prior has a gradient of about 1/τ, which has no finite variance.
    One such draw could decide a regression, and so a width.
    """
    pulls = prior_gradients.copy()
    pulls[:, frame.targets] = 0
    sizes = np.linalg.norm(pulls * points.std(axis=0), axis=1)
    return (sizes / usual).clip(1) if (usual := NOISY * np.median(sizes)) else 1.0


def _regressed(
    problem: Problem, frame: Frame, points: Floats, basis: Floats, noise: Floats | float = 1.0
) -> list[_Fitted]:
    """Regress every unit's score on z."""
    objective, size, groupings = problem.objective, frame.size, problem.units.groupings
    weights = coefficients(frame.coordinates(points), noise)
    priors = [g.summing(own.prior_unit) for g, own in zip(groupings, problem.locals, strict=True)]
    fits = [
        np.zeros((1 + size * (len(g) * size**2 <= WORKING_CELLS), len(g), size)) for g in groupings
    ]

    def summed(theta: Floats) -> tuple[Floats, ...]:
        scores = problem.units.calibrated(objective.scores(theta, basis))
        found = [grouping.totals(scores) for grouping in groupings]
        if problem.true_prior.all():
            return tuple(found)
        effects = objective.prior_scores(theta, basis)
        return tuple(x + along_rows(prior, effects) for x, prior in zip(found, priors, strict=True))

    for rows, found in objective.batches(summed, points, width=size):
        for fit, own in zip(fits, found, strict=True):
            fit += np.tensordot(weights[: len(fit), rows], own, 1)
    none = np.empty((0, size, size))
    return [_Fitted(fit[0], -np.moveaxis(fit[1:], 0, -1) if len(fit) > 1 else none) for fit in fits]
