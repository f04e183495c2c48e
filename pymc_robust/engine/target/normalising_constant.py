"""An exponential family's normalising constant, from statistics simulated at many parameters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.maximise import maximise


@dataclass(frozen=True)
class Pool:
    """Simulated statistics, one a row, and the log density of the mixture that they came from."""

    statistics: Floats
    mixture: Floats

    @classmethod
    def of(cls, natural: Floats, statistics: Floats) -> Self:
        """Pool equally many statistics for each row of `natural`, by reverse logistic regression.

        `statistics` has the axes (row of `natural`, draw, entry).
        """
        flat, means = statistics.reshape(-1, natural.shape[1]), statistics.mean(axis=1)
        energies, each = flat @ natural.T, statistics.shape[1]

        def fit(constants: Floats) -> tuple[float, Floats]:
            logits = energies - constants
            top = logits.max(axis=1, keepdims=True)
            chances = np.exp(logits - top)
            totals = chances.sum(axis=1, keepdims=True)
            value = (top + np.log(totals)).sum() / each + constants.sum()
            return -value, (chances / totals).sum(axis=0) / each - 1

        # The mean statistic is the gradient of the log constant, so the trapezoid rule is close.
        start = ((natural - natural.mean(axis=0)) * (means + means.mean(axis=0))).sum(axis=1) / 2
        found = maximise(fit, start, tolerance=1e-3, steps=300)
        return cls(flat, scipy.special.logsumexp(energies - found.point, axis=1))

    def log_constant(self, natural: Floats) -> Floats:
        """The log normalising constant at each row, up to one shared constant."""
        blocks = np.array_split(natural, 1 + len(natural) * len(self.mixture) // 2_000_000)
        return np.concatenate(
            [scipy.special.logsumexp(b @ self.statistics.T - self.mixture, axis=1) for b in blocks]
        )


def mismatch(natural: Floats, statistics: Floats) -> Floats:
    """For each entry, a z score that is about N(0, 1) if the statistics are of this family.

    Given two statistics and two parameters, the log odds of the true pairing against the swapped
    one need no normalising constant. This is that logistic regression's score test.
    """
    apart = natural[0::2][: len(natural) // 2] - natural[1::2]
    parts = apart[:, None] * (statistics[0::2][: len(apart)] - statistics[1::2])
    parts = parts.reshape(-1, natural.shape[1])
    scores = parts * scipy.special.expit(-parts.sum(axis=1, keepdims=True))
    # The variance is the larger of the observed one and the family's own.
    chance = scipy.special.expit(parts.sum(axis=1, keepdims=True))
    variance = np.maximum((scores**2).sum(axis=0), (parts**2 * chance * (1 - chance)).sum(axis=0))
    return scores.sum(axis=0) / np.sqrt(variance + 1e-300)
