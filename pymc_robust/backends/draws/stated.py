"""What a user says of a fit with no model, because its draws cannot."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_robust.backends.draws.supports import Bounds
from pymc_robust.designs.rows import Rows
from pymc_robust.model.parameters import Names


@dataclass(frozen=True)
class Stated:
    """The arguments of `adjust` that have these names."""

    bounds: Bounds = None
    parameters: Names = None
    weights: Any = None
    frequency: Any = None

    @property
    def given(self) -> list[str]:
        """The names of those that were passed."""
        return [name for name, value in vars(self).items() if value is not None]

    def weighted(self, rows: Rows) -> Rows:
        """The rows, with the factors that their stored terms include."""
        rows = replace(rows, weight_unit=None)
        if self.frequency is not None:
            rows = replace(rows, frequency=rows.weights(self.frequency, "frequencies", whole=True))
        if self.weights is None:
            return rows
        weights = rows.weights(self.weights, "sampling weights")
        unit = float(np.average(weights, weights=rows.frequency * (weights > 0)))
        return replace(rows, weight=weights / unit)
