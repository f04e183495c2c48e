"""Effects for groups that the fit lacks, drawn from the effects' own distribution."""

from collections.abc import Collection

import numpy as np
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable, ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.refusal import Refusal, quoted


def redrawn(
    objective: PyMCObjective,
    variable: Variable,
    theta: Floats,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """For each row of θ, `count` new draws of a variable given its hyperparameters."""
    graph = objective.graph
    draws = change_dist_size(variable.owner.clone().outputs[variable.index], count, expand=True)
    outputs = graph.lower(graph.by_value([draws], graph.free))
    generators = [v for v in graph_inputs(outputs) if isinstance(v.type, RandomType)]
    program = Program([*graph.stages, generators], outputs)
    state = program.advance(program.start(), 1, list(objective.observed.values()))
    states = (program.advance(state, 2, objective.split(point)) for point in theta)
    return np.array([program.finish(own, rng.spawn(len(generators)))[0] for own in states])


def with_new_groups(
    fit: Fit[PyMCObjective],
    dist: Variable,
    index: Variable,
    codes: Ints,
    theta: Floats,
    rng: np.random.Generator,
) -> tuple[Ints, dict[Variable, Floats], Bools]:
    """An `index`'s new codes, the effects extended to serve them, and which codes are new."""
    objective, least = fit.objective, int(index.get_value().max()) + 1
    if not (new := codes >= least).any():
        return codes, {}, new
    indexed = [
        node.inputs[0]
        for node in {v.owner for v in ancestors([dist]) if v.owner}
        if isinstance(node.op, AdvancedSubtensor) and index in ancestors(node.inputs[1:])
    ]
    behind = {v.name for v in ancestors(indexed, blockers=objective.graph.free)}
    effects = [p for p in objective.parameters if p.name in behind and max((0, *p.shape)) >= least]
    groups = min((size for p in effects for size in p.shape if size >= least), default=np.inf)
    if not (new := codes >= groups).any():
        return codes, {}, new
    labels, numbers = np.unique(codes[new], return_inverse=True)
    drawn, natural = {}, objective.constrain(theta)
    for p in effects:
        if p.shape.count(groups) != 1 or not fit.structure.pooling([p]).any():
            raise Refusal(
                f"The new `{index.name}` has {quoted(labels)}, but each code must name a group of "
                f"the fit: `{p.name}` is not pooled along one axis, so it has no distribution for "
                "a new one."
            )
        variable, axis = objective.model[p.name], p.shape.index(groups) + 1
        _check_exchangeable(objective, variable, int(groups))
        fresh = redrawn(objective, variable, theta, -(-len(labels) // int(groups)), rng)
        drawn[variable] = np.concatenate([natural[p.name], *fresh.swapaxes(0, 1)], axis)
    codes = codes.copy()
    codes[new] = groups + numbers
    return codes, drawn, new


def _check_exchangeable(objective: PyMCObjective, variable: Variable, groups: int) -> None:
    """Refuse a prior that differs from group to group, as with a predictor or nested groups."""
    graph = objective.graph
    given: Collection[Variable] = variable.owner.op.dist_params(variable.owner)
    program = Program(graph.stages, graph.lower(graph.by_value(list(given), graph.free)))
    point = objective.start + np.random.default_rng(0).normal(size=objective.size)
    for values in program.finish(objective.bind(program), objective.split(point)):
        for axis in np.flatnonzero(np.array(np.shape(values)) == groups):
            if np.ptp(values, axis=int(axis)).any():
                raise Refusal(
                    f"The prior of `{variable.name}` differs between groups, so it says nothing "
                    "of a new group. Move the groups' predictors, and any outer groups' effects, "
                    "into the rows' mean, each indexed by its own `pm.Data`."
                )
