"""Parameters that the data inform only together with others, so that a joint maximum is useless."""

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Parameter
from pymc_robust.model.structure.effects import sharing_prior_terms
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.linalg import normalised, null_space

RIDGE_TOLERANCE = 1e-14  # An eigenvalue of the scores' Gram matrix that is 0 but for rounding.
NEGLIGIBLE = 1e-3  # A smaller component of a unit vector may be a null vector's numerical error.


def hyperparameters(objective: Objective, theta: Floats, in_likelihood: Bools) -> list[Parameter]:
    """The variables that the data reach only through the prior of one that is defined later."""
    return [
        p
        for p in objective.parameters
        if not in_likelihood[p.where].any()
        and sharing_prior_terms(objective, theta, p)[p.where.stop :].any()
    ]


def on_curved_ridge(objective: Objective, *points: Floats) -> list[Parameter]:
    """The parameters along a curved ridge of the likelihood, such as a scale times an offset.

    A straight ridge, as from collinear predictors, has the same direction at both `points`.
    """
    scores = (objective.scores(point, np.eye(objective.size)) for point in points)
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
    return objective.parameters_in(involved)
