"""Moves of draws, kept within the constraints that no transform guards."""

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import SEARCHED_ENTRIES, SOME_DRAWS
from pymc_robust.numerics.draws import spread_over


def inside_support(objective: Objective, theta: Floats, shifts: Floats) -> Floats:
    """`theta + shifts`, with any move shortened that would end at a density of 0."""
    moved = theta + shifts
    some = spread_over(len(theta), SOME_DRAWS)  # They give each entry's centre and spread.
    center, precisions = moved[some].mean(axis=0), 1 / moved[some].var(axis=0).clip(1e-300)
    # The farthest draws cross a bound if any do.
    parts = np.array_split(moved, -(-len(moved) // 200))
    farthest = np.argsort(np.concatenate([(x - center) ** 2 @ -precisions for x in parts]))[:20]
    most = moved[:, np.argsort(-shifts[some].var(axis=0) * precisions)[:SEARCHED_ENTRIES]]
    extremes = np.unique([*farthest, *most.argmin(axis=0), *most.argmax(axis=0)])
    # A constraint that the user wrote may run in any direction, so then every draw is tried.
    if np.isfinite(objective.logps(moved if objective.hard_constraints else moved[extremes])).all():
        return moved
    for draw in np.flatnonzero(~np.isfinite(objective.logps(moved))):
        for share in (0.75, 0.5, 0.25, 0.1, 0):
            if np.isfinite(objective.logp(moved[draw])):
                break
            moved[draw] = theta[draw] + share * shifts[draw]
    return moved
