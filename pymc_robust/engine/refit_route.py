"""The slow route: refits under random weights, for a posterior that no stretch suits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import xarray as xr

from pymc_robust.designs.base import Units
from pymc_robust.designs.simulator import DesignOrSimulator
from pymc_robust.designs.small_sample import check_dof
from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.check.departure import Departure
from pymc_robust.engine.draws.refits import BATCHES, CHAINS, refitted_draws
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.route import Evidence, Propagated, Route, uncorrected_notes
from pymc_robust.engine.status.rules import WELL_INFORMED, after_refits
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.from_covariances import predict
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.model.provenance import stamp
from pymc_robust.model.quantities import Quantities, is_continuous
from pymc_robust.model.units import read_units
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.numerics.linalg import quadratic
from pymc_robust.numerics.ranks import Ranks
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
    influence
        The units' influence, held in the principal components of the terms.
    smooth
        Which of the quantities are continuous. Only those have a target.
    plain, slopes
        Their values at the unadjusted draws, and their regression on the components.
    typical
        The variance ratio that a quantity borrows if too few units inform it.
    reason
        Why a stretch would not do.
    """

    name, narrows = "refit", False

    influence: Covariances
    quantities: Quantities
    smooth: Bools
    plain: Floats
    slopes: Floats
    typical: float
    target: Prediction
    reason: str

    @classmethod
    def of(cls, fit: Fit, design: DesignOrSimulator, rng: np.random.Generator, reason: str) -> Self:
        """Run steps 1 to 3. Nothing is refitted yet."""
        fit.refuse_dropped(design)
        units = read_units(fit.structure, design)
        check_dof(units.dof, units.description)
        owned = [fit.structure.locals(grouping) for grouping in units.groupings]
        if any(np.any(own.chained) for own in owned):
            raise Refusal(
                f"{reason} Refits cannot move such discrete states. Sum them out, as the forward "
                "algorithm does, with one term for each time given the past."
            )
        local = np.any([own.entries for own in owned], axis=0)

        influence, quantities = Covariances.of(fit, units, local, rng), Quantities.of(fit)
        plain = quantities.at(fit.theta[influence.draws])
        smooth = is_continuous(plain)
        plain, names = plain[:, smooth], quantities.names[smooth]
        slopes, typical = influence.slopes(plain), 1.0

        target = predict(influence, slopes, names)
        if target.few.any() and (lenders := ~target.few & (target.share > WELL_INFORMED)).any():
            typical = float(np.median(target.excess[lenders]))
            target = predict(influence, slopes, names, typical)
        _check_eta(fit, target, reason)
        return cls(influence, quantities, smooth, plain, slopes, typical, target, reason)

    @property
    @override
    def fit(self) -> Fit:
        return self.influence.fit

    @property
    @override
    def units(self) -> Units:
        return self.influence.units

    @override
    def draw(self, rng: np.random.Generator, options: WorkerOptions) -> Adjusted:
        names, wanted = self.quantities.names[self.smooth], self.target.width.clip(1)

        def measure(theta: Floats) -> tuple[Floats, Floats]:
            found = self._departure(theta)
            return found.shift, found.ratio * np.sqrt(wanted)

        theta = refitted_draws(self.influence, self.slopes, names, wanted, measure, rng, options)
        found = self._departure(theta)
        # Discrete parameters that are held cannot absorb their part of the weights.
        wide = found.too_wide & self.fit.objective.discrete.any()
        statuses = self._statuses(found.off_centre | found.too_narrow | wide)
        return Adjusted(self.fit, self.units, theta, statuses)

    @override
    def statuses(self) -> Statuses:
        return self._statuses(np.zeros(self.smooth.sum(), bool))

    @override
    def regressors(self) -> tuple[Ints, Floats]:
        return self.influence.draws, self.influence.components

    @override
    def predict(self, draws: Ints, values: Floats, names: np.ndarray) -> Prediction:
        assert np.array_equal(draws, self.influence.draws)
        found = predict(self.influence, self.influence.slopes(values), names, self.typical)
        return found._replace(width=found.width.clip(1))

    @override
    def propagate(self, values: Floats) -> Propagated:
        influence, center, sd = self.influence, values.mean(axis=0), values.std(axis=0)
        standard, draws = (values - center) / sd, influence.draws
        # The principal components are widened first, so that contrasts are too.
        sizes, vectors = np.linalg.svd(standard, full_matrices=False)[1:]
        vectors = vectors[sizes > 1e-6 * sizes[0]]
        parts = standard @ vectors.T
        widths = self.predict(draws, parts[draws], np.arange(len(vectors))).width
        moved = parts * np.sqrt(widths) @ vectors
        found = self.predict(draws, values[draws], np.arange(len(sd)))
        moved = center + moved * sd * np.sqrt(found.width) / moved.std(axis=0)

        slopes = influence.slopes(values[draws])
        data = (found.width - 1 + found.share).clip(0) * sd**2
        scale = np.sqrt(data / quadratic(influence.variability, slopes).clip(1e-300))
        local = influence.local.any()
        doubts = {Status.uncorrected("few units") if local else Status.BORROWED: found.few * data}
        doubts[Status.uncorrected("groups")] = (local & (found.share < WELL_INFORMED)) * sd**2
        return Propagated(
            moved, [own @ slopes * scale for own in influence.steps], found.dof, doubts
        )

    @override
    def adjusted_sds(self, evaluate: Callable[[Floats], Floats], predicted: Floats) -> Floats:
        return predicted

    @override
    def evidence(self, statuses: Statuses) -> Evidence:
        influence, notes = self.influence, Status.borrowed_notes(statuses.having(Status.BORROWED))
        notes += uncorrected_notes(statuses, "groups", "few units")
        return Evidence(influence.sensitivity, influence.variability, influence.steps[0], notes)

    @override
    def attributes(self, method: str) -> dict[str, Any]:
        return stamp(
            method,
            self.units.description,
            degrees_of_freedom=float(self.units.dof),
            independent_rows=int(self.units.independent_rows),
            variational=0,
            correction=self.name,
            reason=self.reason,
        )

    @override
    def record(self) -> xr.Dataset:
        found, variables = self.target, self.quantities.names[self.smooth]
        own = np.isin(variables, [p.name for p in self.fit.objective.parameters])
        columns = {"ratio": np.sqrt(found.width.clip(1)), "dof": found.dof, "borrowed": found.few}
        coords = {
            "rows": self.quantities.labels[self.smooth][own],
            "source": ("rows", variables[own]),
        }
        attrs = self.attributes("adjust") | {"repairs": ""}
        return xr.Dataset({name: ("rows", x[own]) for name, x in columns.items()}, coords, attrs)

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self.plain)

    def _departure(self, theta: Floats) -> Departure:
        """Step 5. The target is the plain posterior, widened in its normal scores."""
        target = self._ranks.scores * np.sqrt(self.target.width.clip(1))
        draws = self.quantities.at(theta[: max(len(target), 2 * MANY_DRAWS)])[:, self.smooth]
        columns = np.arange(target.shape[1])
        return Departure.on_ranks(target, draws, self._ranks, columns, BATCHES * CHAINS)

    def _statuses(self, missed: Bools) -> Statuses:
        return after_refits(self.influence, self.quantities, self.smooth, self.target, missed)


def _check_eta(fit: Fit, found: Prediction, reason: str) -> None:
    """Refuse a learning rate that is so far off that no weights could make up for it."""
    objective, informed = fit.objective, found.share > WELL_INFORMED
    if not (informed.any() and any(block.scaled for block in objective.rows.blocks)):
        return
    ratio = float(np.sqrt(np.median(found.variance[informed])))
    if not 1 / ETA_SLACK[0] < ratio < ETA_SLACK[1]:
        raise Refusal(
            f"{reason} Refits would serve, but `eta` is far off: the posterior is about "
            f"{max(ratio, 1 / ratio):.1f} times too {'narrow' if ratio > 1 else 'wide'}. Multiply "
            f"`eta` by {ratio**-2:.2g}, and fit again."
        )
