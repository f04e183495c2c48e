"""An easy posterior by many short chains of Hamiltonian Monte Carlo, with no compiler.

The chains are evaluated together, so a small model is sampled before NUTS's code would have been
compiled. Short chains pass R-hat only if they mix within a few steps. Any other posterior, and any
that shows one divergence, is left to NUTS.
"""

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.hamiltonian import WARM_UP, Density, Hamiltonian, fitted_root
from pymc_robust.refit.nuts import COLD_STARTS, Refit
from pymc_robust.refit.starts import typical_point

CHAINS = 10
COLD_ROUNDS = 5  # From a cold start, each round fits the mass matrix to the last one's draws.
LEAST_STEP = 0.25  # A posterior that needs shorter steps, in sds, is far from normal.


def from_cold(objective: PyMCObjective, rng: np.random.Generator, draws: int) -> Refit | None:
    """At least `draws` draws in all, from scattered starts. None if the posterior is not easy."""
    if not objective.interprets_density:
        return None
    density = objective.densities(np.ones((1, len(objective.rows))))
    seen = theta = np.array([typical_point(objective, rng) for _ in range(COLD_STARTS)])
    for _ in range(COLD_ROUNDS):
        if (root := _root(density, seen)) is None:
            return None
        path = Hamiltonian(rng).sample(density, theta, root, WARM_UP).theta
        seen, theta = np.vstack([*path]), path[-1]
    return _sampled(density, theta, seen, rng, draws)


def from_draws(
    objective: PyMCObjective, weights: Floats, near: Floats, rng: np.random.Generator, draws: int
) -> Refit | None:
    """As `from_cold`, for weighted terms, where `near` are draws of a similar posterior."""
    density = objective.densities(weights[None])
    some = near[rng.permutation(len(near))[: max(10 * objective.size, 100)]]
    return _sampled(density, some[:CHAINS], some, rng, draws)


def _root(density: Density, theta: Floats) -> Floats | None:
    with np.errstate(all="ignore"):
        gradients = density(theta)[1]
        usable = np.isfinite(gradients.std(axis=0)).all() and np.ptp(theta, axis=0).all()
        return fitted_root(theta, gradients) if usable and np.ptp(gradients, axis=0).all() else None


def _sampled(
    density: Density, starts: Floats, seen: Floats, rng: np.random.Generator, draws: int
) -> Refit | None:
    """Sample, unless the step must be short. The mass matrix is fitted at the points `seen`."""
    if (root := _root(density, seen)) is None:
        return None
    sampler = Hamiltonian(rng)
    state = sampler.warm_up(density, starts, root)
    if sampler.step < LEAST_STEP:
        return None
    trace = sampler.advance(density, state, root, -(-draws // len(starts)))
    result = Refit(
        np.ascontiguousarray(trace.theta.swapaxes(0, 1)), trace.logp.T, trace.diverging.T
    )
    return None if result.fault or result.diverging.any() else result
