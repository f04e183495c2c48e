"""Lopsided intervals, for scales, rates and whatever else has one-sided influences.

A scale comes out too small when the sample has not seen the tail, and then its standard error is
too small as well. So its interval misses on one side. Fewer degrees of freedom do not help, since
they widen the other samples, on both sides. The long side is extended instead, by the skewness of
the estimate, as in an Edgeworth expansion, and only as far as the model is shown to be wrong.

References
----------
Hall (1992). On the removal of skewness by transformation. Journal of the Royal Statistical Society
B 54.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import spread_over

# The rule comes in between these values of |Σ sign(c) √|c|| / Σ √|c|, for the terms' influences c.
# On real data that is under 0.12 for most slopes, and over 0.18 for most scales and rates.
ONE_SIDED = (0.08, 0.18)
# A term whose score has a smaller cosine with a contrast informs it only by Monte Carlo error.
LEAST_COSINE = 0.05
MOST_TERMS = 20_000  # They give that measure to about 0.003.
MOST_TERM_SKEW = 3  # A normal scale's influences have 2.8. Beyond it, the units' steps decide.
# From this skewness of the estimate on, the long side is longer by `MOST_LEAN` times the short one.
# Of those that were tried on real populations, this pair covered at the least width.
FULL_SKEW, MOST_LEAN = 0.5, 2
CHANCE_ERRORS = 2  # A right model's variance ratio is rarely above 1 by more standard errors.


@dataclass(frozen=True)
class Terms:
    """Some terms' scores, each for one copy, and how many copies each has."""

    scores: Floats
    copies: Floats

    @classmethod
    def of(cls, scores: Floats, rows: Rows, free: Floats, others: Floats | None = None) -> Self:
        """From all the rows' scores, in the directions that `free` keeps, and any `others`."""
        some = np.flatnonzero(rows.used & (not rows.has("loss")))
        some = some[spread_over(len(some), MOST_TERMS)]
        copies, others = rows.frequency[some], free[:0] if others is None else others
        scores = np.vstack([scores[some] / copies[:, None] @ free, others])
        return cls(scores, np.append(copies, np.ones(len(others))))

    def sides(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """For each contrast: how far its long side is up (1) or down (−1), and its skewness."""
        along = self.scores @ contrasts
        squares = along**2
        others = LEAST_COSINE**4 * np.square(np.einsum("ij,ij->i", self.scores, self.scores))
        informs = squares**2 / (squares**2 + others[:, None]).clip(1e-300)
        count = (self.copies @ informs).clip(1e-300)
        along -= self.copies @ (informs * along) / count
        roots, squares = informs * np.sqrt(np.abs(along)), informs * along**2
        bulk = self.copies @ np.copysign(roots, along) / (self.copies @ roots).clip(1e-300)
        skew = self.copies @ (squares * along) / (self.copies @ squares).clip(1e-100) ** 1.5
        # The long tail must lie on the other side from the bulk.
        side = -np.sign(bulk)
        skew = (side * skew * np.sqrt(count)).clip(0, MOST_TERM_SKEW)
        return side * np.interp(np.abs(bulk), ONE_SIDED, [0, 1]) * skew.clip(max=1), skew


def lean(skew: Floats, excess: Floats, dof: Floats) -> Floats:
    """By what share of the short side the long side is longer, with the sign of its direction.

    `skew` is that of the estimate, and `excess` its variance over the model's own.
    """
    wrong = 1 - (1 + CHANCE_ERRORS * np.sqrt(2 / dof)) / excess.clip(1e-300)
    return MOST_LEAN * skew / FULL_SKEW * wrong.clip(0)
