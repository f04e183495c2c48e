"""The range of an outcome's values, and the scale on which its residuals are taken."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_robust.backends.draws.supports import Interval
from pymc_robust.backends.pymc.evaluating.joint_rows import JointRows
from pymc_robust.backends.pymc.evaluating.outcome import RowDistribution
from pymc_robust.numerics.arrays import Bools, Floats, Ints

FAR = 1e6  # Relative to a row's value. A bound that is farther counts as none.
HALVINGS = 90  # They find a bound to the last digit.


@dataclass(frozen=True)
class Support:
    """Each row's range. Unless it is `closed`, residuals are on the log or logit scale.

    It is closed if values can lie on an end, as zero counts and censored times do.
    """

    lower: Floats
    upper: Floats
    discrete: bool
    closed: bool = True

    @classmethod
    def of(cls, outcome: RowDistribution | JointRows, inside: Floats) -> Self:
        """The ends are where the log density stops being finite, so any distribution will do."""
        if isinstance(outcome, JointRows):
            return cls(np.full(len(inside), -np.inf), np.full(len(inside), np.inf), False)
        lower, upper = (_end(outcome, inside, side) for side in (-1, 1))
        return cls(lower, upper, outcome.discrete)

    def rows(self, which: slice | Bools | Ints) -> Self:
        """That of some rows."""
        return replace(self, lower=self.lower[which], upper=self.upper[which])

    def reached(self, values: Floats) -> tuple[Bools, Bools]:
        """Which values are at or beyond the lower end, and the upper."""
        return values <= self.lower, values >= self.upper

    def sides(self, values: Floats) -> Ints:
        """-1 for those values that have `reached` the lower end, 1 for the upper, and else 0."""
        lower, upper = self.reached(values)
        return upper.astype(np.intp) - lower

    def forward(self, values: Floats) -> Floats:
        """To the residuals' scale."""
        return values if self.closed else Interval(self.lower, self.upper).forward(values)

    def spread(self, values: Floats, rng: np.random.Generator) -> Floats:
        """As `forward`, but a whole number is spread over its unit interval."""
        return values + (rng.random(values.shape) - 0.5) if self.discrete else self.forward(values)

    def with_means(self, values: Floats, means: Floats, rng: np.random.Generator) -> Floats:
        """Whole numbers, scaled about an end to have these `means`, and rounded at random."""
        own = values.mean(axis=0)
        ends = np.where((own < means) & np.isfinite(self.upper), self.upper, self.lower)
        with np.errstate(all="ignore"):
            factors = (means - ends) / (own - ends)
        ends, factors = np.where(np.isfinite(factors), [ends, factors], [[0], [1]])
        return np.floor((values - ends) * factors + ends + rng.random(values.shape))

    def backward(self, values: Floats) -> Floats:
        """The inverse of `forward`. The result may lie beyond a closed end."""
        if self.discrete:
            return np.rint(values)
        return values if self.closed else Interval(self.lower, self.upper).backward(values)


@dataclass(frozen=True)
class Ends:
    """How many draws belong on each end, so that as many lie there as of the fitted rows.

    Attributes
    ----------
    stay, arrive
        For the lower end and the upper: the chance that the model's own draw stays on it, and the
        chance that one which is moved beyond it is put on it.
    """

    stay: tuple[float, ...]
    arrive: tuple[float, ...]

    @classmethod
    def of(
        cls, support: Support, observed: Floats, own: Floats, moved: Floats, weights: Floats
    ) -> Self:
        """From the fitted rows' values, and some draws for them before and after they are moved."""
        stay, arrive = [], []
        for seen, before, after in zip(*map(support.reached, (observed, own, moved)), strict=True):
            wanted, there, beyond = (
                np.average(np.atleast_2d(x).mean(axis=0), weights=weights)
                for x in (seen, before, after & ~before)
            )
            stay.append(min(wanted / there, 1) if there else 1.0)
            arrive.append(float(np.clip((wanted - there) / beyond, 0, 1)) if beyond else 0.0)
        return cls(tuple(stay), tuple(arrive))

    def settled(
        self, support: Support, own: Floats, moved: Floats, rng: np.random.Generator
    ) -> Floats:
        """Moved draws, inside the support. They may be written over."""
        sides = zip((support.lower, support.upper), (1, -1), self.stay, self.arrive, strict=True)
        for end, inward, stay, arrive in sides:
            if not np.isfinite(end).any():
                continue
            at = np.nonzero((own == end) | (inward * (moved - end) <= 0))
            ends, chance, was = end[at[1]], rng.random(len(at[1])), own[at]
            freed = ends + inward * np.maximum(np.abs(moved[at] - ends), support.discrete)
            kept = chance < np.where(was == ends, stay, arrive)
            moved[at] = np.where(kept, ends, np.where(was == ends, freed, was))
        return np.clip(moved, support.lower, support.upper, out=moved)


def _end(outcome: RowDistribution, inside: Floats, side: int) -> Floats:
    size = 1 + np.abs(inside)
    outside = inside + side * FAR * size
    bounded = ~np.isfinite(outcome.logp(0, outside))
    for _ in range(HALVINGS * bounded.any()):
        middle = (inside + outside) / 2
        middle = np.rint(middle) if outcome.discrete else middle
        valid = np.isfinite(outcome.logp(0, middle))
        inside, outside = np.where(valid, middle, inside), np.where(valid, outside, middle)
    ends = np.where(np.abs(inside - np.rint(inside)) < 1e-15 * size, np.rint(inside), inside)
    return np.where(bounded, ends, side * np.inf)
