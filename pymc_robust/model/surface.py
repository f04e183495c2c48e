"""An objective as a function of whitened coordinates, for an optimiser."""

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
