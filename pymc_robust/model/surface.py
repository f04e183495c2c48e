"""An objective as a function of whitened coordinates, for an optimiser."""

from collections.abc import Callable

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.maximise import Surface


def surface(
    objective: Objective, center: Floats, basis: Floats, weights: Floats | None, prior: bool
) -> Surface:
    """The weighted log-likelihood, with or without the log prior, and its gradient in z."""
    used = slice(None) if weights is None or weights.all() else weights > 0

    def evaluate(z: Floats) -> tuple[float, Floats]:
        theta = center + basis @ z
        terms, gradient = objective.gradient(theta, weights)
        with np.errstate(all="ignore"):
            value = terms.sum() if weights is None else weights[used] @ terms[used]
            if prior:
                factors, slope = objective.prior_gradient(theta)
                value, gradient = value + factors.sum(), gradient + slope
            return float(value), gradient @ basis

    return evaluate


def surface_at_rows(
    objective: Objective, center: Floats, basis: Floats, prior: bool
) -> Callable[[Floats], tuple[Floats, Floats]]:
    """As `surface` with no weights, for rows of z."""

    def evaluate(z: Floats) -> tuple[Floats, Floats]:
        theta = center + z @ basis.T
        with np.errstate(all="ignore"):
            values, gradients = objective.totals(objective.gradient, theta)
            if prior:
                priors, slopes = objective.totals(objective.prior_gradient, theta)
                values, gradients = values + priors, gradients + slopes
            return values, gradients @ basis

    return evaluate
