"""The weights K on pairs of units. A design estimates a covariance as Σ K[g, h] · δ_g δ_hᵀ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.refusal import Refusal

# At 16 bytes a pair, and a few copies while they are listed, this is about 2 GB.
MAX_PAIRS = 30_000_000


class Kernel(Protocol):
    """A symmetric matrix K over units, which is never formed.

    A unit with several copies has a row and a column for each, and its values are one copy's.
    """

    def times(self, values: Floats) -> Floats:
        """K times a matrix that has one row a unit."""

    def squares(self, weights: Floats) -> float:
        """The sum of K[g, h]² · weights[g] · weights[h] over all pairs."""

    def diagonal(self, count: int) -> Floats:
        """K[g, g], for this many units."""

    def share(self, count: int) -> Floats:
        """How much of each unit's variance is to be estimated: under 1 in a finite population."""
        return self.diagonal(count)

    def deviations(self, values: Floats) -> Floats | None:
        """If the estimate is a sum of nearly independent squares, their roots."""
        return None


@dataclass(frozen=True)
class Identity(Kernel):
    """Independent units."""

    copies: Floats

    def times(self, values: Floats) -> Floats:
        """The values themselves."""
        return values

    def squares(self, weights: Floats) -> float:
        """The sum of the squared weights."""
        return float(self.copies @ weights**2)

    def diagonal(self, count: int) -> Floats:
        """All 1."""
        return np.ones(count)

    def deviations(self, values: Floats) -> Floats:
        """The values themselves."""
        return values


@dataclass(frozen=True)
class WithinStrata(Kernel):
    """The variance between units within strata, each stratum with its own factor."""

    stratum: Ints
    copies: Floats
    factor: Floats

    def times(self, values: Floats) -> Floats:
        """Each unit's deviation from its stratum's mean, times the factor."""
        totals = np.column_stack([np.bincount(self.stratum, self.copies * v) for v in values.T])
        means = totals / self._sizes[:, None]
        return self.factor[self.stratum, None] * (values - means[self.stratum])

    def squares(self, weights: Floats) -> float:
        """Within a stratum of n units, K is the factor times I − 1/n."""
        first, second = (np.bincount(self.stratum, self.copies * weights**k) for k in (1, 2))
        return float(self.factor**2 @ ((1 - 2 / self._sizes) * second + (first / self._sizes) ** 2))

    def diagonal(self, count: int) -> Floats:
        """The share of each unit's stratum that was not sampled."""
        return (self.factor * (1 - 1 / self._sizes))[self.stratum]

    def deviations(self, values: Floats) -> Floats:
        """Each unit's deviation from its stratum's mean, times the factor's root."""
        return self.times(values) / np.sqrt(self.factor.clip(1e-300))[self.stratum, None]

    @cached_property
    def _sizes(self) -> Floats:
        return np.bincount(self.stratum, self.copies).astype(float)


@dataclass(frozen=True)
class Sparse(Kernel):
    """Weights on the pairs that are near each other, held as the upper triangle."""

    upper: "scipy.sparse.csr_array"

    def times(self, values: Floats) -> Floats:
        """Each row, plus the weighted sum of its neighbours."""
        return values + self.upper @ values + self.upper.T @ values

    def squares(self, weights: Floats) -> float:
        """The sum over the diagonal and both triangles."""
        return float(weights @ weights + 2 * weights @ (self._squared @ weights))

    def diagonal(self, count: int) -> Floats:
        """All 1."""
        return np.ones(count)

    @cached_property
    def _squared(self) -> "scipy.sparse.csr_array":
        return self.upper.power(2)


@dataclass(frozen=True)
class LowRank(Kernel):
    """K = `columns @ columns.T`. A `projection` stands for the identity, whatever its diagonal."""

    columns: Floats
    projection: bool

    def times(self, values: Floats) -> Floats:
        """The product, by way of the columns."""
        return self.columns @ (self.columns.T @ values)

    def squares(self, weights: Floats) -> float:
        """The squared norm of the columns' weighted Gram matrix."""
        return float(np.square((self.columns.T * weights) @ self.columns).sum())

    def diagonal(self, count: int) -> Floats:
        """The rows' squared lengths."""
        return np.einsum("gk,gk->g", self.columns, self.columns)

    def share(self, count: int) -> Floats:
        """As `Kernel.share`."""
        return np.ones(count) if self.projection else self.diagonal(count)


@dataclass(frozen=True)
class Cosines(Kernel):
    """The projection of a series of length n on its first `rank` cosines, times n / rank."""

    rank: int

    def times(self, values: Floats) -> Floats:
        """The product, by the fast cosine transform."""
        projections = scipy.fft.dct(values, norm="ortho", axis=0)[: self.rank + 1]
        projections[0] = 0
        count = len(values)
        return scipy.fft.idct(projections, n=count, norm="ortho", axis=0) * count / self.rank

    def squares(self, weights: Floats) -> float:
        """A product of two cosines is half the sum of those of their sum and their difference."""
        sums, order = scipy.fft.dct(weights) / 2, np.arange(1, self.rank + 1)
        gram = sums[np.abs(order[:, None] - order)] + sums[order[:, None] + order]
        return float(np.square(gram).sum() / self.rank**2)

    def diagonal(self, count: int) -> Floats:
        """1 plus the mean of the cosines of twice the frequencies, which is a Dirichlet kernel."""
        angle = np.pi * (np.arange(count) + 0.5) / count
        return 1 + (np.sin((2 * self.rank + 1) * angle) / np.sin(angle) - 1) / (2 * self.rank)

    def share(self, count: int) -> Floats:
        """All 1."""
        return np.ones(count)


def bartlett(
    points: Floats, reach: float, to_distance: Callable[[Floats], Floats] = np.asarray
) -> Sparse:
    """Weights that fall linearly from 1 to 0 as the straight line between points nears `reach`.

    `to_distance` turns the length of that line into the distance in which the fall is linear.
    """
    tree = scipy.spatial.KDTree(points)
    # A sample sizes the job, since counting every pair costs as much as listing them.
    sample = points[:: max(len(points) // 500, 1)]
    pairs = (tree.query_ball_point(sample, reach, return_length=True).mean() - 1) * len(points) / 2
    if pairs > MAX_PAIRS:
        raise Refusal(
            f"About {pairs:,.0f} pairs of points are within reach of each other, and the limit is "
            f"{MAX_PAIRS:,}. Shorten the reach, or round the positions to a coarser grid."
        )
    first, second = tree.query_pairs(reach, output_type="ndarray").T
    line = np.sqrt(sum((axis[first] - axis[second]) ** 2 for axis in points.T))
    weights = np.maximum(1 - to_distance(line) / to_distance(np.asarray(reach)), 0)
    return Sparse(scipy.sparse.csr_array((weights, (first, second)), shape=(len(points),) * 2))


def mean_weights(kernel: Kernel, sizes: Floats) -> tuple[float, float]:
    """The means of K and of K² over all pairs of rows, where unit g holds `sizes[g]` rows."""
    shares = sizes / sizes.sum()
    return float(shares @ kernel.times(shares[:, None])[:, 0]), kernel.squares(shares)
