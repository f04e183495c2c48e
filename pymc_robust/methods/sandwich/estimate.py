"""From a fit to its sandwich, step by step."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.designs.small_sample import LEAST_MULTIWAY, SmallSample
from pymc_robust.methods.sandwich.allowance import Allowance, FewUnits, mean_fitted_directions
from pymc_robust.methods.sandwich.curvature import (
    Expansion,
    Gradients,
    expand,
    is_kinked,
    over_draws,
)
from pymc_robust.methods.sandwich.degenerate import (
    EFFECTIVE_SHARE,
    at_boundary,
    find_degenerate,
    posterior_hessian,
    reasons_by_parameter,
)
from pymc_robust.methods.sandwich.floors import floored
from pymc_robust.methods.sandwich.influence import MOST_MATRICES, unit_scores
from pymc_robust.methods.sandwich.matched import matched
from pymc_robust.methods.sandwich.maximum import at_maximum, refitted_variability
from pymc_robust.methods.sandwich.problem import Problem, Scope, pose
from pymc_robust.methods.sandwich.remeasure import over_adjusted
from pymc_robust.methods.sandwich.repairs import Repair
from pymc_robust.methods.sandwich.result import Estimate
from pymc_robust.methods.sandwich.simulated import check_unbiased, with_simulator
from pymc_robust.methods.sandwich.small_eta import (
    check_shape,
    check_tails,
    least_ratio,
    narrowed_offset,
)
from pymc_robust.methods.sandwich.straight import check_straight, check_thickness
from pymc_robust.methods.sandwich.textbook import UnitScores
from pymc_robust.methods.sandwich.variability import crossed_effect_factors, summed
from pymc_robust.methods.sandwich.variational import completed
from pymc_robust.model.effects import find_group_effects, is_pooled
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply, complement, positive_part, span, without
from pymc_robust.refusal import Refusal, quoted

# Remeasure a smooth gradient's curvature if it strays from a line by over this share of its range.
NONLINEAR = 0.1
# A mean gradient beyond this, in sds, is a wrong centre and not Monte Carlo error.
MOST_MEAN_ERROR = 0.2
# The other directions with no sandwich have no maximum of the likelihood either.
HAVE_A_MAXIMUM = ("single unit", "boundary")


def estimate_under(
    fit: Fit,
    design: DesignOrSimulator,
    var_names: Names,
    *,
    at: Literal["posterior", "mle"] = "posterior",
    jackknife: bool = True,
    variational: bool = False,
    random_seed: Seed = 0,
    scope: Scope = "fixed",
) -> Estimate:
    """Estimate the covariance to aim at, under whatever the user passed as `design`."""
    fit = completed(fit, design, variational)
    problem = pose(fit, design, var_names, joint=at == "mle", scope=scope)
    if simulator := as_simulator(design):
        if simulator.statistic:
            return matched(problem, simulator, at == "mle", generator(random_seed))
        problem, jackknife = with_simulator(problem, simulator, generator(random_seed)), False
    return estimate(problem, at == "mle", jackknife, recentre=scope == "all")


def estimate(
    problem: Problem, at_mle: bool = False, jackknife: bool = True, *, recentre: bool = False
) -> Estimate:
    """The sandwich over the posterior, or at the likelihood's maximum.

    The steps have the numbers that the code map gives them. With `recentre`, the sandwich is taken
    about the centre that the posterior would have if η were not too small.
    """
    # 3. The curvature H, and the directions in which no sandwich exists.
    local = _over_posterior(problem)
    local = _untempered(problem, local) if recentre else local
    local = (_at_maximum if at_mle else _remeasured)(problem, local)
    expansion, frame = local.expansion, local.expansion.frame
    if problem.simulated:
        check_unbiased(problem, local.scores @ without(local.degenerate), frame)
    if local.reasons:
        problem.repairs.add(Repair.NO_SANDWICH)
    # 4. Each unit's score, curvature and jackknife step.
    found = unit_scores(problem, expansion, local.scores, local.degenerate, jackknife, at_mle)
    # 5. The steps' sum under the design.
    of_scores, variability = _summed(problem, local, found, at_mle, jackknife)
    # 6. The small-sample rule: its bias, its degrees of freedom, and what must borrow a width.
    dof = problem.units.residual_dof(frame.size)
    if jackknife and not at_mle:
        few, prior, degenerate = _few_units(problem, local, found, variability)
        allowance = few.allowance(frame.axes)
    else:
        few, prior, degenerate = None, expansion.prior, local.projection
        allowance = Allowance.uniform(variability, dof if problem.simulated else np.inf)
    # 7. The prior's share, and the model's own spread where no sandwich exists.
    boundary = at_boundary(problem, local.white, local.gradients) & (not at_mle)
    if recentre and not frame.has_nuisance:
        check_tails(problem, frame, allowance.estimated + prior + degenerate, boundary)
    kept = reasons_by_parameter(frame, local.reasons, boundary)
    spread, nominal = (frame.inverse @ f.root for f in (local.source, local.posterior.frame))
    if problem.fit.approximate is not None:
        nominal = frame.inverse @ Frame.whitening(problem.fit.given, problem.targets).root
    result = Estimate(
        problem=problem,
        frame=frame,
        prior=prior,
        degenerate=degenerate,
        variability=variability,
        plain=of_scores + expansion.prior + local.projection,
        covariance=allowance.estimated + prior + degenerate,
        width=allowance.width + prior + degenerate,
        tails=allowance.tails,
        spread=spread @ spread.T,
        nominal=nominal @ nominal.T,
        gradient=expansion.gradient,
        dof=dof,
        dofs=allowance.dofs if few else np.full(frame.size, dof),
        borrowed=allowance.borrowed & np.isin(kept, ["", "single unit"]),
        kept=kept,
        nonlinearity=local.nonlinearity,
        kinked=local.kinked,
        units=found[0],
        few_units=few,
        shift=local.posterior.frame.center - local.white.center,
    )
    return floored(result.marginal(), at_mle)


@dataclass(frozen=True)
class Local:
    """The log density near the fit, before any design is applied.

    Attributes
    ----------
    white, gradients
        The frame in which the draws have covariance I, and the gradients' linear fits in it.
    source, posterior
        The frame that the adjustment starts from, and the posterior's own quadratic expansion.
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
    def degenerate(self) -> Floats:
        """An orthonormal basis for all the directions with no sandwich."""
        return _together(self.white, self.reasons)

    @property
    def projection(self) -> Floats:
        """The projection on those directions."""
        return self.degenerate @ self.degenerate.T

    @property
    def nonlinearity(self) -> Floats:
        """As in `Estimate`."""
        return np.sqrt(self.gradients.total.residual @ self.white.axes**2)


def _over_posterior(problem: Problem) -> Local:
    """Expand the log density by its mean curvature over the draws."""
    theta = problem.fit.theta
    white = Frame.whitening(theta, problem.targets)
    gradients = over_draws(problem, white)
    kinked = is_kinked(problem, white, gradients)
    if not kinked and not white.has_nuisance:
        problem.repairs.add(Repair.RECENTRED)
        white = white.moved(_error_of_mean(gradients, len(theta)))
    scores, reasons = _scores_and_reasons(problem, white, gradients)
    degenerate = _together(white, reasons)
    hessian = posterior_hessian(problem, white, gradients, degenerate)
    check_straight(problem, white, gradients, reasons, kinked)
    posterior = expand(white, hessian, gradients, degenerate)
    # This product keeps each parameter's scores side by side in memory.
    scores = ((white.inverse @ posterior.frame.root).T @ scores.T).T
    return Local(white, gradients, white, posterior, posterior, scores, reasons, kinked)


def _untempered(problem: Problem, local: Local) -> Local:
    """Move the centre of a smooth posterior that a small η has thrown off."""
    objective, old, free = problem.objective, local.posterior, without(local.degenerate)
    if local.kinked or old.frame.has_nuisance or problem.simulated or least_ratio(objective) == 1:
        return local
    variability = free @ problem.units.variability(local.scores) @ free
    check_shape(problem, old.frame, variability + old.prior + local.projection)
    z = narrowed_offset(objective, old.frame, old.prior, variability, local.degenerate, pull=True)
    problem.repairs.add(Repair.UNTEMPERED)
    gradient = old.gradient - (free - old.prior) @ z
    new = replace(old, frame=old.frame.moved(z), gradient=gradient)
    return replace(local, posterior=new, expansion=new, scores=problem.term_scores(new.frame))


def _remeasured(problem: Problem, local: Local) -> Local:
    """Measure the curvature elsewhere, if the posterior's own is the wrong one."""
    posterior, kinked = local.posterior, local.kinked
    if posterior.frame.has_nuisance or not (kinked or local.nonlinearity.max() > NONLINEAR):
        return local
    expansion = over_adjusted(problem, posterior, local.scores, local.degenerate, kinked)
    if expansion is not posterior:
        problem.repairs.add(Repair.REMEASURED)
    if not kinked:
        check_thickness(problem, expansion, local.degenerate)
    scores = local.scores @ (posterior.frame.inverse @ expansion.frame.root)
    return replace(local, expansion=expansion, scores=scores)


def _at_maximum(problem: Problem, local: Local) -> Local:
    """Expand the likelihood alone, about its maximum."""
    objective, point = problem.objective, problem.fit.theta[0]
    effects = find_group_effects(objective, point)
    if pooled := [p.name for p in effects if is_pooled(objective, point, p)]:
        raise Refusal(
            f"Without their prior, the group effects {quoted(pooled)} leave the likelihood no "
            'smooth maximum. Use `at="posterior"`, which integrates them out.'
        )
    problem.repairs.discard(Repair.RECENTRED)
    reasons = {why: basis for why, basis in local.reasons.items() if why not in HAVE_A_MAXIMUM}
    found = at_maximum(problem, local.white, _together(local.white, reasons))
    scores, again = _scores_and_reasons(problem, found.frame, local.gradients)
    reasons |= {why: basis for why, basis in again.items() if why == "single unit"}
    return Local(local.white, local.gradients, found.frame, found, found, scores, reasons, False)


def _summed(
    problem: Problem, local: Local, found: list[UnitScores], at_mle: bool, jackknife: bool
) -> tuple[Floats, Floats]:
    """V from the units' scores, and V from their steps."""
    units, frame = problem.units, local.expansion.frame
    factors = crossed_effect_factors(problem, frame, local.gradients.log_likelihood)
    of_scores = summed(problem, [UnitScores(u.scores, None, u.noise) for u in found], factors)
    if not jackknife:
        return of_scores, of_scores
    if not at_mle:
        return of_scores, summed(problem, found, factors, LEAST_MULTIWAY * (len(found) > 1))
    if units.replicates:
        return of_scores, refitted_variability(problem, frame, local.degenerate)
    factors = [f * g.inflation for f, g in zip(factors, units.groupings, strict=True)]
    return of_scores, summed(problem, found, factors)


def _few_units(
    problem: Problem, local: Local, found: list[UnitScores], variability: Floats
) -> tuple[FewUnits, Floats, Floats]:
    """The rule, and the prior's and the degenerate part of H that are left beside it.

    A direction that one unit informs has no sandwich, but the rule lends it a width.
    """
    others = {why: basis for why, basis in local.reasons.items() if why != "single unit"}
    held, every = _together(local.white, others), local.degenerate
    lone = every @ complement(every.T @ held)
    share = apply(lone.T @ local.gradients.prior.hessian() @ lone, lambda x: x.clip(0, 1))
    prior, degenerate = local.expansion.prior + lone @ share @ lone.T, held @ held.T
    curvatures = [unit.curvatures for unit in found if unit.curvatures]
    rule = SmallSample(problem.units, curvatures, [unit.steps for unit in found])
    # With no matrices there is no unit of high leverage, and so no need to tell predictors apart.
    known = any(len(own.heavy) for own in curvatures)
    blocks = problem.blocks if known else np.zeros(len(prior), np.intp)
    some = local.scores[:: len(local.scores) // MOST_MATRICES + 1] @ without(every)
    sensitivity = positive_part(np.eye(len(prior)) - prior - degenerate)
    typical = mean_fitted_directions(some, blocks)
    scales = span(local.expansion.frame.axes[:, problem.hyperparameters])
    few = FewUnits(rule, variability, sensitivity, lone, typical, blocks, scales)
    return few, prior, degenerate


def _scores_and_reasons(
    problem: Problem, frame: Frame, gradients: Gradients
) -> tuple[Floats, dict[str, Floats]]:
    """The scores that the design adds up, and the directions with no sandwich."""
    scores = problem.term_scores(frame)
    simulated = problem.simulated(frame.center) @ frame.basis if problem.simulated else None
    reasons = find_degenerate(problem, frame, gradients, scores, simulated)
    return scores if simulated is None else simulated, reasons


def _together(frame: Frame, reasons: dict[str, Floats]) -> Floats:
    return span(np.empty((frame.size, 0)), *reasons.values())


def _error_of_mean(gradients: Gradients, draws: int) -> Floats:
    """The Monte Carlo error of the draws' mean. The mean gradient, which should be 0, shows it."""
    total = gradients.total
    trust = 1 / (1 + total.residual * total.variance[0] * draws * EFFECTIVE_SHARE)
    return np.where(np.abs(total.intercept) < MOST_MEAN_ERROR, trust * total.intercept, 0)
