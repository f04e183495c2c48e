"""An earlier fit's route, as a source of influence on a later fit."""

from functools import partial

import numpy as np

from pymc_robust.backends.stage import StageFit
from pymc_robust.engine.influence.earlier import Earlier
from pymc_robust.engine.influence.sources import Source
from pymc_robust.engine.route import Route
from pymc_robust.engine.target.linear import LinearTarget
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import FEW_DRAWS
from pymc_robust.numerics.linalg import apply
from pymc_robust.refusal import Refusal, quoted


def as_earlier(stage: StageFit, route: Route) -> Earlier:
    """`route` is the stage's own, under the design that the stages share."""
    _check_effects(stage, route)
    target, objective = route.target, route.fit.objective
    theta, z = route.fit.theta[target.regressors[0]], target.regressors[1]
    center = np.where(objective.discrete, theta[0], theta.mean(axis=0))
    basis = np.linalg.lstsq(z, theta - theta.mean(axis=0))[0] * ~objective.discrete
    variables = [link.variable for link in stage.links.values()]
    middle = objective.constrain(center[None], variables)

    def data(point: Floats) -> dict[str, Floats]:
        found = objective.constrain((center + point @ basis)[None], variables)
        return {
            name: held + scale * (found[own] - middle[own]).reshape(held.shape)
            for name, (own, held, scale) in stage.links.items()
        }

    size = z.shape[1]
    spread = target.summed.variability + target.unestimated
    probes = np.linalg.qr(np.random.default_rng(1).normal(size=(FEW_DRAWS + size, size)))[0]
    probes = probes @ apply(spread * len(probes), lambda values: values.clip(1e-6) ** 0.5)
    return Earlier([*stage.links], data, probes, partial(_source, route))


def _source(route: Route, slopes: Floats) -> Source:
    target, size = route.target, slopes.shape[1]
    dof, doubts = np.full(size, np.inf), {}
    if (moves := slopes.any(axis=0)).any():
        own = route.moved(target.regressors[1] @ slopes[:, moves])[1]
        dof[moves] = own.dof
        doubts = {why: np.bincount(np.flatnonzero(moves), x, size) for why, x in own.doubts.items()}
    steps = [own @ slopes for own in target.summed.steps]
    return Source(steps, dof, doubts, slopes.T @ target.unestimated @ slopes)


def _check_effects(stage: StageFit, route: Route) -> None:
    """An effect that is one unit's own errs with that unit's score. Any other would be missed."""
    if not isinstance(route.target, LinearTarget):
        return
    problem, objective = route.target.estimate.problem, route.fit.objective
    read = set().union(*(objective.parents(link.variable) for link in stage.links.values()))
    if effects := [p.name for p in objective.parameters_in(problem.pooled) if p.name in read]:
        raise Refusal(
            f"The stage's estimate uses the group effects {quoted(effects)}, so a group's rows "
            "share its error. Pass `design=pmr.Clustered(labels)`, with each row's group."
        )
