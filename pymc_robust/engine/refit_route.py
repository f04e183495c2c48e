"""The slow route: refits under random weights, for a posterior that no stretch suits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import xarray as xr

from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.check.departure import Departure
from pymc_robust.engine.check.refits import Intervals
from pymc_robust.engine.draws.last_stretch import Gaps, LastStretch
from pymc_robust.engine.draws.refits import refitted_draws
from pymc_robust.engine.draws.stretch import stretched
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.influence.sources import Source
from pymc_robust.engine.route import Route
from pymc_robust.engine.status.rules import WELL_INFORMED, of_prediction, of_refits
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.base import Target
from pymc_robust.engine.target.curved import CurvedTarget
from pymc_robust.engine.target.linear import LinearTarget
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.model.provenance import stamp
from pymc_robust.model.quantities import Quantities, is_continuous
from pymc_robust.model.support import inside_support
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.linalg import lies_along, quadratic
from pymc_robust.numerics.ranks import normal_scores
from pymc_robust.refit.workers import WorkerOptions
from pymc_robust.refusal import Refusal

# How many times too wide, or too narrow, a learning rate may leave a posterior. Weights cannot
# narrow one. And one that is far too narrow does not show the curvature of a loss with kinks.
ETA_SLACK = (1.4, 5)


@dataclass(frozen=True)
class RefitRoute(Route):
    """Each quantity's target, from which the refits follow. `Route` describes the methods.

    Attributes
    ----------
    smooth
        Which of the quantities are continuous. Only those have a target.
    plain, wanted
        Their values at the target's draws, and their target.
    reason
        Why a stretch would not do.
    """

    name = "refit"

    target: Target
    quantities: Quantities
    smooth: Bools
    plain: Floats
    wanted: Prediction
    reason: str

    @classmethod
    def of(cls, target: Target, reason: str) -> Self:
        """Find each quantity's target. Nothing is refitted yet."""
        quantities = Quantities.of(target.fit)
        plain = quantities.at(target.fit.theta[target.regressors[0]])
        plain = plain[:, smooth := is_continuous(plain)]
        wanted = target.predict(plain, quantities.names[smooth])
        _check_eta(target.fit, wanted, reason)
        return cls(target, quantities, smooth, plain, wanted, reason)

    @override
    def draw(self, rng: np.random.Generator, options: WorkerOptions) -> Adjusted:
        theta, names = self._refitted(rng, options), self.quantities.names[self.smooth]
        _, variables, counts = np.unique(names, return_inverse=True, return_counts=True)
        # What the target's coordinates say little of, such as a prior's scale, steers nothing.
        steers = self._intervals.scales.explained > 1 / 2
        if isinstance(self.target, LinearTarget):
            steers |= ~np.isin(names, self.fit.objective.derived)  # Effects have a target too.
        elif self.quantities.unseen:
            steers[:] = False  # With no fitted values, nothing would show draws leaving a ridge.
        weights = steers / counts[variables]
        theta, left = LastStretch(self.fit.objective, self._gaps, weights, variables).applied(theta)
        statuses = self._statuses(Departure(left.shifts, np.exp(left.widths)))
        return Adjusted(self.fit, self.units, self._effects.put_in(theta), statuses)

    @override
    def statuses(self) -> Statuses:
        return self._statuses(Departure(0 * self._widths, self._widths**0))

    @override
    def _predict(self, values: Floats, names: np.ndarray) -> Prediction:
        found = self.target.predict(values, names)
        return found if self.target.narrows else found._replace(width=found.width.clip(1))

    @override
    def moved(self, values: Floats) -> tuple[Floats, Source]:
        target, center, sd = self.target, values.mean(axis=0), values.std(axis=0)
        standard, draws = (values - center) / sd, target.regressors[0]
        # The principal components are widened first, so that contrasts are too.
        sizes, vectors = np.linalg.svd(standard, full_matrices=False)[1:]
        vectors = vectors[sizes > 1e-6 * sizes[0]]
        parts = standard @ vectors.T
        widths = self.predict(parts[draws], np.arange(len(vectors))).width
        moved = parts * np.sqrt(widths) @ vectors
        found = self.predict(plain := values[draws], np.arange(len(sd)))
        moved = center + moved * sd * np.sqrt(found.width) / moved.std(axis=0)

        (axes, explained), (steps, _, variability) = target.directions(plain), target.summed
        data = (found.width - 1 + found.share).clip(0) * sd**2
        scale = np.sqrt(data / quadratic(variability, axes).clip(1e-300))
        caveats = of_prediction(target, plain, found)
        doubts = {own: (caveats == own) * found.width * sd**2 for own in set(caveats) - {""}}
        if isinstance(target, LinearTarget):
            unexplained = 1 - explained * ~lies_along(target.estimate.degenerate, axes)
            passed = self._effects.all_passed
            doubts[Status.ON_AVERAGE if passed else Status.uncorrected("unsure")] = (
                unexplained * sd**2
            )
        steps = [own @ axes * scale for own in steps]
        return moved, Source(steps, found.dof, doubts)

    @override
    def adjusted_sds(self, evaluate: Callable[[Floats], Floats], predicted: Floats) -> Floats:
        return predicted

    @override
    def attributes(self, method: str) -> dict[str, Any]:
        own = {"correction": self.name, "reason": self.reason, "given": ", ".join(self.given)}
        if isinstance(self.target, LinearTarget):
            return self.target.estimate.attributes(method) | own
        return stamp(
            method,
            self.units.description,
            degrees_of_freedom=float(self.units.dof),
            independent_rows=int(self.units.independent_rows),
            variational=0,
            repairs="",
            **own,
        )

    @override
    def record(self) -> xr.Dataset:
        found, variables = self.wanted, self.quantities.names[self.smooth]
        own = np.isin(variables, [p.name for p in self.fit.objective.parameters])
        columns = {"ratio": np.sqrt(self._widths), "dof": found.dof, "borrowed": found.few}
        coords = {
            "rows": self.quantities.labels[self.smooth][own],
            "source": ("rows", variables[own]),
        }
        attrs = self.attributes("adjust")
        return xr.Dataset({name: ("rows", x[own]) for name, x in columns.items()}, coords, attrs)

    @cached_property
    def _widths(self) -> Floats:
        """The factor by which each quantity's variance should grow."""
        return self.wanted.width if self.target.narrows else self.wanted.width.clip(1)

    @cached_property
    def _intervals(self) -> Intervals:
        target, moved = self.target, None
        if isinstance(target, LinearTarget):
            moved = self._values(stretched(target.estimate))
        (draws, z), ratios = target.regressors, np.sqrt(self._widths)
        leaned = self._leaned(theta := self.fit.theta[draws])
        shaped = self.plain if leaned is theta else self._values(leaned)
        return Intervals.of(self.plain, shaped, z, ratios, moved)

    def _leaned(self, theta: Floats) -> Floats:
        leaned = self.target.leaned(theta)
        return (
            theta if leaned is theta else inside_support(self.fit.objective, theta, leaned - theta)
        )

    def _values(self, theta: Floats) -> Floats:
        return self.quantities.at(theta)[:, self.smooth]

    def _refitted(self, rng: np.random.Generator, options: WorkerOptions) -> Floats:
        """Step 4. The weights act through the terms' covariances, whichever the target."""
        target, names = self.target, self.quantities.names[self.smooth]
        if isinstance(target, CurvedTarget):
            influence, plain = target.influence, self.plain
        else:
            influence = Covariances.of(self.fit, rng)
            plain = self.plain[influence.draws]
        scores = normal_scores(plain)
        slopes, wanted = influence.components.T @ scores / len(scores), self._widths.clip(1)

        def measure(theta: Floats) -> tuple[Floats, Floats]:
            found = self._gaps(self._leaned(theta))
            return found.shifts, np.exp(found.widths) * np.sqrt(self._widths)

        given = slopes, names, wanted, measure, rng, options
        return self._leaned(refitted_draws(target, influence, *given))

    def _gaps(self, theta: Floats) -> Gaps:
        """Step 5."""
        found = self._intervals.departure(scaled := self._intervals.scales(self._values(theta)))
        failed = found.off_centre | found.too_narrow | found.too_wide
        return Gaps(scaled, np.log(found.ratio), found.shift, int(failed.sum()))

    def _statuses(self, found: Departure) -> Statuses:
        """Step 6."""
        quantities, smooth = self.quantities, self.smooth
        wide = replace(found, ratio=np.sqrt(self._widths / self.wanted.width)).too_wide
        own = np.where(found.too_wide | wide, Status.CONSERVATIVE, Status.CORRECTED)
        own = np.where(found.off_centre | found.too_narrow, Status.uncorrected("missed"), own)
        checked = np.full(len(smooth), "", object)
        checked[smooth] = own
        # What takes few values, as an indicator does, is as good as the parameters that it uses.
        for name in set(quantities.names[~smooth]):
            used = np.isin(quantities.names, [name, *self.fit.objective.parents(name)]) & smooth
            worst = Status.worst([Status.CORRECTED, *checked[used]])
            checked[~smooth & (quantities.names == name)] = worst
        caveats = of_refits(
            self.target, quantities, smooth, self.plain, self.wanted, self._effects.passed
        )
        return self._after_stages(Statuses.of_quantities(quantities, checked).limited(caveats))


def _check_eta(fit: Fit, found: Prediction, reason: str) -> None:
    """Refuse a learning rate that is so far off that no weights could make up for it."""
    objective, informed = fit.objective, found.share > WELL_INFORMED
    # Sampling weights alone are no learning rate, however much their design gains.
    rate = any(
        b.scaled and (b.kind != "density" or objective.eta != 1) for b in objective.rows.blocks
    )
    if not (informed.any() and rate):
        return
    ratio = float(np.sqrt(np.median(found.variance[informed])))
    if not 1 / ETA_SLACK[0] < ratio < ETA_SLACK[1]:
        raise Refusal(
            f"{reason} Refits would serve, but `eta` is far off: the posterior is about "
            f"{max(ratio, 1 / ratio):.1f} times too {'narrow' if ratio > 1 else 'wide'}. Multiply "
            f"`eta` by {ratio**-2:.2g}, and fit again."
        )
