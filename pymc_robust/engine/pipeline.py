"""The six steps in order, and the choice between a stretch and refits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, cast

import numpy as np

from pymc_robust.backends.stage import Given, read_stages
from pymc_robust.designs.base import Design, Known
from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.designs.stages import shared_units
from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.draws.group_effects import widen_effects
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.influence.earlier import Earlier
from pymc_robust.engine.influence.expansion import measure_influence
from pymc_robust.engine.influence.simulated import with_simulator
from pymc_robust.engine.influence.variational import is_variational, with_full_covariance
from pymc_robust.engine.refit_route import RefitRoute
from pymc_robust.engine.refusals import NoStretch
from pymc_robust.engine.route import Route
from pymc_robust.engine.stages import as_earlier
from pymc_robust.engine.stretch_route import StretchRoute
from pymc_robust.engine.structure.discrete import check_discrete
from pymc_robust.engine.structure.effects import own_effects
from pymc_robust.engine.structure.problem import Problem, Scope
from pymc_robust.engine.target.curved import CurvedTarget
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.engine.target.linear import LinearTarget
from pymc_robust.engine.target.moment_matching import matched_target
from pymc_robust.engine.target.sandwich import sandwich_target
from pymc_robust.engine.target.several_ways import at_least_each_way
from pymc_robust.model.centring import centred
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.units import check_design, read_units
from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.numerics.draws import NEAR_NORMAL_SKEW, skewness
from pymc_robust.refusal import Refusal, quoted

type Method = Literal["auto", "stretch", "refit"]


def choose_route(
    fit: Fit,
    design: DesignOrSimulator,
    var_names: Names,
    method: Method = "auto",
    variational: bool = False,
    random_seed: Seed = 0,
    given: Given = None,
) -> Route:
    """Stretch the draws if that passes its check, and otherwise prepare to refit.

    The target follows from the model alone, whatever the `method`. The route's `draw` gives the
    corrected draws and their statuses.
    """
    if method not in ("auto", "stretch", "refit"):
        raise Refusal(f'`method` must be "auto", "stretch" or "refit", but got {method!r}.')
    if var_names is not None:
        fit.objective.entries(var_names)
    design, earlier = _with_stages(fit, design, given, random_seed)
    fit, found = prepare(fit, design), None
    try:
        found = estimate(
            fit,
            design,
            var_names,
            scope="all",
            variational=variational,
            random_seed=random_seed,
            earlier=earlier,
        )
        stretch, reason = StretchRoute.of(found), 'You asked for `method="refit"`.'
        if method != "refit":
            return stretch.with_edges()
    except NoStretch as failure:
        # Only derivatives can integrate effects out. Otherwise a failed check discredits them.
        reason, found = failure.reason, found if found and found.problem.integrates else None
        # The effects' own noise is set about a linear regression, which the check has just failed.
        found = found and replace(found, problem=replace(found.problem, memberships=None))
    if as_simulator(design):
        raise Refusal(f"{reason} Refits need independent units, and a simulator gives none.")
    if not fit.objective.exact:
        raise Refusal(f"{reason} Refits need a PyMC model that has a gradient, as `model=`.")
    if fit.objective.rows.has("moments"):
        raise Refusal(f"{reason} Refits would have to tilt the rows of a `Moments` variable again.")
    if is_variational(fit, variational):
        raise Refusal(f"{reason} Refits need the exact posterior, so fit it with `pm.sample`.")
    if method == "stretch":
        raise NoStretch(reason)
    units, local = own_effects(fit, design, reason)
    if found:
        return RefitRoute.of(LinearTarget(found, widen_effects(found)[1]), reason)
    influence = Covariances.of(fit, generator(random_seed))
    return RefitRoute.of(CurvedTarget.of(fit, units, local, influence, earlier), reason)


def _with_stages(
    fit: Fit, design: DesignOrSimulator, given: Given, random_seed: Seed
) -> tuple[DesignOrSimulator, list[Earlier]]:
    """The design over all the stages' rows, and each earlier fit's influence under it."""
    if not (stages := read_stages(given, fit)):
        return design, []
    check_design(design)
    fits = [fit, *(stage.fit for stage in stages)]
    for own in fits if design is None else ():
        own.refuse_dropped(design)
        read_units(own.structure, design)
    rows, along = [own.objective.rows for own in fits], [stage.rows_given for stage in stages]
    last, *others = map(Known, shared_units(cast(Design | None, design), rows, along))
    pairs = zip(stages, others, strict=True)
    routes = (choose_route(x.fit, own, None, random_seed=random_seed) for x, own in pairs)
    return last, [*map(as_earlier, stages, routes)]


def stretch_if_normal(fit: Fit, design: Design | None) -> Adjusted:
    """For a method that starts from a maximum. Raises `NoStretch` if that would mislead."""
    if (skewed := ~(np.abs(skewness(fit.theta)) < NEAR_NORMAL_SKEW)).any():
        raise NoStretch(
            f"The posterior of {quoted(fit.objective.names[skewed])} is skewed, as it is near "
            "a bound or where few rows inform it."
        )
    return StretchRoute.of(estimate(fit, design, None, scope="all")).with_edges().draw()


def prepare(fit: Fit, design: DesignOrSimulator) -> Fit:
    """A fit in the coordinates that its likelihood sees, unless its discrete part rules it out."""
    check_discrete(fit)
    return centred(fit, design)


def estimate(
    fit: Fit,
    design: DesignOrSimulator,
    var_names: Names,
    *,
    scope: Scope = "unpooled",
    at_mle: bool = False,
    jackknife: bool = True,
    lopsided: bool = True,
    needs_centre: bool = False,
    variational: bool = False,
    random_seed: Seed = 0,
    earlier: Sequence[Earlier] = (),
) -> Estimate:
    """Steps 1 to 3 of a stretch: the structure, the units' influence and the target.

    `needs_centre` says that the caller keeps the posterior's centre, which a small η must then not
    have thrown off. The scope "all", which is that of `adjust`, implies it. Unless
    `lopsided`, scales and rates are treated as slopes are.
    """
    fit = with_full_covariance(fit, design, variational)
    problem = Problem.of(fit, design, var_names, joint=at_mle, scope=scope)
    if earlier:  # An earlier fit's error would reach each group's effect too.
        problem = replace(problem, memberships=None)
    if simulator := as_simulator(design):
        if simulator.statistic:
            return matched_target(problem, simulator, at_mle, generator(random_seed))
        problem, jackknife = with_simulator(problem, simulator, generator(random_seed)), False
    undo_tempering = scope == "all"
    influence = measure_influence(
        problem,
        at_mle=at_mle,
        jackknife=jackknife,
        needs_centre=needs_centre or undo_tempering,
        undo_tempering=undo_tempering,
    )
    found = sandwich_target(problem, influence, at_mle, jackknife, lopsided, earlier)
    return at_least_each_way(
        found,
        lambda way, own: estimate(
            fit,
            way,
            var_names,
            scope=scope,
            lopsided=lopsided,
            needs_centre=needs_centre,
            earlier=own,
        ),
    )
