"""What the two routes to corrected draws have in common. `choose_route` gives one of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xarray as xr

from pymc_robust.designs.base import Units
from pymc_robust.engine.adjusted import Adjusted
from pymc_robust.engine.status.rules import DIRECTION_SHARE
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.refit.workers import WorkerOptions
from pymc_robust.refusal import quoted

# The reasons for leaving an entry uncorrected that `diagnose` notes on either route.
NOTED = ("own unit", "discrete", "indirect", "unsure", "shape")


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


@dataclass(frozen=True)
class Propagated:
    """Some quantities that the model does not define, corrected. Each array has one column each.

    Attributes
    ----------
    moved
        The adjusted draws.
    steps
        For each of the design's groupings, its units' influence. The design's sum of these is the
        data's part of the variance of `moved`.
    doubts
        For each status but "corrected", the part of the variance that it applies to.
    """

    moved: Floats
    steps: list[Floats]
    dof: Floats
    doubts: dict[str, Floats]

    def statuses(self, variance: Floats) -> np.ndarray:
        """The statuses of quantities that end with this variance."""
        parts = np.array([*self.doubts.values()])
        worst = np.array([*self.doubts], object)[parts.argmax(axis=0)]
        return np.where(parts.max(axis=0) > DIRECTION_SHARE * variance, worst, Status.CORRECTED)


class Route(ABC):
    """A fit's target under a design, with one way to get draws that have it.

    Attributes
    ----------
    name
        "stretch" or "refit", as results record it.
    narrows
        Whether it can make an interval narrower.
    """

    name: ClassVar[str]
    narrows: ClassVar[bool]

    @property
    @abstractmethod
    def fit(self) -> Fit:
        """The fit that is corrected, in the coordinates that the likelihood sees."""

    @property
    @abstractmethod
    def units(self) -> Units:
        """The design's units."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, options: WorkerOptions) -> Adjusted:
        """The corrected draws, checked, with their statuses."""

    @abstractmethod
    def statuses(self) -> Statuses:
        """The statuses as far as they are known before `draw`."""

    @abstractmethod
    def regressors(self) -> tuple[Ints, Floats]:
        """The draws that `predict` takes, and the centred coordinates that it regresses on."""

    @abstractmethod
    def predict(self, draws: Ints, values: Floats, names: np.ndarray) -> Prediction:
        """The target of some quantities (columns) with these variables, from their values."""

    @abstractmethod
    def propagate(self, values: Floats) -> Propagated:
        """Correct quantities (columns) that are given at each of the plain draws, with no refit."""

    @abstractmethod
    def adjusted_sds(self, evaluate: Callable[[Floats], Floats], predicted: Floats) -> Floats:
        """Some quantities' sds after `draw`, if the draws exist already, or else `predicted`."""

    @abstractmethod
    def evidence(self, statuses: Statuses) -> Evidence:
        """What `diagnose` reports, where the result's variables have these statuses."""

    @abstractmethod
    def attributes(self, method: str) -> dict[str, Any]:
        """What a result of this method records."""

    @abstractmethod
    def record(self) -> xr.Dataset:
        """The `adjustment` group of `adjust`."""

    @property
    def targets(self) -> Bools | None:
        """Which entries of θ have a target of their own, if the route sets some apart."""
        return None


def uncorrected_notes(statuses: Statuses, *reasons: str) -> list[str]:
    """A note for each of these reasons, and of `NOTED`, that leaves something uncorrected."""
    found = statuses.by_reason((NOTED[0], *reasons, *NOTED[1:]))
    return [f"Not corrected for the design: {quoted(x, 8)} ({why})." for why, x in found.items()]
