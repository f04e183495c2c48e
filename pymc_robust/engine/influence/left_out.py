"""The steps of units that are really left out, by optimisation, where Newton's step may be off."""

from functools import partial

import numpy as np

from pymc_robust.designs.base import Grouping
from pymc_robust.engine.influence.curvature import Expansion
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.linalg import complement
from pymc_robust.numerics.low_rank import LowRank
from pymc_robust.numerics.maximise import maximise

# The longest steps are taken first. Once this many in a row are within this share of Newton's, the
# shorter ones keep Newton's.
AGREEING, AGREEMENT = 20, 0.01


def exact_steps(
    problem: Problem,
    expansion: Expansion,
    degenerate: Floats,
    grouping: Grouping,
    scores: Floats,
    which: Ints,
    curvatures: LowRank,
) -> dict[int, Floats]:
    """Maximise without each of some units. One that leaves no maximum nearby is not listed.

    Their `curvatures` are diagonalised.
    """
    objective, free = problem.objective, complement(degenerate)
    center, basis = expansion.frame.center, expansion.frame.basis @ free
    prior, steps, agreeing = free.T @ expansion.prior @ free, {}, 0
    gains = 1 / (1 - curvatures.values.clip(0, 0.9999)) - 1
    inner = gains * np.einsum("gjp,gp->gj", curvatures.axes, scores[which])
    newtons = (scores[which] + np.einsum("gj,gjp->gp", inner, curvatures.axes)) @ free
    lengths = np.linalg.norm(newtons, axis=1)

    def rest(weights: Floats, tilt: Floats, x: Floats) -> tuple[float, Floats]:
        terms, gradient = objective.gradient(center + basis @ x, weights)
        value = weights[weights > 0] @ terms[weights > 0] + (tilt - prior @ x / 2) @ x
        return float(value), gradient @ basis + tilt - prior @ x

    for place in np.argsort(-lengths)[: (lengths > 1e-9).sum()]:
        unit, length, score = which[place], lengths[place], scores[which[place]] @ free
        weights = objective.rows.used - grouping.sums[[unit]].toarray()[0]
        # A linear term replaces the prior's gradient, and centres the scores.
        tilt = -score - objective.gradient(center, weights)[1] @ basis
        inverse = LowRank(gains[place].clip(max=99), curvatures.axes[place] @ free).dense
        inverse += np.eye(len(score))
        first = float(np.linalg.norm(inverse @ score))
        surface = partial(rest, weights, tilt)
        found = maximise(
            surface, 0 * score, inverse, tolerance=first / 1e3, longest=first, steps=40
        )
        # A maximum beyond three Newton steps means that the other units are separated.
        if found.converged and np.linalg.norm(found.point) <= 3 * length:
            problem.repairs.add(Repair.EXACT_STEPS)
            steps[unit] = -free @ found.point
        agrees = np.linalg.norm(found.point + newtons[place]) < AGREEMENT * length
        if (agreeing := (agreeing + 1) * agrees) == AGREEING:
            break
    return steps
