"""Subsets of draws, and their convergence, skewness and bimodality. A column is a parameter."""

from typing import Any, cast

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Bools, Floats

# Kurtosis less squared skewness is 1 for two points, and at least about this for a single mode.
UNIMODAL_BOUND = 1.5
# A posterior is near normal only under this skewness. It is that of a positive parameter that is
# six standard errors from 0.
NEAR_NORMAL_SKEW = 0.6
PROBE_REACH = 3  # Draws are moved this many times as far from their mean to probe beyond them.
# Beyond Gelman and Rubin's original limit, chains do not describe one distribution. Beyond the
# second, they need more draws. The usual 1.01 is one that short chains would often miss by chance.
UNMIXED_RHAT, MAX_RHAT = 1.2, 1.05


@np.errstate(all="ignore")
def rhat(chains: Floats) -> Floats:
    """Split R-hat, for draws with axes (chain, draw, parameter). NaN if they never move.

    ArviZ's takes the parameters one by one, which is seconds for thousands of effects.
    """
    length = chains.shape[1] // 2
    halves = [half for own in chains for half in (own[:length], own[-length:])]
    means = np.array([half.mean(axis=0) for half in halves])
    centred = map(np.subtract, halves, means)
    within = np.mean([np.einsum("ij,ij->j", x, x) for x in centred], axis=0) / (length - 1)
    return np.sqrt(means.var(axis=0, ddof=1) / within + (length - 1) / length)


def scattered(count: int) -> np.ndarray:
    """A permutation of `count` draws, whose first few are spread evenly over all the chains."""
    return np.argsort(_golden(count))


def subset[T: np.ndarray](draws: T, count: int) -> T:
    """Up to `count` draws, spread evenly over all the chains."""
    return cast(T, draws[scattered(len(draws))[:count]])


def spread_over(count: int, most: int) -> np.ndarray:
    """The first `most` of `scattered(count)`, sorted."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.argpartition(_golden(count), most)[:most])


def _golden(count: int) -> Floats:
    multiples = np.arange(count) * (np.sqrt(5) - 1) / 2
    return multiples - np.floor(multiples)


def quantiles_of(draws: Floats, levels: Any, method: Any = "linear") -> Floats:
    """Each column's quantiles. NumPy's sort is vectorised, so this is twice as fast as without."""
    return np.quantile(np.sort(draws.T), levels, axis=-1, overwrite_input=True, method=method)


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
