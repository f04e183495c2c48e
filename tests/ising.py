"""The Ising model on a 4×4 lattice, which is small enough to enumerate."""

from functools import cache

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr
from tests.exact import as_fit

GRAPH = pmr.composite.lattice(4, 4).toarray()
PRIOR_SD = 0.5
GRID = np.stack(np.meshgrid(*[np.linspace(-2, 2, 161)] * 2), axis=-1).reshape(-1, 2)
LOG_PRIOR = -(GRID**2).sum(axis=1) / (2 * PRIOR_SD**2)


def statistic(y):
    return {"field": y.sum(axis=-1), "coupling": ((y @ GRAPH) * y).sum(axis=-1) / 2}


@cache
def classes():
    """The distinct statistics, and the fields that have each."""
    fields = 2 * (np.arange(2**16)[:, None] >> np.arange(16) & 1) - 1
    values, index = np.unique(
        np.array([*statistic(fields).values()]).T, return_inverse=True, axis=0
    )
    return values, np.bincount(index), [fields[index == k] for k in range(len(values))]


def simulate(params, rng):
    """An exact draw."""
    values, counts, fields = classes()
    energies = values @ [params["field"], params["coupling"]] + np.log(counts)
    chosen = fields[np.argmax(energies + rng.gumbel(size=len(counts)))]
    return chosen[rng.integers(len(chosen))]


def model_of(y):
    with pm.Model() as model:
        params = [pm.Normal(name, 0, PRIOR_SD) for name in ("field", "coupling")]
        logp = pmr.composite.autologistic(GRAPH, states=(-1, 1))
        pmr.Composite("y", logp, *params, observed=pm.Data("spins", y))
    return model


def pseudo_likelihood(y, theta):
    return -np.logaddexp(0, -2 * y * (theta[:, :1] + theta[:, 1:] * (GRAPH @ y))).sum(axis=1)


def pseudo_fit(y, rng, draws=2000):
    chances = scipy.special.softmax(LOG_PRIOR + pseudo_likelihood(y, GRID))
    theta = rng.choice(GRID, draws, p=chances) + rng.uniform(-0.0125, 0.0125, (draws, 2))
    return as_fit({"field": theta[:, 0], "coupling": theta[:, 1]})


@cache
def log_constant():
    values, counts, _ = classes()
    return scipy.special.logsumexp(GRID @ values.T, b=counts, axis=1)


def on_grid(log_likelihood):
    """A posterior's mean and sd."""
    chances = scipy.special.softmax(LOG_PRIOR + log_likelihood)
    mean = chances @ GRID
    return mean, np.sqrt(chances @ (GRID - mean) ** 2)


def exact(y):
    return on_grid(GRID @ [*statistic(y).values()] - log_constant())


def of_draws(fit):
    draws = np.array([fit.posterior[name].values.ravel() for name in ("field", "coupling")])
    return draws.mean(axis=1), draws.std(axis=1)


def of_curvature(y, values):
    """From the `pm.Data` of a curvature model."""
    matrix, center, shift = (values[f"curvature_{k}"].values for k in ("matrix", "center", "shift"))
    return on_grid(pseudo_likelihood(y, center + shift + (GRID - center) @ matrix.T))


def errors(found, truth):
    """The greatest error of a mean, in sd, and the greatest relative error of an sd."""
    return np.abs((found[0] - truth[0]) / truth[1]).max(), np.abs(found[1] / truth[1] - 1).max()
