"""Exponential tilting: the weights nearest to uniform under which some moments average to 0."""

import numpy as np

from pymc_robust.numerics.arrays import Floats

# Newton's method has converged when a step changes no log weight by more than the tolerance.
# If it has not within these limits, 0 is taken to be outside the hull, where no minimum exists.
TOLERANCE, MAX_STEPS, MAX_HALVINGS = 1e-8, 100, 60


def tilt(moments: Floats) -> tuple[float, Floats, Floats]:
    """The log tilted likelihood Σ log pᵢ of an n × k matrix, its gradient by that matrix, and t.

    pᵢ ∝ exp(t·gᵢ), where t minimises Σ exp(t·gᵢ). It is minus infinity unless 0 is strictly inside
    the convex hull of the rows. Numba compiles this as it stands, so it uses little of NumPy.
    """
    count, size = moments.shape
    outside = np.zeros((count, size))
    scales = np.sqrt((moments * moments).sum(axis=0) / count)
    if not (scales.min() > 0 and scales.sum() < np.inf):
        return -np.inf, outside, np.zeros(size)
    scaled = moments / scales
    t, weights, ridge = np.zeros(size), np.ones(count), 1e-13 * np.eye(size)
    for _ in range(MAX_STEPS):
        total = weights.sum()
        if total < 1:  # Inside the hull, t·gᵢ ≥ 0 for some row, whatever t is.
            break
        shares = weights / total
        inverse = np.linalg.inv((scaled.T * shares) @ scaled + ridge)
        step = inverse @ (shares @ scaled)
        if np.abs(scaled @ step).max() < TOLERANCE:
            # t depends on the moments through Σ pᵢgᵢ = 0. `adjoint` differentiates it implicitly.
            t = t - step
            exponents = scaled @ t
            total = np.exp(exponents).sum()
            shares = np.exp(exponents) / total
            adjoint = inverse @ scaled.sum(axis=0)
            along = 1 - shares * (count + scaled @ adjoint)
            gradient = along.reshape(count, 1) * t - shares.reshape(count, 1) * adjoint
            return exponents.sum() - count * np.log(total), gradient / scales, t / scales
        for _ in range(MAX_HALVINGS):
            weights = np.exp(scaled @ (t - step))
            if weights.sum() <= total * (1 + 1e-12):
                break
            step = step / 2
        if not weights.sum() < np.inf:
            break
        t = t - step
    return -np.inf, outside, np.zeros(size)
