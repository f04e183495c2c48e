"""The predictive draws of one observed variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_robust.designs import Units
from pymc_robust.methods.predictive.dependence import Dependence, kept_correlation, reorder
from pymc_robust.methods.predictive.evidence import Tests
from pymc_robust.methods.predictive.fitted import Fitted
from pymc_robust.methods.predictive.noise import Noise
from pymc_robust.methods.predictive.predictors import Predictor
from pymc_robust.methods.predictive.simulated import Rows, Simulated, parts, simulated, values_of
from pymc_robust.methods.predictive.support import Support
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.refusal import Refusal, listing


@dataclass(frozen=True)
class Request:
    """What is to be predicted.

    Attributes
    ----------
    rows, predictors, dependence
        The new rows' distribution, their predictors, and how they depend on one another.
    adjusted
        The rows whose parameters' part needs no widening: it is adjusted, or a new group's effect.
    """

    rows: Rows
    predictors: Sequence[Predictor]
    dependence: Dependence | None
    adjusted: Bools

    def support(self, rng: np.random.Generator) -> Support:
        """The new rows' range. It is cheap, and refuses rows that the model cannot draw."""
        return Support.of(self.rows, self._checked(next(self.rows.draws(rng))[0][None] * 1.0)[0])

    def predicted(
        self,
        support: Support,
        fitted: Fitted,
        units: Units,
        count: float,
        level: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        """One row a draw and one column a new row, and the weight of the correction to the noise.

        `count` is how many units were left out.
        """
        rows, support = self.rows, replace(support, closed=fitted.support.closed)
        tests = Tests(fitted, units, rows.objective.rows.frequency)
        # A Bernoulli's mean fixes its noise.
        weight, sizes = 0.0 if rows.binary else tests.weight(self.predictors, rng), np.ones(1)
        if not (weight or self.dependence):
            return self._typed(self._checked(values_of(rows, rng))), weight
        values, centers = simulated(rows, support, rng)
        self._checked(values)
        if weight:
            noise = Noise.of(tests, self.predictors, count, level, rng)
            sizes = noise.sizes**weight
            for part in parts(values):
                drawn = Simulated(values[:, part], centers[:, part])
                values[:, part] = noise.moved(
                    drawn, support.rows(part), part, weight, self.adjusted[part], rng
                )
        if self.dependence:
            kept = kept_correlation(values, support)
            if shocks := self.dependence.shocks(fitted, sizes, kept, len(values), rng):
                reorder(values, centers, support, shocks)
        return self._typed(values), weight

    def _checked(self, values: Floats) -> Floats:
        if not np.isfinite(values.sum()):
            bad = np.flatnonzero(~np.isfinite(values).all(axis=0))
            bad = np.unique(np.unravel_index(bad, self.rows.shape)[0])
            raise Refusal(
                f"The model draws no finite `{self.rows.name}` for the new rows {listing(bad)}."
            )
        return values

    def _typed(self, values: Floats) -> np.ndarray:
        return values.astype(np.int64) if self.rows.discrete else values
