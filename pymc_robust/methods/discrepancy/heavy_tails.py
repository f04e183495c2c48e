"""What heavy tails add to the KL divergence, beyond what the bins show.

KL is the mean of the rows' log density ratios. An open bin hides how large that ratio is for the
rows in it. And under heavy tails the ratios are as skewed as a scale's influences are, so a sample
that has not seen the tail understates both KL and its error.
"""

import numpy as np

from pymc_robust.designs.lopsided import FULL_SKEW, MOST_LEAN, lengthening
from pymc_robust.methods.discrepancy.logistic_process import BINS, widths
from pymc_robust.methods.discrepancy.outcome import Outcome
from pymc_robust.methods.discrepancy.strata import Strata
from pymc_robust.methods.discrepancy.update import Update
from pymc_robust.numerics.arrays import Floats


def with_tails(
    kl: Floats, found: Update, outcome: Outcome, strata: Strata, theta: Floats
) -> Floats:
    """The binned divergence at each row of `theta`, with the far rows' part, and made lopsided."""
    depths = _depths(outcome, strata, theta)
    masses = found.corrections * widths() * found.shares[..., None]
    kl = kl + (masses * depths).sum(axis=(1, 2))
    ratios, counts = (np.log(found.corrections) + depths).mean(axis=0), found.counts.mean(axis=0)
    ratios -= np.average(ratios, weights=counts)
    skew = (counts * ratios**3).sum() / (counts * ratios**2).sum() ** 1.5
    lean, away = MOST_LEAN * np.clip(skew / FULL_SKEW, 0, 1), kl - np.median(kl)
    longer = lengthening(lean) * (1 + lean) / (1 + lean / 2)
    return kl + (longer - 1) * away.clip(0)


def _depths(outcome: Outcome, strata: Strata, theta: Floats) -> Floats:
    """For each draw, stratum and bin: its far rows' mean log ratio, less that of the whole bin.

    A far row's true density within its bin is taken as 1 over its distance from the model's median.
    That is right for a power law, and an error of a few nats is small beside the bin's own 27.
    """
    depths, objective = np.zeros((len(theta), len(strata), BINS)), outcome.fit.objective
    far = np.array([outcome.far(point) for point in theta])
    if not far.any():
        return depths
    distances = np.abs(outcome.data - outcome.medians(theta[0])).clip(1e-300)
    for own, point, sides in zip(depths, theta, far, strict=True):
        densities = objective.terms(point)[0][outcome.used] / objective.factors[outcome.used]
        ratios = (np.log(widths()[0] / distances) - densities).clip(0)
        for end, inside in zip((0, -1), sides, strict=True):
            stratum, mass = strata.of(point)[inside], outcome.mass[inside]
            totals = (np.bincount(stratum, x, len(strata)) for x in (mass * ratios[inside], mass))
            own[:, end] = next(totals) / next(totals).clip(1e-300)
    return depths
