"""Draws of a model's prior."""

import numpy as np
import pymc as pm

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.numerics.arrays import Floats, Seed


def prior_draws(objective: PyMCObjective, count: int, random_seed: Seed) -> Floats | None:
    """Draws of θ from the prior, or None if forward sampling does not give that distribution."""
    graph = objective.graph
    if len(graph.prior_factors) > len(graph.free) or objective.source.offsets:
        return None
    try:
        draws = pm.draw(graph.free, count, random_seed, mode="FAST_COMPILE")
    except NotImplementedError:
        return None
    theta = objective.unconstrain({rv.name: x for rv, x in zip(graph.free, draws, strict=True)})
    return theta if np.isfinite(theta).all() else None
