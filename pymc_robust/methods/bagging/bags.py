"""One bag: the posterior of one resample, with what is kept of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_robust.backends.pymc.evaluating.compiled import compiled_density
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.tree import as_columns
from pymc_robust.engine import Adjusted, Widening
from pymc_robust.methods.bagging.copies import Copies
from pymc_robust.methods.bagging.informed import Informed
from pymc_robust.model.quantities import LARGE_VARIABLE
from pymc_robust.model.structure import Locals
from pymc_robust.model.support import inside_support
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refit.nuts import MIN_CHAIN_DRAWS, Refit, sample
from pymc_robust.refit.resampling import Resampling
from pymc_robust.refit.short_chains import from_draws
from pymc_robust.refit.warm import Warm


class Bag(NamedTuple):
    """A bag's share of the draws, and the moments and diagnostics of all that it made.

    `center` is θ's mean. `mean` and `variance` are those of `Bags.shared`, on the user's scale.
    """

    theta: Floats
    center: Floats
    mean: Floats
    variance: Floats
    rhat: float
    divergences: int
    attempts: int
    fault: str | None


@dataclass(frozen=True)
class Bags:
    """The job that turns a seed and a number of draws into a bag."""

    objective: PyMCObjective
    resampling: Resampling
    locals: Locals
    size: float
    pilot: Warm
    informed: Informed
    easy: bool = False  # Whether short chains sampled the full data's posterior.

    def __call__(self, task: tuple[int, int]) -> Bag:
        """Resample, sample, and thin the draws to those that are wanted."""
        rng, wanted = np.random.default_rng(task[0]), task[1]
        counts = self.informed.counts(rng, self.size)
        draws = max(MIN_CHAIN_DRAWS, -(-wanted // 2))
        kept = np.linspace(0, 2 * draws, wanted, endpoint=False).astype(np.intp)
        if self.locals.entries.any():
            copies = Copies(self.objective, self.resampling, self.locals, counts, self.pilot)
            fit = sample(*copies.posterior(), rng, draws)
            theta = copies.first_copies(fit.theta, rng)
            share = theta[kept] if fit.fault else copies.with_absent(theta[kept], rng)
        else:
            fit = self._weighted(self.resampling.by_term(counts), rng, draws)
            theta, share = fit.theta, fit.theta[kept]
        values = as_columns(self.objective, theta, self.shared)
        diagnostics = fit.rhat, int(fit.diverging.sum()), fit.attempts, fit.fault
        return Bag(share, theta.mean(axis=0), values.mean(axis=0), values.var(axis=0), *diagnostics)

    def _weighted(self, weights: Floats, rng: np.random.Generator, draws: int) -> Refit:
        """Twice `draws` draws: by short chains if they will do, and otherwise by NUTS."""
        if self.easy and (
            fit := from_draws(self.objective, weights, self.pilot.theta, rng, 2 * draws)
        ):
            return fit
        return sample(compiled_density(self.objective, weights), self.pilot, rng, draws)

    @cached_property
    def shared(self) -> list[str]:
        """The parameters that are not group effects, and the small Deterministics of those."""
        objective = self.objective
        names = [p.name for p in objective.parameters if not self.locals.entries[p.where].any()]
        others = {*(p.name for p in objective.parameters), *objective.imputed} - set(names)
        derived = [name for name in objective.derived if objective.parents(name).isdisjoint(others)]
        values = objective.constrain(self.pilot.theta[:1], derived) if derived else {}
        return names + [name for name, x in values.items() if x.size <= LARGE_VARIABLE]

    def pool(self, bags: list[Bag], reference: Adjusted, rng: np.random.Generator) -> Floats:
        """The bags' draws, centred on the full data's posterior, and widened for few units.

        A resample has fewer distinct rows, so it overfits, and its scales are too small. But no
        linear move suits a posterior that `adjust` refits, so the bags of one are left as they are.
        """
        theta, result = np.vstack([bag.theta for bag in bags]), reference.estimate
        if result is None:
            return theta
        objective, sizes = reference.fit.objective, [len(bag.theta) for bag in bags]
        centers = objective.inward(np.array([bag.center for bag in bags]))
        departures = np.repeat(centers - centers.mean(axis=0), sizes, axis=0)
        widening = Widening.of_bags(result, self.resampling.grouping)
        shifts = widening.shifts(departures, rng, self.size, max(len(bags) - 1, 1))
        theta, frame = objective.inward(theta), result.frame
        offset = np.median(reference.theta, axis=0) - np.median(theta + shifts, axis=0)
        shifts += frame.basis @ frame.inverse @ offset[frame.targets]
        return objective.outward(
            inside_support(objective, theta, result.leaned(theta + shifts) - theta)
        )
