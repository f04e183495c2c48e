"""An objective that is known only at the draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pymc_robust.backends.draws.families import families
from pymc_robust.backends.draws.log_likelihood import LogLikelihood
from pymc_robust.backends.draws.prior import stored_curvature, unexplained_curvature
from pymc_robust.backends.draws.quadratics import Full, Indexed, Regression
from pymc_robust.backends.draws.scale import Scaled, with_scale
from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Parameter
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import LinearFit, regress
from pymc_robust.numerics.draws import spread_over, subset
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import symmetric

# This many draws, and one more for each parameter, give the mean curvature to about 1%.
POINTS = 200


@dataclass(frozen=True)
class Approximation:
    """The log density as quadratics in the frame that whitens the draws.

    Attributes
    ----------
    plain
        The regression on the draws, with no scale.
    residuals
        What the quadratics leave of the log-likelihood's sketch, at each draw.
    some
        A few of the terms, at each draw.
    log_priors
        What may be the log prior at each draw.
    """

    parameters: list[Parameter]
    frame: Frame
    plain: Regression
    terms: Full | Indexed
    residuals: Floats
    some: Floats
    log_priors: Sequence[Floats]

    @classmethod
    def of(
        cls,
        parameters: list[Parameter],
        frame: Frame,
        regression: Regression,
        values: LogLikelihood,
        log_priors: Sequence[Floats],
    ) -> Self:
        """Fit the terms. `regression` is on the draws' coordinates in `frame`."""
        bounded = np.repeat([p.constrained for p in parameters], [p.size for p in parameters])
        terms = (
            Full.of(with_scale(regression, frame.axes, values.sketch[:, -1]), values)
            if regression.curved
            else Indexed.of(regression, values, frame.root, bounded)
        )
        return cls(
            parameters, frame, regression, terms, terms.residuals(values), values.some, log_priors
        )

    @property
    def z(self) -> Floats:
        """The draws."""
        return self.plain.z

    @cached_property
    def scores(self) -> Floats:
        """Each term's gradient in z, at the posterior's mean."""
        return self.terms.slopes(np.zeros(self.frame.size))

    @cached_property
    def gradient(self) -> LinearFit:
        """The data's gradient over the draws."""
        z, ones = (
            subset(self.z, POINTS + self.frame.size),
            np.ones(len(self.scores)),
        )
        return regress(z, np.array([self.terms.slope(point, ones) for point in z]))

    @property
    def sensitivity(self) -> Floats:
        """The data's mean curvature D."""
        return symmetric(self.gradient.curvature)

    @cached_property
    def prior(self) -> tuple[Floats, Floats]:
        """The prior's gradient at the mean, where it balances the data's, and its curvature P."""
        stored = stored_curvature(self.plain, self.log_priors)
        gap, where = (
            np.eye(self.frame.size) - self.sensitivity,
            {p.name: p.where for p in self.parameters},
        )
        places = [np.r_[*(where[name] for name in own)] for own in families(where).values()]
        rest = unexplained_curvature(gap - stored, self.z, self.frame.root, places)
        return -self.gradient.intercept, stored + rest


class Surrogate(Objective):
    """An objective whose terms and prior are those of an `Approximation`."""

    approximation: Approximation
    exact = stackable = False

    @property
    def extrapolates(self) -> bool:
        """A quadratic does not: its term between a mean and a scale makes a long step overshoot."""
        return isinstance(self.approximation.terms.regression, Scaled)

    @property
    def roughness(self) -> float:
        """The log-likelihood's residual variance, as a share of its variance if it were normal."""
        return float(self.approximation.residuals[:, -1].var() / (self.size / 2))

    def terms(self, theta: Floats) -> tuple[Floats, float]:
        """As in `Objective`, like all the methods below."""
        z = self.approximation.frame.coordinates(theta)
        return self.approximation.terms.values(z[None])[0], float(self.prior_gradient(theta)[0][0])

    def scores(self, theta: Floats, directions: Floats) -> Floats:
        """The data terms' derivatives."""
        frame = self.approximation.frame
        slopes = self.approximation.terms.slopes(frame.coordinates(theta))
        return slopes @ (frame.inverse @ directions)

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The data terms, and the gradient of their weighted sum."""
        frame, terms = self.approximation.frame, self.approximation.terms
        z, weights = (
            frame.coordinates(theta),
            np.ones(len(self.rows)) if weights is None else weights,
        )
        return terms.values(z[None])[0], terms.slope(z, weights) @ frame.inverse

    def third_derivatives(self, center: Floats, directions: Floats) -> tuple[Floats, Floats]:
        """Those of the fitted terms, and of a cubic in what they leave."""
        found, (totals, each) = self.approximation, super().third_derivatives(center, directions)
        lengths = np.linalg.norm(along := found.frame.inverse @ directions, axis=0)
        cubes = found.terms.regression.residuals((found.z @ along / lengths) ** 3)
        cubes *= 6 * lengths**3 / np.square(cubes).sum(axis=0)
        rest = found.residuals[:, -1] @ cubes
        # `cubes` is orthogonal to the regressors, so the terms need not be residuals.
        of_rest, each = found.some.T @ cubes, each[spread_over(len(each), found.some.shape[1])]
        return totals + rest, np.where(np.abs(totals) > np.abs(rest), each, of_rest)

    def prior_gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The prior as one term, and its gradient."""
        frame, (slope, curvature) = self.approximation.frame, self.approximation.prior
        z, weight = frame.coordinates(theta), 1 if weights is None else weights[0]
        value = (slope - curvature @ z / 2) @ z
        return np.array([value]), weight * (slope - curvature @ z) @ frame.inverse

    def prior_scores(self, theta: Floats, directions: Floats) -> Floats:
        """The prior's derivatives."""
        return self.prior_gradient(theta)[1][None] @ directions
