"""A stored variable as a function of the parameters, which says how it moves with them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.backends.draws.quadratics import Regression
from pymc_robust.backends.draws.scale import with_scale
from pymc_robust.backends.draws.supports import Interval, Support
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.draws import scattered, varies

# A variable is a Deterministic if its typical entry's residual sd about a quadratic is under this
# share of its sd.
OF_DETERMINISTIC = 0.25
EXACT = 1e-3  # Under this share, the residual is rounding error.
# This many entries are used to choose a variable's scale and its regression's degree.
SOME_ENTRIES = 50
SCALES = Interval(), Interval(0.0), Interval(0.0, 1.0)


@dataclass(frozen=True)
class Variable:
    """A regression of one variable on the parameters, on the scale of its `support`.

    Attributes
    ----------
    draws
        As they were stored, along a first axis.
    coefficients
        One column an entry.
    unexplained
        For each entry, the share of its sd that is left.
    determined
        Whether the variable is a function of the parameters.
    """

    draws: Floats
    support: Support
    regression: Regression
    coefficients: Floats
    unexplained: Floats
    determined: bool

    @classmethod
    def of(
        cls, draws: Floats, known: Support | None, line: Regression, curve: Regression, axes: Floats
    ) -> Self:
        """Use the simplest form that is exact, as `log` is for an odds ratio, or else the best.

        A scalar may also be divided by a scale, which is one of `axes`.
        """
        some, flat = scattered(draws[0].size)[:SOME_ENTRIES], draws.reshape(len(draws), -1)
        scales = [known] if known else [scale for scale in SCALES if scale.holds(draws)]
        samples = [
            own.forward(draws).reshape(flat.shape)[:, some] if known else own.forward(flat[:, some])
            for own in scales
        ]
        forms = [
            (max(_typical(_unexplained(regression, sample)), EXACT), regression, scale)
            for regression in (line, curve)
            for scale, sample in zip(scales, samples, strict=True)
        ]
        left, regression, support = min(forms, key=lambda form: form[0])
        if EXACT < left < OF_DETERMINISTIC and flat.shape[1] == 1:
            scaled = with_scale(curve, axes, samples[0][:, 0])
            if (own := _typical(_unexplained(scaled, samples[0]))) < left:
                left, regression, support = own, scaled, scales[0]
        if not (determined := left < OF_DETERMINISTIC):
            regression, support = line, scales[0]
        values = support.forward(draws).reshape(flat.shape)
        unexplained = _unexplained(regression, values) * varies(flat)
        return cls(draws, support, regression, regression.weights @ values, unexplained, determined)

    def at(self, z: Floats) -> Floats:
        """The regression's values at each row of `z`."""
        return self._natural(self.regression.features(z) @ self.coefficients)

    def moved(self, z: Floats) -> Floats:
        """The draws, each moved as far as the regression says for its own row of `z`."""
        features = self.regression.features(z) - self.regression.features(self.regression.z)
        moved = features @ self.coefficients
        moved += self.support.forward(self.draws).reshape(moved.shape)
        return self._natural(moved)

    def growth(self, z: Floats) -> Floats:
        """For each entry, the regression's variance at the rows of `z` over that at the draws."""
        new, old = (
            np.einsum("ij,ij->j", self.coefficients, np.cov(features.T) @ self.coefficients)
            for features in map(self.regression.features, (z, self.regression.z))
        )
        return new / old.clip(1e-300)

    def escapes(self, z: Floats) -> Bools:
        """The inexact entries that pass 0 or 1 at some row of `z`, though none of the draws do."""
        old, new = (x.reshape(len(x), -1) for x in (self.draws, self.at(z)))
        below = (old.min(axis=0) >= 0) & (new.min(axis=0) < 0)
        above = (old.min(axis=0) >= -1) & (old.max(axis=0) <= 1) & (new.max(axis=0) > 1)
        return (below | above) & (self.unexplained > EXACT)

    def _natural(self, values: Floats) -> Floats:
        found, first = (
            self.support.backward(values.reshape(-1, *self.draws.shape[1:])),
            self.draws[0],
        )
        constant = (self.unexplained == 0).reshape(first.shape)
        return np.where(constant, first, found) if constant.any() else found


def _unexplained(regression: Regression, values: Floats) -> Floats:
    """Each column's residual size over its sd. It is exactly 0 for a constant, and only then."""
    parts = np.array_split(values, values.shape[1] // 500 + 1, axis=1)
    # A kink in a few draws shows in the fourth power. Half its root is near the sd of a cubic.
    squares = (np.square(regression.residuals(part)) for part in parts)
    left = np.concatenate([np.square(own).mean(axis=0) ** 0.25 / 2 for own in squares])
    sds = np.concatenate([part.std(axis=0) for part in parts])
    return np.where(varies(values), (left / sds.clip(1e-300)).clip(1e-16), 0)


def _typical(shares: Floats) -> float:
    return float(np.sqrt(np.mean(shares[shares > 0] ** 2))) if shares.any() else 0.0
