"""Fong, Holmes and Walker's copula update of a predictive distribution, held on a grid.

After the i-th value, whose normal score under the predictive P is v,

    P ← (1 − aᵢ) P + aᵢ Φ((Φ⁻¹(P) − ρ v) / √(1 − ρ²)),   aᵢ = (2 − 1/i) / (i + 1).

Those large steps forget the first guess quickly, which suits the observed values. On simulated
values they would give a mean 2ρ times its standard error. So those take steps of about 1 / i, with
ρ near 1, under which every smooth functional has about its own.
"""

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats

# The choices of ρ for the fit. A smaller one would forget the first guess too slowly.
RHOS = np.sqrt(1 - np.geomspace(0.75, 0.15, 8) ** 2)
SCORES = np.linspace(-7, 7, 201)  # Where the update is tabulated; 7 is near the limit of doubles.
# For simulated values. The k-th moment then has GAIN · ρᵏ times its standard error, which is within
# a tenth of 1 up to the sixth.
FUTURE_RHO, GAIN = 0.97, 1.1
# A sample that happens to lack a long tail shows no sign of it. So this many values' worth of the
# first guess, this many times as wide, is added to the fit. Without it a Gamma's sd covers .91.
UNSEEN, UNSEEN_SCALE = 2, 2
GROWTH = 1.1  # Each batch grows the sample by this factor. Larger is faster and less exact.
HORIZON = 200  # Stop at this multiple of n, which leaves out about 1 / 200 of the variance.


def kernel(z: Floats, v: Floats, rho: Floats | float) -> tuple[Floats, Floats]:
    """The Gaussian copula's conditional distribution and density, at normal scores z given v."""
    width = np.sqrt(1 - rho**2)
    gap = (z - rho * v) / width
    return scipy.special.ndtr(gap), np.exp((z * z - gap * gap) / 2) / width


def first_guess(grid: Floats, scale: float = 1) -> tuple[Floats, Floats]:
    """The distribution function and density of a t with this sd, cut off at the grid's ends.

    An update multiplies the density, so it cannot put mass where there is none. The guess therefore
    has heavy tails, and the bounds that it has are kept.
    """
    guess = scipy.stats.t(4, scale=scale * np.sqrt(0.5))
    cdf = guess.cdf(grid)
    return (cdf - cdf[0]) / np.ptp(cdf), guess.pdf(grid) / np.ptp(cdf)


def refined(cdf: Floats, values: Floats, grid: Floats) -> Floats:
    """One more update, by all the values at once. A small ρ pulls in a long tail; this restores it.

    It is a kernel estimate on the fit's normal scores, at Silverman's bandwidth.
    """
    rho = np.sqrt(1 - 1.06**2 * len(values) ** -0.4)
    cell, share = _locate(_normal_score(np.interp(values, grid, cdf)), SCORES)
    masses = np.bincount(np.r_[cell, cell + 1], np.r_[1 - share, share], len(SCORES))
    return masses @ kernel(_normal_score(cdf), SCORES[:, None], rho)[0] / len(values)


def with_unseen(cdf: Floats, grid: Floats, count: int) -> Floats:
    """A fit to `count` values, with some mass for the tails that they may have missed."""
    return (count * cdf + UNSEEN * first_guess(grid, UNSEEN_SCALE)[0]) / (count + UNSEEN)


def fit(
    values: Floats, grid: Floats, rhos: Floats, orders: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """For each ρ: the predictive distribution function, and its mean prequential log score.

    They are averaged over random orders of the standardised `values`.
    """
    shape, each = (orders, len(rhos), len(grid)), np.arange(orders)
    cdf, pdf = (np.broadcast_to(f, shape) for f in first_guess(grid))
    shuffled = rng.permuted(np.tile(values, (orders, 1)), axis=1).T
    cells, shares = _locate(shuffled, grid)
    score = np.zeros(len(rhos))
    for i, (cell, share) in enumerate(zip(cells, shares[..., None], strict=True), 1):
        z = _normal_score(cdf)
        v, height = (
            (1 - share) * f[each, :, cell] + share * f[each, :, cell + 1] for f in (z, pdf)
        )
        score += np.log(height).mean(axis=0) / len(values)
        moved, ratio = kernel(z, v[..., None], rhos[:, None])
        a = (2 - 1 / i) / (i + 1)
        cdf, pdf = cdf + a * (moved - cdf), pdf * (1 + a * (ratio - 1))
    return cdf.mean(axis=0), score


def resample(cdf: Floats, count: int, draws: int, rng: np.random.Generator) -> Floats:
    """Draws of the limit, one a row, from the predictive after `count` values.

    A value that is drawn from the predictive has a standard normal score, whatever the predictive
    is. So a whole batch is a histogram of scores, and its update is one product with a table.
    """
    masses = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()
    table = kernel(SCORES, SCORES[:, None], FUTURE_RHO)[0]
    cdf, seen = np.tile(cdf, (draws, 1)), count
    while seen < HORIZON * count:
        size = max(int(seen * (GROWTH - 1)), 1)
        # This weight gives a batch the variance that its values would add one at a time.
        a = size * GAIN / (seen + (size + 1) / 2 + 1)
        excess = rng.multinomial(size, masses, draws) / size - masses
        cell, share = _locate(_normal_score(cdf), SCORES)
        cell += len(SCORES) * np.arange(draws)[:, None]
        moves = (excess @ table).ravel()
        cdf, seen = cdf + a * ((1 - share) * moves[cell] + share * moves[cell + 1]), seen + size
    return np.maximum.accumulate(cdf.clip(0, 1), axis=1)


def density(cdf: Floats, grid: Floats) -> Floats:
    """The mean density around each point, which keeps the mass of peaks that the grid misses."""
    return np.gradient(cdf, axis=-1) / np.gradient(grid)


def _normal_score(cdf: Floats) -> Floats:
    return scipy.special.ndtri(cdf.clip(2e-12, 1 - 2e-12))


def _locate(points: Floats, grid: Floats) -> tuple[np.ndarray, Floats]:
    """Each point's cell in a grid, and how far along the cell it lies."""
    place = np.interp(points, grid, np.arange(len(grid)))
    cell = np.minimum(place.astype(np.intp), len(grid) - 2)
    return cell, place - cell
