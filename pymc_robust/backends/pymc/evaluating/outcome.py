"""One observed variable's distribution on the fitted rows, or on new ones."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import MvStudentTRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import Ordered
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
from pymc_robust.backends.pymc.reading.likelihood import find_inputs
from pymc_robust.designs.rows import Block
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Bools, Floats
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
    observed
        The rows' outcomes, if they are known.
    new_groups, in_new_group
        How many of their groups the fit lacks, and which rows are in any of those.
    """

    count: int
    containers: Mapping[Variable, np.ndarray] = field(default_factory=dict)
    drawn: Mapping[Variable, np.ndarray] = field(default_factory=dict)
    observed: np.ndarray | None = None
    new_groups: int = 0
    in_new_group: Bools | bool = False


def distribution(objective: PyMCObjective, block: Block) -> Variable:
    """A block's distribution without its weights, refused unless its rows can be predicted."""
    variable = objective.model[block.name]
    if variable not in objective.graph.observed or block.kind != "density":
        why = "has missing values. Drop those rows before fitting"
        if variable in objective.graph.data:
            why = "is a Potential, a loss or a downweighted density, so it has no distribution"
        raise Refusal(f"`{block.name}` cannot be predicted: it {why}.")
    dist = base_of(variable)[0]
    if block.name in objective.graph.precomputed or (is_split(dist) and not block.joint):
        raise Refusal(
            f"`{block.name}` is a series with dynamics of its own, as a state-space model is. Its "
            "forecast feeds each step's noise into the next, and only the model knows how. For "
            "paths that cover, write its mean as a regression, and pass `design=pmr.Serial(time)`."
        )
    if block.event_shape or block.linked or isinstance(dist.owner.op, MvStudentTRV):
        raise Refusal(f"`{block.name}` is a vector, not one value a row. {INSTEAD}")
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
        self._categorical = isinstance(dist.owner.op, CategoricalRV)
        if graph.imputed:
            raise Refusal(
                f"{quoted(objective.imputed)} is imputed, and new rows have no such draws."
            )
        given = [*graph.free, *(rv for rv in graph.observed if rv.name != block.name)]
        # A `CustomDist` is resized from the model's own variables, so that must come first.
        inputs, first = find_inputs([dist], graph.free, graph.observed), {*rows.drawn} <= {*given}
        dist = change_dist_size(dist, self.shape) if first else dist
        lowered = graph.lower(graph.by_value([*rows.drawn, dist, *inputs], given))
        blanks = {v: v.type.clone(shape=(None,) * v.ndim)() for v in lowered[: len(rows.drawn)]}
        dist, *lowered = clone_replace(lowered[len(blanks) :], blanks, rebuild_strict=False)
        dist = dist if first else change_dist_size(dist, self.shape)
        self._dist, self._inputs, self._blanks = dist, lowered, [*blanks.values()]
        self._generators = [v for v in graph_inputs([dist]) if isinstance(v.type, RandomType)]

    def draws(self, rng: np.random.Generator) -> Iterator[tuple[Floats, list[Floats]]]:
        """For each of `theta`: a draw of the rows, and what their distribution was given."""
        try:
            for draw in range(len(self.theta)):
                values, *inputs = self._drawn(draw, rng)
                yield self._flat(values), inputs
        except NotImplementedError:
            raise Refusal(
                f"`{self.name}` cannot be drawn. Give it a `random` or a `dist`."
            ) from None

    def logp(self, draw: int, values: Floats) -> Floats:
        """Each row's log density of its own value."""
        shaped = values.reshape(self.shape).astype(self._dist.dtype)
        return self._flat(*self._evaluate(*self._density, draw, [shaped]))

    def check_order(self) -> None:
        """Refuse categories that have no order.

        They have one if the model has ordered cutpoints, or the rows' CDFs differ and never cross.
        """
        transforms = self.objective.graph.transforms.values()
        if not self._categorical or any(isinstance(own, Ordered) for own in transforms):
            return
        chances = self._drawn(0, np.random.default_rng(0))[1]
        cdfs = chances.reshape(-1, chances.shape[-1]).cumsum(axis=1)
        steps = np.diff(cdfs[np.argsort(cdfs.sum(axis=1))], axis=0)
        if not steps.any() or steps.min() < -SINGLE_ROUNDING:
            raise Refusal(
                f"`{self.name}` is categorical. Its values have no order, so it has no residuals, "
                f"and its probabilities are all that there is to predict. {INSTEAD}"
            )

    @cached_property
    def _sampler(self) -> tuple[Program, list]:
        return self._bound(self._generators, [self._dist, *self._inputs])

    @cached_property
    def _density(self) -> tuple[Program, list]:
        value = pt.tensor(dtype=self._dist.dtype, shape=(None,) * len(self.shape))
        return self._bound([value], prepared([pm.logp(self._dist, value)]))

    def _bound(self, last: list[Variable], outputs: list[Variable]) -> tuple[Program, list]:
        program = Program([*self.objective.graph.stages, [*self._blanks, *last]], outputs)
        with self._on_new_data():
            start = program.start(self.rows.containers)
            return program, program.advance(start, 1, list(self.objective.observed.values()))

    def _drawn(self, draw: int, rng: np.random.Generator) -> list[Floats]:
        return self._evaluate(*self._sampler, draw, rng.spawn(len(self._generators)))

    def _flat(self, values: Floats) -> Floats:
        with self._on_new_data():
            return np.broadcast_to(values, self.shape).ravel()

    def _evaluate(self, program: Program, state: list, draw: int, last: list[Any]) -> list[Floats]:
        with self._on_new_data():
            state = program.advance(state, 2, self.objective.split(self.theta[draw]))
            return program.finish(state, [*(x[draw] for x in self.rows.drawn.values()), *last])

    @contextmanager
    def _on_new_data(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, IndexError, AssertionError) as error:
            raise Refusal(
                f"`{self.name}` cannot be evaluated on the new data: {error}. Check that their "
                "shapes agree. A new group needs pooled effects, and any predictor of groups must "
                "be given for each row."
            ) from error
