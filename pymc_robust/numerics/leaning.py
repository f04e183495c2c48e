"""Draws reshaped so that some intervals are lopsided. Each keeps its median and its length."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import SOME_DRAWS
from pymc_robust.numerics.draws import subset
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.tails import MATCHED

LEAST_LEAN = 0.01  # A smaller one is not worth a pass over the draws.
LEAST_CORRELATION = 0.15  # An entry of θ that has less may owe it to chance, and does not follow.
FEWEST_DRAWS = 20  # Fewer have no interval to reshape.


@dataclass(frozen=True)
class Leaning:
    """Some linear functions of θ, one a column, each of which grows towards its long side.

    Attributes
    ----------
    contrasts, moves
        Their coefficients, and how θ follows when one of them grows by 1.
    ratios
        The long side of each one's 95% interval over its short side.
    """

    contrasts: Floats
    moves: Floats
    ratios: Floats

    @classmethod
    def of(cls, contrasts: Floats, moves: Floats, leans: Floats, plain: Floats) -> Self:
        """The `plain` draws' own skew, with each long side longer by a signed share, its lean."""
        some = np.abs(leans) > LEAST_LEAN
        contrasts, moves = ((x * np.sign(leans))[:, some] for x in (contrasts, moves))
        short, _, long = _sides(values := plain @ contrasts)
        sds = subset(plain, SOME_DRAWS).std(axis=0)[:, None]
        moves *= np.abs(moves) * values.std(axis=0) > LEAST_CORRELATION * sds
        return cls(contrasts, moves, long / short * (1 + np.abs(leans[some])))

    @classmethod
    def in_frame(cls, frame: Frame, axes: Floats, leans: Floats, plain: Floats) -> Self:
        """For unit vectors in a frame whose coordinates are uncorrelated under the posterior."""
        contrasts = np.zeros((len(frame.center), len(leans)))
        contrasts[frame.targets] = frame.inverse.T @ axes
        return cls.of(contrasts, frame.basis @ axes, leans, plain)

    def __call__(self, theta: Floats) -> Floats:
        """Reshape the contrasts in turn. One that is lopsided enough already keeps its shape."""
        if len(theta) < FEWEST_DRAWS or not self.ratios.size:
            return theta
        short, _, long = _sides(theta @ self.contrasts)
        lengths = short + long
        shorts = np.minimum(lengths / (1 + self.ratios), short)
        for contrast, move, length, wanted in zip(
            self.contrasts.T, self.moves.T, lengths, shorts, strict=True
        ):
            short, median, long = _sides(values := theta @ contrast)
            values, scale = values - median, wanted / short
            # The long side grows as a square, but not beyond its end, so that a mean stays finite.
            extra = max(length - wanted - scale * long, 0) * (values / long).clip(0, 1) ** 2
            theta = theta + np.outer((scale - 1) * values + extra, move)
        return theta


def _sides(values: Floats) -> tuple[Floats, Floats, Floats]:
    low, median, high = np.quantile(values, [1 - MATCHED, 0.5, MATCHED], axis=0)
    return median - low, median, high - median
