"""Each unit's jackknife step on a curved posterior, and the directions that have none."""

from typing import NamedTuple

import numpy as np

from pymc_robust.designs.base import Grouping, Units
from pymc_robust.designs.small_sample import Curvatures
from pymc_robust.engine.influence.covariances import Covariances, mean_square
from pymc_robust.engine.influence.jackknife import MOST_MATRICES, SLIGHT_LEVERAGE
from pymc_robust.engine.influence.single_units import split_lone
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MAX_PARAMETERS
from pymc_robust.numerics.degenerate import separation
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import complement, principal_axes, quadratic, span, without
from pymc_robust.numerics.low_rank import LowRank

# Simulated curvatures are too rough to show a leverage of exactly 1. So a direction is one unit's
# own if that unit has over these shares of the posterior's curvature, and of the data's.
OWN_LEVERAGE, OWN_SHARE = 0.5, 0.9


class CurvedSteps(NamedTuple):
    """The units of each grouping, with the directions that single units inform projected out.

    Attributes
    ----------
    own_unit, single_unit
        Orthonormal bases for those directions: the units' effects, and what is exceptional to one.
    sensitivity
        The data's curvature D, in all directions.
    """

    units: list[UnitScores]
    own_unit: Floats
    single_unit: Floats
    sensitivity: Floats


def curved_steps(found: Covariances, units: Units) -> CurvedSteps:
    """Step 2, from covariances over the draws."""
    sensitivity, size = mean_square(found.simulated), found.scores.shape[1]
    curvatures, parts = [_curvatures(found.simulated, g) for g in units.groupings], []
    for grouping, own in zip(units.groupings, curvatures, strict=True):
        values, vectors = own.matrices.values, own.matrices.axes.mT
        least = np.maximum(OWN_LEVERAGE, OWN_SHARE * quadratic(sensitivity, vectors).clip(max=1))
        pairs = zip(own.heavy, vectors, values >= least, strict=True)
        lone = {unit: axes[:, high] for unit, axes, high in pairs if high.any()}
        parts.append(split_lone(lone, np.zeros(len(grouping), np.intp), size))
    own_unit, special = (span(*x) for x in zip(*parts, strict=True))
    every, scores = span(own_unit, special), found.scores
    if every.size:
        scores, simulated = scores @ without(every), found.simulated @ without(every)
        curvatures = [_curvatures(simulated, grouping) for grouping in units.groupings]
    steps = [UnitScores(*pair) for pair in zip(units.unit_scores(scores), curvatures, strict=True)]
    return CurvedSteps(steps, own_unit, every @ complement(every.T @ own_unit), sensitivity)


def _curvatures(simulated: Floats, grouping: Grouping) -> Curvatures:
    """A term reads only a few of the likelihood's inputs, so a unit's curvature has a low rank."""
    diagonals, sums = grouping.totals((simulated**2).mean(axis=0)).copy(), grouping.sums
    total, size = diagonals.sum(axis=1), simulated.shape[2]
    heavy = np.argsort(-total)[: min((total > SLIGHT_LEVERAGE).sum(), MOST_MATRICES)]
    found = []
    for unit in heavy:
        own = slice(*sums.indptr[unit : unit + 2])
        rows = simulated[:, sums.indices[own]] * np.sqrt(sums.data[own, None] / len(simulated))
        found.append(principal_axes(rows.reshape(-1, size)))
    rank = max((len(values) for values, _ in found), default=1)
    leverages, axes = np.zeros((len(heavy), rank)), np.zeros((len(heavy), size, rank))
    for place, (values, vectors) in enumerate(found):
        leverages[place, : len(values)], axes[place, :, : len(values)] = values, vectors
    leverage = total / np.diff(sums.indptr).clip(1, size)
    return Curvatures.of(heavy, LowRank(leverages, axes.mT), diagonals, leverage)


def separated_part(fit: Fit, theta: Floats) -> Floats:
    """The part of each row of θ along which the data push coefficients without limit.

    With nearly as many coefficients as rows, any binary data are separated, and the model rests on
    its prior by design. So latent values are not searched.
    """
    objective = fit.objective
    free = ~(objective.constrained | objective.discrete) & fit.structure.in_likelihood
    for p in objective.parameters:
        free[p.where] &= p not in fit.structure.pooled and p.size < objective.rows.count / 2
    if not 0 < free.sum() <= min(MAX_PARAMETERS, len(fit.theta) // 2):
        return np.zeros(theta.shape)
    frame = Frame.whitening(fit.theta, np.flatnonzero(free))
    scores = np.nan_to_num(objective.scores(fit.theta[0], frame.target_basis))
    scores[objective.factors == 0] = 0

    def height(z: Floats) -> float:
        return objective.terms(fit.theta[0] + frame.target_basis @ z)[0].sum()

    directions = separation(scores, height)
    return frame.coordinates(theta) @ directions @ (frame.target_basis @ directions).T
