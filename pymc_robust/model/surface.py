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
) -> Callable[..., tuple[Floats, Floats]]:
    """As `surface`, for rows of z. It may also be given a row of weights for each."""

    def evaluate(z: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        theta = center + z @ basis.T
        with np.errstate(all="ignore"):
            if weights is None:
                values, gradients = objective.totals(objective.gradient, theta)
            else:
                values, gradients = objective.weighted_totals(theta, weights)
            if prior:
                priors, slopes = objective.totals(objective.prior_gradient, theta)
                values, gradients = values + priors, gradients + slopes
            return values, gradients @ basis

    return evaluate
