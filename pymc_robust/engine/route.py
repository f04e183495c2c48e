"""What the two routes to corrected draws have in common. `choose_route` gives one of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xarray as xr

from pymc_robust.designs.base import Units
from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.check.own_noise import OwnEffects
from pymc_robust.engine.draws.sources import with_sources
from pymc_robust.engine.influence.sources import Source
from pymc_robust.engine.status.notes import stretch_notes
from pymc_robust.engine.status.rules import dominant
from pymc_robust.engine.status.stages import inherited, of_stages
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.structure.description import describe
from pymc_robust.engine.target.base import Target
from pymc_robust.engine.target.curved import CurvedTarget
from pymc_robust.engine.target.linear import LinearTarget
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.linalg import power, slopes_on
from pymc_robust.numerics.ranks import normal_scores
from pymc_robust.refit.workers import WorkerOptions
from pymc_robust.refusal import quoted

# The reasons for leaving an entry uncorrected that `diagnose` notes on either route.
NOTED = ("own unit", "discrete", "indirect", "unsure", "shape", "strayed", "plugged in", "bent")


class Evidence(NamedTuple):
    """What `diagnose` reports of a whole fit.

    Attributes
    ----------
    sensitivity, variability
        D and V, in coordinates where the posterior's covariance is about I.
    steps
        Each unit's (rows) influence on those coordinates.
    """

    sensitivity: Floats
    variability: Floats
    steps: Floats
    notes: list[str]


class Propagated(NamedTuple):
    """Some quantities that the model does not define, corrected. Each array has one column each."""

    draws: Floats
    statuses: np.ndarray
    dof: Floats


class Route(ABC):
    """A fit's target under a design, with one way to get draws that have it.

    Attributes
    ----------
    name
        "stretch" or "refit", as results record it.
    """

    name: ClassVar[str]
    target: Target

    @property
    def fit(self) -> Fit:
        """The fit that is corrected, in the coordinates that the likelihood sees."""
        return self.target.fit

    @property
    def units(self) -> Units:
        """The design's units."""
        return self.target.units

    def predict(self, values: Floats, names: np.ndarray) -> Prediction:
        """What `draw` should make of some quantities, given as for `Target.predict`."""
        found, noise = self._predict(values, names), self.target.own_noise
        if noise is None:
            return found
        z, scores = self.target.regressors[1], normal_scores(values)
        residuals = scores - z @ slopes_on(z, scores)
        (gained, dof), of_effects = noise.growth(residuals), residuals.var(axis=0) > 1 / 2
        width = found.width + gained / scores.var(axis=0)
        return found._replace(width=width, dof=np.where(of_effects, dof, found.dof))

    def _predict(self, values: Floats, names: np.ndarray) -> Prediction:
        """`predict`, before the pooled effects get their own noise."""
        return self.target.predict(values, names)

    @property
    def given(self) -> list[str]:
        """The model's data that earlier fits gave."""
        return [name for own in self.target.carried for name in own.earlier.names]

    def _after_stages(self, statuses: Statuses) -> Statuses:
        return statuses.limited(of_stages(self.target)) if self.given else statuses

    @cached_property
    def _effects(self) -> OwnEffects:
        return OwnEffects.of(self.target)

    @abstractmethod
    def draw(self, rng: np.random.Generator, options: WorkerOptions) -> Adjusted:
        """The corrected draws, checked, with their statuses."""

    @abstractmethod
    def statuses(self) -> Statuses:
        """The statuses as far as they are known before `draw`."""

    @abstractmethod
    def moved(self, values: Floats) -> tuple[Floats, Source]:
        """Correct quantities (columns) that are given at each of the plain draws, with no refit.

        Also gives their influence through the parameters. The design's sum of its steps is the
        data's part of their variance.
        """

    def propagate(
        self, values: Floats, sources: Sequence[Source], rng: np.random.Generator
    ) -> Propagated:
        """As `moved`, for quantities on which the units have further `sources` of influence."""
        moved, through = self.moved(values)
        drawn, dof = with_sources(moved, through, sources, self.units, rng)
        doubts = [own.doubts for own in (through, *sources)]
        doubts += [
            {why: x * values.var(axis=0) for why, x in own.items()}
            for own in inherited(self.target, values[self.target.regressors[0]])
        ]
        return Propagated(drawn, dominant(doubts, drawn.var(axis=0)), dof)

    @abstractmethod
    def adjusted_sds(self, evaluate: Callable[[Floats], Floats], predicted: Floats) -> Floats:
        """Some quantities' sds after `draw`, if the draws exist already, or else `predicted`."""

    def evidence(self, statuses: Statuses) -> Evidence:
        """What `diagnose` reports, where the result's variables have these statuses."""
        if not isinstance(self.target, LinearTarget):
            (steps, *_), sensitivity, variability = self.target.summed
            notes = Status.borrowed_notes(statuses.having(Status.BORROWED))
            notes += _uncorrected_notes(
                statuses, "groups", "few units", "separation", "latent", "wild", "support"
            )
            return Evidence(sensitivity, variability, steps, notes)
        estimate = self.target.estimate
        notes = [
            *stretch_notes(estimate),
            *_uncorrected_notes(statuses, "few rows", "unnamed", "groups"),
        ]
        steps = estimate.steps @ power(estimate.spread, -0.5)
        return Evidence(estimate.sensitivity, estimate.estimated, steps, notes)

    @property
    def structure(self) -> str:
        """The effects that were found, in words. It is empty if there are none."""
        if isinstance(self.target, CurvedTarget):
            return describe(self.fit, self.target.local, False)
        assert isinstance(self.target, LinearTarget)
        estimate, problem = self.target.estimate, self.target.estimate.problem
        fixed = bool(estimate.own_unit.size or problem.fixed.any())
        return describe(self.fit, problem.own_effects, fixed)

    @abstractmethod
    def attributes(self, method: str) -> dict[str, Any]:
        """What a result of this method records."""

    @abstractmethod
    def record(self) -> xr.Dataset:
        """The `adjustment` group of `adjust`."""

    @property
    def targets(self) -> Bools | None:
        """Which entries of θ have a target of their own, if some are set apart."""
        if not isinstance(self.target, LinearTarget):
            return None
        estimate = self.target.estimate
        own = np.isin(np.arange(self.fit.objective.size), estimate.frame.targets)
        return own & ~estimate.problem.fixed


def _uncorrected_notes(statuses: Statuses, *reasons: str) -> list[str]:
    """A note for each of these reasons, and of `NOTED`, that leaves something uncorrected."""
    found = statuses.by_reason((NOTED[0], *reasons, *NOTED[1:]))
    return [f"Not corrected for the design: {quoted(x, 8)} ({why})." for why, x in found.items()]
