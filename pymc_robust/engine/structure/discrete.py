"""The refusal of discrete parameters that hold much of the information on the continuous ones.

Neither a stretch nor a refit moves a discrete parameter. Both are right to first order in the
information that its uncertainty takes away, and far too wide where that is large.
"""

import numpy as np

from pymc_robust.model.fit import Fit
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.numerics.draws import subset
from pymc_robust.refusal import Refusal, quoted

# The most missing information, over the observed, in any direction. A predictor that is 40% imputed
# has 1.5. At 3, a mixture with discrete labels had the same widths as with them summed out, and at
# 28 twice those.
MOST_MISSING = 4


def check_discrete(fit: Fit) -> None:
    """Measure the missing information by how the gradient changes with the discrete values."""
    objective, discrete = fit.objective, fit.objective.discrete
    if not discrete.any():
        return
    theta = subset(fit.theta, MANY_DRAWS)
    swapped = np.where(discrete, np.roll(theta, 1, axis=0), theta)
    own, other = objective.slopes(theta), objective.slopes(swapped)
    changes = (own - other)[np.isfinite(other).all(axis=1)][:, ~discrete]
    centred = (theta - theta.mean(axis=0))[:, ~discrete]
    root = np.linalg.qr(centred, mode="r") / np.sqrt(len(centred))
    missing = np.linalg.norm(changes @ root.T, 2) ** 2 / (2 * len(changes))
    if missing > MOST_MISSING:
        names = quoted(p.name for p in objective.parameters if p.discrete)
        raise Refusal(
            f"The continuous parameters depend strongly on {names}, which is discrete and "
            "uncertain, so they cannot be moved without it. Sum it out of the model, with "
            "`pm.Mixture` or `pymc_extras.marginalize`. In place of inclusion indicators, use a "
            "continuous shrinkage prior."
        )
