"""Lopsided intervals, for scales, rates and whatever else has one-sided influences.

A scale comes out too small when the sample has not seen the tail, and then its standard error is
too small as well. So its interval misses on one side. Fewer degrees of freedom do not help, since
they widen the other samples, on both sides. The long side is extended instead, by the skewness of
the estimate, as in an Edgeworth expansion, and only as far as the model is shown to be wrong.

Two things make a contrast lopsided: its terms' influences lie mostly on one side, and the model
itself expects them to be skewed. The second leaves out the coefficients of a normal mean. Nor
is a slope lopsided, whose rows are skewed in both directions. And a rate's rows must be
overdispersed, which leaves out binary outcomes: they have no unseen tail.

References
----------
Hall (1992). On the removal of skewness by transformation. Journal of the Royal Statistical Society
B 54.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats, batches
from pymc_robust.numerics.budgets import BATCH_CELLS, CACHED_CELLS
from pymc_robust.numerics.draws import spread_over

# The rule comes in between these values of |Σ sign(c) √|c|| / Σ √|c|, for the terms' influences c.
# On real data that is under 0.12 for most slopes, and over 0.18 for most scales and rates.
ONE_SIDED = (0.08, 0.18)
# A term whose score has a smaller cosine with a contrast informs it only by Monte Carlo error.
LEAST_COSINE = 0.05
# It also comes in between these skewnesses of one term's influence under the model. A normal scale
# has 2.8, and a Poisson rate of 10 has 0.3. Monte Carlo error gives a normal mean up to 0.1.
MODEL_SKEW = (0.15, 0.3)
# And between these values of |Σ r| / Σ |r|, for the cube roots r of the terms' third derivatives.
# That is about 0 for a slope, whose rows load on it with both signs, and 1 for a level.
ALIKE = (0.3, 0.6)
OVERDISPERSED = (1.2, 1.5)  # For a rate, also between these ratios of the rows' variance.
MOST_TERMS = 20_000  # They give the first measure to about 0.003.
MOST_TERM_SKEW = 3  # A normal scale's influences have 2.8. Beyond it, the units' steps decide.
# From this skewness of the estimate on, the long side is longer by `MOST_LEAN` times the short one.
# Of those that were tried on real populations, this pair covered at the least width.
FULL_SKEW, MOST_LEAN = 0.5, 2
# A slight lean moves both ends, as the Edgeworth expansion does. From about this one on, it mostly
# extends the long side.
SLIGHT_LEAN = 0.5
CHANCE_ERRORS = 2  # A right model's variance ratio is rarely above 1 by more standard errors.
# Along what is added, the log of the curvature changes by at most this. A scale then gains a factor
# of 2.7. That binds only with about five units, where the t interval spans a factor of 5 already.
MOST_BEND = 2


type Thirds = Callable[[Floats], tuple[Floats, Floats]]


class Sides(NamedTuple):
    """The terms' evidence on some contrasts, with one entry each.

    Attributes
    ----------
    side
        How clearly the long side is up (1) or down (−1).
    skew, third
        The influences' skewness towards it, and the log-likelihood's third derivative.
    terms
        How many terms inform the contrast, times the learning rate.
    variance
        That of their summed influences, were they independent and unweighted. A right model has the
        curvature.
    """

    side: Floats
    skew: Floats
    third: Floats
    terms: Floats
    variance: Floats

    def weight(self, at: int, curvature: float, slope: float) -> float:
        """One contrast's `side`, as far as the model expects a skew and a rate is overdispersed.

        `slope` is the regression of the units' curvatures on their scores. With it, Bartlett's
        third identity gives a skewness that no transform of the parameter changes. But one unit of
        high leverage can decide that slope, so the third derivative must show the skew too.
        """
        side, _, third, terms, variance = (float(x[at]) for x in self)
        least = min(abs(third), abs(3 * curvature * slope - third))
        weight = np.interp(least * np.sqrt(terms / curvature**3), MODEL_SKEW, [0, 1])
        # Towards the long side, a scale's curvature falls and a rate's grows.
        if side * third < 0:
            weight *= np.interp(variance / curvature, OVERDISPERSED, [0, 1])
        return float(side * weight)


@dataclass(frozen=True)
class Terms:
    """Some terms' scores, each for one copy, and how many copies each has.

    Attributes
    ----------
    weights
        The learning rate, times each term's sampling weight.
    third
        From contrasts (columns) to what `Objective.third_derivatives` gives along them.
    share
        The share of all the terms that these are.
    """

    scores: Floats
    copies: Floats
    weights: Floats
    third: Thirds
    share: float

    @classmethod
    def of(
        cls,
        scores: Floats,
        rows: Rows,
        free: Floats,
        third: Thirds,
        eta: float,
        others: Floats | None = None,
    ) -> Self:
        """From all the rows' scores, in the directions that `free` keeps, and any `others`."""
        used = np.flatnonzero(rows.used)
        some = used[spread_over(len(used), MOST_TERMS)]
        copies, others = rows.frequency[some], free[:0] if others is None else others
        scores = np.vstack([scores[some] / copies[:, None] @ free, others])
        ones = np.ones(len(others))
        weights = np.append(eta * rows.weight[some], ones)
        return cls(scores, np.append(copies, ones), weights, third, len(some) / len(used))

    def sides(self, contrasts: Floats) -> Sides:
        """What the terms show of each contrast (columns)."""
        found = np.empty((4, contrasts.shape[1]))
        for some in batches(contrasts.shape[1], BATCH_CELLS // len(self.scores)):
            along = contrasts.T[some] @ self.scores.T
            for few in batches(len(along), CACHED_CELLS // len(self.scores)):
                found[:, some][:, few] = self._shown(along[few])
        side, skew, count, variance = found
        third = np.zeros(len(side))
        if (at := side != 0).any():
            third[at], each = self.third(contrasts[:, at])
            each = np.cbrt(each)
            alike = np.abs(each.sum(axis=0)) / np.abs(each).sum(axis=0).clip(1e-300)
            side[at] *= np.interp(alike, ALIKE, [0, 1])
        return Sides(side, skew, third, count / self.share, variance / self.share)

    def _shown(self, along: Floats) -> tuple[Floats, ...]:
        """The sides, skews, counts and variances, from the influences on each contrast (rows)."""
        informs = np.square(along**2)
        informs /= informs + self._by_chance
        count = (informs @ self.copies).clip(1e-300)
        along -= ((informs * along) @ self.copies / count)[:, None]
        roots, squares = informs * np.sqrt(np.abs(along)), informs * along**2
        bulk = np.copysign(roots, along) @ self.copies / (roots @ self.copies).clip(1e-300)
        skew = (squares * along) @ self.copies / (squares @ self.copies).clip(1e-100) ** 1.5
        # The long tail must lie on the other side from the bulk.
        side = -np.sign(bulk)
        skew = (side * skew * np.sqrt(count)).clip(0, MOST_TERM_SKEW)
        side *= np.interp(np.abs(bulk), ONE_SIDED, [0, 1]) * skew.clip(max=1)
        counts, shares = self.copies * self.weights, self.copies / self.weights
        return side, skew, informs @ counts, squares @ shares

    @cached_property
    def _by_chance(self) -> Floats:
        """The fourth power of the influence that Monte Carlo error could give each term."""
        lengths = np.einsum("ij,ij->i", self.scores, self.scores)
        return np.square(LEAST_COSINE**2 * lengths).clip(1e-300)


def lean(skew: Floats, excess: Floats, dof: Floats, bend: Floats) -> Floats:
    """By what share of the short side the long side is longer, with the sign of its direction.

    `skew` is that of the estimate, and `excess` its variance over the model's own. `bend` is how
    much the log of the curvature changes over the short side.
    """
    wrong = 1 - ((1 + CHANCE_ERRORS * np.sqrt(2 / dof)) / excess.clip(1e-100)) ** 2
    most = MOST_BEND / bend.clip(1e-300)
    return (MOST_LEAN * skew / FULL_SKEW * wrong.clip(0)).clip(-most, most)


def lengthening(leans: Floats | float) -> Floats:
    """A lopsided interval's length over the symmetric one's. Its short side keeps 80% or more."""
    return 1 + np.square(leans) / (np.abs(leans) + SLIGHT_LEAN) / 2
