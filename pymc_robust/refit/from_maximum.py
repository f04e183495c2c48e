"""Draws of a posterior from its maximum, by short chains that start from a normal approximation."""

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MANY_DRAWS, SAMPLES_PER_PARAMETER
from pymc_robust.numerics.derivatives import regress
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.hamiltonian import Hamiltonian
from pymc_robust.numerics.linalg import power
from pymc_robust.refit.optimum import Optimum

CHAIN_DRAWS = 10  # Each chain starts from a draw of the approximation, and keeps this many.
# The approximation stands if its gradient is within this many sds of a line through 0.
LINEAR = 0.1


def normal_draws(optimum: Optimum) -> Floats:
    """Draws of the normal approximation, with exactly its mean and covariance."""
    size = len(optimum.center)
    count = max(MANY_DRAWS, 2 * SAMPLES_PER_PARAMETER * size)
    z = np.random.default_rng(0).normal(size=(count, size))
    return optimum.center + Frame.whitening(z, np.arange(size)).coordinates(z) @ _root(optimum)


def posterior_draws(objective: Objective, optimum: Optimum) -> Floats:
    """Draws that are right for a posterior near normal, and show it where one is not."""
    theta, root = normal_draws(optimum), _root(optimum)
    some = theta[: objective.size + 20]
    with np.errstate(all="ignore"):
        slopes = objective.slopes(some)
    if np.isfinite(slopes).all():
        line = regress(np.linalg.solve(root.T, (some - optimum.center).T).T, slopes @ root.T)
        if max(np.sqrt(line.residual.max()), np.abs(line.intercept).max()) < LINEAR:
            return theta
    starts = theta[: len(theta) // CHAIN_DRAWS]
    density = objective.densities(np.ones((len(starts), len(objective.rows))))
    with np.errstate(all="ignore"):
        starts[~np.isfinite(density(starts)[0])] = optimum.center
    kept = Hamiltonian(np.random.default_rng(0)).sample(density, starts, root, CHAIN_DRAWS).theta
    return kept.swapaxes(0, 1).reshape(-1, objective.size)


def _root(optimum: Optimum) -> Floats:
    """The matrix from rows of standard normals to steps in θ."""
    return (optimum.basis @ power(optimum.curvature, -0.5)).T
