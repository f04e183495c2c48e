"""The shift and stretch of a likelihood that give its posterior a known mean and covariance."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine import Estimate
from pymc_robust.methods.curvature.stretch import Stretch
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.importance import SETTLED_MISFIT, misfit, moments, student_points
from pymc_robust.refusal import Refusal, quoted

POINTS, MAX_PASSES = 1024, 25  # They trade accuracy for time: a pass evaluates every point.
TARGET_MISFIT = 0.02  # An error of the mean, in sds, or of a log sd, that is too small to matter.


def matched_stretch(result: Estimate) -> Stretch:
    """Invert the affine map from the fit's draws to the target, then correct for the prior.

    The inverse is exact under a flat prior. Otherwise each pass finds the stretched posterior's
    moments by importance sampling, and inverts the map that is still needed.
    """
    frame, fit = result.frame, result.problem.fit
    matrix = frame.root @ np.linalg.inv(result.matrix) @ frame.inverse
    shift = fit.given.mean(axis=0) - frame.center
    stretch = best = Stretch(frame.targets, matrix, frame.center, shift, np.empty((0, frame.size)))
    z, least = student_points(POINTS, frame.size, np.random.default_rng(0)), np.inf
    for _ in range(MAX_PASSES):
        mean, root = moments(partial(_log_density, fit.objective, stretch), frame, z)
        if (error := misfit(mean, root)) < least:
            best, least = stretch, error
        if error < TARGET_MISFIT:
            break
        stretch = replace(
            stretch,
            matrix=stretch.matrix @ frame.root @ root @ frame.inverse,
            shift=stretch.shift + stretch.matrix @ frame.root @ mean,
        )
    if least > SETTLED_MISFIT:
        raise Refusal(
            f"No stretch of this likelihood gives {quoted(result.names)} the true posterior's "
            "mean and covariance: it is too flat on one side. `pmr.adjust` can still match them."
        )
    return best


def _log_density(objective: PyMCObjective, stretch: Stretch, theta: Floats) -> Floats:
    pairs = zip(theta, theta + stretch.move(theta), strict=True)
    return np.array([objective.terms(own)[1] + objective.terms(new)[0].sum() for own, new in pairs])
