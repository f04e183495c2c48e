"""Which parameters act through the same predictor, as a regression's coefficients do.

A unit's curvature between a mean and a scale grows with its residuals, and makes a Newton step
overshoot. It has expectation 0, so it is dropped. Neither a parameter's prior nor its transform
tells a scale from a mean: a slope may be bounded, and a scale may be written as `exp(log_sigma)`.
The scores do. Those of one predictor all change sign together, when a row's residual does.
"""

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import ROUNDING, Floats, Ints
from pymc_robust.numerics.draws import PROBE_REACH, scattered

# Signs are compared at this many draws, moved away from the mean. That makes some residual change
# sign even for a parameter that has a single row.
DRAWS = 8
# Fewer serve once each pair of parameters that shares rows has seen this many changes in them.
ENOUGH_CHANGES = 50
# Scores that come from a regression on the draws have no clear sign under this share of their
# typical size. Two of them disagree if over the second share of their changes of sign are not
# shared.
FITTED_NOISE, FITTED_DISAGREEMENT = 0.03, 0.5


def predictor_blocks(objective: Objective, theta: Floats, targets: Ints) -> tuple[Ints, Ints]:
    """Number the targets and the variables of effects, the same for those of one predictor.

    The other entries of θ, the group effects, count as one direction a variable. They link the
    coefficients of their own prior mean to those of the likelihood.
    """
    theta = np.where(objective.discrete, theta[0], theta) if objective.discrete.any() else theta
    center, rest = theta.mean(axis=0), ~objective.discrete
    rest[targets] = False
    effects = [p.where for p in objective.parameters if rest[p.where].any()]
    directions = np.zeros((objective.size, len(targets) + len(effects)))
    directions[targets, np.arange(len(targets))] = 1
    for column, where in enumerate(effects, len(targets)):
        directions[where, column] = rest[where] * (theta[0] - center)[where]

    def signs(point: Floats) -> np.ndarray:
        scores = objective.scores(point, directions)
        if effects:
            scores = np.vstack([scores, objective.prior_scores(point, directions)])
        if not np.isfinite(scores.sum()):
            scores = np.nan_to_num(scores, posinf=0, neginf=0)
        sizes = np.abs(scores)
        if objective.exact:
            least = ROUNDING * sizes.max(axis=0)
        else:
            least = FITTED_NOISE * (sizes**2).sum(axis=0) / sizes.sum(axis=0).clip(1e-300)
        return (scores > least).view(np.int8) - (scores < -least)

    def counted(x: np.ndarray) -> Floats:
        x = x.astype(np.float32)  # Its sums of signs are exact for 16 million rows.
        return x.T @ x

    first = signs(theta[0])
    shared, agreed, both = np.zeros((3, *[directions.shape[1]] * 2))
    for draw in theta[scattered(len(theta))[1 : DRAWS + 1]]:
        change = first * signs(center + PROBE_REACH * (draw - center))
        shared, agreed = shared + counted(change != 0), agreed + counted(change)
        both += counted(change < 0)
        if (both + (shared - agreed) / 2 >= ENOUGH_CHANGES)[shared > 0].all():
            break
    # Cell means share no rows. They are still alike if they are entries of one variable, or have
    # rows in one observed variable, or differ from the same scale.
    alone = (shared - agreed) / 2
    conflict = alone > (0 if objective.exact else FITTED_DISAGREEMENT) * (alone + both)
    touched = np.array([first[s].any(axis=0) for s in objective.rows.slices])
    ends = [p.where.stop for p in objective.parameters]
    owner = np.searchsorted(ends, [*targets, *(where.start for where in effects)], side="right")
    links = shared, owner[:, None] == owner, touched.T @ touched | conflict @ conflict
    # Each direction joins the block, among those it never disagrees with, that is most like it.
    blocks = np.full(len(shared), -1)
    for entry in np.argsort(-np.diag(shared), kind="stable"):
        placed, count = blocks >= 0, blocks.max() + 2
        barred = np.bincount(blocks[placed], conflict[entry, placed], count) > 0
        ties = (
            np.array([np.bincount(blocks[placed], x[entry, placed], count) for x in links])
            * ~barred
        )
        blocks[entry] = np.lexsort(ties[::-1])[-1]
    return blocks[: len(targets)], blocks[len(targets) :]
