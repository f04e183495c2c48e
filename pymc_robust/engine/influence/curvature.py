"""The curvature of the whole log density, from its gradients at draws."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pymc_robust.engine.influence.control_variates import Half, Sample, most_points
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import LinearFit, coefficients, has_jump, regress
from pymc_robust.numerics.draws import scattered, subset
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import complement, positive_part, power, span, without
from pymc_robust.refusal import Refusal, quoted

PRECISION = 0.01  # Gradients are taken until the curvature is known to this share.


@dataclass(frozen=True)
class Gradients:
    """Linear fits in z of the whole gradient and the prior's, and the mean log-likelihood."""

    total: LinearFit
    prior: LinearFit
    log_likelihood: float


@dataclass(frozen=True)
class Expansion:
    """A quadratic log density, in a frame where its curvature H is I.

    Attributes
    ----------
    prior
        The prior's curvature P. The data's, D, is the rest.
    gradient
        The data's gradient at the frame's centre.
    points
        For a kinked loss, whose curvature exists only on average, the points z to average over.
    """

    frame: Frame
    prior: Floats
    gradient: Floats
    points: Floats | None = None


class Held(NamedTuple):
    """Orthonormal bases for the directions with no sandwich: all, and those of single units."""

    every: Floats
    lone: Floats

    @classmethod
    def of(cls, reasons: dict[str, Floats], size: int) -> Self:
        """From the directions for each reason."""
        nothing, of_units = np.empty((size, 0)), ("own unit", "single unit")
        rest = span(nothing, *(x for why, x in reasons.items() if why not in of_units))
        every = span(nothing, *reasons.values())
        return cls(every, every @ complement(every.T @ rest))

    def whitening(self, hessian: Floats) -> Floats:
        """A basis that keeps these directions, and gives the others the curvature I.

        The units' own directions are profiled out. The draws alone would leave each of them
        slightly correlated with the rest, and over many units that adds up.
        """
        free, lone, projection = without(self.every), self.lone, self.every @ self.every.T
        free = free - lone @ np.linalg.solve(lone.T @ hessian @ lone, lone.T @ hessian @ free)
        return free @ power(free.T @ hessian @ free + projection, -0.5) + projection


def mirrored_probes(frame: Frame, points: Floats) -> Floats:
    """Rows of θ in mirrored pairs, which cancel the even part of a gradient."""
    z = points[scattered(len(points))]
    return frame.point(np.stack([z, -z], axis=1).reshape(-1, frame.size))


def over_draws(problem: Problem, frame: Frame, halves: list[Half]) -> Gradients:
    """Regress the gradients on z over the posterior. `halves` integrate out any nuisance."""
    if halves:
        samples = [(own.sample, own.slopes @ frame.root) for own in halves]
        return _regressed(problem, frame, samples, np.vstack([own.controls for own in halves]))
    theta, half = problem.fit.theta, len(problem.fit.theta) // 2
    in_turn = (scattered(half)[:, None] + [0, half]).ravel()
    return measure(problem, frame, theta[in_turn[: most_points(frame.size)]])


def measure(problem: Problem, frame: Frame, probes: Floats, most: int = 0) -> Gradients:
    """Regress the gradients on z, with more `probes` until the curvature is known to 1%."""
    samples: list[tuple[Sample, Floats]] = []
    taken, wanted, most = 0, frame.size + 20, max(most_points(frame.size), most)
    while True:
        sample = Sample.at(problem.objective, probes[taken:wanted], problem.true_prior)
        samples.append((sample, frame.basis))
        found = _regressed(problem, frame, samples)
        if found.total.error < PRECISION or wanted == most:
            return found
        taken, wanted = wanted, min(2 * wanted, most)


def _regressed(
    problem: Problem,
    frame: Frame,
    samples: list[tuple[Sample, Floats]],
    controls: Floats | None = None,
) -> Gradients:
    """Each sample's gradients are taken along its basis. `controls` have mean 0 at every z."""
    z = np.vstack([frame.coordinates(own.theta) for own, _ in samples])
    if len(z) < frame.size + 15:
        problem.term_scores(frame)  # It names the rows, if they are to blame.
        raise Refusal(
            f"The log density of {quoted(b.name for b in problem.objective.rows.blocks)}, or its "
            "gradient, is not finite at most of the draws. Pass the model that was fitted."
        )
    slopes = np.vstack(
        [np.hstack([own.total @ basis, own.prior @ basis]) for own, basis in samples]
    )
    if controls is not None:
        slopes -= controls @ (coefficients(np.hstack([z, controls]))[1 + frame.size :] @ slopes)
    weights = coefficients(z)
    total, prior = (regress(z, own, weights) for own in np.hsplit(slopes, 2))
    return Gradients(total, prior, np.concatenate([own.values for own, _ in samples]).mean())


def expand(frame: Frame, hessian: Floats, gradients: Gradients, held: Held) -> Expansion:
    """Make H the identity. Degenerate directions are left as they are."""
    whiten = held.whitening(hessian)
    free = whiten @ without(held.every)
    prior = free.T @ gradients.prior.hessian() @ free
    gradient = (gradients.total.intercept - gradients.prior.intercept) @ free
    return Expansion(frame.rebased(whiten), positive_part(prior), gradient)


def is_kinked(problem: Problem, frame: Frame, gradients: Gradients) -> bool:
    """Whether the data's gradient jumps between draws, as a quantile loss's does."""
    objective = problem.objective
    ends = subset(problem.fit.theta, 6)
    segments = np.where(objective.discrete, frame.center, ends).reshape(2, 3, -1)
    # At a very large η nearly all the draws can lie on one flat face, with a kink at its edge.
    vectors = np.linalg.eigh(gradients.total.hessian())[1]
    across = frame.point(np.outer([-3, 3], vectors[:, 0]))
    if np.isfinite(objective.logps(across)).all():
        segments = np.hstack([segments, across[:, None]])
    return has_jump(lambda at: objective.totals(objective.gradient, at)[1] @ frame.basis, *segments)
