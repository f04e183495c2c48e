"""One bag: the posterior of one resample, with what is kept of it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_robust.core.arrays import Bools, Floats
from pymc_robust.core.linalg import normalised
from pymc_robust.core.tails import MIN_DOF
from pymc_robust.objective.layout import Parameter
from pymc_robust.objective.objective import Objective
from pymc_robust.objective.refit.allowance import Allowance, shifted
from pymc_robust.objective.refit.density import compiled_density
from pymc_robust.objective.refit.groups import Copies, unit_heights
from pymc_robust.objective.refit.nuts import Warm, sample
from pymc_robust.objective.refit.units import Resampling
from pymc_robust.objective.structure import Locals

LEAST_DRAWS = 250


class Bag(NamedTuple):
    """A bag's share of the draws, and the moments and diagnostics of all that it made."""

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

    objective: Objective
    resampling: Resampling
    locals: Locals
    size: float
    pilot: Warm

    def __call__(self, task: tuple[int, int]) -> Bag:
        """Resample, sample two chains, and thin them to the draws that are wanted."""
        rng, wanted = np.random.default_rng(task[0]), task[1]
        counts = self.resampling.resampler.counts(rng, self.size)
        draws = max(LEAST_DRAWS, -(-wanted // 2))
        kept = np.linspace(0, 2 * draws, wanted, endpoint=False).astype(np.intp)
        if self.locals.entries.any():
            copies = Copies(self.objective, self.resampling, self.locals, counts, self.pilot)
            fit = sample(*copies.posterior(), rng, draws)
            theta = copies.first_copies(fit.theta, rng)
            share = theta[kept] if fit.fault else copies.with_absent(theta[kept], rng)
        else:
            density = compiled_density(self.objective, self.resampling.by_term(counts))
            fit = sample(density, self.pilot, rng, draws)
            theta, share = fit.theta, fit.theta[kept]
        diagnostics = fit.rhat, int(fit.diverging.sum()), fit.attempts, fit.fault
        return Bag(share, theta.mean(axis=0), *self.moments(theta), *diagnostics)

    def pool(self, bags: list[Bag], rng: np.random.Generator) -> Floats:
        """The bags' draws. Unless the units are rows, their centres are moved apart a little.

        That is the allowance for few units. The bags are few too, which thickens its tails.
        """
        if self.resampling.is_rows or len(bags) < 2:
            return np.concatenate([bag.theta for bag in bags])
        shared = ~self.locals.entries
        frame = replace(self.pilot, correlated=shared).frame
        basis = frame.columns if len(frame.dense) else frame.scale[:, None] * _axes(shared)
        centers = np.array([bag.center[shared] for bag in bags])
        departures = np.linalg.solve(basis[shared], (centers - centers.mean(axis=0)).T).T

        def heights(step: Floats) -> Floats:
            theta = frame.center + basis @ step
            return unit_heights(self.objective, self.resampling, self.locals, theta)

        spread = np.eye(shared.sum()) + departures.T @ departures / len(bags)
        allowance = Allowance.measure(self.resampling, heights, normalised(basis[shared]), spread)
        dof = max(1 / (1 / self.resampling.resampler.dof + 1 / (len(bags) - 1)), MIN_DOF)
        return np.array(
            [
                shifted(self.objective, theta, basis, allowance(departure, dof, rng))
                for bag, departure in zip(bags, departures, strict=True)
                for theta in bag.theta
            ]
        )

    @property
    def shared(self) -> list[Parameter]:
        """The parameters that are not group effects."""
        return [p for p in self.objective.parameters if not self.locals.entries[p.where].any()]

    def moments(self, theta: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each entry of the shared parameters, on the user's scale."""
        values = self.objective.constrain(theta, [p.name for p in self.shared])
        flat = np.hstack([draws.reshape(len(theta), -1) for draws in values.values()])
        return flat.mean(axis=0), flat.var(axis=0)


def _axes(entries: Bools) -> Floats:
    """The columns of the identity for some entries."""
    return 1.0 * (np.arange(len(entries))[:, None] == np.flatnonzero(entries))
