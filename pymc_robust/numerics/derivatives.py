"""Gradients regressed on the points where they were taken, which gives mean curvature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import symmetric

# A gradient jumps if it stays nonlinear on a segment that is cut this many times. Nonlinear means
# off its chord by this share of its change, which tends to 0 if it is smooth, but not at a jump.
JUMP_CUTS, MIN_NONLINEARITY = 24, 2e-3


@dataclass(frozen=True)
class LinearFit:
    """A gradient as `intercept - curvature @ z`.

    Attributes
    ----------
    residual
        The variance of each entry of the gradient about the regression.
    variance
        The variance of the intercept, then of each slope, for a residual variance of 1.
    """

    intercept: Floats
    curvature: Floats
    residual: Floats
    variance: Floats

    @property
    def error(self) -> float:
        """The largest standard error in `curvature`."""
        return float(np.sqrt(self.residual.max() * self.variance[1:].max()))

    @property
    def mean_error(self) -> Floats:
        """The standard errors of `intercept`."""
        return np.sqrt(self.residual * self.variance[0])

    def hessian(self, draws: float = 0) -> Floats:
        """The symmetric curvature, from its two estimates of each entry, weighted by precision.

        A posterior's mean curvature is exactly the inverse of its covariance. So in coordinates
        that `draws` effective draws have whitened, the identity is a third estimate.
        """
        weight = 1 / (np.outer(self.residual, self.variance[1:]) + 1e-18)
        identity = np.eye(len(weight))
        prior = draws / (1 + identity)
        both = 1 - identity / 2
        weighted = weight * self.curvature
        return (both * (weighted + weighted.T) + prior * identity) / (
            both * (weight + weight.T) + prior
        )


def coefficients(z: Floats, noise: Floats | float = 1.0) -> Floats:
    """The matrix from values at points z to their least-squares intercept and slopes.

    The values' errors have sds in proportion to `noise`.
    """
    scale = np.concatenate([[1], z.std(axis=0)])
    design = np.vstack([np.ones(len(z)), z.T]) / scale[:, None] / noise
    return np.linalg.pinv(design @ design.T, 1e-13, True) @ design / scale[:, None] / noise


def regress(z: Floats, gradients: Floats, weights: Floats | None = None) -> LinearFit:
    """Regress gradients on the points z, one row each. `weights` are their `coefficients`."""
    weights = coefficients(z) if weights is None else weights
    fitted = weights @ gradients
    errors = gradients - fitted[0] - z @ fitted[1:]
    residual = (errors**2).sum(axis=0) / (len(z) - len(weights))
    return LinearFit(fitted[0], -fitted[1:].T, residual, (weights**2).sum(axis=1))


def local_curvature(gradient: Callable[[Floats], Floats], size: int, step: float = 1e-3) -> Floats:
    """Minus the Hessian at z = 0, by central differences of the gradient."""
    return curvature_from_rows(lambda rows: np.array([gradient(z) for z in rows]), size, step)


def curvature_from_rows(gradients: Callable[[Floats], Floats], size: int, step: float) -> Floats:
    """As `local_curvature`, where `gradients` takes rows of z."""
    behind, ahead = np.split(gradients(step * np.vstack([-np.eye(size), np.eye(size)])), 2)
    return symmetric(behind - ahead) / (2 * step)


def has_jump(gradients: Callable[[Floats], Floats], start: Floats, end: Floats) -> bool:
    """Whether a gradient jumps on any segment. A smooth one straightens as a segment shrinks.

    Each row of `start` and `end` is a segment, and `gradients` takes rows too.
    """
    # Equal jumps often fall evenly on both sides of the midpoint, so cut at the golden section.
    share, length = (3 - np.sqrt(5)) / 2, partial(np.linalg.norm, axis=1)
    first, last = np.split(gradients(np.vstack([start, end])), 2)
    for _ in range(JUMP_CUTS):
        middle = start + share * (end - start)
        between = gradients(middle)
        off_chord = 2 * length(first + share * (last - first) - between)
        if not (bent := off_chord > MIN_NONLINEARITY * length(last - first) + 1e-9).any():
            return False
        early = (length(between - first) / share > length(last - between) / (1 - share))[:, None]
        start, end = np.where(early, [start, middle], [middle, end])[:, bent]
        first, last = np.where(early, [first, between], [between, last])[:, bent]
    return True
