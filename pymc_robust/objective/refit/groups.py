"""Resamples of a multilevel model, in which a group that is drawn twice is two groups.

A weight of 2 would give one effect twice the data. Each copy of a group needs its own effects, so
the compiled density is evaluated once for the first copies, once for the second, and so on.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_robust.core.arrays import Bools, Floats, Ints, quoted
from pymc_robust.core.degenerate import lone_directions
from pymc_robust.core.linalg import normalised
from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.objective.effects import find_group_effects
from pymc_robust.objective.objective import Objective
from pymc_robust.objective.refit.density import Density, compiled_density
from pymc_robust.objective.refit.units import Resampling
from pymc_robust.objective.refit.warm import Warm
from pymc_robust.objective.structure import SHARED, Locals, find_locals

TRAJECTORIES, LEAPS = 12, 5


def read_locals(objective: Objective, resampling: Resampling, theta: Floats) -> Locals:
    """Find the units' own parameters, and refuse those that cannot be copied with their unit."""
    found = find_locals(objective, resampling.grouping, theta)
    tied = []
    if (found.prior_unit == SHARED).any():
        pull = objective.prior_gradient(theta, (found.prior_unit == SHARED).astype(float))[1]
        tied = [p for p in objective.parameters if (found.entries & (pull != 0))[p.where].any()]
    elif effects := [
        p for p in find_group_effects(objective, theta) if not found.entries[p.where].any()
    ]:
        scores = objective.scores(theta, np.eye(objective.size)[:, ~found.entries])
        scores[~objective.rows.used] = 0
        lone = lone_directions(normalised(scores), resampling.grouping.index)
        tied = effects if lone.shape[1] >= MIN_UNITS - 1 else []
    if tied:
        raise ValueError(
            f"{quoted(p.name for p in tied)} has an effect for each unit of the design, but its "
            "prior ties the units together, as a zero sum or a random walk does. The units cannot "
            "then be resampled with their effects. Use `pmr.adjust`, or give the effects "
            "independent priors and use `pmr.sample_bagged`."
        )
    return found


def unit_heights(
    objective: Objective, resampling: Resampling, own: Locals, theta: Floats
) -> Floats:
    """Each unit's log density: that of its data and of its effects."""
    data = resampling.by_unit(objective.terms(theta)[0])
    prior = np.where(own.prior_unit < 0, 0, objective.prior_gradient(theta)[0])
    return data + np.bincount(own.prior_unit.clip(0), prior, len(data))


@dataclass(frozen=True)
class Copies:
    """One resample. Its state is θ's shared entries, then the locals of each copy of each unit."""

    objective: Objective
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
        parts, end = [], common
        for copy, (drawn, entries) in enumerate(layers):
            prior = np.where(self.locals.prior_unit < 0, copy == 0, drawn[self._prior_unit])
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
        """Draw the effects of the units that were not drawn, given their data and each θ's rest.

        Units are independent given the shared parameters, so one Hamiltonian trajectory moves
        them all, and each accepts or rejects its own part.
        """
        absent = np.flatnonzero(~self.shared & (self.counts[self.locals.unit.clip(0)] == 0))
        unit, units = self.locals.unit[absent], len(self.counts)
        density, theta = compiled_density(self.objective), theta.copy()
        heights = partial(unit_heights, self.objective, self.resampling, self.locals)
        slopes = np.array([density(point)[1][absent] for point in self.pilot.theta[::10]])
        scale = np.mean(slopes**2, axis=0) ** -0.5 * np.bincount(unit)[unit] ** -0.25
        for point in theta:
            height, slope = heights(point), density(point)[1][absent]
            for _ in range(TRAJECTORIES):
                step = scale * np.exp(rng.uniform(-2, 0, units))[unit]
                trial, pull, momentum = point.copy(), slope, rng.normal(size=len(absent))
                before = height - np.bincount(unit, momentum**2, units) / 2
                with np.errstate(all="ignore"):
                    for _ in range(LEAPS):
                        momentum += step * pull / 2
                        trial[absent] += step * momentum
                        pull = density(trial)[1][absent]
                        momentum += step * pull / 2
                    reached = heights(trial)
                    after = reached - np.bincount(unit, momentum**2, units) / 2
                    accept = after - before > -rng.exponential(size=units)
                point[absent] = np.where(accept[unit], trial[absent], point[absent])
                height, slope = (
                    np.where(accept, reached, height),
                    np.where(accept[unit], pull, slope),
                )
        return theta

    @property
    def _prior_unit(self) -> Ints:
        return self.locals.prior_unit.clip(0)

    def _layer(self, copy: int) -> tuple[Floats, Ints]:
        drawn = self.counts > copy
        return drawn.astype(float), np.flatnonzero(~self.shared & drawn[self.locals.unit.clip(0)])
