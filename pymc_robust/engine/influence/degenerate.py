"""The directions in which no sandwich exists, so that the posterior keeps its own spread."""

import numpy as np

from pymc_robust.engine.influence.curvature import Gradients
from pymc_robust.engine.influence.single_units import of_single_units
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.degenerate import separation
from pymc_robust.numerics.draws import is_bimodal, skewness
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import (
    DIRECTION_SHARE,
    complement,
    lies_along,
    normalised,
    null_space,
    span,
    without,
)
from pymc_robust.refusal import Refusal, quoted

# The logarithm of a scale near 0 has a skewness of about −1.5, and a mean prior gradient of about 1
# for each sd. A third of each marks a long tail that only the prior limits.
BOUNDARY_SKEW, BOUNDARY_PULL = 0.5, 0.3
# Draws count as this share of as many independent ones, which is cautious for NUTS.
EFFECTIVE_SHARE = 1 / 4
# Beyond Monte Carlo error, the draws of a model's own posterior are within this factor of its
# curvature, and this many sds of its centre.
SPREAD_SLACK, CENTRE_SLACK = 1.5, 0.5
# A quantity takes the status of a unit's own effects if they give it this share of its variance,
# since theirs may be many times too small.
EFFECT_SHARE = 0.01


def find_degenerate(
    problem: Problem, frame: Frame, gradients: Gradients, scores: Floats, simulated: Floats | None
) -> dict[str, Floats]:
    """For each reason that applies, orthonormal directions in z."""
    objective, linked = problem.objective, _priors_of_effects(problem, frame)
    groupings = problem.units.groupings
    members = [grouping.sums for grouping in groupings]
    if linked.any():
        priors = objective.prior_scores(frame.center, frame.target_basis)[linked]
        scores = np.vstack([scores, priors])
        members = [
            grouping.summing(np.concatenate([grouping.index, own.prior_unit[linked]]))
            for grouping, own in zip(groupings, problem.locals, strict=True)
        ]

    def height(z: Floats) -> float:
        theta = frame.center + frame.target_basis @ z
        return objective.terms(theta)[0].sum() + objective.prior_gradient(theta)[0][linked].sum()

    rows = normalised(scores)
    # Under a simulator one term may inform many directions, so ask the simulations which it does.
    informed = rows.T @ rows if simulated is None else np.atleast_2d(np.cov(simulated.T))
    found = {
        "support": span(frame.axes[:, _cut_off(problem, frame, gradients)]),
        "modes": span(frame.axes[:, is_bimodal(problem.fit.theta[:, frame.targets])]),
        "boundary": span(frame.axes[:, _skewed_scales(problem)]),
        "untouched": null_space(informed),
        "separation": separation(scores, height),
    }
    if simulated is None:
        found["own unit"], found["single unit"] = of_single_units(problem, frame, scores, members)
    return {reason: basis for reason, basis in found.items() if basis.size}


def long_tailed(problem: Problem, frame: Frame, gradients: Gradients) -> Bools:
    """The targets with a long tail that only the prior limits, such as a scale that may be 0.

    Their posterior mean hardly varies between samples, but that is no reason to narrow them.
    """
    skew = skewness(problem.fit.theta[:, frame.targets])
    pull = -np.sign(skew) * (gradients.prior.intercept @ frame.axes)
    return (np.abs(skew) > BOUNDARY_SKEW) & (pull > BOUNDARY_PULL)


def _skewed_scales(problem: Problem) -> Bools:
    """The skewed hyperparameters, whose short tail a stretch would push too far out.

    The entries of a Cholesky factor are taken together, since an sd depends on several.
    """
    skewed = np.abs(skewness(problem.fit.theta[:, problem.targets])) > BOUNDARY_SKEW
    skewed &= problem.hyperparameters
    for p in problem.objective.parameters:
        own = (p.where.start <= problem.targets) & (problem.targets < p.where.stop)
        skewed[own] |= bool(p.shown) and skewed[own].any()
    return skewed


def reasons_by_parameter(frame: Frame, reasons: dict[str, Floats], floor: Bools) -> np.ndarray:
    """For each target, the first reason that applies to it, or empty text."""
    found = np.where(floor, "long tail", "").astype(object)
    for reason, basis in reversed(reasons.items()):
        least = EFFECT_SHARE if reason == "own unit" else DIRECTION_SHARE
        found[lies_along(basis, frame.axes, least)] = reason
    return found


def posterior_hessian(
    problem: Problem, frame: Frame, gradients: Gradients, degenerate: Floats
) -> Floats:
    """The curvature H in z, after a check that it fits the draws.

    Under the model's posterior the gradient has mean 0, and H is the draws' inverse covariance.
    """
    total, free = gradients.total, complement(degenerate)
    draws = len(problem.fit.theta) * EFFECTIVE_SHARE
    hessian = total.hessian(draws)
    values, vectors = np.linalg.eigh(free.T @ hessian @ free)
    vectors = free @ vectors
    # A sample covariance's eigenvalues stray as far as the edges of Marchenko and Pastur's law.
    noise = np.sqrt(frame.size / draws)
    low, high = max(1 - noise, 0.1) ** 2 / SPREAD_SLACK, (1 + noise) ** 2 * SPREAD_SLACK
    off = (values < low) | (values > high)
    shifted = np.abs(without(degenerate) @ total.intercept) > CENTRE_SLACK + 4 * total.mean_error
    if not problem.fit.trusted and (off.any() or shifted.any()):
        wrong = shifted | (((vectors[:, off].T @ frame.axes) ** 2).sum(axis=0) > 0.5 / frame.size)
        raise Refusal(
            f"The draws of {quoted(problem.names[wrong])} do not have the "
            f"{'centre' if shifted.any() else 'spread'} of this model's posterior. They belong to "
            "another model, other data or another `eta`, or they are divergent, approximate or "
            "already corrected. Pass the model that was fitted, and `variational=True` for draws "
            "from `pm.fit`."
        )
    inner = without(degenerate) @ hessian @ without(degenerate)
    return hessian - inner + (vectors * np.where(off, 1, values)) @ vectors.T


def _cut_off(problem: Problem, frame: Frame, gradients: Gradients) -> Bools:
    """The targets whose support ends within 3 sds of their mean.

    A hard bound makes the mean gradient nonzero, or the curvature too small. So the search runs
    only if either is off by half of what `posterior_hessian` would refuse.
    """
    total = gradients.total
    shifted = np.abs(total.intercept) > CENTRE_SLACK / 2 + 3 * total.mean_error
    flat = np.linalg.eigvalsh(total.hessian(len(problem.fit.theta) * EFFECTIVE_SHARE))[0] < 0.5
    if not (shifted.any() or flat):
        return np.zeros(frame.size, bool)
    ends = [problem.objective.logps(frame.point(side * frame.axes.T)) for side in (-3, 3)]
    return ~np.isfinite(ends).all(axis=0)


def _priors_of_effects(problem: Problem, frame: Frame) -> Bools:
    """The prior's terms that use group effects. The data reach a hyperparameter through them."""
    objective = problem.objective
    if not frame.has_nuisance:
        return np.zeros(objective.prior_size, bool)
    direction = np.random.default_rng(0).uniform(1, 2, (objective.size, 1))
    direction[frame.targets] = direction[problem.fixed] = 0
    used = objective.prior_scores(problem.fit.theta[0], direction)[:, 0] != 0
    return used | ~problem.true_prior
