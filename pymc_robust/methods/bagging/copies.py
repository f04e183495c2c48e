"""Resamples of a multilevel model, in which a group that is drawn twice is two groups.

A weight of 2 would give one effect twice the data. Each copy of a group needs its own effects, so
the compiled density is evaluated once for the first copies, once for the second, and so on.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from pymc_robust.backends.pymc.evaluating.compiled import Density, compiled_density
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.model.structure import Locals
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import MIN_DRAWS
from pymc_robust.numerics.draws import subset
from pymc_robust.numerics.hamiltonian import FUNNEL_JITTER, Hamiltonian
from pymc_robust.refit.resampling import Resampling
from pymc_robust.refit.warm import Warm


def unit_heights(
    objective: PyMCObjective, resampling: Resampling, own: Locals, theta: Floats
) -> Floats:
    """Each unit's log density: that of its data and of its effects."""
    data = resampling.by_unit(objective.terms(theta)[0])
    prior = np.where(own.prior_unit < 0, 0, objective.prior_gradient(theta)[0])
    return data + np.bincount(own.prior_unit.clip(0), prior, len(data))


@dataclass(frozen=True)
class Copies:
    """One resample. Its state is θ's shared entries, then the locals of each copy of each unit."""

    objective: PyMCObjective
    resampling: Resampling
    locals: Locals
    counts: Floats
    pilot: Warm

    @property
    def shared(self) -> Bools:
        """The entries of θ that belong to no unit."""
        return self.locals.unit < 0

    def posterior(self) -> tuple[Density, Warm]:
        """The resample's density, and a start for its state."""
        layers = [self._layer(copy) for copy in range(int(self.counts.max()))]
        common, rest = int(self.shared.sum()), self.pilot.theta.mean(axis=0)
        parts, end, unit = [], common, self.locals.prior_unit
        for copy, (drawn, entries) in enumerate(layers):
            prior = np.where(unit < 0, copy == 0, drawn[unit.clip(0)])
            own = compiled_density(self.objective, self.resampling.by_term(drawn), prior)
            places = np.r_[:common, end : end + len(entries)]
            parts.append((own, np.r_[np.flatnonzero(self.shared), entries], places))
            end += len(entries)

        def density(state: Floats) -> tuple[float, Floats]:
            total, gradient = 0.0, np.zeros(end)
            for own, entries, places in parts:
                theta = rest.copy()
                theta[entries] = state[places]
                value, slope = own(theta)
                total += value
                gradient[places] += slope[entries]
            return total, gradient

        columns = np.concatenate([np.flatnonzero(self.shared), *(e for _, e in layers)])
        theta, shared = self.pilot.theta[:, columns], np.arange(end) < common
        return density, replace(self.pilot, theta=theta, correlated=shared)

    def first_copies(self, states: Floats, rng: np.random.Generator) -> Floats:
        """θ for each state. Units that were not drawn have their effects from the pilot."""
        theta = self.pilot.theta[rng.integers(len(self.pilot.theta), size=len(states))]
        entries = np.r_[np.flatnonzero(self.shared), self._layer(0)[1]]
        theta[:, entries] = states[:, : len(entries)]
        return theta

    def with_absent(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Sample the effects of units absent from the resample, given their data and the rest of θ.

        Units are independent given the shared parameters, so each is a Markov chain of its own.
        """
        absent = np.flatnonzero(~self.shared & (self.counts[self.locals.unit.clip(0)] == 0))
        if not len(absent):
            return theta
        # One row a unit. Rows are padded to one length with entries that are standard normal.
        units, row = np.unique(self.locals.unit[absent], return_inverse=True)
        place = row, pd.Series(row).groupby(row).cumcount().to_numpy()
        padding = np.ones((len(units), place[1].max() + 1))
        padding[place] = 0
        gradient, theta = compiled_density(self.objective), theta.copy()
        slopes = np.array([gradient(at)[1][absent] for at in subset(self.pilot.theta, MIN_DRAWS)])
        scale = np.mean(slopes**2, axis=0) ** -0.5

        def density(point: Floats, z: Floats) -> tuple[Floats, Floats]:
            point[absent] = scale * z[place]
            slope = -padding * z
            slope[place] = scale * gradient(point)[1][absent]
            heights = unit_heights(self.objective, self.resampling, self.locals, point)
            return heights[units] - (padding * z**2).sum(axis=1) / 2, slope

        sampler = Hamiltonian(rng, jitter=FUNNEL_JITTER)
        for point in theta:
            start = padding * rng.normal(size=padding.shape)
            start[place] = point[absent] / scale
            state = sampler.warm_up(partial(density, point), start, np.ones(start.shape[1]))
            point[absent] = scale * state.theta[place]
        return theta

    def _layer(self, copy: int) -> tuple[Floats, Ints]:
        """Which units were drawn more than `copy` times, and their entries of θ."""
        drawn = self.counts > copy
        return drawn.astype(float), np.flatnonzero(~self.shared & drawn[self.locals.unit.clip(0)])
