"""A program's arrays as flat vectors, for one point or for a batch of them."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import BATCH_CELLS, CACHED_CELLS

# On large data this many points still share each pass over the predictors, up to `BATCH_CELLS`.
# With many predictors, one point more does for each this many.
LEAST_POINTS = 8


def batch_size(widest: int, held: int = 0) -> int:
    """How many points to stack, from the sizes of one point's largest array and the data's."""
    sharing = max(LEAST_POINTS, held // widest // LEAST_POINTS)
    return max(CACHED_CELLS // widest, min(BATCH_CELLS // widest, sharing), 1)


def unflatten(flat: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Cut a vector into arrays of these shapes."""
    ends = accumulate(map(prod, shapes))
    return [flat[end - prod(s) : end].reshape(s) for s, end in zip(shapes, ends, strict=True)]


def flatten(arrays: Sequence[Any], lead: tuple[int, ...] = (), out: Any = None) -> Floats:
    """Join arrays into a new vector, or into one for each of `lead` points."""
    if not lead:
        return np.concatenate(arrays, axis=None, dtype=float)
    sizes = [prod(array.shape[1:]) for array in arrays]
    out = np.empty((*lead, sum(sizes))) if out is None else out
    for array, size, end in zip(arrays, sizes, accumulate(sizes), strict=True):
        out[:, end - size : end] = array.reshape(len(array), size)
    return out
