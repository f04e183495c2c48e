"""What the fit without each row's unit predicts for that row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_robust.designs.rows import Block
from pymc_robust.methods.predictive.left_out import LeftOut
from pymc_robust.methods.predictive.simulated import Rows, described, parts, simulated, trimmed
from pymc_robust.methods.predictive.support import Support
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import MIN_DRAWS, SOME_DRAWS

LEAST_SCALE = 0.01  # Of the typical row's. A row's is 0 if all its draws lie on an end.


@dataclass(frozen=True)
class Fitted:
    """The rows that were fitted, and not deleted. The last axis of each array runs along them.

    Attributes
    ----------
    terms, weights
        Their places among the model's terms, and their weights times their frequencies.
    own, centers
        Some of the model's draws for them, and more of those draws' `Simulated.centers`.
    below, within
        The left-out chance of a smaller outcome, and of no larger a one.
    errors
        The outcomes less their left-out means, on the residuals' scale.
    means, scales, noises
        On that scale, the model's mean, its mean absolute deviation, and that of its noise alone.
    least
        A floor under any row's scale.
    """

    terms: Ints
    weights: Floats
    support: Support
    observed: Floats
    own: Floats
    centers: Floats
    below: Floats
    within: Floats
    errors: Floats
    means: Floats
    scales: Floats
    noises: Floats
    least: float

    @classmethod
    def of(cls, rows: Rows, block: Block, left_out: LeftOut, rng: np.random.Generator) -> Self:
        """`rows` is the block's distribution at the draws of `left_out`."""
        layout, count = rows.objective.rows, len(left_out.theta)
        terms = np.r_[layout.slices[layout.blocks.index(block)]]
        observed = rows.objective.observed[block.name].ravel().astype(float)
        used = layout.used[terms]
        some = np.array([x for _, (x, _) in zip(range(MIN_DRAWS), rows.draws(rng), strict=False)])
        support = Support.of(rows, some[0].astype(float))
        reached = np.any(support.reached(np.vstack([observed, some])), axis=(0, 1))[used]
        support = replace(support, closed=support.discrete or bool(reached.any()))
        values, centers = (x[:, used] for x in simulated(rows, support, rng))
        support, terms, observed, found = support.rows(used), terms[used], observed[used], []
        for part in parts(values):
            own, at = support.rows(part).spread(values[:, part], rng), terms[part]
            ranks = (
                left_out.means(compare(values[:, part], observed[part]), at)
                for compare in (np.less, np.less_equal)
            )
            noises = described(own[:count] - centers[:count, part])[1]
            found.append(
                [*ranks, left_out.means(trimmed(own), at), *described(own[:count]), noises]
            )
        below, within, expected, means, *scales = np.hstack(found)
        least = LEAST_SCALE * float(np.median(scales[0][scales[0] > 0]))
        return cls(
            terms,
            (layout.weight * layout.frequency)[terms],
            support,
            observed,
            values[:MIN_DRAWS].copy(),
            centers[:SOME_DRAWS].copy(),
            # A left-out chance is a share of the draws, and the outcome counts as one more.
            below * count / (count + 1),
            (within * count + 1) / (count + 1),
            support.forward(observed) - expected,
            means,
            scales[0].clip(least),
            scales[1].clip(least),
            least,
        )
