"""Draws of some rows, each split into the part that the parameters set, and noise."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from pymc_robust.backends.pymc.evaluating.joint_rows import JointRows
from pymc_robust.backends.pymc.evaluating.outcome import RowDistribution
from pymc_robust.methods.predictive.support import Support
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import SOME_DRAWS, WORKING_CELLS

type Rows = RowDistribution | JointRows

# A row's draws are cut at these quantiles of this many, so that heavy tails have a mean.
CUTS, CUT_DRAWS = (0.02, 0.98), 200
PART_CELLS = 200_000


class Simulated(NamedTuple):
    """One row a draw, and one column a row of data.

    Attributes
    ----------
    centers
        Each value's expectation given the parameters, on the residuals' scale, less their mean.
    """

    values: Floats
    centers: Floats


def values_of(rows: Rows, rng: np.random.Generator) -> Floats:
    """The draws alone."""
    found = np.empty((len(rows.theta), np.prod(rows.shape)))
    for row, (values, _) in zip(found, rows.draws(rng), strict=True):
        row[:] = values
    return found


def simulated(rows: Rows, support: Support, rng: np.random.Generator) -> Simulated:
    """The centres are each row's regression on what its distribution was given, so any will do."""
    draws, size = _with_regressors(rows, support, rng), int(np.prod(rows.shape))
    first = next(draws)
    head = [first, *islice(draws, max(WORKING_CELLS // (4 * first[1].size), SOME_DRAWS) - 1)]
    outcomes, regressors = (np.array(own) for own in zip(*head, strict=True))
    outcomes, means = trimmed(support.forward(outcomes)), regressors.mean(axis=0)
    regressors = (regressors - means).transpose(2, 1, 0)
    sizes = np.linalg.norm(regressors, axis=2, keepdims=True)
    regressors /= np.where(sizes > 1e-9 * np.abs(means.T[..., None]), sizes, np.inf)
    gram = regressors @ regressors.mT + 1e-8 * np.eye(len(means))
    slopes = np.linalg.solve(gram, regressors @ (outcomes - outcomes.mean(axis=0)).T[..., None])
    # Trimming flattens a slope by the share of the draws that it moves.
    slopes = (slopes / sizes.clip(1e-300))[..., 0].T / np.ptp(CUTS)
    found = Simulated(*(np.empty((len(rows.theta), size), kind) for kind in (float, np.float32)))
    for draw, (values, given) in enumerate(chain(head, draws)):
        found.values[draw] = values
        found.centers[draw] = np.einsum("ki,ki->i", slopes, given - means)
    return found


def _with_regressors(
    rows: Rows, support: Support, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Where residuals are on the log or logit scale, positive inputs also enter as logarithms."""
    logged = None
    for values, inputs in rows.draws(rng):
        given = np.vstack(
            [np.zeros((int(not inputs), len(values))), *(_by_row(x, rows.shape) for x in inputs)]
        )
        if logged is None:
            logged = (given > 0).all(axis=1) & (not support.closed)
        yield (
            values,
            np.vstack([given, np.log(given[logged].clip(1e-300))]) if logged.any() else given,
        )


def _by_row(values: Floats, shape: tuple[int, ...]) -> Floats:
    """One column for each row of data. A last axis, as of a mixture's components, gives several."""
    with suppress(ValueError):
        return np.broadcast_to(values, shape).reshape(1, -1)
    with suppress(ValueError):
        return np.broadcast_to(values, (*shape, values.shape[-1])).reshape(-1, values.shape[-1]).T
    return np.empty((0, np.prod(shape)))


def trimmed(draws: Floats) -> Floats:
    """Each column, with its tails pulled in. A rare outcome, which that would erase, is left."""
    low, high = np.quantile(draws[:: -(-len(draws) // CUT_DRAWS)], CUTS, axis=0)
    return draws.clip(*np.where(low < high, [low, high], [[-np.inf], [np.inf]]))


def described(draws: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and mean absolute deviation, once it is `trimmed`."""
    draws = trimmed(draws)
    means = draws.mean(axis=0)
    return means, np.abs(draws - means).mean(axis=0)


def parts(draws: Floats) -> list[slice]:
    """Columns to work on together, few enough to stay in the processor's cache."""
    step = max(PART_CELLS // len(draws), 1)
    return [slice(start, start + step) for start in range(0, draws.shape[1], step)]
