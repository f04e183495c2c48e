"""Short chains on a posterior under new weights, started from draws of the unweighted one.

Hamiltonian Monte Carlo leaves that posterior as it is. So where the weights are near 1, the draws
are right however slowly the chains mix.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.numerics.hamiltonian import FUNNEL_JITTER, WARM_UP, Hamiltonian, fitted_root


@dataclass(frozen=True)
class WeightedChains:
    """A model, and the root of the inverse mass matrix that whitens its unweighted posterior."""

    objective: Objective
    metric: Floats

    @classmethod
    def of(cls, objective: Objective, theta: Floats) -> Self:
        """Fit the mass matrix to the draws `theta`."""
        slopes = objective.slopes(theta[:MANY_DRAWS])
        # Each chain keeps the discrete values of the draw that it starts from.
        moved = np.flatnonzero(~objective.discrete)
        root = fitted_root(theta[:MANY_DRAWS, moved], np.nan_to_num(slopes)[:, moved])
        metric = np.zeros((objective.size,) * root.ndim)
        metric[np.ix_(*[moved] * root.ndim)] = root
        return cls(objective, metric)

    def run(
        self,
        weights: Floats,
        starts: Floats,
        draws: int,
        rng: np.random.Generator,
        step: float = Hamiltonian.step / 2,
        warm_up: int = WARM_UP,
    ) -> tuple[Floats, float]:
        """One chain for each row of `weights` and of `starts`.

        Gives θ with the axes (draw, chain, entry), and the step that the sampler was tuned to.
        """
        sampler, density = Hamiltonian(rng, step, FUNNEL_JITTER), self.objective.densities(weights)
        return sampler.sample(density, starts, self.metric, draws, warm_up).theta, sampler.step
