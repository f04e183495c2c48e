"""Units' steps added up as the design says."""

from collections.abc import Sequence

import numpy as np

from pymc_robust.core.arrays import Floats
from pymc_robust.core.linalg import quadratic, symmetric
from pymc_robust.designs import Grouping


def add_up(
    groupings: Sequence[Grouping],
    values: Sequence[Floats],
    noises: Sequence[Floats | None] | None = None,
    factors: Sequence[float] | None = None,
) -> Floats:
    """The signed sum of the groupings' covariances, each less its noise and times its factor."""
    total = np.zeros((values[0].shape[1],) * 2)
    for way, (grouping, value) in enumerate(zip(groupings, values, strict=True)):
        covariance = grouping.covariance(value)
        if noises and (noise := noises[way]) is not None:
            covariance = covariance - grouping.covariance(noise)
        total += grouping.sign * (factors[way] if factors else 1) * covariance
    return symmetric(total)


def repaired(
    total: Floats, groupings: Sequence[Grouping], values: Sequence[Floats], least: float
) -> Floats:
    """Mend the directions in which a signed sum or a kernel has cancelled too much.

    The reference is the covariance with independent units, averaged over the positive groupings.
    A negative eigenvalue takes its value, since 0 would collapse an interval, and no eigenvalue
    stays below `least` times it.
    """
    eigenvalues, vectors = np.linalg.eigh(total)
    negative = eigenvalues < -1e-9 * np.abs(eigenvalues).max()
    if not least and not negative.any():
        return total
    ways = zip(groupings, values, strict=True)
    reference = np.mean([g.independent_covariance(v) for g, v in ways if g.sign > 0], axis=0)
    floor = np.where(negative, 1, least) * quadratic(reference, vectors)
    return (vectors * np.maximum(eigenvalues, floor)) @ vectors.T
