"""Array types, rounding error, and random generators from the seeds that users give."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.intp]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | np.random.RandomState | None

# Relative errors that rounding alone can leave: in an identity that is computed in double
# precision, and in numbers that were stored in single precision.
ROUNDING, SINGLE_ROUNDING = 1e-9, 1e-6


def generator(seed: Seed) -> np.random.Generator:
    """A Generator for any seed that PyMC takes. One that wraps a `RandomState` could not spawn."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31, size=4))
    return np.random.default_rng(seed)


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices of this size, or of 1."""
    return [slice(start, start + max(size, 1)) for start in range(0, count, max(size, 1))]
