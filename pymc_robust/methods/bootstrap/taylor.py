"""A second-order Taylor approximation to the maximum under new weights on the units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.model.surface import surface_at_rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import WORKING_CELLS
from pymc_robust.refit.optimum import Optimum
from pymc_robust.refit.resampling import Resampling

MAX_EXPANDED = 30  # The third derivatives take a gradient for each pair of parameters.
# Finite-difference steps, in sds. Third derivatives divide by the square, so theirs is longer.
UNIT_STEP, THIRD_STEP = 1e-4, 0.1
ITERATIONS = 8  # Of the fixed-point solver. Its last step counts towards the reported error.


@dataclass(frozen=True)
class Taylor:
    """The weighted gradient as a quadratic in z, whose linear part is exact in the weights.

    Attributes
    ----------
    units
        One column a unit: its score, then its curvature's upper triangle.
    gradient, curvature, third
        The first three derivatives on the full data; the second negated.
    """

    units: np.ndarray
    gradient: Floats
    curvature: Floats
    third: Floats

    @classmethod
    def of(
        cls, objective: PyMCObjective, resampling: Resampling, optimum: Optimum, prior: bool
    ) -> "Taylor | None":
        """Measure the derivatives, or give None if that would not repay its time and memory."""
        size, (center, basis) = objective.size, (optimum.center, optimum.basis)
        shape = (size * (size + 3) // 2, len(resampling.grouping))
        # The units' derivatives are held in single precision, so twice as many fit.
        if size > MAX_EXPANDED or np.prod(shape) > 2 * WORKING_CELLS:
            return None
        scores = _unit_scores(objective, resampling, center, basis)
        units, filled, step = np.empty(shape, np.float32), size, UNIT_STEP
        units[:size] = scores
        for j in range(size):
            moved = _unit_scores(objective, resampling, center + step * basis[:, j], basis[:, j:])
            units[filled : filled + size - j] = (scores[j:] - moved) / step
            filled += size - j
        step, axes, (a, b) = THIRD_STEP, np.eye(size), np.triu_indices(size, 1)
        points = step * np.vstack([0 * center, axes, -axes, axes[a] + axes[b]])
        found = surface_at_rows(objective, center, basis, prior)(points)[1]
        [gradient], ahead, behind, both = np.split(found, [1, 1 + size, 1 + 2 * size])
        third = np.empty((size, size, size))
        third[np.diag_indices(size)] = ahead + behind - 2 * gradient
        third[a, b] = third[b, a] = both - ahead[a] - ahead[b] + gradient
        return cls(units, gradient, (behind - ahead) / (2 * step), third / step**2)

    @cached_property
    def _totals(self) -> Floats:
        return self.units.sum(axis=1, dtype=float)

    def __call__(self, weights: Floats, tilts: Floats) -> tuple[Floats, Floats]:
        """Each draw's maximum, and its error if the Taylor series' terms shrink geometrically."""
        size = len(self.gradient)
        sums = weights.astype(np.float32, copy=False) @ self.units.T - self._totals
        slope = sums[:, :size] + self.gradient + tilts
        curvatures = np.empty((len(sums), size, size))
        rows, columns = np.triu_indices(size)
        curvatures[:, rows, columns] = curvatures[:, columns, rows] = sums[:, size:]
        curvatures += self.curvature
        inverse = np.linalg.pinv(self.curvature)
        z = first = slope @ inverse
        with np.errstate(all="ignore"):
            for _ in range(ITERATIONS):
                mean_hessian = np.tensordot(z, self.third, 1) / 2 - curvatures
                step = (slope + np.einsum("dj,djk->dk", z, mean_hessian)) @ inverse
                z = z + step
            change, whole, last = (np.abs(x).max(axis=1) for x in (z - first, first, step))
            return z, change**2 / whole + last


def _unit_scores(
    objective: PyMCObjective, resampling: Resampling, theta: Floats, directions: Floats
) -> Floats:
    """Each unit's derivative (columns), over all its copies, along each direction (rows)."""
    grouping = resampling.grouping
    return grouping.totals(objective.scores(theta, directions)).T * grouping.copies
