"""A resample of the data, as an objective and a design that `adjust` can take."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs.base import Design, Units, group
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.hamiltonian import Density


class Resampled(PyMCObjective):
    """An objective whose terms are repeated `counts` times, as frequency weights would do."""

    def __init__(self, objective: PyMCObjective, counts: Floats) -> None:
        vars(self).update(vars(objective))
        self.counts, self.factors = counts, objective.factors * counts
        self.rows = replace(objective.rows, frequency=objective.rows.frequency * counts)

    def terms(self, theta: Floats) -> tuple[Floats, float]:
        """The repeated terms, and the log prior."""
        terms, prior = super().terms(theta)
        return self._repeated(terms), prior

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The repeated terms, and the gradient of their weighted sum."""
        terms, gradient = super().gradient(theta, self.counts * (1 if weights is None else weights))
        return self._repeated(terms), gradient

    def scores(self, theta: Floats, directions: Floats | None = None) -> Floats:
        """The repeated terms' derivatives."""
        return self._repeated(super().scores(theta, directions).mT).mT

    def densities(self, weights: Floats) -> Density:
        """The log posteriors of the repeated terms, under further weights."""
        return super().densities(weights * self.counts)

    def simulated_terms(
        self, theta: Floats, rng: np.random.Generator
    ) -> Callable[[Floats], Floats] | None:
        """The repeated terms of simulated data sets."""
        terms = super().simulated_terms(theta, rng)
        return None if terms is None else lambda point: self._repeated(terms(point))

    def _repeated(self, values: Floats) -> Floats:
        return np.where(self.counts > 0, values, 0) * self.counts


@dataclass(frozen=True)
class Repeated(Design):
    """The design of a resample, in which a unit that was drawn twice is two independent units."""

    original: Units
    counts: Floats

    def units(self, rows: Rows) -> Units:
        """The units that were drawn, each with its number of copies."""
        (grouping,) = self.original.groupings
        drawn = group(rows, grouping.index.clip(0), grouping.labels)
        copies = (grouping.copies * self.counts)[self.counts > 0]
        return replace(self.original, groupings=(replace(drawn, copies=copies),))
