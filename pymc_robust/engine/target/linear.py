"""The target where the posterior is near normal: the sandwich, along each quantity's direction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from pymc_robust.designs.base import Units
from pymc_robust.designs.small_sample import MIN_DATA_SHARE, must_borrow
from pymc_robust.engine.influence.earlier import Carried
from pymc_robust.engine.target.base import Summed, Target
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.engine.target.own_noise import OwnNoise
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.linalg import quadratic


@dataclass(frozen=True)
class LinearTarget(Target):
    """`Target` describes the methods.

    Attributes
    ----------
    widened
        The factor by which the group effects should widen, if they have no `own_noise`.
    """

    narrows = True

    estimate: Estimate
    widened: float

    @property
    @override
    def fit(self) -> Fit:
        return self.estimate.problem.fit

    @property
    @override
    def units(self) -> Units:
        return self.estimate.problem.units

    @property
    @override
    def carried(self) -> Sequence[Carried]:
        return self.estimate.carried

    @property
    @override
    def unestimated(self) -> Floats:
        result = self.estimate
        single = result.rule.single_unit if result.rule else result.prior[:, :0]
        alone = single @ single.T
        return result.prior + result.degenerate + alone @ result.estimated_width @ alone

    @cached_property
    def own_noise(self) -> OwnNoise | None:
        """As in `Target`."""
        return OwnNoise.of(self.estimate.problem)

    @cached_property
    def regressors(self) -> tuple[Ints, Floats]:
        """As in `Target`: all the draws."""
        z = self.estimate.frame.coordinates(self.fit.given)
        return np.arange(len(z)), z - z.mean(axis=0)

    @property
    @override
    def summed(self) -> Summed:
        estimate = self.estimate
        steps = estimate.rule.rule.steps if estimate.rule else [estimate.steps]
        return Summed([*steps], estimate.sensitivity, estimate.variability)

    @override
    def leaned(self, theta: Floats) -> Floats:
        return self.estimate.leaned(theta)

    @override
    def predict(self, values: Floats, names: np.ndarray) -> Prediction:
        result, (axes, explained) = self.estimate, self.directions(values)
        found = result.precision(axes)
        share = quadratic(result.sensitivity, axes).clip(MIN_DATA_SHARE, 1)
        ratio, width_ratio = (
            quadratic(matrix, axes) / quadratic(result.nominal, axes)
            for matrix in (result.covariance, result.width)
        )
        effects = explained * ((result.own_unit.T @ axes) ** 2).sum(axis=0)
        effects += (1 - explained) * (result.frame.has_nuisance and not self.own_noise)
        few, lent = must_borrow(found.dof), np.ones(len(share))
        if result.rule and few.any():
            # The whole variance of what one unit informs is borrowed.
            single = result.rule.alone(axes[:, few]) > share[few] / 2
            lent[few] = np.where(single, ratio[few], result.rule.scaling(axes[:, few]).lent)
        return Prediction(
            variance=1 + explained * (ratio - 1),
            width=1 + explained * (width_ratio - 1) + effects * (self.widened**2 - 1),
            share=explained * share,
            excess=(1 + (ratio - 1) / share).clip(0),
            working_dof=found.working_dof,
            capped_dof=found.capped_dof,
            dof=found.dof,
            few=few,
            lent=lent,
        )
