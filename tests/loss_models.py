"""Small models of losses on data that can be swapped, each with a sampler in NumPy."""

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr
from tests.exact import as_fit


def independence_draws(logp, center, spread, rng, draws=2000):
    """Independence Metropolis from an adapted Student-t. `logp` takes one point a row."""
    for count in (500, 500, 500, 2 * draws):
        proposal = scipy.stats.multivariate_t(center, 1.2 * spread, df=5, seed=rng)
        points = proposal.rvs(count).reshape(count, -1)
        ratios = logp(points) - proposal.logpdf(points)
        weights = scipy.special.softmax(ratios)
        center = weights @ points
        spread = 0.9 * (points - center).T * weights @ (points - center) + 0.1 * spread
    chain, here = [], rng.choice(count, p=weights)
    for there, slack in enumerate(rng.exponential(size=count)):
        here = there if ratios[there] + slack > ratios[here] else here
        chain.append(here)
    return points[chain[::2]]


def fanning(rng, tau, n=300):
    """A line with noise that grows along x, and the slope of its quantile `tau`."""
    x = rng.uniform(0, 4, n)
    y = 1 + x + (0.5 + 0.5 * x) * rng.normal(size=n)
    return np.column_stack([x**0, x]), y, 1 + 0.5 * scipy.special.ndtri(tau)


class QuantileRegression:
    """The check loss at a learning rate, or `pm.AsymmetricLaplace` if that is None."""

    def __init__(self, tau, eta):
        self.tau, self.eta = tau, eta
        with pm.Model() as self.model:
            line = pm.Data("X", np.eye(2)) @ pm.Flat("b", shape=2)
            y = pm.Data("outcome", np.zeros(2))
            if eta is None:
                rate = pm.LogNormal("rate", 0, 1000, initval=1)
                pm.AsymmetricLaplace("y", mu=line, b=rate, q=tau, observed=y)
            else:
                pmr.Gibbs("y", pmr.losses.quantile(tau), line, eta=eta, observed=y)

    def fit(self, X, y, rng):
        pm.set_data({"X": X, "outcome": y}, model=self.model)
        tau, n = self.tau, len(y)

        def loss(b):
            residuals = y - b @ X.T
            return np.maximum(tau * residuals, (tau - 1) * residuals).sum(axis=-1)

        best = scipy.optimize.minimize(loss, np.linalg.lstsq(X, y)[0], method="Nelder-Mead")
        spread = np.linalg.inv(X.T @ X) * best.fun / n / (tau * (1 - tau))
        if self.eta is not None:
            b = independence_draws(lambda b: -self.eta * loss(b), best.x, spread / self.eta, rng)
            return as_fit({"b": b})
        b = independence_draws(lambda b: -n * np.log(loss(b)), best.x, spread * best.fun / n, rng)
        return as_fit({"b": b, "rate": rng.gamma(n, np.sqrt(tau * (1 - tau)) / loss(b))})


class SpatialMedian:
    """The spatial median of points in a plane."""

    def __init__(self, eta):
        self.eta = eta
        with pm.Model() as self.model:
            points, loss = pm.Data("points", np.eye(2)), pmr.losses.spatial_quantile()
            pmr.Gibbs("y", loss, pm.Flat("b", shape=2), eta=eta, observed=points)

    def fit(self, points, rng):
        pm.set_data({"points": points}, model=self.model)

        def logp(b):
            return -self.eta * scipy.spatial.distance.cdist(b, points).sum(axis=1)

        start = scipy.optimize.minimize(lambda b: -logp(b[None])[0], points.mean(axis=0))
        spread = np.eye(2) * 3 / (self.eta * len(points))
        return as_fit({"b": independence_draws(logp, start.x, spread, rng)})
