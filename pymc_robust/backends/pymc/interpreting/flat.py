"""A program's arrays as flat vectors, for one point or for a batch of them."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import BATCH_CELLS, CACHED_CELLS


def batch_size(widest: int, held: int = 0) -> int:
    """How many points to stack, from the sizes of one point's largest array and the data's.

    They stay in the cache, unless the data are far larger. Then more share each pass over those.
    """
    return max(min(max(CACHED_CELLS, held // 2), BATCH_CELLS) // widest, 1)


def unflatten(flat: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Cut a vector, or each row of a matrix, into arrays of these shapes."""
    ends = zip(shapes, accumulate(map(prod, shapes)), strict=True)
    return [flat[..., end - prod(s) : end].reshape(flat.shape[:-1] + s) for s, end in ends]


def flatten(arrays: Sequence[Any], lead: tuple[int, ...] = (), out: Any = None) -> Floats:
    """Join arrays into a new vector, or into one for each of `lead` points."""
    if not lead:
        return np.concatenate(arrays, axis=None, dtype=float)
    sizes = [prod(array.shape[1:]) for array in arrays]
    out = np.empty((*lead, sum(sizes))) if out is None else out
    for array, size, end in zip(arrays, sizes, accumulate(sizes), strict=True):
        out[:, end - size : end] = array.reshape(len(array), size)
    return out
