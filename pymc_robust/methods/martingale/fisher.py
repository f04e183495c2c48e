"""A regular model's Fisher information around its maximum likelihood, from simulated data."""

from dataclasses import dataclass

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.model.surface import surface_at_rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MIN_DRAWS, SOME_DRAWS
from pymc_robust.numerics.derivatives import curvature_from_rows
from pymc_robust.numerics.linalg import apply, power
from pymc_robust.refit.optimum import Optimum
from pymc_robust.refusal import Refusal, quoted

STEP = 0.25  # Standard errors over which curvature is averaged, so that kinks contribute to it.
MAX_EXTRAPOLATION = 3.0  # Standard errors beyond which the information is held constant.
ERROR = 0.02  # Target relative Monte Carlo error of the information. Smaller costs simulations.
MIN_SIMULATIONS = 5  # Enough to estimate that error.
# A parameter is weakly identified if the log information changes by more than MAX_TREND in one
# standard error, or if the expected information is under this share of that at the maximum.
MAX_TREND, MIN_INFORMATION = 0.9, 0.02
# A regular model's mean score is 0. Refuse one that is this many Monte Carlo errors away.
MEAN_SCORE_ERRORS = 6


@dataclass(frozen=True)
class Fisher:
    """The information in data like the model's, at θ = center + basis @ z.

    Attributes
    ----------
    basis
        Its columns are one standard error long: the information at z = 0 is the identity.
    trend
        The derivative of the information's matrix logarithm by each entry of z, along a first axis.
        A scale parameter multiplies the information, so this is exact for one.
    """

    center: Floats
    basis: Floats
    trend: Floats

    def coordinates(self, theta: Floats) -> Floats:
        """The z of one θ."""
        return np.linalg.solve(self.basis, theta - self.center)

    def inverse(self, z: Floats, exponent: float = 1) -> Floats:
        """A power of the information's inverse, at z."""
        logarithm = np.tensordot(z.clip(-MAX_EXTRAPOLATION, MAX_EXTRAPOLATION), self.trend, 1)
        return apply(logarithm, lambda values: np.exp(-exponent * values))


def find_fisher(objective: PyMCObjective, optimum: Optimum, rng: np.random.Generator) -> Fisher:
    """Average the curvature of data that are simulated about the maximum."""
    center, basis = optimum.center, optimum.basis @ power(optimum.curvature, -0.5)
    _check_regular(objective, center, basis, rng)
    basis = basis @ power(_expected(objective, center, basis, rng, ERROR / 2), -0.5)
    trend = []
    for axis in basis.T:
        # The same random numbers on both sides cancel most of the noise.
        seed = rng.integers(2**63)
        ahead, behind = (
            apply(_expected(objective, at, basis, np.random.default_rng(seed), 2 * ERROR), np.log)
            for at in (center + axis, center - axis)
        )
        trend.append((ahead - behind) / 2)
    # Over a typical step, how much does the information in each direction change?
    values, vectors = np.linalg.eigh(sum(slope @ slope for slope in trend))
    if values[-1] > MAX_TREND**2:
        raise _weakly_identified(objective, basis, vectors[:, -1])
    return Fisher(center, basis, np.array(trend))


def _expected(
    objective: PyMCObjective, theta: Floats, basis: Floats, rng: np.random.Generator, error: float
) -> Floats:
    """The mean curvature of simulated data, to about this error."""
    size = len(theta)
    total, squares = np.zeros((size, size)), np.zeros(size)
    for count in range(1, SOME_DRAWS + 1):
        curvature = _curvature(objective.replicate(theta, rng), theta, basis)
        total, squares = total + curvature, squares + np.diag(curvature) ** 2
        variance = squares / count - (np.diag(total) / count) ** 2
        if count >= MIN_SIMULATIONS and not variance.max() > (count - 1) * error**2:
            break
    mean = np.nan_to_num(total / count, posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(mean)
    if values[0] < MIN_INFORMATION:
        raise _weakly_identified(objective, basis, vectors[:, 0])
    return mean


def _curvature(objective: PyMCObjective, theta: Floats, basis: Floats) -> Floats:
    surface = surface_at_rows(objective, theta, basis, False)
    return curvature_from_rows(lambda z: surface(z)[1], len(theta), STEP)


def _check_regular(
    objective: PyMCObjective, theta: Floats, basis: Floats, rng: np.random.Generator
) -> None:
    """The updates are a martingale only if the scores of simulated data average to 0."""
    simulated = (objective.replicate(theta, rng) for _ in range(MIN_DRAWS))
    scores = np.array([other.gradient(theta)[1] @ basis for other in simulated])
    errors = scores.std(axis=0) / np.sqrt(len(scores))
    if (off := ~(np.abs(scores.mean(axis=0)) < MEAN_SCORE_ERRORS * errors)).any():
        names = _names_along(objective, basis, off.astype(float))
        raise Refusal(
            f"The model is not regular in {names}: the data that it simulates do not follow its "
            "log density, or their range moves with the parameters. Use `pm.sample`."
        )


def _names_along(objective: PyMCObjective, basis: Floats, direction: Floats) -> str:
    shares = np.abs(basis @ direction) / np.linalg.norm(basis, axis=1)
    return quoted(objective.names[shares >= shares.max() / 2])


def _weakly_identified(objective: PyMCObjective, basis: Floats, direction: Floats) -> Refusal:
    return Refusal(
        f"Too few rows inform {_names_along(objective, basis, direction)}: the Fisher information "
        "changes severalfold within one standard error. Predictive resampling uses no prior, so "
        "use `pm.sample` and `pmr.adjust`."
    )
