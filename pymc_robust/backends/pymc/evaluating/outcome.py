"""One observed variable's distribution on the fitted rows, or on new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Constant, Variable, ancestors, clone_replace, graph_inputs
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pymc_robust.backends.pymc.editing.pointwise import is_split
from pymc_robust.backends.pymc.editing.scaled import base_of
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.derivatives import is_discrete
from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.backends.pymc.reading.differentiable import prepared
from pymc_robust.designs.rows import Block
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, quoted

INSTEAD = "Use `pm.sample_posterior_predictive` on the result of `pmr.adjust`."


@dataclass(frozen=True)
class NewRows:
    """What differs from the fitted rows.

    Attributes
    ----------
    count
        How many rows there are.
    containers
        New values of `pm.Data`.
    drawn
        For some of the model's expressions, their new values at each draw.
    """

    count: int
    containers: Mapping[Variable, np.ndarray] = field(default_factory=dict)
    drawn: Mapping[Variable, np.ndarray] = field(default_factory=dict)


def distribution(objective: PyMCObjective, block: Block) -> Variable:
    """A block's distribution without its weights, refused unless it has one value a row."""
    variable = objective.model[block.name]
    if variable not in objective.graph.observed or block.kind != "density":
        why = "has missing values. Drop those rows before fitting"
        if variable in objective.graph.data:
            why = "is a Potential, a loss or a downweighted density, so it has no distribution"
        raise Refusal(f"`{block.name}` cannot be predicted: it {why}.")
    dist = base_of(variable)[0]
    if block.event_shape or block.linked or is_split(dist):
        raise Refusal(f"`{block.name}` is a vector or a series, not one value a row. {INSTEAD}")
    if isinstance(dist.owner.op, CategoricalRV):
        raise Refusal(
            f"`{block.name}` is categorical. Its values have no order or no distances, so it has "
            f"no residuals, and its probabilities are all that there is to predict. {INSTEAD}"
        )
    return dist


def read_by_rows(objective: PyMCObjective, block: Block, given: Any = ()) -> list[Variable]:
    """What the distribution reads that has one entry a row, short of the `given` expressions."""
    dist, count = distribution(objective, block), block.shape[0]
    shapes = [v for v in ancestors([dist]) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    stops = [
        *objective.graph.free,
        *given,
        *(rv for rv in objective.graph.observed if rv.name != block.name),
    ]
    sizes = {objective.model[p.name]: p.shape for p in objective.parameters}
    sizes |= {v: np.shape(v.get_value(borrow=True)) for v in objective.model.data_vars}
    sizes |= {rv: objective.observed[rv.name].shape for rv in objective.graph.observed}
    return [
        v
        for v in ancestors(dist.owner.inputs, blockers=[*stops, *objective.graph.imputed, *shapes])
        if v in objective.graph.imputed
        or count in (np.shape(v.data) if isinstance(v, Constant) else sizes.get(v, ()))
    ]


class RowDistribution:
    """Draws of each row, and its log density, at any of the draws `theta`.

    Attributes
    ----------
    shape
        That of the rows. Values are flat.
    discrete, binary
        Whether the values are whole numbers, and whether they are 0 or 1.
    """

    def __init__(
        self, objective: PyMCObjective, block: Block, theta: Floats, rows: NewRows | None = None
    ) -> None:
        graph, dist = objective.graph, distribution(objective, block)
        self.objective, self.theta, self.name = objective, theta, block.name
        self.rows = rows = rows or NewRows(block.shape[0])
        self.shape, self.discrete = (rows.count, *block.shape[1:]), is_discrete(dist)
        self.binary = isinstance(dist.owner.op, BernoulliRV)
        if graph.imputed:
            raise Refusal(
                f"{quoted(objective.imputed)} is imputed, and new rows have no such draws."
            )
        given = [*graph.free, *(rv for rv in graph.observed if rv.name != block.name)]
        # A `CustomDist` is resized from the model's own variables, so that must come first.
        dist = dist if rows.drawn else change_dist_size(dist, self.shape)
        dist, *drawn = graph.lower(graph.by_value([dist, *rows.drawn], given))
        blanks = {v: v.type.clone(shape=(None,) * v.ndim)() for v in drawn}
        dist = clone_replace(dist, blanks, rebuild_strict=False)
        dist = change_dist_size(dist, self.shape) if rows.drawn else dist
        value = pt.tensor(dtype=dist.dtype, shape=(None,) * len(self.shape))
        generators = [v for v in graph_inputs([dist]) if isinstance(v.type, RandomType)]
        self._programs = [
            Program([*graph.stages, [*blanks.values(), *generators]], [dist]),
            Program([*graph.stages, [*blanks.values(), value]], prepared([pm.logp(dist, value)])),
        ]
        self._generators = len(generators)
        self._dtype = dist.dtype
        observed = list(objective.observed.values())
        self._states = [
            own.advance(own.start(rows.containers), 1, observed) for own in self._programs
        ]

    def simulated(self, rng: np.random.Generator) -> Floats:
        """One row for each of `theta`."""
        found = np.empty((len(self.theta), np.prod(self.shape)))
        try:
            for draw, row in enumerate(found):
                row[:] = self._evaluate(0, draw, rng.spawn(self._generators))
        except NotImplementedError:
            raise Refusal(
                f"`{self.name}` cannot be drawn. Give it a `random` or a `dist`."
            ) from None
        return found

    def logp(self, draw: int, values: Floats) -> Floats:
        """Each row's log density of its own value."""
        return self._evaluate(1, draw, [values.reshape(self.shape).astype(self._dtype)])

    def _evaluate(self, which: int, draw: int, last: list[Any]) -> Floats:
        program = self._programs[which]
        try:
            state = program.advance(self._states[which], 2, self.objective.split(self.theta[draw]))
            [found] = program.finish(state, [*(x[draw] for x in self.rows.drawn.values()), *last])
            return np.broadcast_to(found, self.shape).ravel()
        except (ValueError, IndexError, AssertionError) as error:
            raise Refusal(
                f"`{self.name}` cannot be evaluated on the new data: {error}. Check that their "
                "shapes agree, and that each index names a group of the fit."
            ) from error
