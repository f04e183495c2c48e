"""The sets that variables live in, each with a map to the whole line and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy

from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats
from pymc_robust.refusal import Refusal, quoted

type Bounds = Mapping[str, tuple[Any, Any] | Literal["ordered"]] | None
type Support = Interval | Simplex | Ordered

SUMS_TO_ONE = 1e-4  # It allows for a file that holds six digits.


@dataclass(frozen=True)
class Interval:
    """Entries between two ends, which may be infinite. The maps are those of Stan and PyMC."""

    lower: Any = -np.inf
    upper: Any = np.inf

    @property
    def suffix(self) -> str:
        """What PyMC would add to the variable's name."""
        if np.isinf(self.upper).all() and not np.any(self.lower):
            return "_log__"
        return "" if np.isinf(self.lower).all() and np.isinf(self.upper).all() else "_interval__"

    def holds(self, x: Floats) -> bool:
        """Whether all the draws lie in it."""
        lower, upper = (
            end + side * SINGLE_ROUNDING * np.abs(end)
            for end, side in ((self.lower, -1), (self.upper, 1))
        )
        return bool(((x.min(axis=0) >= lower) & (x.max(axis=0) <= upper)).all())

    def forward(self, x: Floats) -> Floats:
        """From draws, along a first axis, to the whole line."""
        if not self.suffix:
            return x
        low, high = np.isfinite(self.lower), np.isfinite(self.upper)
        above, below = (
            _log(np.where(low, x - self.lower, 1)),
            _log(np.where(high, self.upper - x, 1)),
        )
        return np.where(low | high, above - below, x)

    def backward(self, y: Floats) -> Floats:
        """The inverse of `forward`."""
        if not self.suffix:
            return y
        low, high = np.isfinite(self.lower), np.isfinite(self.upper)
        with np.errstate(all="ignore"):
            between = self.lower + (self.upper - self.lower) * scipy.special.expit(y)
            beside = np.where(low, self.lower + np.exp(y), self.upper - np.exp(-y))
        return np.where(low & high, between, np.where(low | high, beside, y))


@dataclass(frozen=True)
class Simplex:
    """Positive entries that add up to 1 along an axis."""

    axis: int
    suffix = "_simplex__"

    def holds(self, x: Floats) -> bool:
        """Whether all the draws lie in it."""
        if x.dtype.kind != "f" or x.shape[self.axis] < 2 or not x.min(initial=0) >= 0:
            return False
        return bool((np.abs(x.sum(axis=self.axis) - 1) < SUMS_TO_ONE).all())

    def forward(self, x: Floats) -> Floats:
        """The logarithms, less their mean."""
        logs = _log(x)
        return logs - logs.mean(axis=self.axis, keepdims=True)

    def backward(self, y: Floats) -> Floats:
        """The inverse of `forward`."""
        return np.asarray(scipy.special.softmax(y, axis=self.axis))


@dataclass(frozen=True)
class Ordered:
    """Entries that increase along the last axis."""

    suffix = "_ordered__"

    def holds(self, x: Floats) -> bool:
        """Whether all the draws increase."""
        return x.ndim > 1 and bool((np.diff(x) >= 0).all())

    def forward(self, x: Floats) -> Floats:
        """The first entry, and the logarithms of the gaps."""
        return np.concatenate([x[..., :1], _log(np.diff(x))], axis=-1)

    def backward(self, y: Floats) -> Floats:
        """The inverse of `forward`."""
        return np.concatenate([y[..., :1], np.exp(y[..., 1:])], axis=-1).cumsum(axis=-1)


def read_supports(bounds: Bounds, draws: Mapping[str, Floats]) -> dict[str, Support]:
    """The supports that are known: those in `bounds`, and the simplexes, which draws show."""
    if not isinstance(bounds, Mapping | None):
        raise TypeError(f'`bounds` must be a dict, as in `{{"sigma": (0, None)}}`, not {bounds!r}.')
    if unknown := [name for name in bounds or {} if name not in draws]:
        raise Refusal(f"`bounds` has {quoted(unknown)}, but the posterior has {quoted(draws, 10)}.")
    found: dict[str, Support] = {n: _read(n, own, draws[n]) for n, own in (bounds or {}).items()}
    for name, x in draws.items():
        if simplexes := [own for own in map(Simplex, range(1, x.ndim)) if own.holds(x)]:
            found[name] = simplexes[-1]
    return found


def _read(name: str, given: Any, x: Floats) -> Interval | Ordered:
    support: Interval | Ordered = Ordered()
    if not (isinstance(given, str) and given == "ordered"):
        try:
            ends = zip(given, (-np.inf, np.inf), strict=True)
            lower, upper = (np.asarray(far if end is None else end, float) for end, far in ends)
            support = Interval(*(np.broadcast_to(end, x.shape[1:]) for end in (lower, upper)))
        except (TypeError, ValueError):
            raise TypeError(
                f'The bounds of `{name}` must be "ordered" or a pair (lower, upper), of None, '
                f"numbers, or arrays of shape {x.shape[1:]}, but got {given!r}."
            ) from None
    if not support.holds(x):
        raise Refusal(
            f"Some draws of `{name}` are outside its bounds, {given!r}: they run from "
            f"{x.min():.4g} to {x.max():.4g}."
        )
    return support


def _log(gaps: Floats) -> Floats:
    """The logarithm. A draw that has rounded onto its bound counts as half the least gap."""
    least = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    return np.log(np.where(gaps > 0, gaps, np.where(np.isfinite(least), least / 2, 1)))
