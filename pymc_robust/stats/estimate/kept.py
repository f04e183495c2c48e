"""Where no sandwich exists, and the posterior keeps its own spread."""

import numpy as np

from pymc_robust.core.arrays import Bools, Floats, Ints, quoted
from pymc_robust.core.degenerate import lone_directions, may_be_one_signed, one_signed
from pymc_robust.core.draws import is_bimodal, skewness
from pymc_robust.core.frame import Frame
from pymc_robust.core.linalg import complement, normalised, null_space, span, without
from pymc_robust.stats.estimate.curvature import Gradients
from pymc_robust.stats.estimate.problem import Problem

REASONS = {
    "support": "the support moves with it, or cuts its posterior off",
    "modes": "its posterior has several modes",
    "untouched": "the data do not inform it on its own",
    "separation": "the data push it one way without limit (separation)",
    "single unit": "one unit alone informs it (leverage 1)",
    "few units": "too few units inform it",
    "boundary": "its posterior reaches a boundary, where only the prior holds it",
}


def find_kept(
    problem: Problem, frame: Frame, gradients: Gradients, scores: Floats
) -> dict[str, Floats]:
    """For each reason that applies, orthonormal directions in z."""
    found = {
        "support": span(frame.axes[:, _walls(problem, frame, gradients)]),
        "modes": span(frame.axes[:, is_bimodal(problem.fit.theta[:, frame.targets])]),
    }
    linked = _linked_priors(problem, frame)
    owners = [grouping.index for grouping in problem.units.groupings]
    if linked.any():
        priors = problem.objective.prior_scores(frame.center, frame.without_followers)[linked]
        scores = np.vstack([scores, priors])
        owners = [
            np.concatenate([unit, own.prior_unit[linked]])
            for unit, own in zip(owners, problem.locals, strict=True)
        ]
    rows = normalised(scores)
    found["untouched"] = null_space(rows.T @ rows)
    found["separation"] = _separation(problem, frame, scores, rows, linked, found["untouched"])
    found["single unit"] = span(
        *(
            lone_directions(rows, _single_copies(unit, grouping.copies))
            for unit, grouping in zip(owners, problem.units.groupings, strict=True)
        )
    )
    return {reason: basis for reason, basis in found.items() if basis.size}


def at_boundary(problem: Problem, frame: Frame, gradients: Gradients) -> Bools:
    """The targets with a long tail that only the prior holds in, such as a scale that may be 0.

    Their posterior mean hardly varies between samples, but that is no ground to narrow them.
    """
    skew = skewness(problem.fit.theta[:, frame.targets])
    return (np.abs(skew) > 0.5) & (np.sign(skew) * (gradients.prior.intercept @ frame.axes) < -0.3)


def posterior_hessian(problem: Problem, frame: Frame, gradients: Gradients, kept: Floats) -> Floats:
    """The curvature H in z, after a check that it fits the draws.

    Under the model's posterior the gradient has mean 0, and H is the draws' inverse covariance.
    """
    total, free = gradients.total, complement(kept)
    draws = len(problem.fit.theta) / 4
    values, vectors = np.linalg.eigh(free.T @ total.hessian(draws) @ free)
    vectors = free @ vectors
    noise = np.sqrt(frame.size / draws)
    off = (values < max(1 - noise, 0.1) ** 2 / 1.5) | (values > 1.5 * (1 + noise) ** 2)
    shifted = np.abs(without(kept) @ total.intercept) > 0.5 + 4 * _mean_error(gradients)
    if problem.fit.logp is None and (off.any() or shifted.any()):
        wrong = shifted | (((vectors[:, off].T @ frame.axes) ** 2).sum(axis=0) > 0.5 / frame.size)
        raise ValueError(
            f"The draws of {quoted(problem.labels[wrong])} do not have the "
            f"{'centre' if shifted.any() else 'spread'} of this model's posterior. They belong to "
            "another model, other data or another `eta`, or they are divergent, approximate or "
            "already corrected. Pass the model that was fitted, and `variational=True` for draws "
            "from `pm.fit`."
        )
    return (vectors * np.where(off, 1, values)) @ vectors.T


def _single_copies(unit: Ints, copies: Floats) -> Ints:
    return np.where(copies[unit] == 1, unit, -1)


def _mean_error(gradients: Gradients) -> Floats:
    return np.sqrt(gradients.total.residual * gradients.total.variance[0])


def _walls(problem: Problem, frame: Frame, gradients: Gradients) -> Bools:
    """An edge with density on it breaks the posterior's identities, so look for one only then."""
    total = gradients.total
    shifted = np.abs(total.intercept) > 0.25 + 3 * _mean_error(gradients)
    flat = np.linalg.eigvalsh(total.hessian(len(problem.fit.theta) / 4))[0] < 0.5
    if not (shifted.any() or flat):
        return np.zeros(frame.size, bool)
    ends = [
        [problem.objective.logp(frame.point(s * axis)) for s in (-3, 3)] for axis in frame.axes.T
    ]
    return ~np.isfinite(ends).all(axis=1)


def _linked_priors(problem: Problem, frame: Frame) -> Bools:
    """The prior's terms that use followers. The data reach a hyperparameter through them."""
    objective = problem.objective
    if not frame.has_followers:
        return np.zeros(objective.prior_size, bool)
    direction = np.random.default_rng(0).uniform(1, 2, (objective.size, 1))
    direction[frame.targets] = 0
    return objective.prior_scores(problem.fit.theta[0], direction)[:, 0] != 0


def _separation(
    problem: Problem, frame: Frame, scores: Floats, rows: Floats, linked: Bools, untouched: Floats
) -> Floats:
    """Directions that raise some terms and change no other, however far they are followed."""
    nothing = np.empty((frame.size, 0))
    if not may_be_one_signed(scores):
        return nothing
    raised, direction = one_signed(rows)
    directions = null_space(rows[~raised].T @ rows[~raised] + untouched @ untouched.T)
    if not raised.any() or not directions.size:
        return nothing
    direction = directions @ (directions.T @ direction)

    def height(distance: float) -> float:
        theta = frame.center + distance * frame.without_followers @ direction / np.linalg.norm(
            direction
        )
        objective = problem.objective
        return objective.terms(theta)[0].sum() + objective.prior_gradient(theta)[0][linked].sum()

    here, far, farther = (height(distance) for distance in (0, 10, 1000))
    return nothing if far < here - 0.01 or farther < far - 0.01 else directions


def name_kept(
    problem: Problem, frame: Frame, reasons: dict[str, Floats], boundary: Bools
) -> dict[str, str]:
    """The parameters that lie along those directions, each with the first reason that applies."""
    names = dict.fromkeys(problem.labels[boundary].tolist(), "boundary")
    for reason, basis in reversed(reasons.items()):
        shares = ((basis.T @ frame.axes) ** 2).sum(axis=0)
        names |= dict.fromkeys(problem.labels[shares > 0.2].tolist(), reason)
    return names
