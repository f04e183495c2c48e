"""Symbolic expressions differentiated by PyTensor."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import pytensor.tensor as pt
from pytensor import config
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph import Variable, ancestors, graph_replace

from pymc_robust.backends.pymc.interpreter import Program
from pymc_robust.refusal import Refusal


@contextmanager
def _quickly() -> Iterator[None]:
    """Build graphs without three costs that together would double the time.

    Rewrites fold constants, and would start the C compiler to do it. Each new variable would record
    where it was made. And discarded graphs would outlive several of the garbage collector's passes,
    until they set off a pass over everything that PyMC has loaded.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        with config.change_flags(cxx="", traceback__limit=0):
            yield
    finally:
        if collecting:
            gc.enable()


without_compiler = _quickly()


class NoGradient(Refusal):
    """The refusal of a model that has an operation with no derivative."""


@without_compiler
def pullback_program(
    stages: list[list[Variable]], inputs: list[Variable], outputs: list[Variable]
) -> Program:
    """Given weights in a further stage: the gradient of the outputs' weighted sum."""
    weights, total = _inner_product(outputs)
    return Program([*stages, weights], gradients_of(total, inputs))


@without_compiler
def pushforward_program(
    stages: list[list[Variable]], inputs: list[Variable], outputs: list[Variable]
) -> Program:
    """Differentiate Σ wᵢ·outputᵢ along a direction, a further stage, and then by the weights.

    PyTensor's `pushforward_through_pullback` is the same idea, but it drops derivatives where
    one variable's gradient is an intermediate of another's. A scalar cost cannot do that.
    """
    weights, total = _inner_product(outputs)
    direction, slope = _inner_product(gradients_of(total, inputs))
    # The slope is linear in the weights, except that a product's gradient tests them for 0.
    tests = [v for v in ancestors([slope]) if getattr(v.type, "dtype", None) == "bool"]
    scores = _differentiate(slope, weights, tests)
    blanks = {w: pt.ones_like(output) for w, output in zip(weights, outputs, strict=True)}
    return Program([*stages, direction], graph_replace(scores, blanks, strict=False))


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
