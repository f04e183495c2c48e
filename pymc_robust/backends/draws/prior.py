"""The prior's curvature P for a fit with no model: from a stored log prior, or else as I − D."""

from collections.abc import Sequence

import numpy as np

from pymc_robust.backends.draws.quadratics import Regression
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.linalg import apply, normalised, quadratic

BATCHES = 20  # Batch means over this many batches measure the draws' autocorrelation.
# A pattern of prior curvature is kept if it is this many standard errors from 0.
PATTERN_ERRORS = 3
# A stored log prior is used if its residual variance about a quadratic is under this, in nats
# squared.
MOST_UNEXPLAINED = 0.05


def effective_draws(z: Floats) -> float:
    """How many independent draws would give the covariance as well, by batch means."""
    squares = z[: len(z) // BATCHES * BATCHES] ** 2
    means = squares.reshape(BATCHES, -1, z.shape[1]).mean(axis=1)
    return min(BATCHES / np.mean(means.var(axis=0, ddof=1) / squares.var(axis=0)), len(z))


def noise_edge(z: Floats) -> float:
    """How far above 1 chance takes a sample covariance's eigenvalues (Marchenko and Pastur)."""
    return float((1 + (np.sqrt(z.shape[1]) + 2) / np.sqrt(effective_draws(z))) ** 2 - 1)


def stored_curvature(regression: Regression, candidates: Sequence[Floats]) -> Floats:
    """P from the first of some log priors at the draws that is a quadratic in z, or else 0."""
    size = regression.z.shape[1]
    for values in candidates:
        if np.isfinite(values).all() and regression.residuals(values).var() < MOST_UNEXPLAINED:
            own = regression.weights @ (values - values.mean())
            slopes = np.array([regression.derivatives(z) @ own for z in np.eye(size)])
            return regression.derivatives(np.zeros(size)) @ own - slopes
    return np.zeros((size, size))


def unexplained_curvature(gap: Floats, z: Floats, root: Floats, places: list[Ints]) -> Floats:
    """The part of `gap`, which is I less the known curvature, that exceeds Monte Carlo error.

    Left in, that error would move some widths by a tenth. Most priors are on one entry, or the same
    for a whole variable. Those patterns can be detected at a smaller size, so they are tested
    first. `root` is the matrix from z to θ, and `places` has each variable's entries.
    """
    found, error = np.zeros_like(gap), np.sqrt(2 / effective_draws(z))
    wholes = np.array([root[where].T @ root[where] for where in places])
    wholes /= np.linalg.norm(wholes, axis=(1, 2), keepdims=True)
    axes = normalised(root).T
    for _ in range(2 * len(gap)):
        each, whole = quadratic(gap - found, axes), np.tensordot(wholes, gap - found, 2)
        if (size := max(each.max(), whole.max())) < PATTERN_ERRORS * error:
            break
        axis = axes[:, each.argmax()]
        found += size * (wholes[whole.argmax()] if size == whole.max() else np.outer(axis, axis))
    edge = noise_edge(z)
    return found + apply(gap - found, lambda x: np.where(x > edge, x, (x + edge).clip(max=0)))
