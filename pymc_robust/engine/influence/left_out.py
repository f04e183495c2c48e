"""The steps of units that are really left out, by optimisation, where Newton's step may be off."""

from itertools import chain

import numpy as np

from pymc_robust.designs.base import Grouping
from pymc_robust.engine.influence.curvature import Expansion
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.model.surface import surface_at_rows
from pymc_robust.numerics.arrays import Floats, Ints, batches
from pymc_robust.numerics.budgets import BATCH_CELLS
from pymc_robust.numerics.linalg import complement
from pymc_robust.numerics.low_rank import LowRank
from pymc_robust.numerics.maximise import Maximum, Search, maximise_together, search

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

    surfaces = surface_at_rows(objective, center, basis, False)
    together = min(AGREEING, BATCH_CELLS // len(objective.rows))
    order = np.argsort(-lengths)[: (lengths > 1e-9).sum()]

    def begun(place: int) -> Search[Maximum]:
        score = scores[which[place]] @ free
        inverse = LowRank(gains[place].clip(max=99), curvatures.axes[place] @ free).dense
        inverse += np.eye(len(score))
        first = float(np.linalg.norm(inverse @ score))
        return search(0 * score, inverse, tolerance=first / 1e3, longest=first, steps=40)

    def maxima(places: Ints) -> list[Maximum]:
        weights = objective.rows.used - grouping.sums[which[places]].toarray()
        # A linear term replaces the prior's gradient, and centres the scores.
        tilts = -scores[which[places]] @ free - surfaces(0 * newtons[places], weights)[1]

        def rest(some: Ints, x: Floats) -> tuple[Floats, Floats]:
            (values, slopes), pulls = surfaces(x, weights[some]), x @ prior
            return values + np.vecdot(tilts[some] - pulls / 2, x), slopes + tilts[some] - pulls

        return maximise_together(rest, [*map(begun, places)])

    found = chain.from_iterable(maxima(order[some]) for some in batches(len(order), together))
    for place, (point, _, converged) in zip(order, found, strict=True):
        # A maximum beyond three Newton steps means that the other units are separated.
        if converged and np.linalg.norm(point) <= 3 * lengths[place]:
            problem.repairs.add(Repair.EXACT_STEPS)
            steps[which[place]] = -free @ point
        agrees = np.linalg.norm(point + newtons[place]) < AGREEMENT * lengths[place]
        if (agreeing := (agreeing + 1) * agrees) == AGREEING:
            break
    return steps
