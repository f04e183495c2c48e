"""Symbolic terms differentiated by PyTensor: their weighted sum's gradient, and their scores."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytensor.tensor as pt
from pytensor import config
from pytensor.compile import optdb
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph import FunctionGraph, Variable, ancestors, graph_replace, rewrite_graph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.refusal import Refusal

# These rewrites keep a derivative from turning into NaN, in the unused branch of a switch or in a
# ratio that cancels. All of `canonicalize` takes twice as long.
NAN_GUARDS = [
    "local_mul_switch_sink",
    "local_div_switch_sink",
    "local_second_sink",
    "local_useless_fill",
    "local_dimshuffle_lift",
    "local_mul_canonizer",
    "local_neg_to_mul",
    "local_pow_canonicalize",
    "constant_folding",
]


@contextmanager
def _building() -> Iterator[None]:
    """Fold constants without starting the C compiler, and record no tracebacks in new variables."""
    with config.change_flags(cxx="", traceback__limit=0):
        yield


without_compiler = _building()  # A decorator for the functions that build graphs.


class NoGradient(Refusal):
    """The refusal of a model that has an operation with no derivative."""


@without_compiler
def gradient_program(stages: list[list[Variable]], terms: list[Variable]) -> Program:
    """Given weights in a third stage: the terms, and their weighted sum's gradient."""
    weights, total = weighted_total(terms)
    return Program([*stages, weights], _guarded([*terms, *gradients_of(total, stages[1])]))


@without_compiler
def scores_program(stages: list[list[Variable]], terms: list[Variable]) -> Program:
    """Differentiate Σ wᵢ·termᵢ along a direction, the third stage, and then by the weights.

    PyTensor's `pushforward_through_pullback` is the same idea, but it drops derivatives where
    one variable's gradient is an intermediate of another's. A scalar cost cannot do that.
    """
    weights, total = _inner_product(terms)
    direction, slope = _inner_product(gradients_of(total, stages[1]))
    # The slope is linear in the weights, except that a product's gradient tests them for 0.
    tests = [v for v in ancestors([slope]) if getattr(v.type, "dtype", None) == "bool"]
    scores = _differentiate(slope, weights, tests)
    ones = {w: pt.ones_like(term) for w, term in zip(weights, terms, strict=True)}
    return Program([*stages, direction], _guarded(graph_replace(scores, ones, strict=False)))


@without_compiler
def density_program(
    stages: list[list[Variable]], data: list[Variable], prior: list[Variable]
) -> Program:
    """Given the data terms' weights in a third stage: the log posterior, and its gradient.

    A sampler calls it thousands of times, which repays a full simplification of the graph.
    """
    weights, total = weighted_total(data)
    total = pt.add(total, *(terms.sum() for terms in prior))
    outputs = rewrite_graph([total, *gradients_of(total, stages[1])], ("canonicalize",), clone=True)
    return Program([*stages, weights], outputs)


def _guarded(outputs: list[Variable]) -> list[Variable]:
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    optdb["canonicalize"].query(RewriteDatabaseQuery(include=NAN_GUARDS)).rewrite(graph)
    return list(graph.outputs)


def _inner_product(variables: list[Variable]) -> tuple[list[Variable], Variable]:
    weights = [pt.tensor(dtype="float64", shape=v.type.shape) for v in variables]
    return weights, pt.add(*((w * v).sum() for w, v in zip(weights, variables, strict=True)))


def weighted_total(terms: list[Variable]) -> tuple[list[Variable], Variable]:
    """Symbolic weights, and the terms' weighted sum. A weight of 0 drops even an infinite term."""
    weights = [pt.tensor(dtype="float64", shape=term.type.shape) for term in terms]
    weighted = [pt.switch(pt.eq(w, 0), 0.0, w * t) for w, t in zip(weights, terms, strict=True)]
    return weights, pt.add(*(part.sum() for part in weighted))


def is_discrete(variable: Variable) -> bool:
    """Whether a variable's values are whole numbers."""
    return not variable.type.dtype.startswith("float")


def gradients_of(cost: Variable, values: list[Variable]) -> list[Variable]:
    """The gradient by each value. It is 0 for a discrete one, which is held where it is."""
    smooth = [value for value in values if not is_discrete(value)]
    held = [value for value in values if is_discrete(value)]
    by_value = dict(zip(smooth, _differentiate(cost, smooth, held), strict=True))
    return [by_value.get(value, pt.zeros_like(value, dtype="float64")) for value in values]


def _differentiate(cost: Variable, values: list[Variable], held: list[Variable]) -> list[Variable]:
    try:
        return grad(cost, values, consider_constant=held, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError) as error:
        raise NoGradient(
            "An operation in the model has no derivative, and this method needs one. Use "
            "`pmr.adjust`, which does not."
        ) from error
