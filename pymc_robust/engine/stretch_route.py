"""The fast route: a linear map of the draws, in the likelihood's coordinates, and checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
import xarray as xr

from pymc_robust.designs.small_sample import must_borrow
from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.check.stretch import check_derived, check_stretch
from pymc_robust.engine.draws.edges import Edge, Edges
from pymc_robust.engine.draws.group_effects import widen_effects
from pymc_robust.engine.draws.stretch import stretch_matrix, stretched_draws
from pymc_robust.engine.influence.sources import Source
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.route import Route
from pymc_robust.engine.status.rules import of_estimate
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.estimate import SQUARE, Estimate
from pymc_robust.engine.target.linear import LinearTarget
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.quantities import Quantities
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import normalised, quadratic, slopes_on
from pymc_robust.numerics.ranks import normal_scores


@dataclass(frozen=True)
class StretchRoute(Route):
    """A sandwich, and the draws that it gives. `Route` describes the methods.

    Attributes
    ----------
    theta
        The stretched draws, before any pooled effects get their own noise.
    widest
        The largest factor by which a parameter or a fitted value widened.
    edges
        The edges of the support that were corrected from their spacings.
    """

    name = "stretch"

    target: LinearTarget
    theta: Floats
    widest: float
    edges: Sequence[Edge] = ()

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        """Stretch the draws to an estimate. Raises `NoStretch` if they fail their check."""
        shifts, widened = widen_effects(estimate)
        theta = stretched_draws(estimate, shifts)
        return cls(LinearTarget(estimate, widened), theta, check_stretch(estimate, theta, widened))

    @property
    def estimate(self) -> Estimate:
        """The sandwich."""
        return self.target.estimate

    def with_edges(self) -> Self:
        """Correct the parameters that are edges of the support, or mark those that cannot be."""
        estimate, edges = self.estimate, Edges.of(self.fit, self.units)
        if not edges.found.any():
            return self
        own, old = edges.found[estimate.frame.targets], estimate.caveats
        reasons = np.where(own, edges.reasons[estimate.frame.targets], old.reasons)
        estimate.problem.repairs.update([Repair.SPACINGS] * bool(edges.usable))
        estimate = replace(
            estimate, caveats=replace(old, reasons=reasons, borrowed=old.borrowed & ~own)
        )
        target = replace(self.target, estimate=estimate)
        return replace(self, target=target, theta=edges.moved(self.theta), edges=edges.usable)

    def reporting(self, names: Sequence[str]) -> Self:
        """The same draws, with statuses for these Deterministics too."""
        problem = replace(self.estimate.problem, fit=replace(self.fit, reported=tuple(names)))
        estimate = replace(self.estimate, problem=problem)
        return replace(self, target=replace(self.target, estimate=estimate))

    @override
    def draw(self, rng: Any = None, options: Any = None) -> Adjusted:
        return Adjusted(
            self.fit, self.units, self._effects.put_in(self.theta), self.statuses(), self.estimate
        )

    @override
    def statuses(self) -> Statuses:
        fit, caveats = self.fit, of_estimate(self.estimate, self._effects.passed)
        # The parameters passed their check, or there would be no stretch.
        passed = {p.name for p in fit.objective.parameters}
        statuses = Statuses.uniform(fit, Status.uncorrected("unchecked"))
        if derived := [name for name in statuses if name not in passed]:
            quantities, widened = Quantities.of(fit, derived, inputs=False), self.target.widened
            strayed = check_derived(self.estimate, self.theta, widened, self.widest, quantities)
            own = np.where(strayed, Status.uncorrected("strayed"), Status.CORRECTED)
            statuses = Statuses.of_quantities(quantities, own.astype(object))
        for name in passed:
            statuses[name][:] = Status.CORRECTED
        statuses = statuses.limited(caveats)
        for name, (why, which) in fit.objective.doubts(self.theta).items():
            rest = statuses.get(name, Status.CORRECTED)
            statuses[name] = np.where(which, Status.uncorrected(why), rest).astype(object)
        return self._after_stages(statuses)

    @override
    def _predict(self, values: Floats, names: np.ndarray) -> Prediction:
        target = self.target.predict(values, names)
        for edge in self.edges:
            # The sandwich knows nothing of an edge, so what depends on one has that edge's ratio.
            ranked = normal_scores(self.fit.theta[:, edge.entry, None])
            depends = (ranked * normal_scores(values)).mean(axis=0) ** 2 > 1 / 2
            given = dict.fromkeys(["variance", "width", "excess"], edge.ratio**2)
            given |= dict.fromkeys(["working_dof", "capped_dof", "dof"], edge.dof)
            given |= {"share": 1, "few": False}
            target = target._replace(
                **{key: np.where(depends, x, getattr(target, key)) for key, x in given.items()}
            )
        return target

    @override
    def moved(self, values: Floats) -> tuple[Floats, Source]:
        estimate, centred = self.estimate, values - values.mean(axis=0)
        frame, z, caveats = estimate.frame, self.target.regressors[1], estimate.caveats
        slopes = slopes_on(z, centred)
        shifts = (frame.coordinates(self.theta) - frame.coordinates(self.fit.given)) @ slopes
        # The residuals come from the effects if any were integrated out, or else from a curvature.
        residuals = centred - z @ slopes
        growth = np.sqrt((z @ slopes + shifts).var(axis=0) / (z @ slopes).var(axis=0))
        grown = residuals * (self.target.widened if frame.has_nuisance else growth)
        if noise := self.target.own_noise:
            gained = noise.growth(residuals)[0] / residuals.var(axis=0).clip(1e-300)
            grown = residuals * np.sqrt(1 + gained)

        assert estimate.rule is not None
        wanted = quadratic(estimate.estimated_width, slopes)
        scale = np.sqrt(wanted.clip(0) / quadratic(estimate.variability, slopes).clip(1e-300))
        steps = [own @ slopes * scale for own in estimate.rule.rule.steps]
        dof = estimate.precision(normalised(slopes.T).T).dof

        local = estimate.problem.integrates
        why = (
            "own unit" if local else "discrete" if self.fit.objective.discrete.any() else "few rows"
        )
        left = Status.uncorrected(why if frame.has_nuisance else "unsure")
        doubts = {Status.ON_AVERAGE if self._effects.all_passed else left: grown.var(axis=0)}
        doubts[Status.BORROWED] = must_borrow(dof) * wanted
        for reason in set(caveats.reasons[~caveats.borrowed]) - {"", "long tail"}:
            along = estimate.degenerate @ frame.axes[:, caveats.reasons == reason]
            part = np.square(normalised(along.T) @ slopes).max(axis=0)
            key = Status.uncorrected(reason)
            doubts[key] = doubts.get(key, 0) + part
        return values + shifts + grown - residuals, Source(steps, dof, doubts)

    @override
    def adjusted_sds(self, evaluate: Callable[[Floats], Floats], predicted: Floats) -> Floats:
        return evaluate(self._effects.put_in(self.theta)).std(axis=0, ddof=1)

    @override
    def attributes(self, method: str) -> dict[str, Any]:
        own = {"correction": self.name, "reason": "", "given": ", ".join(self.given)}
        return self.estimate.attributes(method) | own

    @override
    def record(self) -> xr.Dataset:
        found = self.estimate.as_dataset("adjust").assign_attrs(self.attributes("adjust"))
        return found.assign(matrix=(SQUARE, stretch_matrix(self.estimate)))
