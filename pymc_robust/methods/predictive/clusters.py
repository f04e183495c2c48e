"""One shock for each new cluster."""

from dataclasses import dataclass

import numpy as np

from pymc_robust.designs import Grouping
from pymc_robust.methods.predictive.dependence import Shocks
from pymc_robust.methods.predictive.fitted import Fitted
from pymc_robust.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Clusters:
    """The fitted clusters, and each new row's. `Dependence` describes the method."""

    grouping: Grouping
    frequency: Floats
    codes: Ints

    def shocks(
        self, fitted: Fitted, sizes: Floats, kept: float, draws: int, rng: np.random.Generator
    ) -> Shocks | None:
        """The residuals' intraclass correlation, less its chance part, is the shock's share."""
        residuals, counts = fitted.errors / fitted.scales / sizes, self.frequency[fitted.terms]
        residuals -= np.average(residuals, weights=counts)
        rows, sums, squares = (
            np.bincount(self.grouping.index[fitted.terms], counts * residuals**k) for k in range(3)
        )
        pairs = rows @ (rows - 1)
        found = (sums**2 - squares).sum() * rows.sum() / (np.maximum(pairs, 1) * squares.sum())
        if not (found > 0 and pairs * found**2 > 2):
            return None
        share = np.minimum((found - 2 / (pairs * found)) / kept, 1)
        shared = np.sqrt(share) * rng.normal(size=(draws, self.codes.max() + 1))

        def shocks(part: slice) -> Floats:
            own = shared[:, self.codes[part]]
            return own + np.sqrt(1 - share) * rng.normal(size=own.shape)

        return shocks
