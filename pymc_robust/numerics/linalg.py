"""Functions of symmetric matrices, and subspaces held as orthonormal columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Bools, Floats, Ints

# Past this many rows, transposing a matrix for a sparse product costs more than a loop.
LONG = 5000
# This share of a variance changes an sd by a tenth. A quantity that owes more to some directions is
# named for them, and takes their status.
DIRECTION_SHARE = 0.2
KEPT_VARIANCE = 0.999  # What principal axes leave out is within the draws' Monte Carlo error.


def symmetric(matrix: Floats) -> Floats:
    """The symmetric part of a matrix, or of each in a stack."""
    return (matrix + matrix.mT) / 2


def apply(matrix: Floats, function: Callable[[Floats], Floats]) -> Floats:
    """Apply a function to a symmetric matrix's eigenvalues, or to those of each in a stack."""
    values, vectors = np.linalg.eigh(symmetric(matrix))
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def power(matrix: Floats, exponent: float) -> Floats:
    """A power of a positive definite matrix."""
    return apply(matrix, lambda values: np.maximum(values, 1e-300) ** exponent)


def positive_part(matrix: Floats) -> Floats:
    """A symmetric matrix with its negative eigenvalues set to 0."""
    return apply(matrix, lambda values: np.maximum(values, 0))


def quadratic(matrix: Floats, vectors: Floats) -> Floats:
    """The quadratic form of each column of `vectors`, in a matrix or in each of a stack."""
    return (vectors * (matrix @ vectors)).sum(axis=-2)


def slopes_on(z: Floats, values: Floats) -> Floats:
    """Least-squares slopes on nearly white columns, which lose nothing by the normal equations."""
    gram = z.T @ z
    gram += np.diag(1e-12 * np.diag(gram) + 1e-300)
    return np.linalg.solve(gram, z.T @ values)


def along_rows(sparse: Any, matrix: Floats) -> Floats:
    """A sparse matrix times a matrix, or times each in a stack."""
    if matrix.ndim == 2 and matrix.flags.c_contiguous:
        return sparse @ matrix
    flat = matrix.mT.reshape(-1, matrix.shape[-2])
    columns = np.array([sparse @ x for x in flat]) if flat.shape[1] > LONG else (sparse @ flat.T).T
    return columns.reshape(*matrix.mT.shape[:-1], sparse.shape[0]).mT


def by_place(values: Floats, places: Ints, size: int) -> "scipy.sparse.csr_array":
    """A sparse matrix with each row's `values` in those of its `places` that are not negative."""
    terms, columns = np.nonzero(places >= 0)
    cells = values[terms, columns], (terms, places[terms, columns])
    return scipy.sparse.csr_array(cells, (len(places), size))


def normalised(rows: Floats) -> Floats:
    """Rows scaled to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def span(*columns: Floats) -> Floats:
    """An orthonormal basis for the columns of several matrices."""
    vectors, values, _ = np.linalg.svd(normalised(np.hstack(columns).T).T, full_matrices=False)
    return vectors[:, values > 1e-6]


def principal_axes(rows: Floats, most: int | None = None) -> tuple[Floats, Floats]:
    """The largest eigenvalues of rowsᵀrows, up to `KEPT_VARIANCE` of their sum, and their axes."""
    tall = len(rows) > rows.shape[1]
    values, vectors = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    values, vectors = values[::-1].clip(1e-300), vectors[:, ::-1]
    kept = np.searchsorted(values[:most].cumsum()[:-1], KEPT_VARIANCE * values.sum()) + 1
    values, vectors = values[:kept], vectors[:, :kept]
    return values, vectors.copy() if tall else rows.T @ vectors / np.sqrt(values)


def complement(basis: Floats) -> Floats:
    """An orthonormal basis for the directions at right angles to an orthonormal basis."""
    return np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]


def without(basis: Floats) -> Floats:
    """The projection that removes the directions of an orthonormal basis."""
    return np.eye(len(basis)) - basis @ basis.T


def null_space(gram: Floats, tolerance: float = 1e-12) -> Floats:
    """The directions in which a positive semidefinite matrix is 0, relative to its largest."""
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values <= tolerance * values.max(initial=0)]


def lies_along(basis: Floats, axes: Floats, least: float = DIRECTION_SHARE) -> Bools:
    """Which unit vectors (columns) have over a share of their variance in an orthonormal basis."""
    return ((basis.T @ axes) ** 2).sum(axis=0) > least


def inverse_root_above(matrix: Floats, least: float) -> Floats:
    """The inverse square root along the eigenvalues above `least`, and 0 along the others."""
    return apply(matrix, lambda values: (values > least) / np.sqrt(values.clip(least)))
