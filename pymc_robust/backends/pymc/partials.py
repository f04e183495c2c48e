"""The partial derivatives of elementwise operations, as NumPy calls.

The common ones are written out, because PyTensor takes longer to build them than a small model
takes to adjust. It supplies the rest.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
import scipy
from pytensor.graph import Apply, Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import SpecifyShape

from pymc_robust.backends.pymc.derivatives import gradients_of, without_compiler
from pymc_robust.backends.pymc.flat import SMALL
from pymc_robust.backends.pymc.interpreter import Program

# From an input's position, the output and the inputs, to the derivative by that input.
type Partial = Callable[..., Any]


def times(first: Any, second: Any) -> Any:
    """A product in which 0 cancels even infinity and NaN, as in the unused branch of a switch.

    A factor that is one number throughout may lose its shape.
    """
    first, second = _as_number(first), _as_number(second)
    if type(second) is float:
        first, second = second, first
    if type(first) is float:
        if first in (0, 1):
            return second if first else 0.0
        if first - first == 0 and type(second) is not float:
            return first * second
    product = first * second
    for factor in (first, second) if type(first) is not float and product.size > SMALL else ():
        if factor.size < SMALL and factor.all() and np.isfinite(factor).all():
            return product
    if np.count_nonzero(np.isnan(product)):
        return np.where((first == 0) | (second == 0), 0.0, product)
    return product


def _as_number(x: Any) -> Any:
    if type(x) is not float and (x.size == 1 or (x.size and not any(x.strides))):
        return float(x.flat[0])
    return x


def _switch(i: int, y: Any, test: Any, *_: Any) -> Any:
    if (count := np.count_nonzero(test)) in (0, test.size):
        return float(i == (1 if count else 2))
    return (test != 0 if i == 1 else test == 0) * float(i > 0)


def _power(i: int, y: Any, base: Any, exponent: Any) -> Any:
    if i:
        return times(y, np.log(base))
    square = exponent.size == 1 and exponent == 2
    return times(exponent, base if square else base ** (exponent - 1))


_LINEAR: dict[type, Partial] = {
    ps.Add: lambda *_: 1.0,
    ps.Identity: lambda *_: 1.0,
    ps.Cast: lambda *_: 1.0,
    ps.Neg: lambda *_: -1.0,
    ps.Sub: lambda i, *_: -1.0 if i else 1.0,
    ps.Second: lambda i, *_: float(i),
    ps.Sign: lambda *_: 0.0,
}
_CURVED: dict[type, Any] = {
    ps.Mul: lambda i, y, *x: reduce(times, x[:i] + x[i + 1 :], 1.0),
    ps.TrueDiv: lambda i, y, top, bottom: times(y, -1 / bottom) if i else 1 / bottom,
    ps.Pow: _power,
    ps.Sqr: lambda i, y, x: 2 * x,
    ps.Sqrt: lambda i, y, x: 0.5 / y,
    ps.Abs: lambda i, y, x: np.sign(x),
    ps.Exp: lambda i, y, x: y,
    ps.Log: lambda i, y, x: 1 / x,
    ps.Log1p: lambda i, y, x: 1 / (1 + x),
    ps.Sigmoid: lambda i, y, x: y * scipy.special.expit(-x),
    ps.Softplus: lambda i, y, x: -np.expm1(-y),
    ps.GammaLn: lambda i, y, x: scipy.special.digamma(x),
}


def partial_of(node: Apply, active: list[int]) -> tuple[Partial, int] | None:
    """An elementwise node's derivative by the `active` inputs, and how many inputs that reads.

    Only one that reads them all reads the output too.
    """
    op = node.op
    if isinstance(op, SpecifyShape | CheckAndRaise):
        return lambda i, *_: float(not i), 0
    if not isinstance(op, Elemwise) or node.nout > 1:
        return None
    if (kind := type(op.scalar_op)) in _LINEAR:
        return _LINEAR[kind], 0
    if kind is ps.Switch:
        return _switch, 1
    if kind not in _CURVED:
        dtypes = tuple(v.type.dtype for v in node.inputs)
        return Symbolic({i: _program(op, dtypes, i) for i in active}), node.nin
    if all(v.type.dtype == "float64" for v in node.inputs):
        return _CURVED[kind], node.nin
    return lambda i, *x: _CURVED[kind](i, *(np.asarray(v, float) for v in x)), node.nin


class Symbolic:
    """PyTensor's derivative of an elementwise operation, with a program for each position."""

    def __init__(self, programs: dict[int, Program]) -> None:
        self.programs = programs
        self.needs_compiler = any(own.needs_compiler for own in programs.values())

    def __call__(self, i: int, y: Any, *inputs: Any) -> Any:
        """The derivative by one input, with the shape of the output."""
        program, flat = self.programs[i], [np.broadcast_to(x, y.shape).ravel() for x in inputs]
        return program.finish(program.start(), flat)[0].reshape(y.shape)


@cache
@without_compiler
def _program(op: Op, dtypes: tuple[str, ...], position: int) -> Program:
    inputs = [pt.vector(dtype=dtype) for dtype in dtypes]
    return Program([inputs], gradients_of(op(*inputs).sum(), [inputs[position]]))
