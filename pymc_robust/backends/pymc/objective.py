"""A PyMC model as an objective."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from pymc.model import BaseModel
from pytensor.graph import Variable, ancestors

from pymc_robust.backends.pymc.bambi import is_bambi, read_bambi
from pymc_robust.backends.pymc.chain import Chain, Linearised
from pymc_robust.backends.pymc.derivatives import is_discrete
from pymc_robust.backends.pymc.flat import batch_size, batches, filled, flatten, unflatten
from pymc_robust.backends.pymc.graph import Graph
from pymc_robust.backends.pymc.guard import refuse_changed, refuse_curved
from pymc_robust.backends.pymc.inputs import inputs_at
from pymc_robust.backends.pymc.interpreter import Program, State
from pymc_robust.backends.pymc.layout import read_parameters, read_rows
from pymc_robust.backends.pymc.likelihood import check_counts, check_joint_size, pick_data
from pymc_robust.backends.pymc.source import Source
from pymc_robust.model.objective import Objective, stacked_results
from pymc_robust.model.parameters import Names
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.hamiltonian import Density
from pymc_robust.refusal import Refusal, quoted

# Relative. It is 100 times single precision's rounding, in which PyTensor folds some constants.
SCORE_TOLERANCE = 1e-5
_GRAPHS: WeakKeyDictionary[Any, dict[tuple[Any, ...], Graph]] = WeakKeyDictionary()


class PyMCObjective(Objective):
    """A PyMC or Bambi model on its present data.

    The graph work is done once for each model. Making an objective is cheap, so make a new one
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

    stackable = True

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
        key += tuple((name, order.tobytes()) for name, order in source.orders.items())
        graphs = _GRAPHS.setdefault(model, {})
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
        self._verified: set[Chain] = set()
        self._batches: dict[Program, int] = {}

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
        self.derived = [variable.name for variable in model.deterministics]
        self.imputed = [variable.name for variable in graph.imputed]
        self.precision = max(
            float(np.finfo(value.type.dtype).eps)
            for value in graph.values
            if not is_discrete(value)
        )
        self.walls = any(potential not in data for potential in model.potentials)

    def __reduce__(self) -> tuple[Any, ...]:
        # Reading the model again is quicker than sending its programs.
        names = self.graph.data_names
        return PyMCObjective, (self.source, names), {"observed": self.observed, "_bound": {}}

    @property
    def prior_size(self) -> int:
        """How many terms the prior has, one for each entry of each factor."""
        return sum(map(prod, self.prior_shapes))

    @property
    def eta(self) -> float:
        """The learning rate that the model's data terms share."""
        if len(set(self._etas)) > 1:
            raise Refusal(
                f"{quoted(block.name for block in self.rows.blocks)} have different learning "
                f"rates ({', '.join(f'{eta:g}' for eta in self._etas)}), and this needs one."
            )
        return float(self._etas[0])

    @cached_property
    def factors(self) -> Floats:
        """What the model multiplies each term by: η, its sampling weight and its frequency."""
        etas = np.repeat(self._etas, [len(block.present) for block in self.rows.blocks])
        return etas * self.rows.weight * self.rows.frequency

    def dims(self, name: str) -> tuple[str | None, ...]:
        """A variable's dims, or nothing if it has none."""
        return tuple(self.model.named_vars_to_dims.get(name) or ())

    def parents(self, name: str) -> set[str]:
        """The variables that a Deterministic is computed from."""
        return {v.name for v in ancestors([self.model[name]], blockers=self.model.basic_RVs)}

    @property
    def batch_size(self) -> int:
        """How many points to evaluate in one call."""
        return self._batch_size(self.graph.terms)

    def terms(self, theta: Floats) -> tuple[Floats, Any]:
        """The data terms, and the log prior with its Jacobian."""
        program, count, lead = self.graph.terms, len(self.term_shapes), theta.shape[:-1]
        parts = _for(program, theta).finish(self.bind(program), self.split(theta))
        return self._tempered(flatten(parts[:count], lead)), flatten(parts[count:], lead).sum(-1)

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The data terms, without `weights`, and the gradient of their weighted sum."""
        terms, slope = self._gradient(self.graph.data_chain, self.term_shapes, theta, weights)
        return self._tempered(terms), self._tempered(slope)

    def prior_gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The prior's terms, one for each entry of each factor, and their sum's gradient."""
        return self._gradient(self.graph.prior_chain, self.prior_shapes, theta, weights)

    def scores(self, theta: Floats, directions: Floats | None = None) -> Floats:
        """Each data term's derivative (rows) along each direction (columns).

        `directions` has one direction in θ a column. By default they are θ's own axes.
        """
        self._verify(self.graph.data_chain, self.term_shapes, theta)
        return self._tempered(
            self._scores(self.graph.data_chain, self.term_shapes, theta, directions)
        )

    def prior_scores(self, theta: Floats, directions: Floats | None = None) -> Floats:
        """As `scores`, for the prior's terms."""
        self._verify(self.graph.prior_chain, self.prior_shapes, theta)
        return self._scores(self.graph.prior_chain, self.prior_shapes, theta, directions)

    def densities(self, weights: Floats) -> Density:
        """From rows of θ to their log posteriors and gradients, each under its row of weights."""
        from pymc_robust.backends.pymc.batch import densities

        return densities(self, weights)

    def simulated_terms(
        self, theta: Floats, rng: np.random.Generator
    ) -> Callable[[Floats], Floats] | None:
        """The function from one θ to the terms of data sets, simulated at each row."""
        from pymc_robust.backends.pymc.batch import terms_of_data_sets

        if any(block.kind != "density" for block in self.rows.blocks):
            return None
        try:
            return terms_of_data_sets(self, [self.simulate(point, rng) for point in theta])
        except NotImplementedError:
            return None

    def shifted(self, shifts: Floats) -> Self:
        """The same model with each term's continuous observation moved by its own amount."""
        moved = {}
        for variable, where in zip(self.graph.data, self.rows.slices, strict=True):
            old = self.observed.get(variable.name, np.zeros(0, int))
            if old.dtype.kind == "f" and old.size == len(shifts[where]):
                moved[variable.name] = old + shifts[where].reshape(old.shape)
        return self.with_observed(moved)

    def outcome_totals(self) -> Floats:
        """For each term, the sum of its observed values, or 0 if it has none of its own."""
        found = np.zeros(len(self.rows))
        for variable, where in zip(self.graph.data, self.rows.slices, strict=True):
            old, count = self.observed.get(variable.name, np.zeros(0)), len(found[where])
            found[where] = (
                old.reshape(count, -1).sum(axis=1) if old.size % count == 0 < old.size else 0
            )
        return found

    def likelihood_inputs(self, theta: Floats, most: int) -> dict[str, Floats]:
        """At each row of θ, up to `most` entries of what each distribution of the data is given."""
        values, observed = self.split(theta), list(self.observed.values())
        return inputs_at(self.graph, observed, values, most)

    def with_observed(self, observed: Mapping[str, Any]) -> Self:
        """The same objective on other observed values of the same shapes."""
        other = object.__new__(type(self))  # `copy` would use `__reduce__`, and read the model.
        vars(other).update(vars(self), observed={**self.observed, **observed}, _bound={})
        return other

    def unconstrain(self, draws: Mapping[str, np.ndarray]) -> Floats:
        """θ for each draw, from each parameter's draws along a first axis."""
        arrays = [draws[parameter.name] for parameter in self.parameters]
        theta = np.empty((len(arrays[0]), self.size))
        program = self.graph.unconstrain
        state = self.bind(program)
        size = batch_size(program.widest(state, 2, [array[0, ...] for array in arrays]))
        for i in batches(len(theta), size):
            values = program.stacked(2).finish(state, [array[i] for array in arrays])
            theta[i] = flatten(values, (len(theta[i]),))
        return theta

    def constrain(
        self,
        theta: Floats,
        names: Sequence[str] | None = None,
        imputed: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """The parameters, or any named variables, on the user's scale for each row of `theta`.

        Variables that use imputed observations need those, by name, in `imputed`.
        """
        variables = self.graph.free if names is None else [self.model[name] for name in names]
        program = self.graph.expressions(variables)
        fills = [(imputed or {}).get(rv.name) for rv in self.graph.imputed]
        results: dict[str, np.ndarray] = {}
        for i in batches(len(theta), self._batch_size(program)):
            given = [None if fill is None else fill[i] for fill in fills]
            stacked = program.stacked(2, 3)
            state = stacked.advance(self.bind(program), 2, self.split(theta[i]))
            for variable, value in zip(variables, stacked.finish(state, given), strict=True):
                if variable.name not in results:
                    shape = (len(theta), *value.shape[1:])
                    results[variable.name] = np.empty(shape, variable.type.dtype)
                results[variable.name][i] = value
        return results

    def simulate(
        self, theta: Floats, rng: np.random.Generator, variables: Sequence[Variable] | None = None
    ) -> dict[str, np.ndarray]:
        """Draw new values given θ; by default, of the observed variables that count as data.

        Raises NotImplementedError if one of them has no way to draw.
        """
        if variables is None:
            variables = self._observed_data()
        program, generators = self.graph.simulator(variables)
        values = program.finish(self.state_at(program, theta), rng.spawn(generators))
        return {variable.name: value for variable, value in zip(variables, values, strict=True)}

    def replicate(self, theta: Floats, rng: np.random.Generator) -> Self:
        """The same objective on data that are simulated from the model at θ."""
        return self.with_observed(self.simulate(theta, rng))

    def impute(self, theta: Floats, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The missing observations, drawn for each row of `theta`."""
        draws = [self.simulate(point, rng, self.graph.imputed) for point in theta if self.imputed]
        return {name: np.array([draw[name] for draw in draws]) for name in self.imputed}

    def simulates_quickly(self) -> bool:
        """Whether new data can be drawn, and with no compiler."""
        try:
            if self.graph.simulator(self._observed_data())[0].needs_compiler:
                return False
            self.simulate(self.start, np.random.default_rng(0))
        except (NotImplementedError, ValueError):  # NumPy's refusal of a draw's parameters.
            return False
        return True

    def _observed_data(self) -> list[Variable]:
        if potentials := [v.name for v in self.graph.data if v not in self.graph.observed]:
            raise NotImplementedError(f"The Potential {quoted(potentials)} cannot be simulated.")
        if deaf := self.graph.precomputed:
            raise NotImplementedError(f"The terms of {quoted(deaf)} cannot take simulated data.")
        return self.graph.data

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
        return _for(program, theta).advance(self.bind(program), 2, self.split(theta))

    def split(self, theta: Floats) -> list[np.ndarray]:
        """Each parameter's unconstrained value, from one θ or from each row."""
        parts = zip(self._parts(theta), self.parameters, strict=True)
        return [np.rint(part).astype(np.int64) if p.discrete else part for part, p in parts]

    def _parts(self, theta: Floats) -> list[Floats]:
        return [
            theta[..., p.where].reshape(theta.shape[:-1] + p.value_shape) for p in self.parameters
        ]

    def _linearised(self, chain: Chain, theta: Floats) -> Linearised:
        return chain.at(self.bind(self.graph.terms), self.split(theta), theta.ndim == 2)

    def _gradient(
        self, chain: Chain, shapes: list[tuple[int, ...]], theta: Floats, weights: Floats | None
    ) -> tuple[Floats, Floats]:
        if theta.ndim == 2 and not chain.stackable:
            return stacked_results([self._gradient(chain, shapes, at, weights) for at in theta])
        found, slopes = self._linearised(chain, theta), np.zeros(np.atleast_2d(theta).shape)
        parts = [1.0] * len(shapes) if weights is None else unflatten(weights, shapes)
        parts = [filled(x, (len(slopes), *s)) for x, s in zip(parts, shapes, strict=True)]
        for p, slope in zip(self.parameters, found.pull(parts), strict=True):
            if slope is not None:
                slopes[:, p.where] = slope.reshape(len(slopes), p.size)
        return flatten(found.outputs, theta.shape[:-1]), slopes.reshape(theta.shape)

    def _tempered(self, values: Floats) -> Floats:
        """Multiply a new array by the learning rate that the model itself lacks."""
        if self.source.tempering != 1:
            values *= self.source.tempering
        return values

    def _batch_size(self, program: Program) -> int:
        if program not in self._batches:
            widest = program.widest(self.bind(program), 2, self.split(self.start))
            self._batches[program] = batch_size(widest)
        return self._batches[program]

    def _verify(self, chain: Chain, shapes: list[tuple[int, ...]], theta: Floats) -> None:
        """On first use, refuse scores that do not add up to the gradient, variable by variable."""
        if chain in self._verified:
            return
        self._verified.add(chain)
        theta = np.atleast_2d(theta)[0]
        rng, count = np.random.default_rng(0), sum(map(prod, shapes))
        # Uneven weights also catch a score that was given to the wrong term.
        weights, steps = rng.uniform(1, 2, count), rng.uniform(1, 2, self.size)
        total = self._gradient(chain, shapes, theta, weights)[1] * steps
        owned = np.zeros((self.size, len(self.parameters)))
        for column, parameter in enumerate(self.parameters):
            owned[parameter.where, column] = 1
        parts = weights[:, None] * self._scores(chain, shapes, theta, steps[:, None] * owned)
        found, sizes = parts.sum(axis=0), np.abs(parts).sum(axis=0)
        wanted = np.array([total[parameter.where].sum() for parameter in self.parameters])
        # The largest variable's share allows for scores that cancel to rounding error.
        allowed = SCORE_TOLERANCE * (sizes + SCORE_TOLERANCE * (sizes.max() + count))
        with np.errstate(invalid="ignore"):
            wrong = np.flatnonzero(np.abs(found - wanted) > allowed)
        if len(wrong):
            raise Refusal(
                f"The scores of {quoted(self.parameters[i].name for i in wrong)} do not add up to "
                f"the gradient ({found[wrong[0]]:.4g} against {wanted[wrong[0]]:.4g}), so no "
                "sandwich can be trusted. An operation in the model has a wrong derivative. If it "
                "is not one of your own, please report this with the model."
            )

    def _scores(
        self, chain: Chain, shapes: list[tuple[int, ...]], theta: Floats, directions: Floats | None
    ) -> Floats:
        directions = np.eye(self.size) if directions is None else directions
        if theta.ndim == 2:
            directions = np.broadcast_to(directions, (len(theta), *directions.shape[-2:]))
            if not chain.stackable:
                return np.array(list(map(partial(self._scores, chain, shapes), theta, directions)))
        columns, found = np.moveaxis(directions, -1, 0), self._linearised(chain, theta)
        scores = np.empty((*columns.shape[:-1], sum(map(prod, shapes))))
        # At one θ, several directions go through together. At several, one direction does.
        for i in batches(len(columns), self.batch_size) if theta.ndim == 1 else range(len(columns)):
            parts = found.push([x if x.any() else None for x in self._parts(columns[i])])
            out = scores[i]
            parts = [
                np.zeros((1, *s)) if x is None else x for x, s in zip(parts, shapes, strict=True)
            ]
            flatten(parts, out.shape[:1], out)
        return np.moveaxis(scores, 0, -1)


def read_source(model: Any, attrs: Mapping[Any, Any] | None = None) -> Source:
    """Read a PyMC or Bambi model, or that of the `with` block. `attrs` are its posterior's."""
    if model is None:
        model = BaseModel.get_context(error_if_none=False)
        if model is None:
            raise TypeError("No model: call this inside `with model:`, or pass `model=`.")
    if isinstance(model, Source):
        return model
    if isinstance(model, BaseModel):
        return Source(model)
    if is_bambi(model):
        return read_bambi(model, attrs or {})
    raise TypeError(f"`model` must be a PyMC or Bambi model, but got {type(model).__name__}.")


def _for(program: Program, theta: Floats) -> Program:
    """The form of a program that takes one θ, or rows of θ."""
    return program if theta.ndim == 1 else program.stacked(2)
