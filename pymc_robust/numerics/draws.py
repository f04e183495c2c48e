"""Convergence, skewness and bimodality of a set of draws, one column a parameter."""

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Bools, Floats

# Kurtosis less squared skewness is 1 for two points, and at least about this for a single mode.
UNIMODAL_BOUND = 1.5


def split_rhat(chains: Floats) -> Floats:
    """Split R-hat, for draws with axes (chain, draw, parameter). NaN if they never move.

    ArviZ has this too, but importing it takes longer than a whole small adjustment.
    """
    length = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :length], chains[:, -length:]], dtype=float)
    means = halves.mean(axis=1, keepdims=True)
    halves -= means
    within = np.einsum("cdp,cdp->p", halves, halves) / (len(halves) * (length - 1))
    with np.errstate(all="ignore"):
        return np.sqrt(1 - 1 / length + means[:, 0].var(axis=0, ddof=1) / within)


def scattered(count: int) -> np.ndarray:
    """An order of `count` draws in which any first few are spread over all the chains."""
    return np.argsort(_golden(count))


def spread_over(count: int, most: int) -> np.ndarray:
    """In order, the first `most` of `scattered(count)`."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.argpartition(_golden(count), most)[:most])


def _golden(count: int) -> Floats:
    multiples = np.arange(count) * (np.sqrt(5) - 1) / 2
    return multiples - np.floor(multiples)


def quantiles(draws: Floats, levels: list[float]) -> Floats:
    """As `np.quantile` down the columns. Sorting them is several times as fast as its selection."""
    ordered = np.array(draws.T, order="C")
    ordered.sort()
    return sorted_quantiles(ordered, levels)


def sorted_quantiles(ordered: Floats, levels: list[float]) -> Floats:
    """As `quantiles`, from one sorted row for each column of the draws."""
    last = ordered.shape[1] - 1
    below, share = np.divmod(np.multiply(levels, last), 1)
    low, high = (ordered[:, (below + i).astype(int).clip(max=last)] for i in (0, 1))
    return (low + share * (high - low)).T


def skewness(z: Floats) -> Floats:
    """Each column's skewness."""
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    return (z * z * z).mean(axis=0)


def off_normal(z: Floats) -> Floats:
    """The share of each column's sd that lies off the line of a normal quantile plot."""
    normal = scipy.special.ndtri((np.arange(len(z)) + 0.5) / len(z))
    fit = normal @ np.sort(z - z.mean(axis=0), axis=0) / (len(z) * normal.std() * z.std(axis=0))
    return np.sqrt((1 - fit**2).clip(0))


def varies(draws: Floats) -> Bools:
    """Which columns change by more than rounding error, in the precision that they came in."""
    with np.errstate(over="ignore"):
        single = (draws[:9].astype(np.float32) == draws[:9]).all()
    return np.ptp(draws, axis=0) > (1e-6 if single else 1e-13) * np.abs(draws[0])


def is_bimodal(z: Floats) -> Bools:
    """Which columns have two well-separated modes."""
    squares = ((z - z.mean(axis=0)) / z.std(axis=0)) ** 2
    return (squares * squares).mean(axis=0) - skewness(z) ** 2 < UNIMODAL_BOUND
