"""Each row's mean under the fit without its unit."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import scipy

from pymc_robust.designs import Grouping
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import SOME_DRAWS, WORKING_CELLS
from pymc_robust.numerics.draws import subset
from pymc_robust.numerics.importance import (
    HALF_EFFECTIVE,
    MAX_REFITS,
    effective_share,
    good_k,
    smoothed,
)
from pymc_robust.refit.failures import seeds
from pymc_robust.refit.weighted_chains import WeightedChains
from pymc_robust.refit.workers import WorkerOptions, Workers
from pymc_robust.refusal import Refusal

MOST_ROWS = 200_000  # The terms are held at several hundred draws.
# Each unit is refitted by this many chains of this many draws. That leaves a
# seventh of the model's own noise in a mean, which adds 1% to a width.
CHAINS, LENGTH = 2, 25
UNITS_AT_ONCE = 25  # Their chains run together, as one task.


@dataclass(frozen=True)
class LeftOut:
    """The posterior without each unit, by importance sampling or else by short chains.

    Attributes
    ----------
    theta, weights
        Some draws (rows), and each unit's weights on them (columns).
    refits
        For some units, draws of the posterior without them.
    unreliable
        The units whose Pareto k is too high, and that were not refitted.
    """

    grouping: Grouping
    theta: Floats
    weights: Floats
    refits: dict[int, Floats]
    unreliable: pd.Index

    @classmethod
    def of(
        cls, fit: Fit, grouping: Grouping, rng: np.random.Generator, options: WorkerOptions
    ) -> Self:
        """`fit` may be in other coordinates than the model's own. The result is in those."""
        objective = fit.objective
        count = max(WORKING_CELLS // len(objective.rows), SOME_DRAWS)
        theta = subset(fit.theta, count)
        logs = -(grouping.sums @ objective.terms_at(theta).T).T
        pareto = np.zeros(len(grouping))
        for unit in np.flatnonzero(effective_share(logs) < HALF_EFFECTIVE):
            logs[:, unit], pareto[unit] = smoothed(-logs[:, unit])
        high = np.argsort(-pareto)[: (pareto > good_k(len(theta))).sum()]
        worst, left = high[:MAX_REFITS], grouping.labels[high[MAX_REFITS:]]
        refits = _refitted(fit, grouping, worst, theta, rng, options) if len(worst) else {}
        weights = scipy.special.softmax(logs, axis=0)
        return cls(grouping, objective.outward(theta), weights, refits, left)

    @classmethod
    def unweighted(cls, grouping: Grouping, theta: Floats) -> Self:
        """For a joint variable, whose rows are left out in closed form, at the plain draws of θ."""
        theta = subset(theta, SOME_DRAWS)
        weights = np.full((len(theta), len(grouping)), 1 / len(theta))
        return cls(grouping, theta, weights, {}, grouping.labels[:0])

    @property
    def draws(self) -> Floats:
        """`theta`, and then the draws of each refit."""
        return np.vstack([self.theta, *self.refits.values()])

    def means(self, values: Floats, terms: Ints) -> Floats:
        """The left-out means of `values`, with a row for each of `draws` and a column a term."""
        units, (plain, refitted) = self.grouping.index[terms], np.split(values, [len(self.theta)])
        found = np.einsum("si,si->i", self.weights[:, units], plain)
        for unit, own in zip(
            self.refits, refitted.reshape(-1, CHAINS * LENGTH, len(units)), strict=True
        ):
            found[units == unit] = own[:, units == unit].mean(axis=0)
        return found


def check_rows(count: int) -> None:
    """Refuse data whose terms cannot be held at enough draws."""
    if count > MOST_ROWS:
        raise Refusal(f"The fit has {count:,} rows, and predictions take at most {MOST_ROWS:,}.")


def _refitted(
    fit: Fit,
    grouping: Grouping,
    units: Ints,
    theta: Floats,
    rng: np.random.Generator,
    options: WorkerOptions,
) -> dict[int, Floats]:
    parts = np.array_split(units, len(units) // UNITS_AT_ONCE + 1)
    job = partial(_without, WeightedChains.of(fit.objective, theta), grouping, theta)
    with Workers(job, *options) as workers:
        tasks = list(zip(parts, seeds(rng, len(parts)), strict=True))
        drawn = workers.map_all(tasks, "Refits", [len(part) for part in parts])
    every = fit.objective.outward(np.vstack(drawn))
    return dict(zip(units, np.split(every, len(units)), strict=True))


def _without(
    chains: WeightedChains, grouping: Grouping, theta: Floats, task: tuple[Ints, int]
) -> Floats:
    """Draws of the posterior without each of some units, one unit after another."""
    units, rng = task[0], np.random.default_rng(task[1])
    weights = np.repeat(1 - grouping.sums[units].toarray(), CHAINS, axis=0)
    starts = theta[rng.integers(len(theta), size=len(weights))]
    return np.vstack([*chains.run(weights, starts, LENGTH, rng)[0].swapaxes(0, 1)])
