"""Operations applied to many points at once, which are stacked along a new first axis.

On a small model, one NumPy call then serves hundreds of points. On a large one, a product of
matrices reads the data once for several points. No graph is rewritten.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, Split
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Unique
from pytensor.tensor.math import All, Dot, Max, Sum
from pytensor.tensor.math import Any as Some
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from pytensor.tensor.type import DenseTensorType

type Function = Callable[..., Any]

_REDUCTIONS: dict[type, np.ufunc] = {
    Sum: np.add,
    All: np.logical_and,
    Some: np.logical_or,
    Max: np.maximum,
}


def reads_only_shape(node: Apply, stacked: Sequence[bool]) -> bool:
    """Whether a node needs no more than the shape of its stacked input, which all points share."""
    filling = isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.Second)
    return isinstance(node.op, Shape | Shape_i) or (filling and not stacked[1])


def at_once(node: Apply, stacked: Sequence[bool], single: Function) -> Function | None:
    """`single` as one NumPy call on inputs of which some are `stacked`, if there is one."""
    op = node.op
    if isinstance(op, DimShuffle):
        order = [0, *(axis + 1 for axis in (*op.shuffle, *op.drop))]
        kept = (None if axis == "x" else slice(None) for axis in op.new_order)
        index = (slice(None), *kept, *[0] * len(op.drop))
        return lambda x: x.transpose(order)[index]
    if type(op) in _REDUCTIONS:
        own = range(node.inputs[0].type.ndim) if op.axis is None else op.axis
        axes, dtype = tuple(axis + 1 for axis in own), node.outputs[0].type.dtype
        return lambda x: _REDUCTIONS[type(op)].reduce(x, axes, dtype)
    if isinstance(getattr(op, "core_op", op), Dot):
        return product
    if isinstance(op, CumOp) and op.mode == "add":
        return lambda x: x.cumsum(axis=op.axis + 1)
    if isinstance(op, MakeVector):
        return lambda *x: np.stack(_filled(x, stacked), axis=1, dtype=op.dtype)
    if isinstance(op, Join):
        return lambda *x: np.concatenate(_filled(x, stacked), axis=op.axis + 1)
    if isinstance(op, IncSubtensor | AdvancedIncSubtensor) and not any(stacked[2:]):
        if _sums_by_index(node):
            return lambda *x: _summed_by_index(_filled(x[:2], stacked[:2]), x[2])
        return lambda *x: _trailing(single, _filled(x[:2], stacked[:2]), x[2:])
    if any(stacked[1:]):
        return None
    if isinstance(op, SpecifyShape | ViewOp):
        return lambda x, *_: x
    if isinstance(op, Split) and op.len_splits > 1:
        return lambda x, sizes: np.split(x, np.cumsum(sizes[:-1]), axis=op.axis + 1)
    if isinstance(op, Alloc) and node.inputs[0].type.ndim == node.out.type.ndim:
        return lambda x, *shape: np.broadcast_to(x, (len(x), *shape))
    if isinstance(op, Reshape):
        return lambda x, shape: x.reshape(len(x), *shape)
    if isinstance(op, Subtensor | AdvancedSubtensor):
        if tuple(op.idx_list) == (0,) and node.inputs[1].type.dtype != "bool":
            return lambda x, index: x.take(index, axis=1)
        return lambda x, *index: _trailing(single, [x], index)
    return None


def one_by_one(node: Apply, stacked: Sequence[bool], single: Function, join: Function) -> Function:
    """`single` called for each point. `join` gathers each output's values."""

    def loop(*inputs: Any) -> Any:
        pairs = zip(inputs, stacked, strict=True)
        found = list(map(single, *(x if own else repeat(x) for x, own in pairs)))
        return join(found) if node.nout == 1 else [join(own) for own in zip(*found, strict=True)]

    return loop


def keeps_shape(node: Apply, stacked: Sequence[bool]) -> bool:
    """Whether a node's outputs are sure to be arrays of the same shapes at every point."""
    if isinstance(node.op, Elemwise | CheckAndRaise | ScalarFromTensor | AdvancedIncSubtensor):
        return True
    varying = [*(v for v, own in zip(node.inputs, stacked, strict=True) if own), *node.outputs]
    return all(map(is_real, varying)) and not isinstance(node.op, HasInnerGraph | Unique)


def is_real(variable: Variable) -> bool:
    """Whether a variable is a dense array of real numbers."""
    return isinstance(variable.type, DenseTensorType) and variable.type.dtype.startswith("float")


def _filled(inputs: Sequence[Any], stacked: Sequence[bool]) -> list[np.ndarray]:
    """The inputs, with those that all points share repeated for each."""
    count = len(inputs[list(stacked).index(True)])
    pairs = zip(inputs, stacked, strict=True)
    return [x if own else np.broadcast_to(x, (count, *np.shape(x))) for x, own in pairs]


def _sums_by_index(node: Apply) -> bool:
    """Whether a node is the gradient of `effects[group]`, for which NumPy has a fast loop."""
    op, vectors = node.op, [v.type.ndim for v in node.inputs] == [1, 1, 1]
    if not (vectors and isinstance(op, AdvancedIncSubtensor)):
        return False
    return not (op.set_instead_of_inc or op.ignore_duplicates or node.inputs[2].dtype == "bool")


def _summed_by_index(stacks: Sequence[np.ndarray], index: np.ndarray) -> np.ndarray:
    starts, values = stacks
    (count, size), totals = starts.shape, starts.flatten()
    places = np.arange(size)[index] + size * np.arange(count)[:, None]
    np.add.at(totals, places.ravel(), np.broadcast_to(values, places.shape).ravel())
    return totals.reshape(count, size)


def _trailing(single: Function, stacks: Sequence[np.ndarray], index: Sequence[Any]) -> np.ndarray:
    """Index with the points on the last axis, which an index leaves alone."""
    return np.moveaxis(single(*(np.moveaxis(x, 0, -1) for x in stacks), *index), -1, 0)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """As `np.matmul`, but one matrix times a stack is read only once."""
    if left.ndim == 2 < right.ndim == 3:
        return product(right.mT, left.T).mT
    if left.ndim == 3 > right.ndim == 2:
        count, rows, inner = left.shape
        return (left.reshape(count * rows, inner) @ right).reshape(count, rows, right.shape[1])
    return left @ right
