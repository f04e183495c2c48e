"""A short `scan` run step by step, for one point or for a stack of them.

A compile takes a few seconds for the loop, and again for each of its two derivatives.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from pytensor.graph import Apply
from pytensor.scan.op import Scan

# A loop's work is its steps times its operations, and each step adds the cost of a few more. At
# this much, a sandwich's calls take about as long as a compile.
MOST_INTERPRETED, STEP_COST = 4000, 8


def is_plain(node: Apply) -> bool:
    """Whether a node is a `scan` with no stopping condition and no random generator."""
    return isinstance(node.op, Scan) and not (
        node.op.info.as_while or node.op.info.n_untraced_sit_sot
    )


class Loop:
    """A plain `scan`, of which some inputs may be `stacked`.

    Parameters
    ----------
    program
        The class that runs its body, `Program`.
    compiled
        The same function, for a loop that is long, or whose body takes one point at a time.
    """

    def __init__(
        self, node: Apply, stacked: Sequence[bool], program: Any, compiled: Callable[..., Any]
    ) -> None:
        self.node, self.stacked, self.program, self.compiled = node, stacked, program, compiled
        self.info = info = node.op.info
        ends = accumulate([1, info.n_seqs, len(info.tap_array), info.n_nit_sot, info.n_non_seqs])
        self.sequences, self.states, self.lengths, self.others = (
            range(*pair) for pair in pairwise(ends)
        )

    def keeps_shape(self, stacked: Sequence[bool]) -> bool:
        """Whether points that differ in these inputs all take the same number of steps."""
        return not any(stacked[i] for i in (0, *self.lengths))

    @cached_property
    def body(self) -> Any:
        """Its stages are the other inputs, and then one step's. Each has its stacked ones last."""
        inputs = [v.type() for v in self.node.op.fgraph.inputs]
        outputs = self.node.op.fgraph.bind(inputs)
        program = self.program(self._staged(inputs), outputs)
        return program.stacked(2, 4) if any(self.stacked) else program

    @cached_property
    def _stages(self) -> list[int]:
        """For each of the body's inputs, its stage, from 0."""
        taps = sum(map(len, self.info.tap_array))
        return [
            *(2 + self.stacked[i] for i in self.sequences),
            *[3] * taps,
            *(int(self.stacked[i]) for i in self.others),
        ]

    def _staged(self, values: Sequence[Any]) -> list[list[Any]]:
        found: list[list[Any]] = [[], [], [], []]
        for stage, value in zip(self._stages, values, strict=True):
            found[stage].append(value)
        return found

    def __call__(self, *inputs: Any) -> Any:
        """The outputs."""
        steps, stacking = int(inputs[0]), any(self.stacked)
        work = steps * (len(self.node.op.fgraph.apply_nodes) + STEP_COST)
        if not 0 < work <= MOST_INTERPRETED or (stacking and not self.body.at_once):
            return self.compiled(*inputs)
        lead = (len(inputs[list(self.stacked).index(True)]),) if stacking else ()
        given = [
            np.moveaxis(x, 1, 0) if own else x
            for x, own in zip(inputs[: self.states.stop], self.stacked, strict=False)
        ]
        buffers = [self._buffer(given[i], self.stacked[i], lead) for i in self.states]
        outputs = self._run(steps, [given[i] for i in self.sequences], buffers, inputs, lead)
        found = [np.moveaxis(x, 0, len(lead)) for x in outputs]
        return found if len(found) > 1 else found[0]

    @staticmethod
    def _buffer(values: np.ndarray, stacked: bool, lead: tuple[int, ...]) -> np.ndarray:
        """A state's initial values, with time first, to be written to."""
        return np.repeat(values[:, None], lead, axis=1) if lead and not stacked else values.copy()

    def _run(
        self, steps: int, sequences: list[Any], buffers: list[Any], inputs: Any, lead: Any
    ) -> list[np.ndarray]:
        info, body, others = self.info, self.body, [inputs[i] for i in self.others]
        starts = [-min(taps) for taps in info.tap_array] + [0] * info.n_nit_sot
        reads = [(i, starts[i] + tap) for i, taps in enumerate(info.tap_array) for tap in taps]
        written = [*info.mit_mot_out_slices, *[(0,)] * (len(starts) - info.n_mit_mot)]
        writes = [(i, starts[i] + tap) for i, taps in enumerate(written) for tap in taps]
        for step in range(steps):
            taps = [buffers[i][(step + lag) % len(buffers[i])].copy() for i, lag in reads]
            stages = self._staged([*(x[step] for x in sequences), *taps, *others])
            if not step:
                state = body.advance(body.advance(body.start(), 1, stages[0]), 2, stages[1])
            found = body.finish(body.advance(state, 3, stages[2]), stages[3])
            if not step:
                buffers += [
                    np.empty((inputs[i], *lead, *x.shape[len(lead) :]), x.dtype)
                    for i, x in zip(self.lengths, found[len(found) - info.n_nit_sot :], strict=True)
                ]
            for (i, lag), value in zip(writes, found, strict=True):
                buffers[i][(step + lag) % len(buffers[i])] = value
        # A buffer that is shorter than the loop is circular, and a longer one ends in zeros.
        for i in range(info.n_mit_mot, len(buffers)):
            buffers[i][(end := starts[i] + steps) :] = 0
            buffers[i] = np.roll(buffers[i], -end if end > len(buffers[i]) else 0, axis=0)
        return buffers
