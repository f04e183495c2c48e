"""Pooled effects with their groups' own noise, checked."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.engine.check.departure import MAX_RATIO
from pymc_robust.engine.draws.group_effects import with_effects, with_own_noise
from pymc_robust.engine.target.base import Target
from pymc_robust.numerics.arrays import Bools, Floats


@dataclass(frozen=True)
class OwnEffects:
    """The effects' new residuals, if they have their own noise, and which entries of θ passed."""

    target: Target
    residuals: Floats | None
    passed: Bools

    @classmethod
    def of(cls, target: Target) -> Self:
        """A width's change is as far off as the curvature that set it."""
        passed = np.zeros(target.fit.objective.size, bool)
        if (noise := target.own_noise) is None:
            return cls(target, None, passed)
        residuals = with_own_noise(noise)
        changes = np.log(residuals.std(axis=0) / noise.plain.std(axis=0))
        passed[noise.entries] = np.abs(changes) * noise.misfit < np.log(MAX_RATIO)
        return cls(target, residuals, passed)

    @property
    def all_passed(self) -> bool:
        """Whether there are such effects, and none failed."""
        return self.residuals is not None and self.passed.sum() == self.residuals.shape[1]

    def put_in(self, theta: Floats) -> Floats:
        """Corrected draws, with these effects."""
        if (noise := self.target.own_noise) is None or self.residuals is None:
            return theta
        return with_effects(self.target.fit.objective, noise, self.residuals, theta)
