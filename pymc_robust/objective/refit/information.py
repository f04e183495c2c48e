"""What resampling a design's units can and cannot show of each parameter's spread."""

from typing import NamedTuple

import numpy as np

from pymc_robust.core.arrays import Bools, Floats
from pymc_robust.core.degenerate import may_be_one_signed, one_signed
from pymc_robust.core.linalg import normalised, null_space, positive_part, power, quadratic
from pymc_robust.core.tails import FEWEST_UNITS
from pymc_robust.objective.objective import Objective
from pymc_robust.objective.refit.allowance import Allowance
from pymc_robust.objective.refit.optimum import Optimum, variability
from pymc_robust.objective.refit.units import Resampling


class Information(NamedTuple):
    """What is added to the maxima.

    Attributes
    ----------
    kept
        The entries of θ that keep the model's own spread, as their scores cannot show theirs.
    noise
        The root of the covariance, in z, that gives them that spread.
    """

    allowance: Allowance
    kept: Bools
    noise: Floats


def read_information(objective: Objective, resampling: Resampling, optimum: Optimum) -> Information:
    """Measure each unit's curvature along each parameter, with the others following it."""
    root = power(optimum.curvature, -0.5)
    basis = optimum.basis @ root
    axes = normalised(basis)

    def heights(step: Floats) -> Floats:
        return resampling.by_unit(objective.terms(optimum.center + basis @ step)[0])

    allowance = Allowance.measure(resampling, heights, axes, optimum.curvature, dirichlet=True)
    scores = objective.scores(optimum.center, basis)
    sums = np.array([resampling.by_unit(column) for column in scores.T])
    spread = variability(resampling, sums) + root @ optimum.prior @ root
    kept = allowance.concentration > 1 / FEWEST_UNITS
    kept |= _separated(scores[objective.rows.used], axes)
    kept &= quadratic(spread, axes.T) < 0.9
    # The least noise that brings these parameters' joint spread up to the model's.
    own = np.linalg.qr(axes[kept].T)[0]
    short = positive_part(np.eye(kept.sum()) - own.T @ spread @ own)
    return Information(allowance, kept, root @ own @ power(short, 0.5))


def _separated(scores: Floats, axes: Floats) -> Bools:
    """The parameters that some terms push one way without limit, while no other term objects."""
    if not may_be_one_signed(scores):
        return np.zeros(len(axes), bool)
    rows = normalised(scores)
    rest = rows[~one_signed(rows)[0]]
    free, untouched = null_space(rest.T @ rest), null_space(rows.T @ rows)
    return ((axes @ free) ** 2).sum(axis=1) - ((axes @ untouched) ** 2).sum(axis=1) > 0.2
