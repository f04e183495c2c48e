"""Sequential Monte Carlo, from one weighting of a posterior's terms to another."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.hamiltonian import Hamiltonian, State, fitted_root
from pymc_robust.numerics.importance import HALF_EFFECTIVE, largest_step
from pymc_robust.refusal import Refusal

MAX_STAGES = 200  # Ends the search when the posterior is improper.
# After resampling, moves stop at this count or this autocorrelation. Both trade mixing for time.
MAX_MOVES, MAX_AUTOCORRELATION = 3, 0.5


class Lost(Refusal):
    """The draws could not follow the posterior, which may be improper."""


@dataclass
class Particles:
    """Draws `theta` of the posterior that has `weights` on its terms.

    Attributes
    ----------
    theta
        One row a draw. Draws with a common ancestor stay adjacent, so batch means are valid.
    autocorrelations
        For each call of `move`, the largest correlation between the draws before and after.
    """

    objective: PyMCObjective
    theta: Floats
    weights: Floats
    sampler: Hamiltonian
    autocorrelations: tuple[float, ...] = ()

    def travel(self, weights: Floats, terms: Floats | None = None) -> None:
        """Move to new weights by reweighting, resampling and HMC. Pass `terms` if known."""
        for _ in range(MAX_STAGES):
            change = weights - self.weights
            if not (changed := change != 0).any():
                return
            terms = self.objective.terms_at(self.theta) if terms is None else terms
            with np.errstate(all="ignore"):
                log_ratios = terms[:, changed] @ change[changed]
            log_ratios = np.where(np.isfinite(log_ratios), log_ratios, -1e300)
            fraction = largest_step(log_ratios, HALF_EFFECTIVE)
            self.weights = weights if fraction == 1 else self.weights + fraction * change
            self._resample(fraction * log_ratios)
            self.move(MAX_MOVES if fraction == 1 else 1)
            terms = None
        raise Lost(f"the draws did not reach the posterior in {MAX_STAGES} stages")

    def move(self, most: int) -> None:
        """Run up to `most` HMC trajectories, until the draws decorrelate from their start.

        Each half has a mass matrix that is fitted to the other. One that was fitted to the draws
        that it moves would not leave the posterior as it is, and would bias every mean.
        """
        density = partial(self.objective.interpreted_density, weights=self.weights)
        halves = [State.at(density, own) for own in np.array_split(self.theta, 2)]
        with np.errstate(all="ignore"):
            roots = [fitted_root(own.theta, np.nan_to_num(own.gradient)) for own in halves]
        start = _standardised(halves)
        for _ in range(most):
            halves = list(map(partial(self.sampler.tune, density), halves, reversed(roots)))
            left = (start * _standardised(halves)).mean(axis=0).max()
            if not left > MAX_AUTOCORRELATION:
                break
        self.theta = np.vstack([own.theta for own in halves])
        self.autocorrelations = (*self.autocorrelations, float(left))

    def _resample(self, log_weights: Floats) -> None:
        """Systematic resampling, which keeps the draws in order."""
        marks = (np.arange(len(log_weights)) + self.sampler.rng.random()) / len(log_weights)
        picks = np.searchsorted(scipy.special.softmax(log_weights).cumsum(), marks)
        self.theta = self.theta[picks.clip(max=len(self.theta) - 1)]


def _standardised(states: list[State]) -> Floats:
    """All the draws, with their log densities as a last column."""
    values = np.vstack([np.column_stack([own.theta, own.logp]) for own in states])
    with np.errstate(all="ignore"):
        standard = (values - values.mean(axis=0)) / values.std(axis=0)
    if not np.isfinite(standard).all():
        raise Lost("the draws overflowed, or stopped moving")
    return standard
