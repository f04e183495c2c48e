"""A density's mean and covariance, by importance sampling about a guess at them."""

from collections.abc import Callable

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import power

DOF = 5  # The proposal's tails are heavy, so that a guess that is too narrow still covers.
# Weights are raised to ever smaller powers until this share of the points is effective. Otherwise
# a few points could carry all the weight, and give a singular covariance.
MIN_EFFECTIVE_SHARE, EXPONENTS = 0.05, 0.7 ** np.arange(60)
HALF_EFFECTIVE = 0.5  # Weights that keep this share effective need no smoothing or resampling.
SETTLED_MISFIT = 0.15  # Under this `misfit`, two estimates of the moments count as the same.
MAX_PARETO_K = 0.7  # ArviZ's limit, above which importance sampling is unreliable.
MAX_REFITS = 200  # The most units that are refitted for that reason. Each takes up to seconds.


def good_k(draws: int) -> float:
    """The highest Pareto k that this many draws can bear."""
    return float(min(1 - 1 / np.log10(draws), MAX_PARETO_K))


def smoothed(terms: Floats, efficiency: float = 1.0) -> tuple[Floats, float]:
    """ArviZ's smoothed log weights for leaving out a term that is given at each draw, and its k."""
    from arviz_stats.base import array_stats

    try:
        log_weights, k = array_stats.psislw(terms, efficiency)
    except ValueError:  # The largest ratios are all the same, so they have no tail.
        return scipy.special.log_softmax(-terms), 0.0
    return log_weights, float(k)


def effective_share(log_weights: Floats) -> Floats:
    """The effective sample size over the sample size, along the first axis. 0 if it has none."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return np.nan_to_num(weights.mean(axis=0) ** 2 / (weights**2).mean(axis=0))


def largest_step(log_ratios: Floats, least: float) -> float:
    """The highest power, up to 1, at which importance ratios keep the share `least` effective."""
    enough = effective_share(log_ratios[:, None] * EXPONENTS) >= least
    return float(EXPONENTS[enough.argmax() if enough.any() else -1])


def student_points(count: int, size: int, rng: np.random.Generator) -> Floats:
    """Quasi-random (Sobol) points from a Student-t distribution. `count` is a power of 2."""
    even = scipy.stats.qmc.Sobol(size + 1, rng=rng).random(count).clip(1e-9, 1 - 1e-9)
    return scipy.special.ndtri(even[:, 1:]) / np.sqrt(scipy.special.chdtri(DOF, even[:, :1]) / DOF)


def moments(
    log_density: Callable[[Floats], Floats], frame: Frame, z: Floats
) -> tuple[Floats, Floats]:
    """The mean and the covariance's root, in a frame that roughly whitens the density.

    `z` are `student_points`, and `log_density` takes one θ a row. If the density is too far off
    for the points to describe it, the result is a step towards it.
    """
    ratios = np.nan_to_num(log_density(frame.point(z)), nan=-np.inf, neginf=-np.inf)
    ratios += (DOF + frame.size) / 2 * np.log1p((z**2).sum(axis=1) / DOF)
    weights = scipy.special.softmax(largest_step(ratios, MIN_EFFECTIVE_SHARE) * ratios)
    mean = weights @ z
    return mean, power((z - mean).T * weights @ (z - mean), 0.5)


def misfit(mean: Floats, root: Floats) -> float:
    """How far `moments` are from the frame's own: the greatest error in sd, or in log sd."""
    return float(max(np.abs(mean).max(), np.abs(np.log(np.linalg.eigvalsh(root))).max()))
