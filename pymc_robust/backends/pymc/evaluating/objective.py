"""A PyMC model as an objective."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import compress
from math import prod
from typing import Any, Self

import cloudpickle
import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors

from pymc_robust.backends.pymc.evaluating.bound import BoundModel, for_points
from pymc_robust.backends.pymc.evaluating.compiled import compiled_density
from pymc_robust.backends.pymc.interpreting.derivatives import is_discrete
from pymc_robust.backends.pymc.interpreting.flat import batch_size, flatten, unflatten
from pymc_robust.backends.pymc.interpreting.program import Program, State
from pymc_robust.model.objective import Objective, stacked_results
from pymc_robust.model.parameters import Names
from pymc_robust.numerics.arrays import Floats, Ints, batches
from pymc_robust.numerics.draws import spread_over
from pymc_robust.numerics.hamiltonian import Density
from pymc_robust.refusal import Refusal, quoted

# Relative. It is 100 times single precision's rounding, in which PyTensor folds some constants.
SCORE_TOLERANCE = 1e-5
# Up to this many terms, a refit takes less time than the compiler would need to start.
MOST_INTERPRETED_TERMS = 5000


class PyMCObjective(BoundModel, Objective):
    """A PyMC or Bambi model's terms and their derivatives. `BoundModel` has the arguments."""

    stackable = True

    def __init__(
        self, model: Any = None, likelihood: Names = None, *, curved: bool = False
    ) -> None:
        super().__init__(model, likelihood, curved=curved)
        self._verified: set[Program] = set()
        self._batches: dict[Program, int] = {}
        self.derived = [variable.name for variable in self.model.deterministics]
        self.imputed = [variable.name for variable in self.graph.imputed]
        self.formula = self.source.formula
        shared = (v for v in self.model.data_vars if isinstance(v, SharedVariable))
        self.changeable = [str(v.name) for v in shared if not is_discrete(v)]
        types = [value.type.dtype for value in self.graph.values if not is_discrete(value)]
        self.precision = max(float(np.finfo(dtype).eps) for dtype in types)
        self.hard_constraints = any(
            potential not in self.graph.data for potential in self.model.potentials
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Reading the model again is quicker than sending its programs.
        names = self.graph.data_names
        return PyMCObjective, (self.source, names), {"observed": self.observed, "_bound": {}}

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
        parts = for_points(program, theta).finish(self.bind(program), self.split(theta))
        return self._tempered(flatten(parts[:count], lead)), flatten(parts[count:], lead).sum(-1)

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The data terms, without `weights`, and the gradient of their weighted sum."""
        terms, slope = self._gradient(self.graph.data_gradient, self.term_shapes, theta, weights)
        return self._tempered(terms), self._tempered(slope)

    def prior_gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The prior's terms, one for each entry of each factor, and their sum's gradient."""
        return self._gradient(self.graph.prior_gradient, self.prior_shapes, theta, weights)

    def scores(self, theta: Floats, directions: Floats | None = None) -> Floats:
        """Each data term's derivative (rows) along each direction (columns).

        `directions` has one direction in θ a column. By default they are θ's own axes.
        """
        graph = self.graph
        self._verify(graph.data_scores, graph.data_gradient, self.term_shapes, theta)
        return self._tempered(self._scores(graph.data_scores, len(self.rows), theta, directions))

    def prior_scores(self, theta: Floats, directions: Floats | None = None) -> Floats:
        """As `scores`, for the prior's terms."""
        graph = self.graph
        self._verify(graph.prior_scores, graph.prior_gradient, self.prior_shapes, theta)
        return self._scores(graph.prior_scores, self.prior_size, theta, directions)

    def densities(self, weights: Floats) -> Density:
        """From rows of θ to their log posteriors and gradients, each under its row of weights."""
        if self.interprets_density:
            return partial(self.interpreted_density, weights=weights)
        compiled = [compiled_density(self, own) for own in weights]
        return lambda theta: stacked_results([f(at) for f, at in zip(compiled, theta, strict=True)])

    @property
    def interprets_density(self) -> bool:
        """Whether `densities` needs no compiler. Then one row of weights may serve every point."""
        return self.rows.work <= MOST_INTERPRETED_TERMS and not self.graph.density.needs_compiler

    def interpreted_density(self, theta: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The log posterior and its gradient at each θ. `weights` has one row, or one for each."""
        program = self.graph.density
        weights = np.broadcast_to(self.source.tempering * weights, (len(theta), len(self.rows)))
        values, gradients = np.empty(len(theta)), np.empty(theta.shape)
        for i in batches(len(theta), self.batch_size):
            parts = unflatten(weights[i], self.term_shapes)
            state = program.stacked(2, 3).advance(self.bind(program), 2, self.split(theta[i]))
            values[i], *slopes = program.stacked(2, 3).finish(state, parts)
            flatten(slopes, values[i].shape, gradients[i])
        return values, gradients

    def simulated_terms(
        self, theta: Floats, rng: np.random.Generator
    ) -> Callable[[Floats], Floats] | None:
        """The function from θ, or rows of θ, to the terms of data sets simulated at each row."""
        if any(block.kind != "density" for block in self.rows.blocks):
            return None
        try:
            data = [self.observed | self.simulate(point, rng) for point in theta]
        except NotImplementedError:
            return None
        stacks = [np.array([own[name] for own in data]) for name in self.observed]
        count, sets = len(self.term_shapes), len(data)

        @cache
        def prepared(points: int) -> tuple[Program, State]:
            # One point's own work serves all the sets. Several points are paired with each set.
            program = self.graph.terms.stacked(1, 2) if points > 1 else self.graph.terms.stacked(1)
            tiled = [np.concatenate([own] * points) for own in stacks]
            return program, program.advance(program.start(), 1, tiled)

        def together(at: Floats) -> Floats:
            program, state = prepared(len(at))
            paired = np.repeat(at, sets, axis=0) if len(at) > 1 else at[0]
            return flatten(program.finish(state, self.split(paired))[:count], (len(at) * sets,))

        def terms(at: Floats) -> Floats:
            rows = np.atleast_2d(at)
            found = [together(rows[i]) for i in batches(len(rows), self.batch_size // sets)]
            return self._tempered(np.vstack(found)).reshape(*at.shape[:-1], sets, -1)

        return terms

    def shifted(self, shifts: Floats) -> Self:
        """The same model with each term's continuous observation moved by its own amount."""
        moved = {}
        for variable, where in zip(self.graph.data, self.rows.slices, strict=True):
            old = self.observed.get(variable.name, np.zeros(0, int))
            if old.dtype.kind == "f" and old.size == len(shifts[where]):
                moved[variable.name] = old + shifts[where].reshape(old.shape)
        return self.with_observed(moved)

    def with_data(self, values: Mapping[str, np.ndarray]) -> "PyMCObjective":
        """The same model on other values of its `pm.Data`. It holds until the next call."""
        pm.set_data(dict(values), self.detached.model)
        return PyMCObjective(self.detached.source, self.graph.data_names)

    @cached_property
    def detached(self) -> "PyMCObjective":
        """The objective of a private copy of the model, whose data can be changed."""
        return cloudpickle.loads(cloudpickle.dumps(self))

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
        names, program = np.array([*self.graph.likelihood_inputs.values()]), self.graph.input_values
        found: dict[str, list[Floats]] = {str(name): [] for name in names}
        taken: dict[str, Ints] = {}
        for i in batches(len(theta), self._batch_size(program)):
            parts = program.stacked(2).finish(self.bind(program), self.split(theta[i]))
            for name, columns in found.items():
                own = flatten([*compress(parts, names == name)], theta[i].shape[:1])
                if name not in taken:
                    taken[name] = spread_over(own.shape[1], most)
                columns.append(own[:, taken[name]])
        return {name: np.vstack(columns) for name, columns in found.items()}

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

    def _gradient(
        self, program: Program, shapes: list[tuple[int, ...]], theta: Floats, weights: Floats | None
    ) -> tuple[Floats, Floats]:
        parts = [*map(np.ones, shapes)] if weights is None else unflatten(weights, shapes)
        each = weights is not None and weights.ndim == 2
        own = program.stacked(2, 3) if each else for_points(program, theta)
        outputs = own.finish(own.advance(self.bind(program), 2, self.split(theta)), parts)
        count, lead = len(shapes), theta.shape[:-1]
        return flatten(outputs[:count], lead), flatten(outputs[count:], lead)

    def _tempered(self, values: Floats) -> Floats:
        """Multiply a new array by the learning rate that the model itself lacks."""
        if self.source.tempering != 1:
            values *= self.source.tempering
        return values

    def _batch_size(self, program: Program) -> int:
        if program not in self._batches:
            state = self.bind(program)
            held = max(getattr(array, "size", 1) for array in state)
            widest = program.widest(state, 2, self.split(self.start))
            self._batches[program] = batch_size(widest, held)
        return self._batches[program]

    def _verify(
        self, scores: Program, gradient: Program, shapes: list[tuple[int, ...]], theta: Floats
    ) -> None:
        """On first use, refuse scores that do not add up to the gradient, variable by variable."""
        if scores in self._verified:
            return
        self._verified.add(scores)
        theta = np.atleast_2d(theta)[0]
        rng, count = np.random.default_rng(0), sum(map(prod, shapes))
        # Uneven weights also catch a score that was given to the wrong term.
        weights, steps = rng.uniform(1, 2, count), rng.uniform(1, 2, self.size)
        total = self._gradient(gradient, shapes, theta, weights)[1] * steps
        owned = np.zeros((self.size, len(self.parameters)))
        for column, parameter in enumerate(self.parameters):
            owned[parameter.where, column] = 1
        parts = weights[:, None] * self._scores(scores, count, theta, steps[:, None] * owned)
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
        self, program: Program, count: int, theta: Floats, directions: Floats | None
    ) -> Floats:
        """At one θ, several directions go through together. At several, one direction does."""
        columns = np.eye(self.size) if directions is None else np.moveaxis(directions, -1, 0)
        scores = np.empty((len(columns), *theta.shape[:-1], count))
        if theta.ndim == 1:
            state = self.state_at(program, theta)
            for i in batches(len(columns), self.batch_size):
                parts = program.stacked(3).finish(state, self._parts(columns[i]))
                flatten(parts, (len(columns[i]),), scores[i])
        else:
            stacked = program.stacked(2) if columns.ndim == 2 else program.stacked(2, 3)
            state = stacked.advance(self.bind(program), 2, self.split(theta))
            for own, direction in zip(scores, columns, strict=True):
                flatten(stacked.finish(state, self._parts(direction)), (len(theta),), own)
        return np.moveaxis(scores, 0, -1)
