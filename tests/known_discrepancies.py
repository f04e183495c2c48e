"""Wrong models whose distance from the truth is known, with exact posterior draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr
from tests.exact import as_fit

DRAWS = 400


@cache
def _model(kind):
    with pm.Model() as model:
        y = pm.Data("data", np.ones(2, int if kind == "poisson" else float))
        positive = pm.LogNormal("positive", 0, 1000, initval=1)
        if kind == "normal":
            pm.Normal("y", pm.Flat("mu"), positive, observed=y, shape=y.shape)
        else:
            family = pm.Poisson if kind == "poisson" else pm.Exponential
            family("y", positive, observed=y, shape=y.shape)
    return model


def conjugate_draws(kind, y, rng, weights=None):
    """Exact draws under flat priors on a location and on the log of a positive parameter."""
    weights = np.broadcast_to(1.0 if weights is None else weights, len(y))
    n, mean = weights.sum(), np.average(y, weights=weights)
    if kind == "normal":
        sigma = np.sqrt(weights @ (y - mean) ** 2 / rng.chisquare(n - 1, DRAWS))
        return as_fit({"mu": rng.normal(mean, sigma / np.sqrt(n)), "positive": sigma})
    shape, rate = (n * mean, n) if kind == "poisson" else (n, n * mean)
    return as_fit({"positive": rng.gamma(shape, 1 / rate, DRAWS)})


def conjugate_fit(kind, y, rng):
    """The one model of a kind, set to these data, and its draws."""
    pm.set_data({"data": y}, model=_model(kind))
    return _model(kind), conjugate_draws(kind, y, rng)


@dataclass(frozen=True)
class Case:
    kind: str
    sample: Callable
    kl: float
    hellinger_squared: float
    total_variation: float

    def fit(self, n, rng):
        return conjugate_fit(self.kind, self.sample(rng, n), rng)


def _two_humps(rng, n):
    return rng.normal(rng.choice([-2, 2], n))


def _overdispersed(rng, n):
    return rng.negative_binomial(2, 1 / 3, n)


CASES = {
    "gamma": Case("exponential", lambda r, n: r.gamma(2, size=n), 0.11593, 0.03520, 0.18411),
    "two humps": Case("normal", _two_humps, 0.17200, 0.04821, 0.25129),
    "laplace": Case("normal", lambda r, n: r.laplace(size=n), 0.07236, 0.01500, 0.14130),
    "t5": Case("normal", lambda r, n: r.standard_t(5, n), 0.04685, 0.00698, 0.08724),
    "negative binomial": Case("poisson", _overdispersed, 0.40060, 0.06482, 0.26124),
}


# Its tails are too heavy for the others' tolerances.
HEAVY = Case("normal", lambda r, n: r.standard_t(3, n), 0.19477, np.nan, np.nan)


def fan(n, rng):
    """A design matrix, and an outcome whose noise has the sd x, uniform on (0.1, 2)."""
    x = rng.uniform(0.1, 2, n)
    return np.column_stack([x**0, x]), 1 + 2 * x + x * rng.normal(size=n)


def fan_total_variation():
    """The mean over x of the distance from the fan to the normal with its average variance."""
    x, z = np.linspace(0.1, 2, 400)[:, None], np.linspace(-10, 10, 4001)
    density = scipy.stats.norm.pdf
    gap = np.abs(density(z, 0, x) - density(z, 0, np.sqrt(np.mean(x**2))))
    return np.trapezoid(gap, z).mean() / 2


def quick(model, idata, **options):
    """A discrepancy from few draws."""
    return pmr.discrepancy(idata, model=model, draws=100, **options)


def distance(result):
    """The posterior mean of total variation."""
    return float(result["total_variation"].mean())
