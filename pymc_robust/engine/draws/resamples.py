"""The small-sample rule, for methods that make their own draws.

A fit has moved towards each unit, and no resample leaves the range of the units. So resamples have
too little spread, and normal tails. Their departures from the full fit are rescaled to the width
that `adjust` would give, and get its Student-t tails.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from pymc_robust.designs.base import Grouping
from pymc_robust.designs.small_sample import MIN_DOF
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import positive_part, power, span
from pymc_robust.numerics.tails import NORMAL_DOF, student_scales, t_factor

# Where resamples have under this share of the target variance, noise is added up to this share.
# Their own spread is too small to rescale there, as along a direction that one unit informs.
LEAST_SHOWN = 0.1


@dataclass(frozen=True)
class Widening:
    """A map of the resamples' departures from the full fit, in the coordinates of `frame`.

    Attributes
    ----------
    noise, stretch
        The root of the covariance that is added to the departures, and the matrix that then takes
        them to where their 95% intervals are those of a standard normal.
    root, dofs
        The matrix back from there, and the degrees of freedom of each of its columns.
    """

    frame: Frame
    noise: Floats
    stretch: Floats
    root: Floats
    dofs: Floats

    @classmethod
    def of(cls, result: Estimate, noise: Floats | float = 0, stretch: Floats | float = 1) -> Self:
        """Give the sandwich's tails to departures that `noise` and `stretch` bring to its width."""
        (directions, dofs), identity = result.shape(), np.eye(result.frame.size)
        root = power(result.width, 0.5) @ directions
        noise, stretch = (np.dot(matrix, identity) for matrix in (noise, stretch))
        return cls(result.frame, noise, np.linalg.solve(root, stretch), root, dofs)

    @classmethod
    def of_maxima(cls, result: Estimate, grouping: Grouping, prior: Floats) -> Self:
        """For maxima under Dirichlet weights, to which noise of covariance `prior` was added."""
        frame, found = result.frame, result.units
        assert found.curvatures is not None
        # Dirichlet weights divide a unit's variance by 1 + leverage.
        shown = grouping.covariance(found.curvatures.times(lambda h: (1 + h) ** -0.5, found.scores))
        return cls.of_spread(result, shown + frame.inverse @ prior @ frame.inverse.T)

    @classmethod
    def of_spread(cls, result: Estimate, source: Floats) -> Self:
        """For departures whose covariance is `source`."""
        frame, source = result.frame, source + 1e-9 * result.width
        half, whiten = power(result.width, 0.5), power(result.width, -0.5)
        lack = positive_part(LEAST_SHOWN * np.eye(frame.size) - whiten @ source @ whiten)
        stretch = half @ power(half @ (source + half @ lack @ half) @ half, -0.5) @ half
        return cls.of(result, half @ power(lack, 0.5), stretch)

    @classmethod
    def of_bags(cls, result: Estimate, grouping: Grouping) -> Self:
        """For the means of bags: add noise for any variance that the pooled bags still lack.

        Bagging is conservative already, so a borrowed width is taken at 4 degrees of freedom, not
        2.
        """
        lent = span(result.frame.axes[:, result.caveats.borrowed])
        spare = lent.T @ (result.width - t_factor(MIN_DOF) ** 2 * result.covariance) @ lent
        target = result.width - lent @ positive_part(spare) @ lent.T
        pooled = grouping.covariance(result.units.scores) + result.nominal
        return cls.of(result, power(positive_part(target - pooled), 0.5))

    @classmethod
    def of_dof(cls, size: int, dof: float) -> Self:
        """With no sandwich, only the t factor and the tails of the design's degrees of freedom."""
        identity, dof = np.eye(size), max(dof, MIN_DOF)
        frame = Frame(np.zeros(size), identity, np.arange(size))
        return cls(frame, 0 * identity, identity, identity * t_factor(dof), np.full(size, dof))

    def shifts(
        self,
        departures: Floats,
        rng: np.random.Generator,
        size: float = 1,
        resamples: float = np.inf,
    ) -> Floats:
        """What to add to each row of departures in θ, for resamples `size` times the data's size.

        If the rows repeat a small number of `resamples`, that thickens the tails.
        """
        z = departures[:, self.frame.targets] @ self.frame.inverse.T
        normals = rng.normal(size=(len(z), self.frame.size + 1))
        noisy = z + normals[:, 1:] @ self.noise.T / np.sqrt(size)
        dofs = (1 / (1 / self.dofs + 1 / resamples)).clip(MIN_DOF)
        # In many dimensions a vector's length says nothing of one entry, so levels are drawn.
        levels = scipy.special.ndtr(normals[:, 0])
        scales = student_scales(levels, NORMAL_DOF, dofs) / t_factor(self.dofs)
        return (((noisy @ self.stretch.T) * scales) @ self.root.T - z) @ self.frame.basis.T
