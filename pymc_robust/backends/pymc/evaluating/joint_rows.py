"""The rows of one multivariate normal, such as a Gaussian process, each given the fitted ones."""

from collections.abc import Iterator

import numpy as np
import scipy

from pymc_robust.backends.pymc.editing.pointwise import moments
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.outcome import NewRows, distribution
from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.backends.pymc.reading.likelihood import MAX_JOINT_ROWS
from pymc_robust.designs.rows import Block
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats
from pymc_robust.numerics.budgets import MIN_DRAWS
from pymc_robust.refusal import Refusal


class JointRows:
    """As `RowDistribution`. With no new rows, each fitted row is drawn given all the others.

    Each factorisation serves a run of draws, so only `MIN_DRAWS` of `theta` are used.
    """

    discrete = binary = False

    def __init__(
        self, objective: PyMCObjective, block: Block, theta: Floats, rows: NewRows | None = None
    ) -> None:
        graph, self._observed = objective.graph, objective.observed[block.name].ravel()
        self.objective, self.theta, self.name = objective, theta, block.name
        self._new, size = rows is not None, len(self._observed)
        self.shape = (rows.count,) if rows else block.shape
        both = {
            v: np.concatenate([old, new], old.shape.index(size)) if size in old.shape else new
            for v, new in (rows.containers if rows else {}).items()
            for old in [v.get_value()]
        }
        if rows and size + rows.count > MAX_JOINT_ROWS:
            raise Refusal(
                f"The fitted and new rows of `{block.name}` are drawn jointly, and the limit is "
                f"{MAX_JOINT_ROWS:,} together. Predict the rows in parts."
            )
        outputs = graph.by_value(moments(distribution(objective, block)), graph.free)
        self._program = program = Program(graph.stages, graph.lower(outputs))
        plain, self._state = (
            program.advance(program.start(own), 1, list(objective.observed.values()))
            for own in ({}, both)
        )
        wanted, found = self._moments(theta[0], plain), self._moments(theta[0], self._state)
        pairs = zip(wanted, (found[0][:size], found[1][:size, :size]), strict=True)
        if rows and not (
            len(found[0]) == size + rows.count
            and all(np.allclose(*pair, SINGLE_ROUNDING, 0) for pair in pairs)
        ):
            raise Refusal(
                f"The mean and covariance of `{block.name}` must be functions of each row's own "
                "`pm.Data`. Centre and scale the inputs before they go into it."
            )

    def draws(self, rng: np.random.Generator) -> Iterator[tuple[Floats, list[Floats]]]:
        """As in `RowDistribution`. The one input is the rows' conditional mean."""
        size = len(self._observed)
        for run in np.array_split(np.arange(len(self.theta)), MIN_DRAWS):
            mean, covariance = self._moments(self.theta[run[0]], self._state)
            root, errors = np.linalg.cholesky(covariance), self._observed - mean[:size]
            normals = rng.normal(size=(len(run), np.prod(self.shape)))
            if self._new:
                white = scipy.linalg.solve_triangular(root[:size, :size], errors, lower=True)
                center = mean[size:] + root[size:, :size] @ white
                noise = normals @ root[size:, size:].T
            else:
                precision = scipy.linalg.cho_solve((root, True), np.eye(size))
                center = self._observed - precision @ errors / np.diag(precision)
                noise = normals / np.sqrt(np.diag(precision))
            yield from ((center + own, [center]) for own in noise)

    def _moments(self, point: Floats, state: list) -> tuple[Floats, Floats]:
        try:
            mean, covariance = self._program.finish(state, self.objective.split(point))
            return np.broadcast_to(np.ravel(mean), len(covariance)), covariance
        except (ValueError, IndexError, AssertionError) as error:
            raise Refusal(f"`{self.name}` cannot be evaluated on the new data: {error}.") from error
