"""A refit's warm start, and coordinates that approximately whiten its posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_robust.backends.pymc.evaluating.compiled import Density
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER
from pymc_robust.numerics.linalg import apply

MAX_DEPTH = 10  # The default tree depth of PyMC's NUTS.


@dataclass(frozen=True)
class Warm:
    """Draws from a similar posterior, which give a refit its start and its coordinates.

    Attributes
    ----------
    theta
        One row a draw.
    correlated
        The entries whose correlations are removed, with each other and with the rest, if the
        draws are enough. By default all.
    level
        The index in `nuts.ATTEMPTS` of the first sampler settings to try.
    depth
        NUTS's maximum tree depth. A low one limits the time spent on an improper posterior.
    """

    theta: Floats
    correlated: Bools | None = None
    level: int = 0
    depth: int = MAX_DEPTH

    @cached_property
    def whitening(self) -> "Whitening":
        """Coordinates that whiten these draws."""
        center, scale = self.theta.mean(axis=0), self.theta.std(axis=0)
        scale = np.where(scale > 0, scale, 1.0)
        dense = np.arange(len(scale))[slice(None) if self.correlated is None else self.correlated]
        if len(dense) > len(self.theta) / SAMPLES_PER_PARAMETER or not len(dense):
            return Whitening(center, scale, dense[:0], np.empty((len(scale), 0)))
        standard = (self.theta - center) / scale
        cross = standard.T @ standard[:, dense] / len(standard)
        columns = cross @ apply(cross[dense], lambda values: values.clip(1e-12) ** -0.5)
        rest = np.sqrt((1 - (columns**2).sum(axis=1)).clip(1e-6))
        rest[dense] = 0
        return Whitening(center, scale * rest, dense, scale[:, None] * columns)


class Whitening(NamedTuple):
    """θ = center + scale · z + columns @ z[dense]. The other entries are regressed on `dense`."""

    center: Floats
    scale: Floats
    dense: Ints
    columns: Floats

    def whitened(self, density: Density) -> tuple[Density, Callable[[Floats], Floats]]:
        """A density as a function of z, and the map from z, or from rows of z, to θ."""
        center, scale, dense, columns = self
        rows = columns.T.copy()

        def to_theta(z: Floats) -> Floats:
            return center + scale * z + z[..., dense].dot(rows)

        def partly_dense(z: Floats) -> tuple[float, Floats]:
            value, gradient = density(center + scale * z + columns.dot(z[dense]))
            in_z = scale * gradient
            in_z[dense] = rows.dot(gradient)
            return float(value), in_z

        def fully_dense(z: Floats) -> tuple[float, Floats]:
            value, gradient = density(center + columns.dot(z))
            return float(value), rows.dot(gradient)

        return fully_dense if len(dense) == len(scale) else partly_dense, to_theta
