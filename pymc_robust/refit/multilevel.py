"""Models whose joint maximum says nothing about their posterior."""

import numpy as np
from pytensor.graph import Variable, ancestors

from pymc_robust.backends.pymc.objective import PyMCObjective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import normalised, null_space
from pymc_robust.refit.resampling import Resampling, read_locals, typical_point
from pymc_robust.refusal import Refusal, quoted

ADVICE = "Use `pm.sample` and `pmr.adjust`, or `pmr.sample_bagged`."
RIDGE_TOLERANCE = 1e-14  # An eigenvalue of the scores' Gram matrix that is 0 but for rounding.
NEGLIGIBLE = 1e-3  # A smaller component of a unit vector may be a null vector's numerical error.


def refuse_hierarchy(objective: PyMCObjective) -> None:
    """Refuse hyperparameters, whether the model is centred or not."""
    if names := _hyperparameters(objective) or _on_curved_ridge(objective):
        raise Refusal(
            f"The data inform {quoted(names)} only together with other parameters, as in a "
            "multilevel model. This method maximises over all of them at once, and such a "
            f"maximum is degenerate. {ADVICE}"
        )


def refuse_locals(objective: PyMCObjective, resampling: Resampling, theta: Floats) -> None:
    """Refuse parameters that belong to single units: no weight on its unit would move one."""
    entries = read_locals(objective, resampling, theta).entries
    if names := [p.name for p in objective.parameters if entries[p.where].any()]:
        raise Refusal(
            f"Each entry of {quoted(names)} belongs to a single unit of the design, as in a "
            f"multilevel model, so weights on the units would give it no spread. {ADVICE}"
        )


def _hyperparameters(objective: PyMCObjective) -> list[str]:
    """The parameters that the data reach only through another parameter's prior."""
    free = objective.graph.free

    def parents(variables: list[Variable]) -> set[Variable]:
        return set(ancestors([v for x in variables for v in x.owner.inputs], blockers=free))

    above, direct = parents(free), parents(objective.graph.data)
    return [rv.name for rv in free if rv in above and rv not in direct]


def _on_curved_ridge(objective: PyMCObjective) -> list[str]:
    """The parameters along a curved ridge of the likelihood, such as a scale times an offset.

    A straight ridge, as from collinear predictors, has the same direction everywhere.
    """
    scores = (objective.scores(typical_point(objective, seed)) for seed in (0, 1))
    first, second = (np.nan_to_num(s[objective.rows.used], posinf=0, neginf=0) for s in scores)
    lengths = np.linalg.norm(first, axis=0)
    lengths[lengths == 0] = 1
    first, second = normalised(first / lengths), normalised(second / lengths)
    # A parameter that only moves a threshold has a score of 0 at some points and not at others.
    nonzero = first.any(axis=0)
    ridges = null_space(first[:, nonzero].T @ first[:, nonzero], RIDGE_TOLERANCE)
    curved = ridges[:, np.abs(second[:, nonzero] @ ridges).max(axis=0, initial=0) > NEGLIGIBLE]
    involved = np.zeros(objective.size, bool)
    involved[nonzero] = np.abs(curved).max(axis=1, initial=0) > NEGLIGIBLE
    return [p.name for p in objective.parameters if involved[p.where].any()]
