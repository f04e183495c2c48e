"""The maximum of a log density, from a start that may be far off and in any units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from pymc_robust.core.arrays import Floats
from pymc_robust.core.lines import local_curvature

type Density = Callable[[Floats], tuple[float, Floats]]

ROUNDS = 12


@dataclass(frozen=True)
class Peak:
    """Where a climb ended.

    Attributes
    ----------
    basis
        Columns that are each about one standard deviation long there, and uncorrelated.
    settled
        False if the density was still rising, or was flat in some direction.
    """

    point: Floats
    height: float
    basis: Floats
    settled: bool


def climb(density: Density, start: Floats, basis: Floats) -> Peak:
    """Maximise a function that gives its value and gradient, along the columns of `basis`.

    Each round measures the curvature and changes to coordinates in which it is 1, so that no
    tolerance depends on the parameters' units.
    """
    peak = Peak(start, density(start)[0], basis, False)
    for _ in range(ROUNDS):
        peak = _round(density, peak)
        if peak.settled:
            break
    return peak


def _round(density: Density, peak: Peak) -> Peak:
    def loss(z: Floats) -> tuple[float, Floats]:
        height, gradient = density(peak.point + peak.basis @ z)
        if not np.isfinite(height + gradient.sum()):
            # A line search cannot back away from infinity, but it can from a steep bowl.
            return 1e3 * (1 + z @ z), 2e3 * z
        return peak.height - height, -gradient @ peak.basis

    size = peak.basis.shape[1]
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(
            loss, np.zeros(size), jac=True, method="L-BFGS-B", options={"maxiter": 100}
        )
        # A step this wide also sees the curvature of a density with kinks.
        curvature = local_curvature(lambda z: -loss(found.x + z)[1], size, 0.3)
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature).clip(-1e100, 1e100))
    basis = peak.basis @ vectors / np.sqrt(np.abs(values).clip(1e-4, 1e6))
    settled = bool(found.fun > -0.01 and values[0] > 0.1 and values[-1] < 10)
    return Peak(peak.point + peak.basis @ found.x, peak.height - found.fun, basis, settled)
