"""Whitened coordinates, in which the posterior has mean 0 and covariance I."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.linalg import normalised, slopes_on


@dataclass(frozen=True)
class Frame:
    """Coordinates z for some entries of θ, the targets: θ = center + basis @ z.

    The other entries are nuisance parameters. Their rows of `basis` are their regression on z.
    One whose draws are whole numbers cannot move by a fraction, so it stays at its first draw.
    """

    center: Floats
    basis: Floats
    targets: Ints

    @classmethod
    def whitening(cls, theta: Floats, targets: Ints) -> Self:
        """The frame in which draws have mean 0 and covariance I, with z[j] closest to target j."""
        center = theta.mean(axis=0)
        centred = theta[:, targets] - center[targets]
        white = _polar(centred / np.linalg.norm(centred, axis=0).clip(1e-300))
        white -= white.mean(axis=0)
        basis = theta.T @ white if len(targets) < len(center) else np.empty((len(center),) * 2)
        basis[targets] = centred.T @ white
        basis /= np.sqrt(len(theta) - 1)
        whole = _whole_numbers(theta)
        center[whole], basis[whole] = theta[0, whole], 0
        return cls(center, basis, targets)

    @property
    def size(self) -> int:
        """The number of targets."""
        return len(self.targets)

    @property
    def has_nuisance(self) -> bool:
        """Whether θ has entries that are not targets."""
        return self.size < len(self.center)

    @cached_property
    def root(self) -> Floats:
        """The matrix from z to the targets."""
        return self.basis[self.targets]

    @cached_property
    def target_basis(self) -> Floats:
        """The basis that moves the targets alone."""
        basis = np.zeros_like(self.basis)
        basis[self.targets] = self.root
        return basis

    @cached_property
    def inverse(self) -> Floats:
        """The matrix from the targets to z."""
        return np.linalg.inv(normalised(self.root)) / np.linalg.norm(self.root, axis=1)

    @cached_property
    def axes(self) -> Floats:
        """One column for each target: the unit vector in z that measures it."""
        return normalised(self.root).T

    def point(self, z: Floats) -> Floats:
        """θ at z, or at each row of z."""
        theta = z @ self.basis.T
        theta += self.center
        return theta

    def coordinates(self, theta: Floats) -> Floats:
        """The z of θ, or of each row of θ."""
        return (theta[..., self.targets] - self.center[self.targets]) @ self.inverse.T

    def moved(self, z: Floats) -> Self:
        """The same axes about the point z."""
        return replace(self, center=self.point(z))

    def rebased(self, matrix: Floats) -> Self:
        """The frame whose axes are the columns of `matrix` in this one."""
        return replace(self, basis=self.basis @ matrix)

    def regression(self, theta: Floats) -> Floats:
        """A basis with the nuisance parameters' rows estimated from these draws alone."""
        if not self.has_nuisance:
            return self.basis
        z = self.coordinates(theta)
        basis = slopes_on(z - z.mean(axis=0), theta).T
        basis[_whole_numbers(theta)], basis[self.targets] = 0, self.root
        return basis

    def covariance(self, matrix: Floats) -> Floats:
        """Convert a covariance from z to the targets' own units."""
        return self.root @ matrix @ self.root.T

    def precision(self, matrix: Floats) -> Floats:
        """Convert a curvature, or a covariance of scores, from z to the targets' own units."""
        return self.inverse.T @ matrix @ self.inverse


def _polar(columns: Floats) -> Floats:
    """The orthonormal columns nearest to these. A second pass mends the first one's rounding."""
    for _ in range(2):
        values, vectors = np.linalg.eigh(columns.T @ columns)
        sizes = np.sqrt(values.clip(1e-16 * values.max(initial=1)))
        columns = columns @ (vectors / sizes @ vectors.T)
    return columns


def _whole_numbers(theta: Floats) -> Bools:
    whole = theta[0] == np.rint(theta[0])
    whole[whole] = (theta[:, whole] == np.rint(theta[:, whole])).all(axis=0)
    return whole
