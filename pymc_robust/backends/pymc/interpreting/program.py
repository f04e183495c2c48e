"""A PyTensor graph run on NumPy in stages, with no compiler.

A sandwich needs a few hundred evaluations, which take less time than Numba needs to start.
Inputs come in stages (the data, then θ, then a direction), and an operation runs only when an
input that it depends on has changed. All the directions at one θ thus share its work.
PyTensor's own uncompiled mode has neither the stages nor a way to take many points at once.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Sum
from pytensor.tensor.type import DenseTensorType
from pytensor.tensor.utils import import_func_from_string

from pymc_robust.backends.pymc.interpreting import stacking
from pymc_robust.backends.pymc.interpreting.precision import in_double_precision

type State = list[Any]
type Step = tuple[Callable[..., Any], Callable[[State], Any], int | list[int], list[int]]

SMALL = 2000  # Under this size, NumPy's overhead costs more than a pass over an array.
# PyTensor's releases keep this class in different modules.
IfElse = type(pytensor.ifelse(np.array(True), 0.0, 1.0).owner.op)


class Program:
    """The function from `stages` of inputs to `outputs`.

    It computes in double precision, whatever `floatX` is.
    Shared variables are read when the program starts. `start` gives a state, `advance` takes it
    through one stage, and `finish` takes it through the last and returns the outputs. A state is
    never changed, so any number of calls can continue from it.
    """

    def __init__(self, stages: Sequence[Sequence[Variable]], outputs: Sequence[Variable]) -> None:
        graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
        inline(graph)
        graph = in_double_precision(graph)
        MergeOptimizer().rewrite(graph)
        given = {variable: number for number, stage in enumerate(stages, 1) for variable in stage}
        variables = dict.fromkeys([*given, *graph.inputs, *graph.variables])
        slot = {v: i for i, v in enumerate(variables)}
        self.shared = [v for v in graph.inputs if v not in given and not isinstance(v, Constant)]
        self._blank = [v.data if isinstance(v, Constant) else None for v in slot]
        self.stages, self.outputs, self.slot = [self.shared, *stages], list(graph.outputs), slot
        self._inputs = [[slot[v] for v in stage] for stage in self.stages]

        stage_of: dict[Variable, int] = dict(given)
        nodes: list[list[Apply]] = [[] for _ in self._inputs]
        for node in graph.toposort():
            number = max((stage_of.get(v, 0) for v in node.inputs), default=0)
            stage_of.update(dict.fromkeys(node.outputs, number))
            nodes[number].append(node)
        last_use = {v: node for stage in nodes for node in stage for v in node.inputs}

        def step(node: Apply) -> Step:
            """A node's function, its inputs' reader, its output slots and the slots to free."""
            output = slot[node.outputs[0]] if node.nout == 1 else [slot[v] for v in node.outputs]
            spent = [slot[v] for v in node.inputs if last_use[v] is node and v not in self.outputs]
            wanted = [v in last_use or v in self.outputs for v in node.outputs]
            function = _Compiled(node, wanted) if _needs_compiler(node) else _implement(node)
            return function, _reader([slot[v] for v in node.inputs]), output, spent

        self.nodes, self._steps = nodes, [[step(node) for node in stage] for stage in nodes]
        self.needs_compiler = any(map(_needs_compiler, graph.apply_nodes))
        self._outputs = [(slot[v], False) for v in self.outputs]
        self._stacks: dict[tuple[int, ...], Program] = {}

    def stacked(self, *stages: int) -> "Program":
        """The same program, where the inputs of some stages have one more axis in front.

        It continues from this program's earlier states. An output that depends on none of those
        inputs has a first axis of length 1.
        """
        if stages not in self._stacks:
            self._stacks[stages] = other = copy(self)
            other._steps, stacked = self._stacked(stages, True) or self._stacked(stages, False)
            other._outputs = [(self.slot[v], v not in stacked) for v in self.outputs]
        return self._stacks[stages]

    def _stacked(self, stages: Sequence[int], arrays: bool) -> Any:
        """The steps and the stacked variables, as `arrays` or lists. None if arrays are unsafe."""
        stacked = {variable for stage in stages for variable in self.stages[stage]}
        steps: list[list[Step]] = [[] for _ in self._steps]
        for nodes, old, new in zip(self.nodes, self._steps, steps, strict=True):
            for node, (single, *rest) in zip(nodes, old, strict=True):
                own, function = [v in stacked for v in node.inputs], single
                if arrays and any(own) and stacking.reads_only_shape(node, own):
                    function = partial(_of_first, single)
                elif any(own):
                    stacked.update(node.outputs)
                    function = stacking.one_by_one(node, own, single, np.array if arrays else list)
                    if arrays and (found := _at_once(node, own, single)):
                        function = found
                    elif arrays and not stacking.keeps_shape(node, own):
                        return None
                new.append((function, *rest))  # type: ignore[arg-type]
        return steps, stacked

    def widest(self, state: State, stage: int, values: Sequence[Any]) -> int:
        """The size of the largest array that one stage takes or makes."""
        keeping = copy(self)
        keeping._steps = [[(*step[:3], []) for step in steps] for steps in self._steps]
        pairs = zip(state, keeping.advance(state, stage, values), strict=True)
        return max((getattr(new, "size", 1) for old, new in pairs if new is not old), default=1)

    def start(self, others: Mapping[Variable, Any] | None = None) -> State:
        """Do the work that needs only constants and the shared variables.

        Those have their present values, unless `others` gives some.
        """
        values = [(others or {}).get(v, v.get_value(borrow=True)) for v in self.shared]
        return self.advance(self._blank, 0, values)

    def advance(self, state: State, stage: int, values: Sequence[Any]) -> State:
        """Do the work that the inputs of one stage, counted from 1, make possible."""
        state = state.copy()
        for position, value in zip(self._inputs[stage], values, strict=True):
            state[position] = value
        # Both branches of a switch are computed, and the unused one may well overflow.
        with np.errstate(all="ignore"):
            for function, inputs, output, spent in self._steps[stage]:
                result = function(*inputs(state))
                if type(output) is int:
                    state[output] = result
                else:
                    for position, value in zip(output, result, strict=True):  # type: ignore[arg-type]
                        state[position] = value
                for position in spent:
                    state[position] = None
        return state

    def finish(self, state: State, values: Sequence[Any] = ()) -> list[Any]:
        """Run the last stage, and return the outputs. They may be views: do not write to them."""
        if len(self._steps) > 1:
            state = self.advance(state, len(self._steps) - 1, values)
        return [
            np.asarray(state[position])[None] if padded else _as_array(state[position])
            for position, padded in self._outputs
        ]


def evaluate(outputs: Sequence[Variable]) -> list[Any]:
    """The present values of expressions that depend only on constants and shared variables."""
    program = Program([], outputs)
    return program.finish(program.start())


def inline(graph: FunctionGraph) -> None:
    """Inline every `OpFromGraph`, which PyTensor would otherwise compile on its first call."""
    while nodes := [node for node in graph.toposort() if isinstance(_core(node), OpFromGraph)]:
        for node in nodes:
            opened = _core(node).fgraph.bind(node.inputs)
            graph.replace_all(list(zip(node.outputs, opened, strict=True)), import_missing=True)


def _core(node: Apply) -> Op:
    """A node's operation, without any `Blockwise` that has no axes to loop over."""
    op = node.op
    return op.core_op if isinstance(op, Blockwise) and not op.batch_ndim(node) else op


def _at_once(node: Apply, stacked: list[bool], single: Any) -> Any:
    """A node's function for all the points, if it has one."""
    if isinstance(node.op, Elemwise):
        return single if _ufunc(node) else None
    return stacking.at_once(node, stacked, single)


def _reader(positions: list[int]) -> Callable[[State], Any]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _of_first(function: Callable[..., Any], stack: Any, *others: Any) -> Any:
    return function(stack[0], *others)


def _as_array(value: Any) -> Any:
    """NumPy's functions give scalars where PyTensor's operations expect arrays with no axes."""
    return np.asarray(value) if isinstance(value, np.generic | list) else value


def _needs_compiler(node: Apply) -> bool:
    """Whether a node is a loop, which would take seconds a call unless it is compiled."""
    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, Elemwise):
        return isinstance(op.scalar_op, ScalarLoop)
    return isinstance(op, HasInnerGraph)


def _implement(node: Apply) -> Callable[..., Any]:
    op = node.op
    if isinstance(op, Blockwise):
        if op.batch_ndim(node):
            # Left to itself, Blockwise compiles its core operation.
            op.prepare_node(node, None, None, "py")
        else:
            return _implement(op.core_op.make_node(*node.inputs))
    elif isinstance(op, Elemwise) and (function := _ufunc(node)):
        return function
    elif isinstance(op, DimShuffle):
        order = [*op.shuffle, *op.drop]
        index = (*(None if a == "x" else slice(None) for a in op.new_order), *[0] * len(op.drop))
        return lambda x: np.asarray(x).transpose(order)[(*index, ...)]
    elif isinstance(op, Sum):
        dtype = node.outputs[0].type.dtype
        return lambda x: np.add.reduce(x, op.axis, dtype)
    elif isinstance(op, All):
        return lambda x: np.logical_and.reduce(x, op.axis)
    elif isinstance(op, IfElse):
        count = node.nout
        return lambda test, *x: (
            x[0 if test else 1] if count == 1 else x[:count] if test else x[count:]
        )

    tensors = [isinstance(v.type, DenseTensorType) for v in node.inputs]

    def perform(*inputs: Any) -> Any:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        arrays = [np.asarray(x) if t else x for x, t in zip(inputs, tensors, strict=True)]
        op.perform(node, arrays, cells)
        return cells[0][0] if len(cells) == 1 else [cell[0] for cell in cells]

    return perform


def _second(first: Any, second: Any) -> Any:
    return np.full(np.broadcast(first, second).shape, second)


def _switch(test: Any, yes: Any, no: Any) -> Any:
    """Most switches guard against a case that never arises, and then nothing need be copied."""
    if max(test.size, yes.size, no.size) > SMALL:
        taken = no if not test.any() else yes if test.all() else None
        if taken is not None and taken.shape == np.broadcast(test, yes, no).shape:
            return taken
    return np.where(test, yes, no)


# PyTensor has no NumPy function on record for these, and would loop over elements in Python.
_UFUNCS: dict[type, Callable[..., Any]] = {
    ps.Cast: np.asarray,
    ps.Identity: np.asarray,
    ps.Second: _second,
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.TriGamma: lambda x: import_func_from_string("scipy.special.polygamma")(1, x),
}


def _ufunc(node: Apply) -> Callable[..., Any] | None:
    """An elementwise operation as a NumPy call that keeps PyTensor's dtype."""
    scalar = node.op.scalar_op
    spec = getattr(scalar, "nfunc_spec", None)
    function: Any = import_func_from_string(spec[0]) if spec else _UFUNCS.get(type(scalar))
    if function is None:
        return None
    if isinstance(scalar, ps.Switch):
        function = _switch
    dtype = np.dtype(node.outputs[0].type.dtype)
    operands = node.inputs[1:] if isinstance(scalar, ps.Switch) else node.inputs[:2]
    double = dtype == "float64" and any(v.type.dtype == dtype for v in operands)
    if spec and (double or isinstance(scalar, ps.LogicalComparison)):
        return function if spec[1] == len(node.inputs) else lambda *x: reduce(function, x)
    if spec and spec[1] != len(node.inputs):
        return lambda *x: np.asarray(reduce(function, [np.asarray(x[0], dtype), *x[1:]]), dtype)
    mixed = dtype.kind == "f" and any(v.type.dtype != dtype for v in node.inputs)
    if spec and mixed and not isinstance(scalar, ps.Switch):
        # NumPy would take the log of an int8 in half precision.
        return lambda *x: np.asarray(function(*[np.asarray(v, dtype) for v in x]), dtype)
    return lambda *x: np.asarray(function(*x), dtype)


class _Compiled:
    """One operation, compiled by PyTensor when it is first called.

    A loop's derivative has an output for each input, constants included. Those that are not
    `wanted` are 0, and most of its body then falls away. The loop itself keeps all its outputs, so
    that every program finds it in the compile cache.
    """

    def __init__(self, node: Apply, wanted: list[bool]) -> None:
        derivative = isinstance(node.op, Scan) and node.op.info.n_mit_mot > 0
        self.node, self.wanted = node, [own or not derivative for own in wanted]

    @cached_property
    def function(self) -> Any:
        inputs = [v.type() for v in self.node.inputs]
        pairs = zip(self.node.inputs, inputs, strict=True)
        used = [old if isinstance(old, Constant) else new for old, new in pairs]
        found = zip(self.node.op.make_node(*used).outputs, self.wanted, strict=True)
        outputs = [output if own else pt.constant(0.0) for output, own in found]
        return pytensor.function(
            inputs, outputs[0] if len(outputs) == 1 else outputs, on_unused_input="ignore"
        )

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*map(_as_array, inputs))
