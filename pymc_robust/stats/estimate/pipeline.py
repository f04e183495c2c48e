"""From draws to the sandwich: curvature, kept directions, units' steps, and their sum."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pymc_robust.core.arrays import Floats, quoted
from pymc_robust.core.frame import Frame
from pymc_robust.core.linalg import span
from pymc_robust.objective.effects import find_group_effects, is_pooled
from pymc_robust.stats.estimate import curvature, refine, units
from pymc_robust.stats.estimate.curvature import Expansion, Gradients
from pymc_robust.stats.estimate.floors import floored, marginal
from pymc_robust.stats.estimate.kept import at_boundary, find_kept, name_kept, posterior_hessian
from pymc_robust.stats.estimate.maximum import at_maximum
from pymc_robust.stats.estimate.problem import Problem
from pymc_robust.stats.estimate.result import Estimate
from pymc_robust.stats.estimate.scores import finite_scores
from pymc_robust.stats.estimate.summing import summed


@dataclass(frozen=True)
class Reading:
    """What the draws say before any design is applied.

    Attributes
    ----------
    white, gradients
        The frame that the draws whiten, and the gradients' lines in it.
    source, posterior
        The frame that the adjustment starts from, and the posterior's own expansion.
    expansion, scores
        The expansion that the sandwich uses, and every term's score at its centre.
    reasons
        The directions with no sandwich, by reason. They are the same in all these frames.
    """

    white: Frame
    gradients: Gradients
    source: Frame
    posterior: Expansion
    expansion: Expansion
    scores: Floats
    reasons: dict[str, Floats]
    kinked: bool

    @property
    def kept(self) -> Floats:
        """All the directions with no sandwich."""
        return _together(self.white, self.reasons)

    @property
    def nonlinearity(self) -> Floats:
        """As in `Estimate`."""
        return np.sqrt(self.gradients.total.residual @ self.white.axes**2)


def estimate(
    problem: Problem, at: Literal["posterior", "mle"] = "posterior", jackknife: bool = True
) -> Estimate:
    """Estimate the sandwich over the posterior, or at the likelihood's maximum."""
    textbook = at == "mle"
    reading = (_at_maximum if textbook else _refined)(problem, _read(problem))
    expansion, frame = reading.expansion, reading.expansion.frame
    if frame.has_followers:
        found = units.over_posterior(problem, frame)
    elif jackknife:
        found = units.with_curvature(problem, expansion, reading.scores)
    else:
        found = units.at_point(problem, reading.scores)
    result = summed(problem, expansion, found, reading.kept, reading.gradients, textbook, jackknife)

    boundary = at_boundary(problem, reading.white, reading.gradients) & (not textbook)
    spread, nominal = (frame.inverse @ f.root for f in (reading.source, reading.posterior.frame))
    if problem.fit.approximate is not None:
        nominal = frame.inverse @ Frame.whitening(problem.fit.given, problem.targets).root
    result = replace(
        result,
        spread=spread @ spread.T,
        nominal=nominal @ nominal.T,
        kept=name_kept(problem, frame, reading.reasons, boundary),
        nonlinearity=reading.nonlinearity,
        kinked=reading.kinked,
    )
    return floored(marginal(result), textbook)


def _read(problem: Problem) -> Reading:
    theta = problem.fit.theta
    white = Frame.whitening(theta, problem.targets)
    gradients = curvature.measure(problem, white, curvature.posterior_probes(problem, white))
    kinked = curvature.is_kinked(problem, white, gradients)
    if not kinked and not white.has_followers:
        white = white.moved(_error_of_mean(gradients, len(theta)))
    scores = finite_scores(problem, white)
    reasons = find_kept(problem, white, gradients, scores)
    kept = _together(white, reasons)
    hessian = posterior_hessian(problem, white, gradients, kept)
    posterior = curvature.expand(white, hessian, gradients, kept)
    scores = scores @ (white.inverse @ posterior.frame.root)
    return Reading(white, gradients, white, posterior, posterior, scores, reasons, kinked)


def _refined(problem: Problem, reading: Reading) -> Reading:
    source, posterior = reading.source, reading.posterior
    bend, kinked = reading.nonlinearity.max(), reading.kinked
    if posterior.frame.has_followers or not (kinked or bend > 0.1):
        return reading
    expansion = refine.over_adjusted(problem, posterior, reading.scores, reading.kept, kinked)
    if not kinked and bend > 0.3:
        ridge, stiffness = refine.across_ridge(problem, posterior, reading.kept)
        if expansion is posterior or stiffness > 3:
            source, posterior, expansion = ridge.frame, ridge, ridge
    scores = reading.scores @ (reading.posterior.frame.inverse @ expansion.frame.root)
    return replace(reading, source=source, posterior=posterior, expansion=expansion, scores=scores)


def _at_maximum(problem: Problem, reading: Reading) -> Reading:
    objective, point = problem.objective, problem.fit.theta[0]
    if pooled := [
        p for p in find_group_effects(objective, point) if is_pooled(objective, point, p)
    ]:
        raise ValueError(
            f"Without their prior, the group effects {quoted(p.name for p in pooled)} leave the "
            'likelihood no smooth maximum. Use `at="posterior"`, which integrates them out.'
        )
    # A direction that one unit informs has a maximum. The other kept ones have none.
    held = {reason: basis for reason, basis in reading.reasons.items() if reason != "single unit"}
    expansion = at_maximum(problem, reading.white, _together(reading.white, held))
    scores = finite_scores(problem, expansion.frame)
    lone = find_kept(problem, expansion.frame, reading.gradients, scores).get("single unit")
    reasons = held if lone is None else held | {"single unit": lone}
    return replace(
        reading,
        source=expansion.frame,
        posterior=expansion,
        expansion=expansion,
        scores=scores,
        reasons=reasons,
    )


def _together(frame: Frame, reasons: dict[str, Floats]) -> Floats:
    return span(np.empty((frame.size, 0)), *reasons.values())


def _error_of_mean(gradients: Gradients, draws: int) -> Floats:
    """The draws' Monte Carlo error in the mean, which a high leverage would magnify."""
    total = gradients.total
    trust = 1 / (1 + total.residual * total.variance[0] * draws / 4)
    return np.where(np.abs(total.intercept) < 0.2, trust * total.intercept, 0)
