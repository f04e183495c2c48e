"""A parameter that multiplies the rest of each term, as 1/σ² does the squared residuals.

No quadratic follows that, and a unit that is left out moves a scale by several sds. With the factor
among the regressors, a normal regression's terms are fitted exactly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from pymc_robust.backends.draws.quadratics import Regression
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import complement

STEPS = 3  # Gauss-Newton steps for the rate. Each gains about two digits.
# The factor is kept if it brings the residual variance under this share of a plain quadratic's.
MOST_LEFT = 0.5


@dataclass(frozen=True)
class Scaled(Regression):
    """A quadratic regression in which one direction is a log scale.

    With t the part of z along `axis`, the products of the other parts are multiplied by exp(rate ·
    t). That factor, less its constant and linear terms, also replaces t².
    """

    axis: Floats
    rate: float

    @cached_property
    def rotation(self) -> Floats:
        """The matrix from z to t and the other parts."""
        return np.column_stack([self.axis, complement(self.axis[:, None])])

    def features(self, z: Floats) -> Floats:
        """The regressors at each row of `z`."""
        turned, square = z @ self.rotation, 1 + len(self.axis)
        found, t = super().features(turned), self.rate * turned[:, 0]
        found[:, 2:] *= np.exp(t)[:, None]
        found[:, square] = 2 * (np.expm1(t) - t) / self.rate**2
        return found

    def derivatives(self, z: Floats) -> "scipy.sparse.linalg.LinearOperator":
        """Those of the regressors (columns) by each entry of one z (rows)."""
        turned, square = z @ self.rotation, 1 + len(z)
        factors = np.full(len(own := self.features(z[None])[0]), np.exp(self.rate * turned[0]))
        factors[[0, 1, square]] = 1, 1, 0
        own[[0, 1, square]] = 0, 0, 2 * np.expm1(self.rate * turned[0]) / self.rate**2
        places = np.zeros(len(own), np.intp), np.arange(len(own))
        by_factor = scipy.sparse.csr_array((self.rate * own, places), (len(z), len(own)))
        parts = self.rotation, super().derivatives(turned) * factors + by_factor
        first, second = map(scipy.sparse.linalg.aslinearoperator, parts)
        return first @ second


def with_scale(plain: Regression, axes: Floats, total: Floats) -> Regression:
    """The regression that fits the terms' `total` best: plain, or with one of `axes` as a scale."""
    left = plain.residuals(total)
    if not plain.curved or left.std() < 1e-6 * total.std():
        return plain
    slopes = plain.residuals(np.column_stack([_by_rate(plain, axis, total) for axis in axes.T]))
    steps = left @ slopes / np.square(slopes).sum(axis=0)
    shares = np.square(left[:, None] - slopes * steps).sum(axis=0) / (left @ left)
    if shares.min() > MOST_LEFT:
        return plain
    axis, rate = axes[:, shares.argmin()], steps[shares.argmin()]
    for _ in range(STEPS - 1):
        found = Scaled(plain.z, True, plain.levels, axis, rate)
        slope = found.residuals(_by_rate(found, axis, total))
        rate += found.residuals(total) @ slope / (slope @ slope)
    return Scaled(plain.z, True, plain.levels, axis, rate)


def _by_rate(regression: Regression, axis: Floats, total: Floats) -> Floats:
    """An approximate derivative of the fitted log-likelihood by the rate, at each draw."""
    t, coefficients = regression.z @ axis, regression.weights @ (total - total.mean())
    fitted, along = (
        regression.features(z) @ coefficients for z in (regression.z, np.outer(t, axis))
    )
    return t * (fitted - along) + np.polyfit(t, along, 2)[0] * t**3 / 3
