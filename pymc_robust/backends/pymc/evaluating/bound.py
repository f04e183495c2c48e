"""A model's graph bound to its present data, with the layout of θ and of the terms."""

from collections.abc import Mapping
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pymc.model import BaseModel

from pymc_robust.backends.pymc.editing.guard import refuse_changed, refuse_curved
from pymc_robust.backends.pymc.interpreting.derivatives import is_discrete
from pymc_robust.backends.pymc.interpreting.flat import flatten
from pymc_robust.backends.pymc.interpreting.program import Program, State
from pymc_robust.backends.pymc.reading.bambi import is_bambi, read_bambi
from pymc_robust.backends.pymc.reading.graph import Graph
from pymc_robust.backends.pymc.reading.layout import read_parameters, read_rows
from pymc_robust.backends.pymc.reading.likelihood import check_counts, check_joint_size, pick_data
from pymc_robust.backends.pymc.reading.source import Source
from pymc_robust.designs.rows import Rows
from pymc_robust.model.parameters import Names, Parameter
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, quoted

_GRAPHS: WeakKeyDictionary[Any, dict[tuple[Any, ...], Graph]] = WeakKeyDictionary()


class BoundModel:
    """A PyMC or Bambi model on its present data.

    The graph work is done once for each model. Binding is cheap, so bind again
    after `pm.set_data`.

    Parameters
    ----------
    model
        A PyMC or Bambi model. By default, that of the `with` block.
    likelihood
        The variables that count as data. By default, the observed ones.
    curved
        Whether to accept a model from `curvature`. By default it is refused, as already corrected.

    Attributes
    ----------
    start : ndarray
        PyMC's initial point, as θ.
    observed : dict
        The observed values, by PyMC's names.
    """

    parameters: list[Parameter]
    rows: Rows

    def __init__(
        self, model: Any = None, likelihood: Names = None, *, curved: bool = False
    ) -> None:
        self.source = source = read_source(model)
        self.model = model = source.model
        if not curved:
            refuse_curved(model)
            refuse_changed(model)
        data = pick_data(model, self.source.likelihood if likelihood is None else likelihood)
        check_counts(model, data)
        check_joint_size(model, data)
        # A variable added since the last call changes the key.
        key = (*data, None, *model.basic_RVs, *model.potentials, *self.source.offsets)
        key += (*model.value_vars, source.absent)
        # A graph that conditions rows in one fit's way is of no use to another fit.
        graphs = {} if source.orders else _GRAPHS.setdefault(model, {})
        if key not in graphs:
            graphs[key] = Graph(model, data, source.offsets, source.orders, source.absent)
        self.graph = graph = graphs[key]
        if not source.discrete and (whole := [rv.name for rv in graph.free if is_discrete(rv)]):
            raise Refusal(
                f"{quoted(whole)} is discrete, and this method needs its gradient. Use "
                "`pmr.adjust`, or sum it out of the model, with `pm.Mixture` for example."
            )
        self._started: dict[Program, State] = {}
        self._bound: dict[Program, State] = {}

        observed = graph.observations.finish(graph.observations.start())
        self.observed = {rv.name: v for rv, v in zip(graph.observed, observed, strict=True)}
        initial = graph.initial_point(model.rvs_to_initial_values)
        values = initial.finish(initial.start())
        self.start = flatten(values)
        natural = graph.expressions(graph.free)
        state = natural.advance(self.bind(natural), 2, values)
        entries = natural.finish(state, [None] * len(graph.imputed))
        self.parameters = read_parameters(model, graph, values, entries)
        try:
            shapes = [np.shape(t) for t in graph.terms.finish(self.bind(graph.terms), values)]
        except (ValueError, IndexError, AssertionError) as error:
            raise Refusal(
                f"The model cannot be evaluated on its present data: {error}. If `pm.set_data` "
                "changed them for prediction, set them back. If a simulator gave them, check that "
                "their lengths agree with one another and with the model's dims."
            ) from error
        self.term_shapes, self.prior_shapes = shapes[: len(data)], shapes[len(data) :]
        self.rows, self._etas = read_rows(self.source, graph, self.term_shapes)

    @property
    def prior_size(self) -> int:
        """How many terms the prior has, one for each entry of each factor."""
        return sum(map(prod, self.prior_shapes))

    def bind(self, program: Program) -> State:
        """A program's state on the present data."""
        if program not in self._bound:
            if program not in self._started:
                self._started[program] = program.start()
            observed = list(self.observed.values())
            self._bound[program] = program.advance(self._started[program], 1, observed)
        return self._bound[program]

    def state_at(self, program: Program, theta: Floats) -> State:
        """A program's state on the present data, at one θ or at each row."""
        return for_points(program, theta).advance(self.bind(program), 2, self.split(theta))

    def split(self, theta: Floats) -> list[np.ndarray]:
        """Each parameter's unconstrained value, from one θ or from each row."""
        parts = zip(self._parts(theta), self.parameters, strict=True)
        return [np.rint(part).astype(np.int64) if p.discrete else part for part, p in parts]

    def _parts(self, theta: Floats) -> list[Floats]:
        return [
            theta[..., p.where].reshape(theta.shape[:-1] + p.value_shape) for p in self.parameters
        ]


def read_source(model: Any, attrs: Mapping[Any, Any] | None = None) -> Source:
    """Read a PyMC or Bambi model, or that of the `with` block. `attrs` are its posterior's."""
    if model is None:
        model = BaseModel.get_context(error_if_none=False)
        if model is None:
            raise TypeError("No model: call this inside `with model:`, or pass `model=`.")
    if isinstance(model, Source):
        return model
    if is_bambi(model):
        return read_bambi(model, attrs or {})
    for own in (model, getattr(model, "model", None)):
        if isinstance(own, BaseModel):
            return Source(own)
    raise TypeError(
        "`model` must be a PyMC or Bambi model, or hold a built PyMC model as its `.model`, but "
        f"got {type(model).__name__}."
    )


def for_points(program: Program, theta: Floats) -> Program:
    """The form of a program that takes one θ, or rows of θ."""
    return program if theta.ndim == 1 else program.stacked(2)
