"""The sandwich of one fit under one design."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.designs.small_sample import MIN_DOF, Precision
from pymc_robust.engine.influence.earlier import Carried
from pymc_robust.engine.influence.small_eta import displaced, least_ratio, narrowed_offset
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.engine.target.prediction import LEAST_RATIO
from pymc_robust.engine.target.small_sample_matrix import MatrixRule
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Bools, Floats, Ints
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.leaning import Leaning
from pymc_robust.numerics.linalg import power, symmetric

SQUARE = ("rows", "columns")
MATRICES = "prior degenerate variability plain covariance width tails spread nominal"


@dataclass(frozen=True)
class Caveats:
    """Where the sandwich does not hold as it stands. Each array has one entry a parameter.

    Attributes
    ----------
    reasons
        Why it keeps at least the model's own spread, as a key of `REASONS`, or empty text.
    borrowed
        Whether its width is borrowed from better-informed directions.
    off_centre
        Whether a small η has moved or skewed its posterior.
    kinked
        Whether the gradient has jumps.
    """

    reasons: np.ndarray
    borrowed: Bools
    off_centre: Bools
    kinked: bool = False

    def at(self, places: Ints) -> "Caveats":
        """Those of some parameters."""
        reasons, borrowed = self.reasons[places], self.borrowed[places]
        return Caveats(reasons, borrowed, self.off_centre[places], self.kinked)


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
    dofs, leans
        Each parameter's degrees of freedom, and its `Scaling.leans`.
    caveats
        Where the sandwich does not hold as it stands.
    units, rule, lift
        The first grouping's units and the small-sample rule, over all the targets, and the matrix
        from this frame to theirs, if the two differ.
    fixed_effects
        The directions in θ of the units' fixed effects, one a column.
    shift
        How far the centre moves in θ, to undo what a small η did to it.
    leaning
        What makes the intervals of scales and rates lopsided, once they have their `width`.
    carried
        Any earlier fits, whose steps are among the units'.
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
    dofs: Floats
    leans: Floats
    caveats: Caveats
    units: UnitScores
    fixed_effects: Floats | None = None
    rule: MatrixRule | None = None
    lift: Floats | None = None
    shift: Floats | float = 0.0
    leaning: Leaning | None = None
    carried: Sequence[Carried] = ()

    def leaned(self, theta: Floats) -> Floats:
        """Draws that have the `width`, made lopsided."""
        return self.leaning(theta) if self.leaning else theta

    def symmetric(self) -> "Estimate":
        """For draws that cannot be lopsided, with a caveat where their long side falls short."""
        leans, reasons = np.abs(self.leans), self.caveats.reasons
        short = ((1 + leans) / (1 + leans / 2) > LEAST_RATIO) & ~self.caveats.borrowed
        caveats = replace(self.caveats, reasons=np.where(short, "lopsided", reasons))
        return replace(self, caveats=caveats, leaning=None)

    @property
    def dof(self) -> float:
        """The design's degrees of freedom. A target that is known exactly has infinitely many."""
        known = not len(self.units.scores)
        return np.inf if known else self.problem.units.residual_dof(len(self.problem.targets))

    @property
    def estimated(self) -> Floats:
        """The data's part of `covariance`."""
        return self.covariance - self.prior - self.degenerate

    @property
    def estimated_width(self) -> Floats:
        """The data's part of `width`."""
        return self.width - self.prior - self.degenerate

    @property
    def own_unit(self) -> Floats:
        """An orthonormal basis in z for `fixed_effects`."""
        frame = self.frame
        known = frame.basis[:, :0] if self.fixed_effects is None else self.fixed_effects
        vectors, sizes, _ = np.linalg.svd(frame.inverse @ known[frame.targets], False)
        return vectors[:, sizes > SINGLE_ROUNDING]

    @property
    def steps(self) -> Floats:
        """Each unit's influence on the estimate."""
        return self.units.steps if self.lift is None else self.units.steps @ self.lift

    def precision(self, contrasts: Floats) -> Precision:
        """The small-sample rule on any contrasts of length 1, one a column."""
        if self.rule is None:  # A simulator's data sets all count the same.
            ones = np.ones(contrasts.shape[1])
            dofs = ones * self.dofs.min()
            return Precision(ones, dofs, dofs, dofs, ones * np.inf, 0 * ones, 0 * ones)
        return self.rule.precision(contrasts if self.lift is None else self.lift @ contrasts)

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

    def skew_offset(self) -> Floats:
        """The move in z that takes a small η's skew out of the centre, but not the prior's pull."""
        objective, frame = self.problem.objective, self.frame
        if self.caveats.kinked or frame.has_nuisance or least_ratio(objective) == 1:
            return np.zeros(frame.size)
        values, vectors = np.linalg.eigh(self.degenerate)
        held = vectors[:, values > 0.5]
        return narrowed_offset(objective, frame, self.prior, self.estimated, held, pull=False)

    def shrinks_effects(self, eta: float) -> bool:
        """Whether a fit at `eta` would move the scale of group effects by over half an sd."""
        problem = self.problem
        if problem.objective.rows.has("loss") or eta >= 1 or not problem.hyperparameters.any():
            return False
        limits = problem.fit.theta[:, problem.targets].std(axis=0) / 2
        moved = displaced(problem, problem.objective.eta, eta, limits)
        return bool(moved[problem.hyperparameters].any())

    def attributes(self, method: str) -> dict[str, Any]:
        """What a result records: the design, and the parameters that it does not correct."""
        problem, labels = self.problem, np.array(self.labels)
        return stamp(
            method,
            problem.units.description,
            degrees_of_freedom=float(self.dof),
            independent_rows=int(problem.units.independent_rows),
            repairs=", ".join(repair for repair in Repair if repair in problem.repairs),
            kept=", ".join(labels[self.caveats.reasons != ""]),
            borrowed=", ".join(labels[self.caveats.borrowed]),
            uncorrected=", ".join(dict.fromkeys(np.delete(self._owners, self.frame.targets))),
            variational=int(problem.fit.approximate is not None),
        )

    def as_dataset(self, method: str) -> xr.Dataset:
        """The estimate with labels, on the scale of the unconstrained parameters."""
        frame, fit = self.frame, self.problem.fit
        shift = self.shift + fit.theta.mean(axis=0) - fit.given.mean(axis=0)
        return xr.Dataset(
            {
                "sensitivity": (SQUARE, frame.precision(self.sensitivity)),
                "variability": (SQUARE, frame.precision(self.variability)),
                "covariance": (SQUARE, frame.covariance(self.covariance)),
                "center": ("rows", frame.center[frame.targets]),
                "shift": ("rows", shift[frame.targets]),
                "dof": ("rows", self.dofs),
                "lean": ("rows", self.leans),
                "borrowed": ("rows", self.caveats.borrowed),
                "kept": ("rows", self.caveats.reasons.astype(str)),
            },
            dict.fromkeys(SQUARE, self.labels) | {"source": ("rows", self._owners[frame.targets])},
            self.attributes(method),
        )

    @property
    def _owners(self) -> np.ndarray:
        parameters = self.problem.objective.parameters
        return np.repeat([p.name for p in parameters], [p.size for p in parameters])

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
            dofs=self.dofs[places],
            leans=self.leans[places],
            caveats=self.caveats.at(places),
            **{name: basis.T @ getattr(self, name) @ basis for name in MATRICES.split()},
        )
