"""Variables that look as if they had a bound that nobody gave. A stretch could cross it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from pymc_robust.backends.draws.quadratics import Regression
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import STANDARD_ERRORS
from pymc_robust.numerics.draws import varies
from pymc_robust.refusal import Refusal, quoted

# 0 or 1 is a bound if no draw is beyond it, where normal draws would have put this many: a chance
# of 1 in 1000.
BEYOND_EDGE = 7
# Any other bound must be this near the mean, in sds, since skewness alone also shortens a tail.
NEAREST_END = 2.2
# The log-likelihood's skewness along a variable, divided by the variable's coefficient of variation
# about the bound, is 0 for a location, 2 for a rate and 5 for a scale. Within the first range the
# variable is taken to be bounded. Elsewhere above the last number, it is refused only if a stretch
# would cross the bound. A logit's coefficients reach about 1.2.
OF_SCALE, OF_SUSPECT = (3, 8), 1.5
# The skews of a probability's two bounds cancel. But the fourth derivative, likewise divided by the
# square, is over 4 near any logarithm's pole. A logit's is under 2 while it is within 2 of 0.
OF_POLE = 3


class Unbounded(Refusal):
    """The refusal of such variables. `guessed` has the bounds that they seem to have."""

    def __init__(self, guessed: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        super().__init__(guessed, given)
        self.guessed, self.given = guessed, given

    def __str__(self) -> str:
        call = repr({**self.given, **self.guessed}).replace("'", '"')
        return (
            f"{quoted(self.guessed)} looks bounded, and draws do not say what their support is. If "
            f"that is so, pass `bounds={call}`. Give (None, None) for a variable with no bounds."
        )


def is_one_signed(x: Floats) -> bool:
    """Whether no draw of any entry is negative."""
    return bool(x.min() >= 0)


def by_draws(x: Floats, effective: float) -> Any:
    """The bounds against which a variable's draws pile up, if there are any."""
    flat = x.reshape(len(x), -1)
    flat = flat[:, varies(flat)]
    ends = _end(flat, (0, -1), effective), _end(-flat, (-1, 0), effective)
    if ends != (None, None):
        lower = 0 if ends[0] is None and is_one_signed(x) else ends[0]
        lower = -1 if lower is None and ends[1] == -1 and flat.min() >= -1 else lower
        upper = 1 if ends[1] is None and lower == -1 and flat.max() <= 1 else None
        return lower, upper if ends[1] is None else -ends[1]
    gaps = _gaps(x)
    return "ordered" if len(gaps) and _beyond(gaps, 0) * effective > BEYOND_EDGE else None


def by_likelihood(x: Floats, regression: Regression, total: Floats) -> tuple[Any, float]:
    """The bounds that the log-likelihood's skewness suggests, and the size of that skewness.

    `total` has the residuals of the log-likelihood's quadratic regression.
    """
    flat = x.reshape(len(x), -1)
    flat = flat[:, varies(flat)]
    (skews, bends), found = (
        _derivatives(flat, regression, total),
        list[tuple[Any, float]]([(None, 0)]),
    )

    def sizes(skews: Floats, bends: Floats, distances: Floats) -> Floats:
        pole = (bends * distances**2 > OF_POLE) & (skews >= 0)
        return np.maximum(
            skews * distances, np.where(pole, (OF_SUSPECT + OF_SCALE[0]) / 2, -np.inf)
        )

    means = flat.mean(axis=0)
    if is_one_signed(x):
        found.append(((0, None), np.median(sizes(skews, bends, means))))
    # Many a vector lies in these sets by chance, so they are never more than suspected.
    if np.abs(flat).max() <= 1:
        size = np.median(sizes(skews * np.sign(-means), bends, 1 - np.abs(means)))
        found.append(((0 if is_one_signed(x) else -1, 1), min(size, OF_SCALE[0])))
    if len(gaps := _gaps(x)):
        size = sizes(*_derivatives(gaps, regression, total), gaps.mean(axis=0)).max()
        found.append(("ordered", min(size, OF_SCALE[0])))
    return max(found, key=lambda pair: pair[1])


def _derivatives(x: Floats, regression: Regression, total: Floats) -> tuple[Floats, Floats]:
    """The log-likelihood's third and minus its fourth along each column, over minus its second.

    Each is 0 if it is noise.
    """
    sds, left, found = x.std(axis=0), total[:, None], []
    standard = (x - x.mean(axis=0)) / sds
    # The regression may lack the square. Each power is taken less its part along the lower ones.
    waiting = [regression.residuals(standard**degree) for degree in (2, 3, 4)][regression.curved :]
    while waiting:
        powers = waiting.pop(0)
        sizes = np.square(powers).sum(axis=0).clip(1e-300)
        slopes = (left * powers).sum(axis=0) / sizes
        left = left - powers * slopes
        waiting = [own - powers * (own * powers).sum(axis=0) / sizes for own in waiting]
        errors = np.linalg.norm(powers * left, axis=0) / sizes
        # A total that is exactly quadratic leaves only rounding error.
        found.append(slopes * (np.abs(slopes) > STANDARD_ERRORS * errors + 1e-6))
    return 6 * found[-2] / sds, -24 * found[-1] / sds**2


def _gaps(x: Floats) -> Floats:
    """The steps along a variable's last axis if they are all positive, and otherwise nothing."""
    increases = x.ndim > 1 and x.shape[-1] > 1 and np.diff(x).min() > 0
    return np.diff(x).reshape(len(x), -1) if increases else np.empty((0, 0))


def _end(x: Floats, usual: tuple[int, ...], effective: float) -> float | None:
    """A lower bound that cuts some column off: one of the `usual` ones, or the least draw."""
    least = x.min(initial=np.inf)
    for end in usual:
        if least >= end and _beyond(x, end) * effective > BEYOND_EDGE:
            return end
    share = _beyond(x, least)
    if share > scipy.special.ndtr(-NEAREST_END) and share * effective > 2 * BEYOND_EDGE:
        # The density is 0 at a skewed tail's end, and is not at a bound.
        near, far = np.diff(np.quantile(x[:, x.min(axis=0).argmin()], [0, 0.01, 0.05]))
        if near > far / 2:
            return 0 if least >= 0 and usual[0] == 0 else None
        digits = 1 - int(np.floor(np.log10(x.std(axis=0).min())))
        return round(float(np.floor(least * 10.0**digits)) / 10.0**digits, digits)
    return None


def _beyond(x: Floats, end: float) -> float:
    """The largest probability below `end` of a normal with any column's mean and sd."""
    return float(scipy.special.ndtr((end - x.mean(axis=0)) / x.std(axis=0)).max(initial=0))
