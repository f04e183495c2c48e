"""The sandwich of one fit under one design."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_robust.designs.small_sample import MIN_DOF, Precision
from pymc_robust.methods.sandwich.allowance import FewUnits
from pymc_robust.methods.sandwich.problem import Problem
from pymc_robust.methods.sandwich.textbook import UnitScores
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import power, symmetric

MATRICES = "prior degenerate variability plain covariance width tails spread nominal"


@dataclass(frozen=True)
class Estimate:
    """Matrices over the reported parameters, in a frame where the curvature H = D + P is I.

    They describe the terms as the model has them, so D carries η, and V carries η².

    Attributes
    ----------
    prior, degenerate
        The prior's curvature P, and the projection on the directions that have no sandwich.
    variability
        V, with the jackknife if it was asked for, and before the small-sample rule.
    plain, covariance
        C with no jackknife and no small-sample rule, and with them.
    width, tails
        The normal covariance that has the adjusted 95% intervals, and the part of it that was
        estimated, with each direction divided by its degrees of freedom.
    spread, nominal
        The posterior's covariance as it stands: that of the draws, and its H⁻¹, which has less
        Monte Carlo error. `nominal` is I unless the sandwich's H was measured elsewhere.
    gradient
        The data's gradient at the frame's centre.
    dof, dofs
        The design's degrees of freedom, and each parameter's own.
    borrowed, kept
        For each parameter: whether its width is borrowed from better-informed directions, and why
        it keeps at least its own spread, as a key of `REASONS` or empty text.
    nonlinearity
        For each parameter, how far the gradient strays from a line over the posterior, where 1
        is as far as the line itself ranges.
    kinked
        Whether the gradient has jumps.
    units, few_units, lift
        The first grouping's units and the small-sample rule, over all the targets, and the matrix
        from this frame to theirs, if the two differ.
    shift
        How far the centre moves in θ, to undo what a small η did to it.
    """

    problem: Problem
    frame: Frame
    prior: Floats
    degenerate: Floats
    variability: Floats
    plain: Floats
    covariance: Floats
    width: Floats
    tails: Floats
    spread: Floats
    nominal: Floats
    gradient: Floats
    dof: float
    dofs: Floats
    borrowed: Bools
    kept: np.ndarray
    nonlinearity: Floats
    kinked: bool
    units: UnitScores
    few_units: FewUnits | None = None
    lift: Floats | None = None
    shift: Floats | float = 0.0

    @property
    def estimated(self) -> Floats:
        """The data's part of `covariance`."""
        return self.covariance - self.prior - self.degenerate

    @property
    def estimated_width(self) -> Floats:
        """The data's part of `width`."""
        return self.width - self.prior - self.degenerate

    @property
    def steps(self) -> Floats:
        """Each unit's influence on the estimate."""
        return self.units.steps if self.lift is None else self.units.steps @ self.lift

    def precision(self, contrasts: Floats) -> Precision:
        """The small-sample rule on any contrasts of length 1, one a column."""
        assert self.few_units is not None
        return self.few_units.precision(contrasts if self.lift is None else self.lift @ contrasts)

    def shape(self) -> tuple[Floats, Floats]:
        """Orthonormal directions in coordinates where `width` is I, and the dof of their tails."""
        whiten = power(self.width, -0.5)
        values, directions = np.linalg.eigh(symmetric(whiten @ self.tails @ whiten))
        return directions, 1 / values.clip(1e-9, 1 / MIN_DOF)

    @property
    def sensitivity(self) -> Floats:
        """The data's curvature D. It is 0 in the directions that have no sandwich."""
        return np.eye(self.frame.size) - self.prior - self.degenerate

    @cached_property
    def labels(self) -> list[str]:
        """The reported parameters, unconstrained."""
        return np.array(self.problem.objective.labels)[self.frame.targets].tolist()

    @cached_property
    def names(self) -> np.ndarray:
        """The reported parameters, as the user knows them."""
        return self.problem.objective.names[self.frame.targets]

    @cached_property
    def matrix(self) -> Floats:
        """The A that takes `spread` to `covariance`, and is I when they agree."""
        root, whiten = power(self.spread, 0.5), power(self.spread, -0.5)
        return root @ power(whiten @ self.covariance @ whiten, 0.5) @ whiten

    def marginal(self) -> "Estimate":
        """An estimate over all the targets, restricted to the reported ones."""
        frame, reported = self.frame, self.problem.reported
        if len(reported) == frame.size:
            return self
        places = np.searchsorted(frame.targets, reported)
        basis = np.linalg.qr(frame.axes[:, places])[0]
        return replace(
            self,
            frame=Frame(frame.center, frame.basis @ basis, reported),
            gradient=self.gradient @ basis,
            lift=basis,
            **{n: getattr(self, n)[places] for n in ("dofs", "borrowed", "kept", "nonlinearity")},
            **{name: basis.T @ getattr(self, name) @ basis for name in MATRICES.split()},
        )
