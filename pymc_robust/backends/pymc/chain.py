"""The chain rule, applied to a program's values as it runs, so that no graph is differentiated.

Each run of elementwise operations is first reduced to its derivatives by its inputs. The few linear
maps that are left give a gradient when they are taken backwards, and scores when taken forwards.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Apply, Variable

from pymc_robust.backends.pymc.interpreter import Program, State
from pymc_robust.backends.pymc.links import General, Link, Map, Rule, rule_of, scaled, shape_of
from pymc_robust.backends.pymc.partials import Partial, Symbolic, partial_of, times
from pymc_robust.backends.pymc.stacking import is_real


@dataclass(frozen=True)
class Linearised:
    """A program's outputs, and its derivative from the last stage's inputs to them."""

    outputs: list[Any]
    links: list[Link]  # From the last operation to the first.
    sources: list[int]
    targets: list[int]

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        """The outputs' derivatives along some directions. None stands for 0, in both."""
        steps = ((link.sources, link.push, link.targets) for link in reversed(self.links))
        return _sweep(self.sources, tangents, steps, self.targets)

    def pull(self, cotangents: Sequence[Any]) -> list[Any]:
        """The gradient of the outputs' weighted sum, by each input."""
        steps = ((link.targets, link.pull, link.sources) for link in self.links)
        return _sweep(self.targets, cotangents, steps, self.sources)


def _sweep(starts: list[int], values: Sequence[Any], steps: Iterable[Any], ends: list[int]) -> Any:
    found: dict[int, Any] = {}

    def add(slots: Sequence[int], values: Sequence[Any]) -> None:
        for slot, value in zip(slots, values, strict=True):
            if value is not None:
                found[slot] = found[slot] + value if slot in found else value

    with np.errstate(all="ignore"):
        add(starts, values)
        for inputs, function, outputs in steps:
            if not found.keys().isdisjoint(inputs):
                add(outputs, function(list(map(found.get, inputs))))
    return list(map(found.get, ends))


class Elementwise(NamedTuple):
    """An operation in a run, by its slots: its output, its run's end, and what `rule` reads."""

    output: int
    end: int
    rule: Partial
    reads: list[int]
    sources: list[tuple[int, int]]  # Each with its position among the inputs.


class Chain:
    """The derivatives of some of a program's outputs, by the real inputs of its last stage.

    Raises `NoGradient` if an operation between them has none.

    Attributes
    ----------
    stackable
        Whether `at` takes several points. It does unless a shape may differ between them.
    needs_compiler
        Whether a gradient needs a loop to be compiled.
    """

    def __init__(self, program: Program, outputs: slice) -> None:
        inputs, ends, self._slot = program.stages[-1], program.outputs[outputs], program.slot
        self._sources, self._targets = self._slots(inputs), self._slots(ends)
        self._variables, self._stage = list(program.slot), len(program.stages) - 1
        self._varying = program.stacked(self._stage).varying
        self._active = set(filter(is_real, inputs))
        for node in program.nodes[-1]:
            if not self._active.isdisjoint(node.inputs):
                self._active.update(v for v in node.outputs if not _is_whole(v))
        self._runs: list[Elementwise] = []
        self._makers: list[Callable[..., Iterable[Link]]] = []
        self._kept, self.needs_compiler = {*inputs, *ends}, False
        # For each variable, the ends of the runs that use it. None stands for any other use.
        self._users: dict[Variable, set[Variable | None]] = {v: {None} for v in ends}
        for node in reversed(program.nodes[-1]):
            if used := [v for v in node.outputs if v in self._users and v in self._active]:
                self._plan(node, used, program.functions[node])
        self._program = program.part(ends, self._kept)
        self.stackable = bool(self._varying)
        self.needs_compiler |= self._program.needs_compiler

    def at(self, state: State, values: Sequence[Any], stacked: bool) -> Linearised:
        """At one point or at a stack, from the program's state before its last stage."""
        program = self._program.stacked(self._stage) if stacked else self._program
        state = program.advance(state, self._stage, values)
        # For each run, the derivative of its end by each variable that has been reached.
        slopes: dict[int, dict[int, Any]] = {}
        with np.errstate(all="ignore"):
            for output, end, rule, reads, sources in self._runs:
                found = slopes.setdefault(end, {end: 1.0})
                if (outer := found.pop(output, None)) is None:
                    continue
                given = [state[slot] for slot in reads]
                for i, source in sources:
                    if type(slope := times(outer, rule(i, *given))) is not float or slope:
                        found[source] = found[source] + slope if source in found else slope
        links = [link for make in self._makers for link in make(state, slopes, stacked)]
        return Linearised(program.read(state), links, self._sources, self._targets)

    def _plan(self, node: Apply, used: list[Variable], single: Callable[..., Any]) -> None:
        active = [i for i, v in enumerate(node.inputs) if v in self._active]
        plain = all(is_real(node.inputs[i]) for i in active)
        if plain and (found := partial_of(node, active)):
            self._plan_elementwise(node, active, *found)
            return
        inputs = list(dict.fromkeys(self._dense(node.inputs)))
        sources = [v for v in inputs if v in self._active]
        for source in sources:
            self._users.setdefault(source, set()).add(None)
        self._kept.update(inputs, used)
        if plain and (rule := rule_of(node, single, [v in self._varying for v in node.inputs])):
            slots = self._slots(node.inputs), self._slots(used)
            self._makers.append(partial(_linear, rule, active, *slots))
        else:
            general = General(inputs, used, sources, [v for v in inputs if v in self._varying])
            self.needs_compiler |= general.pullback.needs_compiler
            self._makers.append(partial(self._general, general))

    def _plan_elementwise(self, node: Apply, active: list[int], rule: Partial, reads: int) -> None:
        """An operation joins the run that alone uses it, unless that would broadcast it."""
        [output], (end, *others) = node.outputs, self._users[node.outputs[0]]
        if others or end is None or end.type.broadcastable != output.type.broadcastable:
            end = output
            self._makers.append(partial(self._scaled, self._slot[end]))
        for i in active:
            self._users.setdefault(node.inputs[i], set()).add(end)
        read = [output, *node.inputs[:reads]]
        self._kept.update(read if reads == node.nin else read[1:], [end])
        sources = [(i, self._slot[node.inputs[i]]) for i in active]
        own, last, *slots = self._slots([output, end, *read])
        self._runs.append(Elementwise(own, last, rule, slots, sources))
        self.needs_compiler |= isinstance(rule, Symbolic) and rule.needs_compiler

    def _dense(self, variables: Iterable[Variable]) -> Iterator[Variable]:
        """What is sparse or complex, and has a derivative, is replaced by its own inputs."""
        for v in variables:
            yield from self._dense(v.owner.inputs) if v in self._active and not is_real(v) else [v]

    def _slots(self, variables: Iterable[Variable]) -> Any:
        return [self._slot[v] for v in variables]

    def _scaled(self, end: int, state: State, slopes: Any, stacked: bool) -> Iterable[Link]:
        shapes = [shape_of(self._variables[slot], state[slot]) for slot in (end, *slopes[end])]
        return [scaled(slopes[end], end, *shapes)] if slopes[end] else []

    def _general(self, general: General, state: State, _: Any, stacked: bool) -> Iterable[Link]:
        maps = general.maps(lambda v: state[self._slot[v]], stacked)
        return [Link(self._slots(general.active), self._slots(general.outputs), *maps)]


def _linear(
    rule: Rule, active: list[int], inputs: list[int], outputs: list[int], state: State, *_: Any
) -> Iterable[Link]:
    values = [state[slot] for slot in inputs]
    return [Link([inputs[i]], outputs, *map(_on_lists, rule(i, values))) for i in active]


def _on_lists(function: Map) -> Map:
    return lambda given: [function(given[0])]


def _is_whole(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith(("int", "uint", "bool"))
