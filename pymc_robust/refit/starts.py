"""Points at which to start, or to probe, a model that has no fit yet."""

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.model.structure import Structure
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.budgets import FEW_DRAWS
from pymc_robust.refusal import Refusal


def finite_start(objective: PyMCObjective) -> Floats:
    """PyMC's start. If its density is not finite, the best of some jittered ones."""
    if np.isfinite(objective.logp(start := objective.start)):
        return start
    tries = start + np.random.default_rng(0).uniform(-1, 1, (FEW_DRAWS, objective.size))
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


def structure_of(objective: PyMCObjective) -> Structure:
    """A model's structure, probed at two typical points."""
    return Structure(objective, np.array([typical_point(objective, seed) for seed in (0, 1)]))
