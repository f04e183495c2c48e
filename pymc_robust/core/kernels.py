"""Covariances of sums whose terms are correlated with their neighbours."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from pymc_robust.core.arrays import Floats

MAX_PAIRS = 30_000_000


@dataclass(frozen=True)
class Kernel:
    """A symmetric matrix of weights K with a unit diagonal, held as its upper triangle."""

    upper: "scipy.sparse.csr_array"

    def covariance(self, values: Floats) -> Floats:
        """The double sum of K[i, j] times the outer product of rows i and j."""
        cross = values.T @ (self.upper @ values)
        return values.T @ values + cross + cross.T

    def mean(self, sizes: Floats, power: int = 1) -> float:
        """The mean of a power of K over all pairs of rows, where point i holds `sizes[i]`."""
        total = sizes @ sizes + 2 * sizes @ (self.upper.power(power) @ sizes)
        return float(total / sizes.sum() ** 2)


def bartlett(
    points: Floats, reach: float, to_distance: Callable[[Floats], Floats] = np.asarray
) -> Kernel:
    """Weights that fall linearly from 1 to 0 as the straight line between points nears `reach`.

    `to_distance` turns the length of that line into the distance in which the fall is linear.
    """
    tree = scipy.spatial.KDTree(points)
    # A sample sizes the job, since counting every pair costs as much as listing them.
    sample = points[:: max(len(points) // 500, 1)]
    pairs = (tree.query_ball_point(sample, reach, return_length=True).mean() - 1) * len(points) / 2
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"About {pairs:,.0f} pairs of points are within reach of each other, and the limit is "
            f"{MAX_PAIRS:,}. Shorten the reach, or round the positions to a coarser grid."
        )
    first, second = tree.query_pairs(reach, output_type="ndarray").T
    line = np.sqrt(sum((axis[first] - axis[second]) ** 2 for axis in points.T))
    weights = np.maximum(1 - to_distance(line) / to_distance(np.asarray(reach)), 0)
    return Kernel(scipy.sparse.csr_array((weights, (first, second)), shape=(len(points),) * 2))


def cosine_covariance(values: Floats, cosines: int) -> Floats:
    """The equal-weighted cosine estimate of the covariance of an ordered series' sum."""
    projections = scipy.fft.dct(values, norm="ortho", axis=0)[1 : cosines + 1]
    return len(values) * projections.T @ projections / cosines
