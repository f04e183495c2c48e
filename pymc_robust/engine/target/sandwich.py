"""From the units' influence to the covariance that the posterior should have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_robust.designs.lopsided import Terms
from pymc_robust.designs.small_sample import LEAST_MULTIWAY, SmallSample
from pymc_robust.engine.influence.curvature import PRECISION
from pymc_robust.engine.influence.degenerate import long_tailed, reasons_by_parameter
from pymc_robust.engine.influence.earlier import Earlier, by_gradient, with_carried
from pymc_robust.engine.influence.expansion import Influence
from pymc_robust.engine.influence.jackknife import MOST_MATRICES
from pymc_robust.engine.influence.maximum import refitted_variability
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.engine.target.estimate import Caveats, Estimate
from pymc_robust.engine.target.floors import floored
from pymc_robust.engine.target.small_sample_matrix import (
    DataCovariance,
    MatrixRule,
    typical_directions,
)
from pymc_robust.engine.target.variability import crossed_effect_factors, summed
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.leaning import Leaning
from pymc_robust.numerics.linalg import (
    apply,
    complement,
    lies_along,
    normalised,
    positive_part,
    span,
    without,
)


def sandwich_target(
    problem: Problem,
    found: Influence,
    at_mle: bool,
    jackknife: bool,
    lopsided: bool,
    earlier: Sequence[Earlier] = (),
) -> Estimate:
    """Add up the steps under the design, apply the small-sample rule, and add the prior's share."""
    expansion, frame = found.expansion, found.expansion.frame
    of_scores, variability = _summed(problem, found, at_mle, jackknife)
    carried = [by_gradient(own, problem.fit, frame, variability) for own in earlier]
    units, rest = with_carried(found.units, carried)
    if carried:
        found = replace(found, units=units)
        variability = _summed(problem, found, at_mle, jackknife)[1]

    long_tails = long_tailed(problem, found.white, found.gradients) & (not at_mle)
    reasons = reasons_by_parameter(frame, found.reasons, long_tails)
    if problem.pools(reasons == "own unit"):
        reasons[reasons == "untouched"] = "groups"  # Their prior identifies what the data do not.
    dof = problem.units.residual_dof(frame.size)
    if jackknife and not at_mle:
        rule, prior, degenerate = _matrix_rule(problem, found, variability, lopsided)
        data = rule.applied(frame.axes, reasons != "own unit")
    else:
        rule, prior, degenerate = None, expansion.prior, found.projection
        data = DataCovariance.uniform(variability, dof if problem.simulated else np.inf)

    borrowed = data.borrowed & np.isin(reasons, ["", "single unit"])
    spread, nominal = (frame.inverse @ f.root for f in (found.source, found.posterior.frame))
    if problem.fit.approximate is not None:
        nominal = frame.inverse @ Frame.whitening(problem.fit.given, problem.targets).root
    leans = data.leans * (reasons == "")
    leaning = Leaning.in_frame(frame, data.leaning, data.leaning_by, problem.fit.theta)
    result = Estimate(
        problem=problem,
        frame=frame,
        prior=prior,
        degenerate=degenerate,
        variability=variability,
        plain=of_scores + expansion.prior + found.projection,
        covariance=data.estimated + prior + degenerate + rest,
        width=data.width + prior + degenerate + rest,
        tails=data.tails,
        spread=spread @ spread.T,
        nominal=nominal @ nominal.T,
        gradient=expansion.gradient,
        dofs=data.dofs if rule else np.full(frame.size, dof),
        leans=leans,
        caveats=Caveats(reasons, borrowed, found.off_centre, found.kinked),
        units=found.units[0],
        fixed_effects=frame.basis @ found.reasons.get("own unit", frame.axes[:, :0]),
        rule=rule,
        shift=found.posterior.frame.center - found.white.center,
        leaning=leaning,
        carried=carried,
    )
    return floored(result.marginal(), at_mle)


def _summed(
    problem: Problem, found: Influence, at_mle: bool, jackknife: bool
) -> tuple[Floats, Floats]:
    """V from the units' scores, and V from their jackknife steps."""
    units, frame, steps, done = problem.units, found.expansion.frame, found.units, problem.repairs
    factors = crossed_effect_factors(problem, frame, found.gradients.log_likelihood)
    of_scores = summed(units, [UnitScores(u.scores, None, u.noise) for u in steps], factors, done)
    if not jackknife:
        return of_scores, of_scores
    if not at_mle:
        return of_scores, summed(units, steps, factors, done, LEAST_MULTIWAY * (len(steps) > 1))
    if units.replicates:
        return of_scores, refitted_variability(problem, frame, found.degenerate)
    factors = [f * g.inflation for f, g in zip(factors, units.groupings, strict=True)]
    return of_scores, summed(units, steps, factors, done)


def _matrix_rule(
    problem: Problem, found: Influence, variability: Floats, lopsided: bool
) -> tuple[MatrixRule, Floats, Floats]:
    """The small-sample rule, with the prior's part of H and the part that has no sandwich.

    A direction that only one unit informs has no sandwich either, but it borrows a variance. Those
    are `single`, and the other directions with no sandwich are `held` at the posterior's variance.
    """
    held, every = found.directions(but=["single unit"]), found.degenerate
    single = every @ complement(every.T @ held)
    share = apply(single.T @ found.gradients.prior.hessian() @ single, lambda x: x.clip(0, 1))
    prior, degenerate = found.expansion.prior + single @ share @ single.T, held @ held.T
    curvatures = [unit.curvatures for unit in found.units if unit.curvatures]
    scores, steps = [unit.scores for unit in found.units], [unit.steps for unit in found.units]
    scales = span(found.expansion.frame.axes[:, problem.hyperparameters])
    terms = _terms(problem, found, scales) if lopsided else None
    rule = SmallSample(problem.units, curvatures, steps, scores, terms)
    # With no matrices there is no unit of high leverage, and so no need to tell predictors apart.
    known = any(len(own.heavy) for own in curvatures)
    blocks = problem.blocks if known else np.zeros(len(prior), np.intp)
    some = found.scores[:: len(found.scores) // MOST_MATRICES + 1] @ without(every)
    sensitivity = positive_part(np.eye(len(prior)) - prior - degenerate)
    absorbed = "own unit" in found.reasons or bool(problem.own_effects.any())
    typical = typical_directions(some, blocks, variability if absorbed else None)
    levels = typical[:, :0]
    if not absorbed:
        fitted = _fitted_slopes(problem, found, some, blocks)
        levels = typical_directions(some, blocks, None, fitted)
    total = found.gradients.total
    # Even an exact regression leaves the error of the centre, and of finite differences.
    noise = max(total.residual.sum() * total.variance[1:].mean(), PRECISION**2)
    given = typical, blocks, scales, noise, problem.objective.largest_eta, levels
    return MatrixRule(rule, variability, sensitivity, single, *given), prior, degenerate


def _fitted_slopes(problem: Problem, found: Influence, scores: Floats, blocks: Ints) -> Floats:
    """The slopes (columns) of some of the likelihood's inputs (rows), up to a positive factor."""
    frame = found.expansion.frame
    points = frame.point(np.eye(frame.size + 1, frame.size, -1) / 100)
    if inputs := problem.objective.likelihood_inputs(points, MOST_MATRICES):
        values = np.nan_to_num(np.hstack([*inputs.values()]), posinf=0, neginf=0)
        return (values[1:] - values[0]).T @ without(found.degenerate)
    # With none, a row's score times the sign of its intercept's score serves. The intercept is the
    # parameter that lines up the most rows of the largest predictor.
    own = blocks == np.bincount(blocks).argmax()
    rows, signs = normalised(scores * own), np.sign(scores @ frame.inverse)[:, own]
    return rows * signs[:, [np.linalg.norm(signs.T @ rows, axis=1).argmax()]]


def _terms(problem: Problem, found: Influence, scales: Floats) -> Terms | None:
    """What shows which intervals are lopsided. A loss has no model to expect a skew."""
    objective, frame = problem.objective, found.expansion.frame
    if found.kinked or objective.rows.has("loss", "moments"):
        return None
    # The data reach a hyperparameter only through whole units, whose effects have it as a scale.
    of_units = found.units[0].scores @ scales @ scales.T if scales.size else None

    def third(contrasts: Floats) -> tuple[Floats, Floats]:
        totals, each = objective.third_derivatives(frame.center, frame.target_basis @ contrasts)
        # A log scale's third derivative is twice its second, and alike in every unit.
        own = 2 * (frame.root @ contrasts)[problem.hyperparameters].sum(axis=0)
        return totals + own, np.where(lies_along(scales, contrasts, 1 / 2), own, each)

    free = without(span(found.degenerate, scales))
    return Terms.of(found.scores, objective.rows, free, third, objective.largest_eta, of_units)
