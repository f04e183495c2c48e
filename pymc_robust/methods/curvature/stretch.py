"""The stretch of a likelihood that gives it the sandwich's curvature."""

from dataclasses import dataclass

import numpy as np

from pymc_robust.designs.small_sample import MIN_DATA_SHARE
from pymc_robust.engine import Estimate
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import SOME_DRAWS
from pymc_robust.numerics.draws import subset
from pymc_robust.numerics.linalg import apply, power, quadratic
from pymc_robust.refusal import Refusal, quoted, warn

MOST_MOVE = 0.5  # In posterior sds. A pooled effect's centre then moves by about a quarter of one.


@dataclass(frozen=True)
class Stretch:
    """The likelihood reads the `targets` of θ as `center + shift + matrix @ (θ - center)`.

    Attributes
    ----------
    regression
        How far it moves each of the other entries, the group effects, for each target's move.
    """

    targets: Ints
    matrix: Floats
    center: Floats
    shift: Floats
    regression: Floats

    def move(self, theta: Floats) -> Floats:
        """How far the targets move from one θ, or from each row."""
        away = theta[..., self.targets] - self.center
        return self.shift + away @ self.matrix.T - away


def sandwich_stretch(result: Estimate, small_sample: bool) -> Stretch:
    """The K with KᵀDK = DV⁻¹D, about the likelihood's maximum. It is I where D or V is lacking."""
    frame, fit = result.frame, result.problem.fit
    informed = _informed(result)
    if small_sample:
        result.problem.check_residual_dof()
    # A stretch cannot give Student-t tails, so it gives their 95% interval.
    variability = informed.T @ result.estimated_width @ informed
    sensitivity = informed.T @ result.sensitivity @ informed
    wanted = sensitivity @ power(variability, -1) @ sensitivity
    # The likelihood is read where the fit's own draws lay. A kinked loss's curvature there is not
    # the sandwich's D, which is an average over a wider range.
    own = np.linalg.inv(result.nominal if fit.approximate is None else result.spread) - result.prior
    share = MIN_DATA_SHARE * np.linalg.eigvalsh(informed.T @ (own + result.prior) @ informed)[0]
    own = apply(informed.T @ own @ informed, lambda values: values.clip(share))
    root, whiten = power(own, 0.5), power(own, -0.5)
    inner = whiten @ power(whiten @ wanted @ whiten, 0.5) @ root
    matrix = np.eye(frame.size) + informed @ (inner - np.eye(len(inner))) @ informed.T

    # Over the posterior the data's mean gradient balances the prior's, which has no kinks.
    weights = result.problem.true_prior.astype(float)
    some = subset(fit.theta, SOME_DRAWS)
    points = frame.center + some - some.mean(axis=0)
    pulls = fit.objective.totals(fit.objective.prior_gradient, points, weights)[1]
    pull = -pulls[np.isfinite(pulls).all(axis=1)].mean(axis=0) @ frame.basis
    center = frame.point(informed @ np.linalg.solve(own, pull @ informed))[frame.targets]
    regression = np.delete(frame.basis, frame.targets, axis=0) @ frame.inverse
    # That is the likelihood's mean, which a small η skews. Read it there, from a better centre.
    move = frame.root @ result.skew_offset()
    stretch = Stretch(
        frame.targets, frame.root @ matrix @ frame.inverse, center + move, -move, regression
    )
    _check_hierarchy(result, stretch)
    return stretch


def _check_hierarchy(result: Estimate, stretch: Stretch) -> None:
    """Refuse to weigh the data again where a learnt prior holds the fit away from their maximum.

    Such a prior's curvature moves with its scale, so D is no longer what it leaves of H.
    """
    problem, frame = result.problem, result.frame
    objective, point, weights = problem.objective, problem.fit.theta[0], problem.true_prior
    unseen = ~problem.fit.structure.in_likelihood
    here, there = (
        objective.prior_gradient(at, weights.astype(float))[1]
        for at in (point, np.where(unseen, frame.center, point))
    )
    pooled = (~unseen & (here != there))[frame.targets]
    far = np.abs(stretch.move(frame.center)) > MOST_MOVE * np.linalg.norm(frame.root, axis=1)
    if (pooled & far).any():
        raise Refusal(
            f"A prior with parameters of its own holds {quoted(result.names[pooled & far])} well "
            "away from the likelihood's maximum. No stretch of the likelihood can be trusted so "
            "far from it. Use `pmr.adjust`."
        )


def _informed(result: Estimate) -> Floats:
    """The directions in which the data have a share of the curvature."""
    shares, directions = np.linalg.eigh(result.sensitivity)
    informed = directions[:, shares > MIN_DATA_SHARE]
    if not informed.size:
        raise Refusal(
            f"The data give {quoted(result.names)} no curvature to correct: either the prior has "
            "over 99% of the information, or no sandwich exists. If `eta` is tiny, fit again with "
            "a larger one. `pmr.diagnose` says more."
        )
    left = 1 - quadratic(informed @ informed.T + result.degenerate, result.frame.axes)
    if weak := result.names[left > 0.5].tolist():
        warn(
            f"The likelihood is not stretched along {quoted(weak)}, where the prior has over 99% "
            "of the information. If `eta` is tiny, fit again with a larger one."
        )
    return informed
