"""One operation's derivative at a point, as a linear map and its transpose.

A map pushes tangents forward and pulls cotangents back. Those always have one more axis in front,
for directions or for points. The values have such an axis only if they belong to several points.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Apply, Variable, graph_replace
from pytensor.graph.basic import Constant
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from pymc_robust.backends.pymc.derivatives import (
    pullback_program,
    pushforward_program,
    without_compiler,
)
from pymc_robust.backends.pymc.flat import filled
from pymc_robust.backends.pymc.interpreter import Program
from pymc_robust.backends.pymc.partials import times
from pymc_robust.backends.pymc.stacking import product

type Shape = tuple[int, ...]
type Map = Callable[[Any], Any]
# From an input's position and the inputs' values, to the two maps for that input.
type Rule = Callable[[int, list[Any]], tuple[Map, Map]]

# The operations that only move entries about, and how many of their first inputs they take from.
_MOVING: dict[type, int | None] = {
    Subtensor: 1,
    AdvancedSubtensor: 1,
    Reshape: 1,
    Alloc: 1,
    ExtractDiag: 1,
    IncSubtensor: 2,
    AdvancedIncSubtensor: 2,
    Join: None,
    MakeVector: None,
}


class Link(NamedTuple):
    """The maps between some slots of a state. Each takes and gives a list, where None is 0."""

    sources: Sequence[int]
    targets: Sequence[int]
    push: Map
    pull: Map


def shape_of(variable: Variable, value: Any) -> Shape:
    """The shape of a value at one point."""
    return value.shape[value.ndim - variable.type.ndim :]


def scaled(slopes: dict[int, Any], target: int, shape: Shape, *shapes: Shape) -> Link:
    """An elementwise function of sources of these `shapes`, from its derivative by each."""

    def push(tangents: list[Any]) -> list[Any]:
        pairs = [
            pair for pair in zip(slopes.values(), tangents, strict=True) if pair[1] is not None
        ]
        return [filled(reduce(add, (times(*pair) for pair in pairs)), (len(pairs[0][1]), *shape))]

    def pull(cotangents: list[Any]) -> list[Any]:
        found = (filled(times(x, *cotangents), cotangents[0].shape) for x in slopes.values())
        return list(map(_summed, found, shapes))

    return Link(list(slopes), [target], push, pull)


def _summed(x: Any, shape: Shape) -> Any:
    """Undo broadcasting."""
    if x.shape[1:] == shape:
        return x
    return x.sum(tuple(i for i, length in enumerate(shape, 1) if length == 1), keepdims=True)


def rule_of(node: Apply, single: Callable[..., Any], varying: Sequence[bool]) -> Rule | None:
    """The rule for a linear operation, where `single` runs it and some inputs vary by point."""
    op = node.op
    if isinstance(op, DimShuffle):
        return partial(_shuffled, node)
    if isinstance(getattr(op, "core_op", op), Dot):
        return partial(_multiplied, node)
    if isinstance(op, Sum):
        return partial(_added, node)
    if isinstance(op, CumOp) and op.mode == "add":
        axis = op.axis + 1
        maps = partial(np.cumsum, axis=axis), lambda x: np.flip(np.flip(x, axis).cumsum(axis), axis)
        return lambda *_: maps
    # Increments at repeated indices add up, so they do more than move.
    if type(op) in _MOVING and (type(op) is not AdvancedIncSubtensor or op.set_instead_of_inc):
        operands = len(node.inputs[: _MOVING[type(op)]])
        return None if any(varying[operands:]) else _Moves(node, single, operands)
    return None


def _shuffled(node: Apply, i: int, values: list[Any]) -> tuple[Map, Map]:
    op, own = node.op, shape_of(node.inputs[0], values[0])
    order = [0, *(axis + 1 for axis in (*op.shuffle, *op.drop))]
    new = [1 if axis == "x" else own[axis] for axis in op.new_order]
    turned, back = [own[axis - 1] for axis in order[1:]], list(map(order.index, sorted(order)))
    return (
        lambda x: x.transpose(order).reshape(len(x), *new),
        lambda x: x.reshape(len(x), *turned).transpose(back),
    )


def _multiplied(node: Apply, i: int, values: list[Any]) -> tuple[Map, Map]:
    other, shape = np.asarray(values[1 - i], float), shape_of(node.inputs[i], values[i])
    if i:
        return partial(product, other), lambda x: _summed(product(other.mT, x), shape)
    return lambda x: product(x, other), lambda x: _summed(product(x, other.mT), shape)


def _added(node: Apply, i: int, values: list[Any]) -> tuple[Map, Map]:
    shape = shape_of(node.inputs[0], values[0])
    axes = tuple(a + 1 for a in (range(len(shape)) if node.op.axis is None else node.op.axis))
    kept = [1 if axis in axes else length for axis, length in enumerate(shape, 1)]
    return lambda x: x.sum(axes), lambda x: filled(x.reshape(len(x), *kept), (len(x), *shape))


class _Moves:
    """The rule for an operation that moves entries. It is worked out once for the same indices."""

    def __init__(self, node: Apply, single: Callable[..., Any], operands: int) -> None:
        self._operands, self._single = node.inputs[:operands], single
        self._known: dict[int, tuple[list[Shape], list[Any], tuple[Map, Map]]] = {}

    def __call__(self, i: int, values: list[Any]) -> tuple[Map, Map]:
        shapes, indices = list(map(shape_of, self._operands, values)), values[len(self._operands) :]
        known = self._known.get(i)
        if not (known and known[0] == shapes and all(map(np.array_equal, known[1], indices))):
            self._known[i] = known = (
                shapes,
                list(map(np.array, indices)),
                self._maps(i, shapes, indices),
            )
        return known[2]

    def _maps(self, i: int, shapes: list[Shape], indices: list[Any]) -> tuple[Map, Map]:
        """Moving an input's entry numbers shows where each goes. 0 stands for all other inputs."""
        size, numbered = prod(shapes[i]), [np.zeros(shape) for shape in shapes]
        numbered[i] = np.arange(1.0, size + 1).reshape(shapes[i])
        origins = np.asarray(self._single(*numbered, *indices)).astype(np.intp)
        flat = origins.ravel()

        def push(x: Any) -> Any:
            padded = np.concatenate([np.zeros((len(x), 1)), x.reshape(len(x), size)], axis=1)
            return padded.take(origins, axis=1)

        def pull(x: Any) -> Any:
            places = flat + (size + 1) * np.arange(len(x))[:, None] if len(x) > 1 else flat
            sums = np.bincount(places.ravel(), x.ravel(), len(x) * (size + 1))
            return sums.reshape(len(x), size + 1)[:, 1:].reshape(len(x), *shapes[i])

        return push, pull


class General:
    """Any other operation, differentiated by PyTensor.

    Parameters
    ----------
    inputs, outputs
        What it reads, and those of its outputs that have derivatives.
    active, varying
        The inputs that have derivatives, and those whose values are stacked.
    """

    @without_compiler
    def __init__(
        self,
        inputs: list[Variable],
        outputs: list[Variable],
        active: list[Variable],
        varying: list[Variable],
    ) -> None:
        fixed = [v for v in inputs if v not in varying and not isinstance(v, Constant)]
        blanks = {v: v.type() for v in (*fixed, *varying)}
        self.stages, self.active, self.outputs = (fixed, varying), active, outputs
        self._graph = (
            [[blanks[v] for v in stage] for stage in self.stages],
            [blanks[v] for v in active],
            graph_replace(outputs, blanks),
        )
        self.pullback = pullback_program(*self._graph)

    @cached_property
    def pushforward(self) -> Program:
        """The transpose of `pullback`."""
        return pushforward_program(*self._graph)

    def maps(self, value: Callable[[Variable], Any], stacked: bool) -> tuple[Map, Map]:
        """The two maps, at the point or points at which `value` gives each variable."""
        states: dict[Program, Any] = {}

        def run(program: Program, variables: list[Variable], given: list[Any]) -> list[Any]:
            program = program.stacked(2, 3) if stacked else program.stacked(3)
            if program not in states:
                fixed, varying = ([value(v) for v in stage] for stage in self.stages)
                states[program] = program.advance(
                    program.advance(program.start(), 1, fixed), 2, varying
                )
            count = next(len(x) for x in given if x is not None)
            given = [
                np.zeros((count, *shape_of(v, value(v)))) if x is None else x
                for v, x in zip(variables, given, strict=True)
            ]
            found = program.finish(states[program], given)
            return [filled(x, (count, *x.shape[1:])) for x in found]

        return (
            lambda tangents: run(self.pushforward, self.active, tangents),
            lambda cotangents: run(self.pullback, self.outputs, cotangents),
        )
