"""The real residuals' size over the model's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_robust.methods.predictive.evidence import Tests
from pymc_robust.methods.predictive.predictors import Predictor, hats
from pymc_robust.numerics.arrays import Floats

KNOTS = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)  # Quantiles of the fitted means.
# The prior sds of a change in the log size from knot to knot. Cross-validation picks one.
BENDS = (0.01, 0.15, 0.5)
STEPS = 30  # Of Fisher scoring, which settles in about ten.
MOST_PREDICTORS = 4


@dataclass(frozen=True)
class Size:
    """A regression of the log size.

    It is linear in the log of the model's own noise, and piecewise linear in the mean and in some
    predictors. The first goes on beyond the fitted rows' `noises` for as far again, and the others
    are flat there.
    """

    knots: Floats
    noises: tuple[float, float]
    predictors: Sequence[Predictor]
    coefficients: Floats

    @classmethod
    def of(
        cls, residuals: Floats, tests: Tests, candidates: Sequence[Predictor]
    ) -> tuple[Self, Floats]:
        """The fit, and each fitted row's size with that row left out.

        Predictors come in one at a time, for as long as a test calls for them.
        """
        fitted, waiting = tests.fitted, [*candidates]
        low, high = np.log([fitted.noises.min(), fitted.noises.max()])
        knots = np.unique(np.quantile(fitted.means, KNOTS))
        weights = fitted.weights / fitted.weights.mean()
        found = cls(knots, (2 * low - high, 2 * high - low), (), knots)
        sizes = np.abs(residuals) + 1e-3 * np.abs(residuals).mean()
        while True:
            design = found._design(
                fitted.means, fitted.noises, [x.fitted for x in found.predictors]
            )
            fits = [_gamma_regression(design, sizes, weights, len(knots), bend) for bend in BENDS]
            coefficients, logs = min(
                fits, key=lambda fit: weights @ (fit[1] + sizes * np.exp(-fit[1]))
            )
            best = tests.strongest(residuals * np.exp(-logs), waiting)
            if best is None or len(found.predictors) == MOST_PREDICTORS:
                return replace(found, coefficients=coefficients), np.exp(logs)
            found = replace(found, predictors=[*found.predictors, waiting.pop(best)])

    def at(self, means: Floats, noises: Floats, predictors: Sequence[Floats]) -> Floats:
        """The size for some rows, which have these values of the `predictors`."""
        return np.exp(self._design(means, noises, predictors) @ self.coefficients)

    def _design(self, means: Floats, noises: Floats, predictors: Sequence[Floats]) -> Floats:
        others = (hats(x, own.knots) for x, own in zip(predictors, self.predictors, strict=True))
        return np.column_stack(
            [np.log(noises).clip(*self.noises), hats(means, self.knots), *others]
        )


def _gamma_regression(
    design: Floats, sizes: Floats, weights: Floats, knots: int, bend: float
) -> tuple[Floats, Floats]:
    """The coefficients of the log mean size, and each row's fitted value with that row left out.

    The prior is that the model's own scale is right, up to a constant.
    """
    changes = np.diff(np.eye(design.shape[1])[1 : 1 + knots], axis=0)
    penalty = changes.T @ changes / bend**2
    # The other coefficients have a prior sd of 1.
    penalty += np.diag(~changes.any(axis=0) & (np.arange(len(penalty)) != 1))
    weighted = design * weights[:, None]
    inverse = np.linalg.inv(design.T @ weighted + penalty)
    found = inverse @ (weighted.T @ np.log(sizes))
    for _ in range(STEPS):
        working = sizes * np.exp(design @ -found) - 1
        step = inverse @ (weighted.T @ working - penalty @ found)
        found += step / max(np.abs(design @ step).max(), 1)
    leverage = ((design @ inverse) * weighted).sum(axis=1).clip(max=0.9)
    return found, design @ found - leverage / (1 - leverage) * working
