"""The loss of predicting each unit from those before it, by sequential Monte Carlo."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Grouping
from pymc_robust.methods.rates.particles import Lost
from pymc_robust.methods.rates.pilot import particles
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.importance import HALF_EFFECTIVE, effective_share

BATCHES = 25  # For batch-means errors, which this many give to within 15%.
MAX_AHEAD = 500  # The most units that one reweighting scores, which bounds its memory.
STUCK = 0.99  # An autocorrelation this high means that HMC is not moving the draws.


class Total(NamedTuple):
    """The cumulative loss and its Monte Carlo error, or why there is none."""

    loss: float
    error: float
    fault: str = ""


@dataclass(frozen=True)
class Prequential:
    """The job that turns an η and a seed into a `Total`.

    Attributes
    ----------
    order
        The units in turn. One with several copies comes that many times.
    skip
        How many of them enter the posterior but not the loss.
    theta, from_prior
        The draws to start from, and whether they are the prior's or the fit's.
    """

    objective: PyMCObjective
    grouping: Grouping
    order: Ints
    skip: int
    at_mean: bool
    theta: Floats
    from_prior: bool

    def __call__(self, task: tuple[float, int]) -> Total:
        """Compute the cumulative loss at one η."""
        try:
            return self._run(*task)
        except Lost as error:
            return Total(np.nan, np.nan, str(error))

    def losses(self, terms: Floats, units: Ints) -> Floats:
        """The untempered loss of one copy of some units (columns), from rows of terms."""
        return -(self.grouping.sums[units] @ terms.T).T / self.objective.eta

    def _run(self, eta: float, seed: int) -> Total:
        draws = particles(self.objective, self.theta, 0.0 if self.from_prior else 1.0, seed)
        # Each batch's own estimate, to first order.
        totals, seen, terms = np.zeros(BATCHES), self.skip, None
        while seen < len(self.order):
            draws.travel(self._weights(eta, seen), terms)
            terms = self.objective.terms_at(draws.theta)
            units = self.order[seen : seen + MAX_AHEAD]
            losses = self.losses(terms, units)
            if not np.isfinite(losses[:, 0]).all():
                raise Lost(f"the loss of unit {self.grouping.labels[units[0]]} is not finite")
            # Score the next units by importance sampling, while enough draws stay effective.
            log_weights = -eta * np.pad(losses[:, :-1].cumsum(axis=1), ((0, 0), (1, 0)))
            usable = effective_share(log_weights) >= HALF_EFFECTIVE
            usable &= np.isfinite(losses).all(axis=0)
            count = int(np.argmin([*usable, False]))
            weights = scipy.special.softmax(log_weights[:, :count], axis=0)
            if self.at_mean:
                totals += self._at_means(draws.theta, weights, units[:count])
            else:
                totals += _by_batch(weights, losses[:, :count]).sum(axis=1)
            seen += count
        if draws.autocorrelations and np.median(draws.autocorrelations) > STUCK:
            raise Lost("the draws hardly moved")
        return Total(totals.mean(), totals.std(ddof=1) / np.sqrt(BATCHES))

    def _at_means(self, theta: Floats, weights: Floats, units: Ints) -> Floats:
        """The units' loss at their posterior means, as each batch estimates it to first order.

        Monte Carlo error in a mean biases a convex loss upwards. The bias is estimated from points
        that are scattered about the mean by that same error, and is subtracted.
        """
        totals, step = np.zeros(BATCHES), (BATCHES - 1) ** -0.5
        for own, unit in zip(weights.T, units, strict=True):
            means = _by_batch(own[:, None], theta)
            centre = means.mean(axis=0)
            points = np.vstack([centre, centre + step * (means - centre)])
            losses = self.losses(self.objective.terms_at(points), unit[None])[:, 0]
            around = losses[1:].mean()
            totals += 2 * losses[0] - around + (losses[1:] - around) / step
        return totals

    def _weights(self, eta: float, seen: int) -> Floats:
        shares = np.bincount(self.order[:seen], minlength=len(self.grouping)) / self.grouping.copies
        return self.grouping.by_term(shares) * (eta / self.objective.eta)


def _by_batch(weights: Floats, values: Floats) -> Floats:
    """Each column's weighted mean, as each batch of draws would have it, to first order."""
    mean = (weights * values).sum(axis=0)
    influences = (weights * (values - mean)).reshape(BATCHES, -1, len(mean)).sum(axis=1)
    return mean + BATCHES * influences
