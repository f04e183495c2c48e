"""A design's units for a model that has no fit yet, and weights on its terms that resample them."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_robust.backends.pymc.objective import PyMCObjective
from pymc_robust.designs import Design, Grouping, Independent
from pymc_robust.designs.base import MIN_UNITS, Units
from pymc_robust.designs.resampling import Resampler
from pymc_robust.model.effects import find_group_effects
from pymc_robust.model.locals import SHARED, Locals, find_locals
from pymc_robust.model.units import read_units
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.degenerate import lone_directions
from pymc_robust.numerics.linalg import normalised
from pymc_robust.refusal import Refusal, quoted

JITTERS = 50  # `pm.sample` tries ten.


def finite_start(objective: PyMCObjective) -> Floats:
    """PyMC's start. If its density is not finite, the best of some jittered ones."""
    if np.isfinite(objective.logp(start := objective.start)):
        return start
    tries = start + np.random.default_rng(0).uniform(-1, 1, (JITTERS, objective.size))
    heights = np.fmax([objective.logp(point) for point in tries], -np.inf)
    if not np.isfinite(heights.max()):
        bad = np.flatnonzero(~np.isfinite(objective.terms(start)[0]))
        raise Refusal(
            f"The log density of {objective.rows.describe(bad) or 'the prior'} is not finite at "
            "the model's initial point. Check those data, or set `initval`; `model.debug()` helps."
        )
    return tries[heights.argmax()]


def typical_point(objective: PyMCObjective, random_seed: Seed = 0) -> Floats:
    """A random point near PyMC's start, which is free of the start's zeros and symmetries."""
    start, step = finite_start(objective), generator(random_seed).uniform(-1, 1, objective.size)
    terms, prior = objective.terms(start)
    height = terms.sum() + prior
    for _ in range(60):
        if objective.logp(start + step) > height - np.abs(terms).sum() - 2 * objective.size:
            break
        step /= 2
    return start + step


@dataclass(frozen=True)
class Resampling:
    """A design's units and their resampler, whose weights `by_term` spreads over the terms."""

    units: Units
    resampler: Resampler

    @classmethod
    def of(cls, objective: PyMCObjective, design: Design | None, theta: Floats) -> "Resampling":
        """Resolve a design at a typical θ, and refuse one that cannot be resampled."""
        units = read_units(objective, design, theta)
        resampler = (design or Independent()).resampler(units)
        if kernel := resampler.kernel:
            units = replace(units, groupings=(replace(units.groupings[0], kernel=kernel),))
        return cls(replace(units, dof=resampler.dof), resampler)

    @property
    def grouping(self) -> Grouping:
        """The one partition of the terms that is resampled."""
        return self.units.groupings[0]

    def by_term(self, weights: Floats) -> Floats:
        """Give each term its unit's weight. A term that the model leaves out gets 0."""
        return self.grouping.by_term(weights)

    def by_unit(self, values: Floats) -> Floats:
        """Sum one value a term within each unit."""
        return np.bincount(self.grouping.index + 1, values, len(self.grouping) + 1)[1:]


def read_locals(objective: PyMCObjective, resampling: Resampling, theta: Floats) -> Locals:
    """Find the units' own parameters, and refuse those that cannot be copied with their unit."""
    found = find_locals(objective, resampling.grouping, theta)
    tied = []
    if (found.prior_unit == SHARED).any():
        tied = found.tied(objective, theta)
    elif effects := [
        p for p in find_group_effects(objective, theta) if not found.entries[p.where].any()
    ]:
        scores = objective.scores(theta, np.eye(objective.size)[:, ~found.entries])
        scores[~objective.rows.used] = 0
        lone = lone_directions(normalised(scores), resampling.grouping.sums)
        tied = effects if lone.shape[1] >= MIN_UNITS - 1 else []
    if tied:
        raise Refusal(
            f"{quoted(p.name for p in tied)} has an effect for each unit of the design, but its "
            "prior ties the units together, as a zero sum or a random walk does. The units cannot "
            "then be resampled with their effects. Use `pmr.adjust`, or give the effects "
            "independent priors and use `pmr.sample_bagged`."
        )
    return found
