"""The terms' scores at one point, refused unless they are finite."""

import numpy as np

from pymc_robust.core.arrays import Floats
from pymc_robust.core.frame import Frame
from pymc_robust.stats.estimate.problem import Problem


def finite_scores(problem: Problem, frame: Frame) -> Floats:
    """Every data term's score at the frame's centre, with the followers held fixed."""
    objective = problem.objective
    scores = objective.scores(frame.center, frame.without_followers)
    scores[objective.factors == 0] = 0
    if not np.isfinite(scores.sum()):
        bad = ~np.isfinite(scores)
        raise ValueError(
            f"The scores of {objective.rows.describe(np.flatnonzero(bad.any(axis=1)))} are not "
            "finite at the posterior mean. Look for extreme values in those rows, and for a log, "
            "root or division that the model takes at 0."
        )
    return scores
