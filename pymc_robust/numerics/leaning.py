"""Draws reshaped so that some intervals are lopsided. Each keeps its median and its length."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import FEWEST_DRAWS
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import quadratic
from pymc_robust.numerics.tails import MATCHED

LEAST_LEAN = 0.01  # A smaller one is not worth a pass over the draws.
LEAST_CORRELATION = 0.15  # An entry of θ that has less may owe it to chance, and does not follow.
NEARLY_SAME = 0.7  # With this correlation, one contrast has half of another's variance.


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
        short, _, long = _sides(plain @ contrasts)
        return cls(contrasts, moves, long / short * (1 + np.abs(leans[some])))

    @classmethod
    def in_frame(cls, frame: Frame, axes: Floats, leans: Floats, plain: Floats) -> Self:
        """For unit vectors in a frame whose coordinates are uncorrelated under the posterior."""
        contrasts = np.zeros((len(frame.center), len(leans)))
        contrasts[frame.targets] = frame.inverse.T @ axes
        return cls.of(contrasts, frame.basis @ _moves(axes, frame.axes), leans, plain)

    def __call__(self, theta: Floats) -> Floats:
        """The reshaped draws."""
        if len(theta) < FEWEST_DRAWS or not self.ratios.size:
            return theta
        moved = self.changes(theta @ self.contrasts) @ self.moves.T
        return np.add(moved, theta, out=moved)

    def changes(self, plain: Floats, lengths: Floats | None = None) -> Floats:
        """What each contrast gains, in turn. One that is lopsided enough keeps its shape.

        Their intervals get these `lengths`, or else keep their own.
        """
        short, _, long = _sides(plain)
        lengths, changes = short + long if lengths is None else lengths, np.zeros(plain.shape)
        shorts = lengths * np.minimum(1 / (1 + self.ratios), short / (short + long))
        follows = self.contrasts.T @ self.moves
        for i, (length, wanted) in enumerate(zip(lengths, shorts, strict=True)):
            short, median, long = _sides(values := plain[:, i] + changes @ follows[i])
            values, scale = values - median, wanted / short
            # The long side grows as a square, but not beyond its end, so that a mean stays finite.
            extra = max(length - wanted - scale * long, 0) * (values / long).clip(0, 1) ** 2
            changes[:, i] = (scale - 1) * values + extra
        return changes


def leading(contrasts: Floats, sizes: Floats, parameters: int) -> Ints:
    """Those of some unit vectors that have a size, but for any that is nearly a larger one.

    It follows that one. Reshaping both, as a Gamma's shape and rate, would turn their ridge. The
    first `parameters` of the contrasts are preferred.
    """
    sizes, kept = sizes * np.where(np.arange(len(sizes)) < parameters, 2, 1), list[int]()
    for place in np.argsort(-sizes)[: (sizes > LEAST_LEAN).sum()]:
        if not (np.abs(contrasts[:, place] @ contrasts[:, kept]) > NEARLY_SAME).any():
            kept.append(place)
    return np.array(kept, np.intp)


def lengthening_map(covariance: Floats, contrasts: Floats, lengths: Floats, axes: Floats) -> Floats:
    """The matrix that multiplies some contrasts' sds by `lengths`, in a frame with these `axes`."""
    found, wanted = np.eye(len(axes)), lengths**2 * quadratic(covariance, contrasts)
    for contrast, move, variance in zip(
        contrasts.T, _moves(contrasts, axes).T, wanted, strict=True
    ):
        along = contrast @ found
        gain = np.sqrt(variance / (along @ covariance @ along + 1e-300))
        found += (gain - 1) * np.outer(move, along)
    return found


def _moves(contrasts: Floats, axes: Floats) -> Floats:
    """For each contrast, the shortest step that adds 1 to it and leaves unrelated entries alone.

    A scale moves by many of its plain sds. That would magnify its chance correlation with a slope.
    """
    moves, alone = contrasts.copy(), np.linalg.inv(axes.T)
    for move, correlations in zip(moves.T, np.abs(contrasts.T @ axes), strict=True):
        related = alone[:, correlations >= min(LEAST_CORRELATION, correlations.max())]
        own = related @ np.linalg.lstsq(related, move)[0]
        if (share := own @ move) > 1 / 2:
            move[:] = own / share
    return moves


def _sides(values: Floats) -> tuple[Floats, Floats, Floats]:
    low, median, high = np.quantile(values, [1 - MATCHED, 0.5, MATCHED], axis=0)
    return median - low, median, high - median
