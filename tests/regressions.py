"""Ten families of regression, each in PyMC and again in SciPy, which is the second opinion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special, stats

from tests.exact import as_fit, independence_draws

TRUTH = np.array([1, 0.5, 0])  # The intercept, the slope, and the log of any scale.


class Inflated(NamedTuple):
    """A distribution whose values are 0 outside the share `kept`."""

    kept: np.ndarray
    base: object

    def logpmf(self, y):
        return np.log(self.kept * self.base.pmf(y) + (1 - self.kept) * (y == 0))

    def rvs(self, random_state):
        drawn = self.base.rvs(random_state=random_state)
        return drawn * (random_state.random(drawn.shape) < self.kept)


class Family(NamedTuple):
    """Each takes the linear predictor and a scale."""

    pymc: Callable
    scipy: Callable

    def model(self, x, y):
        with pm.Model() as model:
            b = pm.Normal("b", 0, 3, shape=3)
            mean = b[0] + b[1] * pm.Data("x", x)
            dist = self.pymc(mean, pm.math.exp(b[2]))
            model.register_rv(dist, "y", observed=pm.Data("outcome", y))
        return model

    def at(self, b, x):
        return self.scipy(b[..., :1] + b[..., 1:2] * x, np.exp(b[..., 2:]))

    def simulate(self, b, x, rng):
        return self.at(b, x).rvs(random_state=rng)

    def fit(self, x, y, rng, draws):
        def logp(b):
            dist = self.at(b, x)
            terms = getattr(dist, "logpmf" if y.dtype.kind == "i" else "logpdf")(y)
            return np.nan_to_num(terms.sum(axis=1), nan=-np.inf) - (b**2).sum(axis=1) / 18

        return as_fit({"b": independence_draws(logp, TRUTH, np.eye(3) / 100, rng, draws)})


FAMILIES = {
    "normal": Family(pm.Normal.dist, stats.norm),
    "Student-t": Family(
        lambda m, s: pm.StudentT.dist(4, mu=m, sigma=s), lambda m, s: stats.t(4, m, s)
    ),
    "lognormal": Family(
        lambda m, s: pm.LogNormal.dist(m, s / 2), lambda m, s: stats.lognorm(s / 2, 0, np.exp(m))
    ),
    "gamma": Family(
        lambda m, s: pm.Gamma.dist(3 * s, 3 * s / pm.math.exp(m)),
        lambda m, s: stats.gamma(3 * s, 0, np.exp(m) / (3 * s)),
    ),
    "beta": Family(
        lambda m, s: pm.Beta.dist(mu=pm.math.invlogit(m), nu=30 * s),
        lambda m, s: stats.beta(30 * s * special.expit(m), 30 * s * special.expit(-m)),
    ),
    "Weibull": Family(
        lambda m, s: pm.Weibull.dist(2 * s, pm.math.exp(m)),
        lambda m, s: stats.weibull_min(2 * s, 0, np.exp(m)),
    ),
    "Poisson": Family(
        lambda m, s: pm.Poisson.dist(pm.math.exp(m) + 0 * s), lambda m, s: stats.poisson(np.exp(m))
    ),
    "negative binomial": Family(
        lambda m, s: pm.NegativeBinomial.dist(mu=pm.math.exp(m), alpha=3 * s),
        lambda m, s: stats.nbinom(3 * s, 3 * s / (3 * s + np.exp(m))),
    ),
    "binomial": Family(
        lambda m, s: pm.Binomial.dist(20, logit_p=m + 0 * s),
        lambda m, s: stats.binom(20, special.expit(m)),
    ),
    "zero-inflated Poisson": Family(
        lambda m, s: pm.ZeroInflatedPoisson.dist(s / (1 + s), pm.math.exp(m)),
        lambda m, s: Inflated(s / (1 + s), stats.poisson(np.exp(m))),
    ),
}
