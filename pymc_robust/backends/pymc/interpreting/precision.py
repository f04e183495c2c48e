"""A single-precision graph rebuilt in double precision.

Group structure is found by exact comparisons of derivatives, and curvature by their differences.
Neither survives the rounding of `floatX="float32"`.
"""

from copy import copy
from typing import Any

import pytensor.scalar as ps
from pytensor.graph import FunctionGraph, Op, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import DenseTensorType


def in_double_precision(graph: FunctionGraph) -> FunctionGraph:
    """The same function of the same inputs, with every float32 tensor widened to float64."""
    if not any(_is_single(v) and v.owner for v in graph.variables):
        return graph
    wide = {v: _widened(v) for v in graph.variables if v.owner is None}
    for node in graph.toposort():
        inputs = [wide[v] for v in node.inputs]
        if _has_fixed_types(node.op):
            inputs = [
                new.astype(old.dtype) if _is_single(old) else new
                for new, old in zip(inputs, node.inputs, strict=True)
            ]
            outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        else:
            outputs = _widened_op(node.op).make_node(*inputs).outputs
        wide.update(zip(node.outputs, map(_widened, outputs), strict=True))
    return FunctionGraph(outputs=[wide[v] for v in graph.outputs], clone=False)


def _is_single(variable: Variable) -> bool:
    return isinstance(variable.type, DenseTensorType) and variable.type.dtype == "float32"


def _widened(variable: Variable) -> Variable:
    return variable.astype("float64") if _is_single(variable) else variable


def _has_fixed_types(op: Op) -> bool:
    """Loops and random draws keep the precision that they were built with."""
    core = getattr(op, "core_op", getattr(op, "scalar_op", op))
    return isinstance(core, HasInnerGraph | RandomVariable)


def _widened_op(op: Any) -> Op:
    """An operation that is told to give float32, told to give float64."""
    if isinstance(op, Elemwise) and op.scalar_op == ps.convert_to_float32:
        return Elemwise(ps.convert_to_float64)
    if getattr(op, "dtype", None) == "float32":
        op = copy(op)
        op.dtype = "float64"
    return op
