"""One replicate of a coverage check: new data, their posterior, and its intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_robust.backends.pymc.evaluating.new_data import on_data
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.tree import as_columns
from pymc_robust.designs import Design
from pymc_robust.engine import choose_route
from pymc_robust.methods.coverage.resampled import Repeated, Resampled
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MANY_DRAWS, MAX_PARAMETERS
from pymc_robust.refit.nuts import Refit, refit
from pymc_robust.refit.resampling import Resampling
from pymc_robust.refit.warm import Warm
from pymc_robust.refit.workers import WorkerOptions
from pymc_robust.refusal import Refusal

type DataSource = Callable[[np.random.Generator], Mapping[str, Any]]

POSTERIORS = ("plain", "adjusted")


class Replicate(NamedTuple):
    """The intervals, with axes (posterior, parameter, bound), and the plain posterior's medians."""

    intervals: Floats
    medians: Floats
    attempts: int
    fault: str | None


@dataclass(frozen=True)
class Replicates:
    """A worker's task: given a seed, make one data set and fit it.

    Attributes
    ----------
    source
        The user's simulator, or the units to resample.
    names, var_names
        The variables whose intervals are checked, and the argument that `adjust` is given.
    prob, kind
        The intervals' probability, and "eti" or "hdi".
    """

    objective: PyMCObjective
    source: DataSource | Resampling
    design: Design | None
    warm: Warm
    names: list[str]
    var_names: list[str] | None
    prob: float
    kind: str

    def __call__(self, seed: int) -> Replicate:
        """Make new data, and fit them."""
        rng = np.random.default_rng(seed)
        # Two chains of this length are enough for a sandwich.
        draws = max(MANY_DRAWS // 2, 3 * min(self.objective.size, MAX_PARAMETERS))
        if callable(self.source):
            with on_data(self.objective, self.source(rng)) as objective:
                warm = self.warm if objective.size == self.objective.size else None
                fit = refit(objective, rng, warm=warm, draws=draws)
                return self._intervals(objective, self.design, fit)
        resampling = self.source
        counts = resampling.resampler.counts(rng)
        weights = resampling.by_term(counts)
        fit = refit(self.objective, rng, weights=weights, warm=self.warm, draws=draws)
        design = Repeated(resampling.units, counts)
        return self._intervals(Resampled(self.objective, weights), design, fit)

    def _intervals(self, objective: PyMCObjective, design: Design | None, fit: Refit) -> Replicate:
        from arviz_stats.base import array_stats

        nothing = np.empty(0)
        if fit.fault:
            return Replicate(nothing, nothing, fit.attempts, fit.fault)
        try:
            route = choose_route(fit.as_fit(objective), design, self.var_names)
            adjusted = route.draw(np.random.default_rng(0), WorkerOptions()).draws
        except Refusal as error:
            return Replicate(nothing, nothing, fit.attempts, f"`adjust` refused: {error}")
        draws = np.array([as_columns(objective, x, self.names) for x in (fit.theta, adjusted)])
        intervals = getattr(array_stats, self.kind)(draws.mT, self.prob, axis=-1)
        return Replicate(intervals, np.median(draws[0], axis=0), fit.attempts, None)
