"""The check of pooled effects that were given their groups' own noise."""

import numpy as np

from pymc_robust.engine.check.departure import MAX_RATIO
from pymc_robust.engine.target.own_noise import OwnNoise
from pymc_robust.numerics.arrays import Bools, Floats


def check_own_noise(noise: OwnNoise, residuals: Floats) -> Bools:
    """Which entries of θ passed. A width's change is as far off as the curvature that set it."""
    changes = np.log(residuals.std(axis=0) / noise.plain.std(axis=0))
    passed = np.zeros(len(noise.frame.center), bool)
    passed[noise.entries] = np.abs(changes) * noise.misfit < np.log(MAX_RATIO)
    return passed
