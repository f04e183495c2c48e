"""Stacks of symmetric matrices, held by their few eigenvectors.

A row's curvature has the rank of its likelihood's inputs, usually 1 or 2, however many parameters
there are. A cluster's has at most that of its rows together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import WORKING_CELLS
from pymc_robust.numerics.linalg import symmetric

# A singular value under this share of its matrix's largest is within a finite difference's error.
NEGLIGIBLE = 1e-4
SPARE_PROBES = 2  # A range has been found when this many further products add nothing to it.


@dataclass(frozen=True)
class LowRank:
    """Matrix g is Σⱼ values[g, j] · aaᵀ, where a is axes[g, j]. Those need not be orthonormal."""

    values: Floats
    axes: Floats

    @classmethod
    def of(cls, matrices: Floats) -> Self:
        """The symmetric parts of a stack of matrices, diagonalised."""
        if not len(matrices):
            return cls.none(matrices.shape[-1])
        values, vectors = np.linalg.eigh(symmetric(matrices))
        return cls(values, vectors.mT)

    @classmethod
    def none(cls, size: int) -> Self:
        """An empty stack."""
        return cls(np.empty((0, 1)), np.empty((0, 1, size)))

    @classmethod
    def probed(cls, times: Callable[[Floats], Floats], size: int) -> Self:
        """Diagonalised matrices, from their products (rows) with as few directions as they need.

        If they do not all fit in memory, the last ones are left out.
        """
        probes = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
        products = times(probes[0])[:, None]
        while True:
            taken = products.shape[1]
            count = min(max(2 * taken, 2 + SPARE_PROBES), size)
            products = products[: WORKING_CELLS // (count * size)]
            more = (times(probe)[: len(products), None] for probe in probes[taken:count])
            products = np.hstack([products, *more])
            squares, mixes = np.linalg.eigh(products @ products.mT)
            real = squares > NEGLIGIBLE**2 * squares[:, -1:]
            rank = real.sum(axis=1).max(initial=1)
            if count == size or rank + SPARE_PROBES <= count:
                break
        real, mixes = real[:, -rank:], mixes[..., -rank:]
        sizes = np.sqrt(np.where(real, squares[:, -rank:], 1))[:, None]
        basis = (mixes * (real[:, None] / sizes)).mT @ products
        seen = basis @ probes[:count].T
        gram = seen @ seen.mT + np.eye(rank) * ~real[:, None]
        inner = cls.of(np.linalg.solve(gram, seen @ (mixes * sizes * real[:, None])))
        return cls(inner.values, inner.axes @ basis)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Any) -> Self:
        return type(self)(self.values[which], self.axes[which])

    @property
    def dense(self) -> Floats:
        """The matrices themselves."""
        return (self.axes.mT * self.values[..., None, :]) @ self.axes

    def total(self, weights: Floats) -> Floats:
        """The matrices' weighted sum."""
        rows = self.axes.reshape(-1, self.axes.shape[-1])
        return (rows.T * (weights[:, None] * self.values).ravel()) @ rows

    def between(self, matrix: Floats) -> Self:
        """Each matrix, multiplied on both sides by a symmetric one."""
        rows = self.axes.reshape(-1, len(matrix)) @ matrix
        return type(self)(self.values, rows.reshape(self.axes.shape))

    def diagonalised(self) -> Self:
        """The same matrices, with their eigenvalues and eigenvectors."""
        if self.axes.shape[1] >= self.axes.shape[2]:
            return self.of(self.dense)
        basis, triangle = np.linalg.qr(self.axes.mT)
        inner = self.of(type(self)(self.values, triangle.mT).dense)
        return type(self)(inner.values, inner.axes @ basis.mT)

    def within(self, blocks: Ints) -> Self:
        """The matrices with 0 wherever the row and the column are in different blocks."""
        values, axes = [], []
        for own in blocks == np.unique(blocks)[:, None]:
            part = type(self)(self.values, self.axes[..., own])
            part = part.diagonalised() if own.sum() < self.values.shape[1] else part
            values.append(part.values)
            axes.append(np.zeros((*part.values.shape, len(blocks))))
            axes[-1][..., own] = part.axes
        return type(self)(np.hstack(values), np.hstack(axes))
