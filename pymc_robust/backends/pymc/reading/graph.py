"""A model's log density as symbolic terms, and the programs that are made from them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.model import BaseModel
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import (
    Variable,
    ancestors,
    graph_inputs,
    graph_replace,
    rewrite_graph,
)
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorVariable

from pymc_robust.backends.pymc.editing.density import tensor
from pymc_robust.backends.pymc.editing.pointwise import (
    Conditioning,
    conditioned_logp,
    is_joint,
    is_split,
    pointwise_logp,
    predictions,
    scale_matrix,
)
from pymc_robust.backends.pymc.editing.scaled import base_of, lower_dims
from pymc_robust.backends.pymc.interpreting.derivatives import (
    NoGradient,
    density_program,
    gradient_program,
    is_discrete,
    scores_program,
    without_compiler,
)
from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.backends.pymc.reading.differentiable import prepared
from pymc_robust.backends.pymc.reading.likelihood import find_imputed, find_inputs
from pymc_robust.refusal import Refusal, quoted

type Offsets = Mapping[str, Callable[[Mapping[str, Any]], Any]]


class Graph:
    """A model's symbolic terms. It holds no data, so it stays valid after `pm.set_data`.

    Unless it says otherwise, each program's first stage is the observed values and its second is
    the parameters' unconstrained values. Each is built when it is first used.

    Parameters
    ----------
    model
        The model. No reference to it is kept.
    data
        The observed variables and Potentials that count as data.
    offsets
        For each variable that the user knows by a shifted value, the model's value less the
        user's, as a function of the other variables.
    orders
        For any of the `joint` variables, how its rows are conditioned.
    absent
        The names of free variables to leave out. Nothing else may depend on them.

    Attributes
    ----------
    placeholders, stages
        The plain tensor that stands for each variable's value, and those of the two stages.
    data_terms, prior_terms
        Each variable's log density, as an expression of the placeholders.
    joint
        The data that are one draw of a multivariate normal or t.
    """

    @without_compiler
    def __init__(
        self,
        model: BaseModel,
        data: list[Variable],
        offsets: Offsets,
        orders: Mapping[str, Conditioning],
        absent: Collection[str],
    ) -> None:
        self.data = data
        self.imputed = find_imputed(model)
        self.free = [
            rv for rv in model.free_RVs if rv not in self.imputed and rv.name not in absent
        ]
        self.observed = list(model.observed_RVs)
        _check_variables(self.free, self.observed)
        self._bases = {rv: base_of(rv) for rv in data if rv in self.observed}
        self.joint = [rv for rv, (base, _) in self._bases.items() if is_joint(base)]
        self.transforms = dict(model.rvs_to_transforms)
        self.model_values = dict(model.rvs_to_values)
        self._offsets, self._orders = offsets, orders
        self._stand_in = {rv: _stand_in(value) for rv, value in model.rvs_to_values.items()}
        self.placeholders = {rv: _plain(value) for rv, value in self._stand_in.items()}
        self.values = [self.placeholders[rv] for rv in self.free]
        self.stages = [[self.placeholders[rv] for rv in self.observed], self.values]
        self.prior_factors = [
            v for v in (*self.free, *self.observed, *model.potentials) if v not in data
        ]
        self._sources = [*model.basic_RVs, *model.potentials]
        factors = self._log_densities([*data, *self.prior_factors])
        self.term_dims = [getattr(term.type, "dims", None) for term in factors[: len(data)]]
        factors = prepared(self.lower(factors))
        self.data_terms, self.prior_terms = factors[: len(data)], factors[len(data) :]
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._start: tuple[dict[Variable, Any], Program] | None = None

    @property
    def data_names(self) -> list[str]:
        """The names of the data, as `likelihood` takes them."""
        return [variable.name for variable in self.data]

    @cached_property
    def inputs(self) -> set[Variable]:
        """Everything that the log density reads, the model's `pm.Data` included."""
        return set(ancestors(self._sources))

    @cached_property
    def precomputed(self) -> list[str]:
        """The data whose terms do not read their observed values, as a Kalman filter's do not."""
        nodes = {v.owner for v in ancestors(self.data_terms) if v.owner}
        read = {v for n in nodes if not isinstance(n.op, Shape | Shape_i) for v in n.inputs}
        return [rv.name for rv in self._bases if self.placeholders[rv] not in read]

    @cached_property
    def likelihood_inputs(self) -> dict[Variable, str]:
        """The parameters of the data's distributions, each with its observed variable's name."""
        rest = [rv for rv in self._bases if rv not in self.joint]
        found = find_inputs(rest, self.free, self.observed)
        for rv in self.joint:
            own = predictions(self._bases[rv][0], tensor(rv), self._orders.get(rv.name))
            found |= dict.fromkeys(own, rv.name)
        return found

    @cached_property
    @without_compiler
    def scale_matrices(self) -> Program:
        """Those of the `joint` variables."""
        matrices = [scale_matrix(self._bases[rv][0]) for rv in self.joint]
        return Program(
            self.stages, self.lower(self.by_value(matrices, [*self.free, *self.observed]))
        )

    @cached_property
    def observations(self) -> Program:
        """The observed values, from the model's data. It has no stages."""
        return Program([], _tensors([self.model_values[rv] for rv in self.observed]))

    def initial_point(self, initvals: Mapping[Variable, Any]) -> Program:
        """PyMC's starting values, unconstrained, for the model's `initvals`. It has no stages."""
        if self._start is None or any(initvals[rv] is not self._start[0][rv] for rv in self.free):
            self._start = dict(initvals), self._initial_point(initvals)
        return self._start[1]

    @without_compiler
    def _initial_point(self, initvals: Mapping[Variable, Any]) -> Program:
        point = make_initial_point_expression(
            free_rvs=self.free,
            rvs_to_transforms=self.transforms,
            initval_strategies=dict(initvals),
            return_transformed=True,
        )
        # A support point may need a random variable's shape. Inferring it avoids a draw.
        rewrites = ("ShapeOpt", "canonicalize", "local_second_to_alloc")
        return Program([], rewrite_graph(_tensors(point), include=rewrites))

    @cached_property
    def terms(self) -> Program:
        """The data terms, then the prior's, one array for each variable."""
        return Program(self.stages, [*self.data_terms, *self.prior_terms])

    @cached_property
    def data_gradient(self) -> Program:
        """Given weights in a third stage: the data terms, and their weighted sum's gradient."""
        return gradient_program(self.stages, self.data_terms)

    @cached_property
    def prior_gradient(self) -> Program:
        """As `data_gradient`, for the prior's terms."""
        return gradient_program(self.stages, self.prior_terms)

    @cached_property
    def data_scores(self) -> Program:
        """Given a direction in a third stage: every data term's derivative along it."""
        return scores_program(self.stages, self.data_terms)

    @cached_property
    def prior_scores(self) -> Program:
        """As `data_scores`, for the prior's terms."""
        return scores_program(self.stages, self.prior_terms)

    @cached_property
    def density(self) -> Program:
        """Given the data terms' weights in a third stage: the log posterior, and its gradient."""
        return density_program(self.stages, self.data_terms, self.prior_terms)

    def has_derivatives(self) -> bool:
        """Whether every operation between the parameters and the terms gives scores."""
        try:
            return bool(self.data_scores and self.prior_scores)
        except NoGradient:
            return False

    @cached_property
    @without_compiler
    def unconstrain(self) -> Program:
        """From the parameters on the user's scale, its second stage, to unconstrained values."""
        given = {rv: _stand_in(rv) for rv in self.free}
        known = given | {rv: self._stand_in[rv] for rv in self.observed}
        values = [
            transform.forward(given[rv], *rv.owner.inputs)
            if (transform := self.transforms[rv])
            else given[rv]
            for rv in self.free
        ]
        values = replace_rvs_by_values(values, rvs_to_values=known)
        plain = [_plain(value) for value in given.values()]
        swaps = [*zip(given.values(), plain, strict=True)]
        swaps += [(self._stand_in[rv], self.placeholders[rv]) for rv in self.observed]
        return Program([self.stages[0], plain], _tensors(values, swaps))

    @without_compiler
    def expressions(self, variables: Sequence[Variable]) -> Program:
        """Any of the model's variables on the user's scale. A third stage gives imputed values."""
        key = ("expressions", *variables)
        if key not in self._programs:
            values = self.by_value(variables, [*self.free, *self.observed, *self.imputed])
            shifted = [v in self.free and v.name in self._offsets for v in variables]
            outputs = [
                self.placeholders[variable] if own else value
                for variable, value, own in zip(variables, self.lower(values), shifted, strict=True)
            ]
            imputed = [self.placeholders[rv] for rv in self.imputed]
            self._programs[key] = Program([*self.stages, imputed], outputs)
        return self._programs[key]

    @cached_property
    @without_compiler
    def input_values(self) -> Program:
        """The values of `likelihood_inputs`."""
        inputs = self.by_value(list(self.likelihood_inputs), [*self.free, *self.observed])
        return Program(self.stages, self.lower(inputs))

    def present_values(self, expressions: Sequence[Variable]) -> list[Any]:
        """Those of expressions of the model's data alone, such as its weights."""
        if (key := ("present", *expressions)) not in self._programs:
            self._programs[key] = Program([], lower_dims(list(expressions)))
        return self._programs[key].finish(self._programs[key].start())

    def simulator(self, variables: Sequence[Variable]) -> tuple[Program, int]:
        """Draws of variables given θ, and how many random generators its third stage takes."""
        key = ("simulator", *variables)
        if key not in self._programs:
            given = [*self.free, *(rv for rv in self.observed if rv not in variables)]
            draws = self.lower(self.by_value(variables, given))
            # PyMC's `find_rng_nodes` misses the generators of `pymc.dims` variables.
            generators = [v for v in graph_inputs(draws) if isinstance(v.type, RandomType)]
            self._programs[key] = Program([*self.stages, generators], draws)
        return self._programs[key], len(self._programs[key].stages[-1])

    def by_value(self, variables: Sequence[Variable], given: Sequence[Variable]) -> list[Variable]:
        """Replace the `given` random variables by their values, wherever `variables` use them."""
        return replace_rvs_by_values(
            variables,
            rvs_to_values={rv: self._stand_in[rv] for rv in given},
            rvs_to_transforms={rv: self.transforms[rv] for rv in given if rv not in self.imputed},
        )

    def _log_densities(self, variables: list[Variable]) -> list[Variable]:
        """Each variable's terms, and then any parts of the joint ones that count as prior."""
        rvs = [variable for variable in variables if variable in self._stand_in]
        densities = transformed_conditional_logp(
            rvs, rvs_to_values=self._stand_in, rvs_to_transforms=self.transforms
        )
        found = dict(zip(rvs, densities, strict=True))
        others = {variable: variable for variable in variables if variable not in found}
        further: list[Variable] = []
        for rv, (base, factors) in self._bases.items():
            if is_split(base):
                value, how = tensor(self._stand_in[rv]), self._orders.get(rv.name)
                parts = conditioned_logp(base, value, how) if how else [pointwise_logp(base, value)]
                others[rv], *rest = (factors.apply(x) if factors else x for x in parts)
                further += [x.sum() for x in rest]
        others |= {term: term for term in further}
        if others:
            values = self.by_value(list(others.values()), list(self._stand_in))
            found.update(zip(others, values, strict=True))
        # PyMC's graph of a partly observed variable reads the imputed entries, and then drops
        # their terms. Any value in the support will do in their place.
        fillers = []
        for rv in self.imputed:
            if len(rv.owner.outputs) == 2 and (seen := rv.owner.outputs[0]) in self.observed:
                count = rv.owner.inputs[1].sum()
                filler = pt.full((count,), self._stand_in[seen][0], dtype=rv.dtype)
                fillers.append((self._stand_in[rv], filler))
        return graph_replace([found[v] for v in (*variables, *further)], fillers, strict=False)

    def lower(self, outputs: Sequence[Variable]) -> list[Variable]:
        """Turn expressions of the model's values into plain tensors of this graph's inputs."""
        swaps = [(self._stand_in[rv], self.placeholders[rv]) for rv in self._stand_in]
        outputs = _tensors(outputs, swaps)
        if not self._offsets:
            return outputs
        natural = _tensors(self.by_value(self.free, self.free), swaps)
        by_name = {rv.name: value for rv, value in zip(self.free, natural, strict=True)}
        shifts = [
            (value, value + self._offsets[rv.name](by_name))
            for rv, value in zip(self.free, self.values, strict=True)
            if rv.name in self._offsets
        ]
        return graph_replace(outputs, shifts, strict=False)


def _check_variables(free: list[Variable], observed: list[Variable]) -> None:
    if all(map(is_discrete, free)):
        raise Refusal("The model has no free parameters that are continuous.")
    if batched := [rv.name for rv in observed if isinstance(rv.owner.op, MinibatchRandomVariable)]:
        raise Refusal(
            f"{quoted(batched)} is observed in minibatches. Pass the same model on the full data."
        )


def _stand_in(variable: Variable) -> Variable:
    return variable.type(name=variable.name)


def _plain(variable: Variable) -> Variable:
    if isinstance(variable, XTensorVariable):
        return pt.tensor(variable.name, dtype=variable.type.dtype, shape=variable.type.shape)
    return variable


def _tensors(
    outputs: Sequence[Variable], swaps: Sequence[tuple[Variable, Variable]] = ()
) -> list[Variable]:
    """Rid expressions of named dims, with each input that has them swapped for a plain tensor."""
    outputs = [tensor(v) for v in outputs]
    named = [(old, as_xtensor(new, dims=old.dims)) for old, new in swaps if old is not new]
    if not any(isinstance(v, XTensorVariable) for v in ancestors(outputs)):
        return outputs
    return lower_dims(graph_replace(outputs, named, strict=False))
