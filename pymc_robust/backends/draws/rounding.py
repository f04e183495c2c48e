"""How finely draws were stored, and which of their columns differ by more than that."""

import numpy as np
import scipy

from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats, Ints
from pymc_robust.numerics.draws import subset, varies

# Stan's CSV files hold six digits by default. Beyond seven, single precision is the coarser.
DIGITS = range(3, 8)
SOME = 20  # So many draws have so few digits by chance once in 10²⁰.
# A column is independent of others if it departs from them by this many of its rounding steps.
# Their rounding adds to its error, which alone has an sd of 0.3 steps.
LEAST_STEPS = 2


def rounding_steps(columns: Floats) -> Floats:
    """The gap between the decimal numbers that each column can hold, or 0 if they are not such."""
    some, steps = np.abs(subset(columns, SOME)), np.zeros(columns.shape[1])
    powers = 10 ** np.floor(np.log10(some.clip(1e-290)))
    for digits in reversed(DIGITS):
        units = some / powers * 10.0 ** (digits - 1)
        held = (np.abs(units - np.rint(units)) < 1e-6).all(axis=0)
        steps = np.where(held, powers.max(axis=0) / 10.0 ** (digits - 1), steps)
    return steps


def independent(columns: Floats, steps: Floats | float = 0.0) -> Ints:
    """Independent columns that span the rest, to single precision or to rounding `steps`."""
    sds = columns.std(axis=0)
    errors = SINGLE_ROUNDING * np.minimum(
        np.abs(columns).max(axis=0), sds / SINGLE_ROUNDING ** (2 / 3)
    )
    errors = np.maximum(errors, np.minimum(LEAST_STEPS * steps, sds / 2))
    scaled = (columns - columns.mean(axis=0)) / np.where(varies(columns), errors, np.inf)
    triangle, order = scipy.linalg.qr(scaled / np.sqrt(len(columns)), mode="r", pivoting=True)
    sizes = np.abs(np.diag(triangle))
    return np.sort(order[: len(sizes)][sizes > 1])
