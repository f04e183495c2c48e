"""A small stretch of refitted draws, which closes what the weights left of the gap to the target.

Weights saturate where one wild unit sets a width, and they cannot narrow. Each pass here is the
least linear map that would give the quantities their widths and their medians. It is kept only if
they really follow it, which across a sharply curved ridge they do not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from pymc_robust.model.objective import Objective
from pymc_robust.model.support import inside_support
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER
from pymc_robust.numerics.linalg import normalised, principal_axes

MOST_PASSES = 5  # Two or three are usual.
CLOSE = 0.05  # A smaller error, in a log width or in sds, is within the target's own.
RIDGE = 0.002  # It keeps quantities that are nearly the same from pulling against one another.


class Gaps(NamedTuple):
    """Some quantities' draws (columns), and their errors: in log width, and in their own sds.

    `failed` is how many of the quantities are outside the check's tolerance.
    """

    values: Floats
    widths: Floats
    shifts: Floats
    failed: int


@dataclass(frozen=True)
class LastStretch:
    """What the stretch watches.

    Attributes
    ----------
    measure
        The function from draws of θ to their `Gaps`.
    weights, variables
        For each quantity, how much it counts, and its variable's number.
    """

    objective: Objective
    measure: Callable[[Floats], Gaps]
    weights: Floats
    variables: Ints

    def applied(self, theta: Floats) -> tuple[Floats, Gaps]:
        """Draws nearer the target, and what is left. All the variables move, and then each one."""
        best = latest = theta, self.measure(theta)
        # A first pass may trade one error for another, so they go on while the draws follow them.
        for _ in range(MOST_PASSES):
            if self._errors(latest[1]).sum() < CLOSE**2:
                break
            theta, gaps, strays = self._pass(*latest, self.variables >= 0)
            latest = theta, gaps
            best = latest if self._improves(best[1], latest[1], strays) else best
            if not strays < CLOSE**2:
                break
        errors = np.bincount(self.variables, self._errors(best[1]))
        for variable in np.argsort(-errors)[: min((errors > CLOSE**2).sum(), MOST_PASSES)]:
            theta, gaps, strays = self._pass(*best, self.variables == variable)
            best = (theta, gaps) if self._improves(best[1], gaps, strays) else best
        return best

    def _errors(self, gaps: Gaps) -> Floats:
        return self.weights * (gaps.widths**2 + gaps.shifts**2)

    def _improves(self, old: Gaps, new: Gaps, strays: float) -> bool:
        gain = self._errors(old).sum() - self._errors(new).sum()
        return bool(gain > strays and new.failed <= old.failed)

    def _pass(self, theta: Floats, gaps: Gaps, which: Bools) -> tuple[Floats, Gaps, float]:
        """Moved draws, their gaps, and the variance with which the quantities left their course."""
        count, sds = len(theta), gaps.values.std(axis=0)
        standard = (gaps.values - gaps.values.mean(axis=0)) / sds
        basis = principal_axes(standard.T, count // SAMPLES_PER_PARAMETER)[1] * np.sqrt(count)
        slopes, following = (basis.T @ x / count for x in (standard, theta - theta.mean(axis=0)))
        moves = basis @ _stretch(slopes, which * gaps.widths, self.weights)
        moves += _shift(slopes, which * gaps.shifts, self.weights)
        moved = inside_support(self.objective, theta, moves @ following * ~self.objective.discrete)
        found = self.measure(moved)
        strays = ((found.values - gaps.values) / sds - moves @ slopes).var(axis=0)
        return moved, found, float(self.weights @ strays)


def _stretch(slopes: Floats, errors: Floats, weights: Floats) -> Floats:
    """The least departure from I that takes these errors out of the columns' log lengths."""
    size, slopes = len(slopes), normalised(slopes.T).T

    # The optimiser's first step has length 1, which in the map's own units could flatten an axis.
    def loss(steps: Floats) -> tuple[float, Floats]:
        flat = CLOSE * steps
        moved = slopes + flat.reshape(size, size) @ slopes
        squares = (moved**2).sum(axis=0)
        left = np.log(squares) / 2 + errors
        gradient = ((moved * (weights * left / squares)) @ slopes.T).ravel() + RIDGE * flat
        return float(weights @ left**2 + RIDGE * flat @ flat) / 2, CLOSE * gradient

    options = {"maxiter": 30, "ftol": 1e-5}
    found = scipy.optimize.minimize(loss, np.zeros(size**2), (), "L-BFGS-B", True, options=options)
    return CLOSE * found.x.reshape(size, size).T


def _shift(slopes: Floats, errors: Floats, weights: Floats) -> Floats:
    """The least move that takes these errors out of the columns' centres."""
    gram = (slopes * weights) @ slopes.T + RIDGE * np.eye(len(slopes))
    return -np.linalg.solve(gram, slopes @ (weights * errors))
