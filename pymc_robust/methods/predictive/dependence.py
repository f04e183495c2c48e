"""Draws reordered so that rows move together, by a Gaussian copula (Iman and Conover, 1982).

Each row keeps exactly the values that it had, so counts stay counts and no interval changes.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy

from pymc_robust.methods.predictive.fitted import Fitted
from pymc_robust.methods.predictive.simulated import parts, trimmed
from pymc_robust.methods.predictive.support import Support
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import spread_over

SOME_ROWS = 200  # They show how much of a normal's correlation the outcome keeps.

# From some columns to their standard normal noise, one row a draw.
type Shocks = Callable[[slice], Floats]


class Dependence(Protocol):
    """How a design's new rows depend on one another."""

    def shocks(
        self, fitted: Fitted, sizes: Floats, kept: float, draws: int, rng: np.random.Generator
    ) -> Shocks | None:
        """Normal noise that is correlated as the residuals are, or None if they are not.

        `sizes` are the residuals' over the model's scale. An outcome that is not normal has only
        the share `kept` of a correlation between its normal scores.
        """


def kept_correlation(values: Floats, support: Support) -> float:
    """The mean squared correlation of some rows' draws with their own normal scores."""
    some = spread_over(values.shape[1], SOME_ROWS)
    return float(
        np.mean(_correlations(np.sort(support.rows(some).forward(values[:, some]), axis=0)) ** 2)
    )


def reorder(values: Floats, centers: Floats, support: Support, shocks: Shocks) -> None:
    """Put each column's values in the order of its `centers` plus its noise."""
    for part in parts(values):
        ordered, center = np.sort(values[:, part], axis=0), centers[:, part].astype(float)
        own = support.rows(part).forward(ordered)
        sds = center.std(axis=0).clip(1e-300)
        loadings = (sds / (trimmed(own).std(axis=0) * _correlations(own)).clip(1e-300)).clip(max=1)
        scores = loadings * center / sds + np.sqrt(1 - loadings**2) * shocks(part)
        np.put_along_axis(values[:, part], np.argsort(scores, axis=0), ordered, axis=0)


def _correlations(ordered: Floats) -> Floats:
    """Those of sorted columns with normal scores. A constant's is taken to be 1."""
    scores = scipy.special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    sds = (ordered := trimmed(ordered)).std(axis=0)
    return np.where(sds > 0, scores @ ordered / len(scores) / sds.clip(1e-300), 1)
