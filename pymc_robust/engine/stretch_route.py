"""The fast route: a linear map of the draws, in the likelihood's coordinates, and checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
import xarray as xr

from pymc_robust.designs.base import Units
from pymc_robust.designs.small_sample import MIN_DATA_SHARE, must_borrow
from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.check.stretch import check_stretch
from pymc_robust.engine.draws.edges import Edge, Edges
from pymc_robust.engine.draws.group_effects import widen_effects
from pymc_robust.engine.draws.stretch import stretch_matrix, stretched_draws
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.route import Evidence, Propagated, Route, uncorrected_notes
from pymc_robust.engine.status.notes import stretch_notes
from pymc_robust.engine.status.rules import after_stretch
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.estimate import SQUARE, Estimate
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.linalg import normalised, power, quadratic
from pymc_robust.numerics.ranks import normal_scores


@dataclass(frozen=True)
class StretchRoute(Route):
    """A sandwich, and the draws that it gives. `Route` describes the methods.

    Attributes
    ----------
    widened
        The factor by which the group effects were widened.
    edges
        The edges of the support that were corrected from their spacings.
    """

    name, narrows = "stretch", True

    estimate: Estimate
    theta: Floats
    widened: float
    edges: Sequence[Edge] = ()

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        """Stretch the draws to an estimate. Raises `NoStretch` if they fail their check."""
        shifts, widened = widen_effects(estimate)
        theta = stretched_draws(estimate, shifts)
        check_stretch(estimate, theta, widened)
        return cls(estimate, theta, widened)

    def with_edges(self) -> Self:
        """Correct the parameters that are edges of the support, or mark those that cannot be."""
        estimate, edges = self.estimate, Edges.of(self.fit, self.units)
        if not edges.found.any():
            return self
        own, fixed = edges.found[estimate.frame.targets], edges.corrected[estimate.frame.targets]
        old = estimate.caveats
        reasons = np.where(fixed, "", np.where(own, "support", old.reasons)).astype(object)
        estimate.problem.repairs.update([Repair.SPACINGS] * bool(edges.usable))
        estimate = replace(
            estimate, caveats=replace(old, reasons=reasons, borrowed=old.borrowed & ~own)
        )
        return replace(self, estimate=estimate, theta=edges.moved(self.theta), edges=edges.usable)

    def reporting(self, names: Sequence[str]) -> Self:
        """The same draws, with statuses for these Deterministics too."""
        problem = replace(self.estimate.problem, fit=replace(self.fit, reported=tuple(names)))
        return replace(self, estimate=replace(self.estimate, problem=problem))

    @property
    @override
    def fit(self) -> Fit:
        return self.estimate.problem.fit

    @property
    @override
    def units(self) -> Units:
        return self.estimate.problem.units

    @property
    @override
    def targets(self) -> Bools:
        return np.isin(np.arange(self.fit.objective.size), self.estimate.frame.targets)

    @override
    def draw(self, rng: Any = None, options: Any = None) -> Adjusted:
        return Adjusted(self.fit, self.units, self.theta, self.statuses(), self.estimate)

    @override
    def statuses(self) -> Statuses:
        statuses = after_stretch(self.estimate)
        for name, (why, which) in self.fit.objective.doubts(self.theta).items():
            rest = statuses.get(name, Status.CORRECTED)
            statuses[name] = np.where(which, Status.uncorrected(why), rest).astype(object)
        return statuses

    @override
    def regressors(self) -> tuple[Ints, Floats]:
        z = self.estimate.frame.coordinates(self.fit.given)
        return np.arange(len(z)), z - z.mean(axis=0)

    @override
    def predict(self, draws: Ints, values: Floats, names: np.ndarray) -> Prediction:
        result, scores = self.estimate, normal_scores(values)
        z = result.frame.coordinates(self.fit.given[draws])
        z -= z.mean(axis=0)
        slopes = np.linalg.pinv(z) @ scores
        axes, explained = normalised(slopes.T).T, (z @ slopes).var(axis=0) / scores.var(axis=0)
        found = result.precision(axes)
        share = quadratic(result.sensitivity, axes).clip(MIN_DATA_SHARE, 1)
        ratio, width_ratio = (
            quadratic(matrix, axes) / quadratic(result.nominal, axes)
            for matrix in (result.covariance, result.width)
        )
        target = Prediction(
            variance=1 + explained * (ratio - 1),
            width=1 + explained * (width_ratio - 1),
            share=explained * share,
            excess=(1 + (ratio - 1) / share).clip(0),
            working_dof=found.working_dof,
            dof=found.dof,
            few=must_borrow(found.dof),
        )
        for edge in self.edges:
            # The sandwich knows nothing of an edge, so what depends on one has that edge's ratio.
            ranked = normal_scores(self.fit.theta[draws, edge.entry, None])
            depends = (ranked * scores).mean(axis=0) ** 2 > 1 / 2
            given = dict.fromkeys(["variance", "width", "excess"], edge.ratio**2)
            given |= {"share": 1, "working_dof": edge.dof, "dof": edge.dof, "few": False}
            target = target._replace(
                **{key: np.where(depends, x, getattr(target, key)) for key, x in given.items()}
            )
        return target

    @override
    def propagate(self, values: Floats) -> Propagated:
        estimate, centred = self.estimate, values - values.mean(axis=0)
        frame, z, caveats = estimate.frame, self.regressors()[1], estimate.caveats
        slopes = np.linalg.lstsq(z, centred)[0]
        shifts = (frame.coordinates(self.theta) - frame.coordinates(self.fit.given)) @ slopes
        # The residuals come from the effects if any were integrated out, or else from a curvature.
        residuals = centred - z @ slopes
        growth = np.sqrt((z @ slopes + shifts).var(axis=0) / (z @ slopes).var(axis=0))
        grown = residuals * (self.widened if frame.has_nuisance else growth)

        assert estimate.rule is not None
        wanted = quadratic(estimate.estimated_width, slopes)
        scale = np.sqrt(wanted.clip(0) / quadratic(estimate.variability, slopes).clip(1e-300))
        steps = [own @ slopes * scale for own in estimate.rule.rule.steps]
        dof = estimate.precision(normalised(slopes.T).T).dof

        local = any(own.entries.any() for own in estimate.problem.locals)
        why = (
            "own unit" if local else "discrete" if self.fit.objective.discrete.any() else "few rows"
        )
        doubts = {Status.uncorrected(why if frame.has_nuisance else "unsure"): grown.var(axis=0)}
        doubts[Status.BORROWED] = must_borrow(dof) * wanted
        for reason in set(caveats.reasons[~caveats.borrowed]) - {"", "long tail"}:
            along = estimate.degenerate @ frame.axes[:, caveats.reasons == reason]
            doubts[Status.uncorrected(reason)] = np.square(normalised(along.T) @ slopes).max(axis=0)
        return Propagated(values + shifts + grown - residuals, steps, dof, doubts)

    @override
    def adjusted_sds(self, evaluate: Callable[[Floats], Floats], predicted: Floats) -> Floats:
        return evaluate(self.theta).std(axis=0, ddof=1)

    @override
    def evidence(self, statuses: Statuses) -> Evidence:
        estimate = self.estimate
        notes = [*stretch_notes(estimate), *uncorrected_notes(statuses, "few rows", "unnamed")]
        steps = estimate.steps @ power(estimate.spread, -0.5)
        return Evidence(estimate.sensitivity, estimate.estimated, steps, notes)

    @override
    def attributes(self, method: str) -> dict[str, Any]:
        return self.estimate.attributes(method) | {"correction": self.name, "reason": ""}

    @override
    def record(self) -> xr.Dataset:
        found = self.estimate.as_dataset("adjust").assign_attrs(self.attributes("adjust"))
        return found.assign(matrix=(SQUARE, stretch_matrix(self.estimate)))
