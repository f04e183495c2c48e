"""What a fit to the same rows does to their PIT values, even under a right model.

With many parameters, the rows that a draw fits highest are those that it fits too high. Fits to
simulated data show that pattern, in the first moments of each stratum's normal scores. Its strength
depends on how much of the fitted signal is real, so the data choose it, within limits.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from pymc_robust.methods.discrepancy.outcome import Outcome
from pymc_robust.methods.discrepancy.strata import Strata
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import FEW_DRAWS

# The simulated truth is the fit, which overstates the signal. With no real signal at all, the
# pattern is about this many times as strong.
MOST_STRENGTH = 2
NEWTON_STEPS = 3  # They refit a model to within a tenth of its overfitting.
# One over the variance of each moment, in one row of normal scores.
PRECISION = np.array([[1], [2], [1 / 6], [1 / 24]])
FARTHEST = 4  # Normal scores count up to this, so that a few outliers cannot decide an sd.


@dataclass(frozen=True)
class Overfitting:
    """The `_moments` that overfitting gives the normal scores."""

    moments: Floats

    @classmethod
    def of(cls, outcome: Outcome, strata: Strata, theta: Floats, rng: np.random.Generator) -> Self:
        """`theta` has the draws that will be used."""
        objective, center = outcome.fit.objective, outcome.fit.theta.mean(axis=0)
        centred, some = outcome.fit.theta - center, theta[:: len(theta) // FEW_DRAWS]
        # A simulated row stands for all its repeats, so it is weighted to have their variance.
        weights = objective.rows.frequency.clip(1) ** -0.5
        real = objective.gradient(center)[1] + objective.prior_gradient(center)[1]
        simulated, seen = [], []
        for point in some[: FEW_DRAWS * objective.simulates_quickly()]:
            other, mean = objective.replicate(center, rng), center
            with np.errstate(all="ignore"):
                # A posterior's mean is about where its gradient is what the real one's is.
                for _ in range(NEWTON_STEPS):
                    slope = other.gradient(mean, weights)[1] + other.prior_gradient(mean)[1] - real
                    mean = mean + centred.T @ (centred @ slope) / len(centred)
                if np.isfinite(other.logp(refitted := point + mean - center)):
                    data = outcome.law.of(other)
                    simulated.append(_moments(outcome, strata, refitted, rng, data))
                    seen.append(_moments(outcome, strata, point, rng, outcome.law.data))
        if len(simulated) < FEW_DRAWS / 2:
            return cls(np.zeros((len(PRECISION), len(strata))))
        pattern, noise = np.mean(simulated, axis=0), np.var(simulated, axis=0) / len(simulated)
        size = (PRECISION * pattern**2).sum()
        signal = max(1 - 2 * (PRECISION * noise).sum() / size, 0)
        strength = (PRECISION * pattern * np.mean(seen, axis=0)).sum() / size
        return cls(np.clip(strength, 0, MOST_STRENGTH * signal) * pattern)

    def removed(self, pit: tuple[Floats, Floats], stratum: Ints) -> tuple[Floats, Floats]:
        """The ends of each row's PIT, without the pattern."""
        if not self.moments.any():
            return pit
        mean, log_sd, skew, kurtosis = self.moments[:, stratum]
        scores = (scipy.special.ndtri(pit) - mean) * np.exp(-log_sd)
        # Cornish and Fisher's expansion.
        z = scores.clip(-FARTHEST, FARTHEST)
        low, high = scipy.special.ndtr(
            scores - skew * (z**2 - 1) / 6 - kurtosis * z * (z**2 - 3) / 24
        )
        return np.minimum(low, high), high


def _moments(
    outcome: Outcome, strata: Strata, theta: Floats, rng: np.random.Generator, data: Floats
) -> Floats:
    """The normal scores' mean, log sd, skewness and excess kurtosis (rows), by stratum."""
    scores = scipy.special.ndtri(rng.uniform(*outcome.pit(theta, data))).clip(-FARTHEST, FARTHEST)
    stratum, mass = strata.of(theta), outcome.mass / outcome.mass.mean()

    totals = np.bincount(stratum, mass, len(strata))

    def average(values: Floats, normal: float) -> Floats:
        # One more row, with a normal's own moment, keeps an empty stratum finite.
        return (np.bincount(stratum, mass * values, len(strata)) + normal) / (totals + 1)

    scores -= (mean := average(scores, 0))[stratum]
    scores /= (sd := np.sqrt(average(scores**2, 1)))[stratum]
    # An sd and a kurtosis from a few rows come out low.
    bias = 1 / (np.bincount(stratum, outcome.frequency, len(strata)) + 2)
    kurtosis = average(scores**4, 3) - 3 + 6 * bias
    return np.array([mean, np.log(sd) + bias, average(scores**3, 0), kurtosis])
