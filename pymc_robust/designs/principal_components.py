"""Müller and Watson's spatial correlation principal components: the cosine estimator, on a map.

The worst case allowed for is a field with the correlation exp(−c₀ · distance), whose average over
all pairs of places is given. The variance is estimated from that field's smoothest components, and
the critical value is the least that keeps a 5% test valid under it and under every shorter range.

The usual average is meant for places that are spread evenly. Among clumps it would allow only a
range far shorter than a clump, so the range is then that of even places over the same region.
"""

from typing import NamedTuple

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats

# Beyond this many places, the components are found on a sample and extended by Nyström's method.
MOST_EXACT = 1000
# The fewest components are the fewest degrees of freedom that `adjust` takes. The most are ample
# for an average correlation of .003.
FEWEST, MOST = 4, 60
# The shorter ranges that are checked, as multiples of c₀. The last is as good as independence.
RANGES = np.append(1.4 ** np.arange(12), 1e6)
SIZE = 0.05
USUAL_CORRELATION = 0.03  # Müller and Watson's default.
# The region is the box along the places' two main axes that holds this share of them on each.
# Even places in it are allowed this share of the correlation, so that chance clumps change nothing.
IN_REGION, EVEN_SHARE = 0.9, 0.9
LONG_RANGE = 0.2  # As a share of the mean distance. An even line then counts as 8, a square as 18.
# The search for a critical value starts from this one, far above any that is of use.
LARGEST_VALUE = 1e6


class Components(NamedTuple):
    """Orthonormal columns over places, the worst case's c₀, and the 95% critical value."""

    columns: Floats
    decay: float
    critical_value: float


def principal_components(points: Floats, max_correlation: float | None) -> Components:
    """The components of distinct points, as many as give the shortest expected interval."""
    sample = _sample(points)
    count, pairs = len(sample), _distances(sample)
    decay = _decay(pairs, max_correlation or USUAL_CORRELATION)
    if max_correlation is None:
        even = _distances(_spread_evenly(sample))
        decay = min(decay, _decay(even, EVEN_SHARE * USUAL_CORRELATION))
    distances = scipy.spatial.distance.squareform(pairs)
    field = np.exp(-decay * distances)
    means, most = field.mean(axis=0), min(MOST, count - 1)
    centred = field - means - means[:, None] + means.mean()
    vectors = scipy.linalg.eigh(centred, subset_by_index=(count - most, count - 1))[1][:, ::-1]
    basis = np.column_stack([np.full(count, count**-0.5), vectors])
    roots = np.linalg.cholesky([basis.T @ np.exp(-decay * r * distances) @ basis for r in RANGES])
    rank, critical_value = _shortest(roots)
    columns = vectors[:, :rank]
    if count < len(points):
        blocks = np.array_split(points, len(points) // MOST_EXACT)
        rows = [np.exp(-decay * scipy.spatial.distance.cdist(b, sample)) @ columns for b in blocks]
        columns = np.linalg.qr(np.vstack(rows) - np.vstack(rows).mean(axis=0))[0]
    return Components(columns, decay, critical_value)


def mean_correlation(points: Floats, decay: float) -> float:
    """The worst case's average correlation, over all pairs of places."""
    return float(np.exp(-decay * _distances(_sample(points))).mean())


def count_clumps(points: Floats) -> float:
    """How many independent places these amount to, under a field with a long range."""
    pairs = _distances(_sample(points))
    return float(1 / np.exp(-pairs / (LONG_RANGE * pairs.mean())).mean())


def _sample(points: Floats) -> Floats:
    return points[np.sort(np.random.default_rng(0).permutation(len(points))[:MOST_EXACT])]


def _distances(points: Floats) -> Floats:
    """Those between all pairs. Places that differ by rounding would make covariances singular."""
    pairs = scipy.spatial.distance.pdist(points)
    return pairs.clip(1e-9 * pairs.max())


def _decay(pairs: Floats, correlation: float) -> float:
    """The c at which the mean of exp(−c · distance) is this correlation."""

    def excess(log: float) -> float:
        return np.exp(-np.exp(log) * pairs).mean() - correlation

    bracket = np.log(-np.log(correlation) / np.array([pairs.max(), pairs.min()]))
    return float(np.exp(scipy.optimize.brentq(excess, *bracket + [-1, 1])))


def _spread_evenly(points: Floats) -> Floats:
    """As many points, at random in their region."""
    centred = points - points.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]
    sides = np.ptp(np.quantile(along, [(1 - IN_REGION) / 2, (1 + IN_REGION) / 2], axis=0), axis=0)
    return np.random.default_rng(0).random(along.shape) * sides / IN_REGION


def _shortest(roots: Floats) -> tuple[int, float]:
    """The count of components with the shortest interval under independence, and its value."""
    shortest, best = np.inf, (0, np.inf)
    for rank in range(min(FEWEST, roots.shape[1] - 1), roots.shape[1]):
        own = roots[:, : rank + 1, : rank + 1]
        mean_error = scipy.special.poch(rank / 2, 0.5) / np.sqrt(rank / 2)
        # A count is no better if the value that would tie is too small. The worst case is the
        # likeliest to show that.
        tie = min(shortest / mean_error, LARGEST_VALUE)
        if _excess(tie, own[:1]) < 0 and _excess(tie, own) < 0:
            value = scipy.optimize.brentq(_excess, 1.9, tie, (own,), xtol=1e-4)
            shortest, best = value * mean_error, (rank, value)
    return best


def _excess(value: float, roots: Floats) -> float:
    """The log of a test's largest size over `SIZE`, under covariances given by their roots."""
    rank, angles = roots.shape[1] - 1, np.pi / 2 * (np.arange(32) + 0.5) / 32
    # The test rejects where a quadratic form with one positive eigenvalue is positive.
    signs = np.append(1, np.full(rank, -(value**2) / rank))
    eigenvalues = np.linalg.eigvalsh(roots.mT @ (signs[:, None] * roots))
    ratios = -eigenvalues[:, :-1, None] / eigenvalues[:, -1:, None]
    sizes = np.exp(-np.log1p(ratios / np.cos(angles) ** 2).sum(axis=1) / 2).mean(axis=1)
    return float(np.log(sizes.max() / SIZE))
