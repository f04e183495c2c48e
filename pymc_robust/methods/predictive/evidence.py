"""Whether the model's noise is wrong: smooth tests of the left-out PIT values (Neyman, 1937).

Under a right model those are uniform, whatever the row. Learning noise from residuals has an error
of its own, so a model that passes keeps its draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from pymc_robust.designs import Units
from pymc_robust.methods.predictive.fitted import Fitted
from pymc_robust.methods.predictive.predictors import Predictor, hats
from pymc_robust.numerics.arrays import Floats, Ints

# The correction comes in between these p-values. A right model gets any of it once in 100 samples.
LEVELS = (0.01, 0.001)
DEGREE = 4  # These polynomials see errors in location, scale, skewness and kurtosis.
# A row's chances come from a few hundred draws, whose error more copies of it would detect.
MOST_COPIES = 20


@dataclass(frozen=True)
class Tests:
    """Tests of sums over the fitted rows, which allow for their weights and for the design."""

    fitted: Fitted
    units: Units
    frequency: Floats

    def weight(self, predictors: Sequence[Predictor], rng: np.random.Generator) -> float:
        """How much of the correction the evidence calls for, from 0 to 1."""
        fitted, copies = self.fitted, self._copies
        rows = np.repeat(np.arange(len(copies)), copies)
        pit = fitted.below[rows] + rng.random(len(rows)) * (fitted.within - fitted.below)[rows]
        shapes = (
            np.add.reduceat(_legendre(pit, DEGREE), np.cumsum(copies) - copies) / copies[:, None]
        )
        means, scales = (_legendre(_ranks(x), 2) for x in (fitted.means, fitted.noises))
        found = [
            self.p_value(shapes, np.ones((len(copies), 1))),
            self.p_value(shapes[:, :3], means),
            self.p_value(shapes[:, 1:2], scales),
            *(self.p_value(shapes[:, 1:2], hats(x.fitted, x.knots)) for x in predictors),
        ]
        smallest = max(min(found) * len(found), 1e-300)
        return float(np.interp(-np.log(smallest), -np.log(LEVELS), [0, 1]))

    def strongest(self, residuals: Floats, predictors: Sequence[Predictor]) -> int | None:
        """The predictor on which the size of some residuals depends most clearly, if any does."""
        sizes = _legendre(_ranks(np.abs(residuals)), 1) / np.sqrt(self._copies)[:, None]
        found = [self.p_value(sizes, hats(x.fitted, x.knots)) for x in predictors]
        return int(np.argmin(found)) if found and min(found) * len(found) < LEVELS[0] else None

    def p_value(self, values: Floats, basis: Floats) -> float:
        """Whether some columns go with a basis. Each has mean 0, and a variance of 1 a copy."""
        weights = self.fitted.weights / np.sqrt(self._copies)
        vectors, sizes, _ = np.linalg.svd(weights[:, None] * basis, full_matrices=False)
        vectors = vectors[:, sizes > 1e-8 * sizes[0]] * np.sqrt(self._copies)[:, None]
        pieces = (vectors[:, :, None] * values[:, None]).reshape(len(values), -1)
        statistic = np.square(pieces.sum(axis=0)).sum() / self._design_effect(pieces)
        return float(scipy.special.chdtrc(pieces.shape[1], statistic)) if pieces.size else 1.0

    @property
    def _copies(self) -> Ints:
        counts = self.frequency[self.fitted.terms]
        return np.ceil(counts / max(counts.max() / MOST_COPIES, 1)).astype(np.intp)

    def _design_effect(self, pieces: Floats) -> float:
        if self.units.independent_rows or not pieces.size:
            return 1.0
        by_term = np.zeros((len(self.frequency), pieces.shape[1]))
        by_term[self.fitted.terms] = pieces - pieces.mean(axis=0)
        return max(np.trace(self.units.variability(by_term)) / np.square(by_term).sum(), 1)


def _ranks(values: Floats) -> Floats:
    return (scipy.stats.rankdata(values) - 0.5) / len(values)


def _legendre(uniform: Floats, degree: int) -> Floats:
    """Uncorrelated functions of a uniform value, each with mean 0 and variance 1."""
    found = np.polynomial.legendre.legvander(2 * uniform - 1, degree).astype(float)
    return (found * np.sqrt(2 * np.arange(degree + 1) + 1))[:, 1:]
