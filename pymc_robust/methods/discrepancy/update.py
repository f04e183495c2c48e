"""The cut update: θ from its posterior, and then the correction given θ."""

from dataclasses import dataclass

import numpy as np

from pymc_robust.designs import Units
from pymc_robust.methods.discrepancy.dependence import design_effects
from pymc_robust.methods.discrepancy.logistic_process import draw_densities
from pymc_robust.methods.discrepancy.outcome import Outcome
from pymc_robust.methods.discrepancy.overfitting import Overfitting
from pymc_robust.methods.discrepancy.pit import histograms
from pymc_robust.methods.discrepancy.strata import Strata
from pymc_robust.numerics.arrays import Floats


@dataclass(frozen=True)
class Update:
    """Draws of the correction. Each array has the first few of the axes (draw, stratum, bin).

    Attributes
    ----------
    shares
        Each stratum's part of the population.
    sizes
        Each stratum's effective sample size.
    evidence
        The log Bayes factor against a right model.
    counts
        The histograms, as counts of independent rows.
    """

    corrections: Floats
    shares: Floats
    sizes: Floats
    evidence: Floats
    counts: Floats


def update(
    outcome: Outcome, strata: Strata, units: Units, theta: Floats, rng: np.random.Generator
) -> Update:
    """Draw one correction for each stratum and each row of `theta`."""
    overfitting = Overfitting.of(outcome, strata, theta, rng.spawn(1)[0])

    def counted(point: Floats) -> Floats:
        stratum = strata.of(point)
        pit = overfitting.removed(outcome.pit(point), stratum)
        return histograms(pit, stratum, len(strata), outcome.weight, outcome.frequency, rng)

    counts = np.array([counted(point) for point in theta])
    shares = counts.sum(axis=2) / outcome.mass.sum()
    pit = rng.uniform(*outcome.pit(theta[0]))
    counts /= design_effects(outcome, units, pit, strata.of(theta[0]), len(strata))[:, None]
    corrections, evidence = draw_densities(counts, rng)
    return Update(corrections, shares, counts.sum(axis=2), evidence.sum(axis=1), counts)
