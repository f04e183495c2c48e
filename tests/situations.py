"""Samples to predict from, with the new rows' outcomes. Posteriors come from NumPy."""

from typing import NamedTuple

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import scipy
import xarray as xr

import pymc_robust as pmr
from tests.exact import (
    as_fit,
    independence_draws,
    linear_draws,
    linear_model,
    multilevel_draws,
    multilevel_model,
    poisson_draws,
    poisson_model,
)
from tests.gallery.catalogue import counts

DRAWS, TIMES, STEPS = 1000, 100, 20
MODELS = {}


class Situation(NamedTuple):
    """A fit, the arguments to predict with, the new outcomes, and the model's own draws of them."""

    fit: xr.DataTree
    options: dict
    outcome: np.ndarray
    plain: np.ndarray

    def predicted(self, seed=0, **changes):
        quiet = {"cores": 1, "progressbar": False, "random_seed": seed}
        return pmr.sample_predictive(self.fit, **self.options | quiet | changes)

    def drawn(self, seed=0, **changes):
        return flat(self.predicted(seed, **changes).predictions["y"])


def flat(draws):
    return draws.values.reshape(-1, *draws.shape[2:])


def swapped(build, **data):
    """One model for each builder and size, so that its graph is read once."""
    key = build, *(np.shape(x) for x in data.values())
    MODELS[key] = MODELS.get(key) or build(*data.values())
    pm.set_data(data, MODELS[key])
    return MODELS[key]


def regression(rng, X, y, fitted, **options):
    """A normal or a Poisson regression on the first rows, to predict the rest."""
    whole, (old, new) = y.dtype.kind == "i", np.split(X, [fitted])
    fit = (poisson_draws if whole else linear_draws)(old, y[:fitted], rng, DRAWS)
    model = swapped(poisson_model if whole else linear_model, X=old, outcome=y[:fitted])
    means = flat(fit.posterior["b"]) @ new.T
    if whole:
        plain = rng.poisson(np.exp(means))
    else:
        plain = rng.normal(means, flat(fit.posterior["sigma"])[:, None])
    return Situation(fit, {"model": model, "data": {"X": new}} | options, y[fitted:], plain)


OUTCOMES = {
    "negative binomial counts": lambda x, e, rng: counts(rng, np.exp(2 + 0.6 * x), True),
    "skewed noise": lambda x, e, rng: x + np.exp(e),
    "fanning noise": lambda x, e, rng: x + np.exp(x / 2) * e,
    "noise in proportion to |x|": lambda x, e, rng: x + np.abs(x) * e,
    "right normal": lambda x, e, rng: x + e,
    "right Poisson": lambda x, e, rng: rng.poisson(np.exp(2 + 0.6 * x)),
    "right Poisson, small counts": lambda x, e, rng: rng.poisson(np.exp(0.6 * x)),
}


def rows(rng, outcome, shared=None, size=1):
    """400 rows, and 500 new ones.

    With `shared`, the fitted rows are in 40 clusters and the new ones in clusters of a `size`. A
    cluster has that share of the variance of x and of the noise.
    """
    (x, noise), options = rng.normal(size=(2, 900)), {}
    if shared is not None:
        firm = np.r_[np.arange(400) // 10, 40 + np.arange(500) // size]
        effects = rng.normal(size=(2, 540))[:, firm]
        x, noise = np.sqrt(1 - shared) * np.array([x, noise]) + np.sqrt(shared) * effects
        options = {"design": pmr.Clustered(firm[:400]), "clusters": firm[400:]}
    X, y = np.column_stack([x**0, x]), OUTCOMES[outcome](x, noise, rng)
    return regression(rng, X, y, 400, **options)


def small_arm(rng):
    """A tenth of 400 rows have four times the noise, and the same mean. The new rows are theirs."""
    x, arm = rng.normal(size=600), np.r_[np.arange(400) % 10 == 0, np.ones(200)]
    y = x + (1 + 3 * arm) * rng.normal(size=600)
    return regression(rng, np.column_stack([x**0, x, arm]), y, 400)


NOISES = {"white": ([1], [1]), "AR(.6)": ([1], [1, -0.6]), "MA(6)": ([1] * 7, [1])}


def series(rng, noise, whole=False, count=1, trend=False):
    """`count` series of 100 times, and their next 20. Several share half their noise."""
    total = TIMES + STEPS
    paths = scipy.signal.lfilter(*NOISES[noise], rng.normal(size=(1 + count, 200 + total)))
    paths /= np.linalg.norm(scipy.signal.lfilter(*NOISES[noise], np.eye(200)[0]))
    errors = ((paths[0] + paths[1:]) / np.sqrt(2))[:, 200:].T.ravel()
    time, unit = np.divmod(np.arange(total * count), count)
    x = time / TIMES if trend else rng.normal(size=len(time))
    X = np.column_stack([x**0, x, *([unit] * (count > 1))])
    y = rng.poisson(np.exp(2 + x / 3 + errors / 3)) if whole else 1 + x + errors
    old, new = np.split(time, [TIMES * count])
    return regression(rng, X, y, len(old), design=pmr.Serial(old), times=new)


def new_groups(rng, bambi):
    """30 groups of 10 rows with skewed noise, and 100 new groups of two."""
    group = np.r_[np.arange(300) // 10, 30 + np.arange(200) // 2]
    x = rng.normal(size=500)
    X, y = np.column_stack([x**0, x]), x + rng.normal(size=130)[group] + rng.exponential(size=500)
    fit = multilevel_draws(X[:300], y[:300], group[:300], rng, DRAWS)
    b, tau, sigma, u = (fit.posterior[name] for name in ("b", "tau", "sigma", "u"))
    plain = rng.normal(flat(b) @ X[300:].T, flat(np.hypot(tau, sigma))[:, None])
    if not bambi:
        model = swapped(multilevel_model, X=X[:300], outcome=y[:300], group=group[:300])
        options = {"model": model, "data": {"X": X[300:], "group": group[300:]}}
        return Situation(fit, options, y[300:], plain)
    table = pd.DataFrame({"x": x, "g": group, "y": y})
    model = bmb.Model("y ~ x + (1|g)", table[:300], center_predictors=False)
    effects = u.rename(u_dim_0="g__factor_dim")
    effects["g__factor_dim"] = np.arange(30).astype(str)
    named = {"Intercept": b.isel(b_dim_0=0, drop=True), "x": b.isel(b_dim_0=1, drop=True)}
    named |= {"sigma": sigma, "1|g_sigma": tau, "1|g": effects, "1|g_offset": effects / tau}
    fit = xr.DataTree.from_dict({"posterior": xr.Dataset(named)})
    return Situation(fit, {"model": model, "data": table[300:]}, y[300:], plain)


def process_model(x, y):
    with pm.Model() as model:
        length, height, sigma = pm.LogNormal("scales", shape=3)
        process = pm.gp.Marginal(cov_func=height**2 * pm.gp.cov.ExpQuad(1, length))
        process.marginal_likelihood("y", pm.Data("x", x), pm.Data("outcome", y), sigma)
    return model


def process(rng, uneven=True):
    """A Gaussian process on 120 rows, whose noise grows with x. New rows are in the top fifth."""
    x = np.r_[rng.uniform(-2.5, 2.5, 120), rng.uniform(1.5, 2.5, 100)]
    y = np.sin(2 * x) + 0.2 * np.exp(uneven * x / 2) * rng.normal(size=220)

    def covariance(logs, size):
        length, height, sigma = np.exp(logs)
        gaps = np.subtract.outer(x[:size], x[:size]) / length
        return height**2 * np.exp(-(gaps**2) / 2) + (sigma**2 + 1e-6) * np.eye(size)

    def logp(logs):
        root = np.linalg.cholesky(covariance(logs, 120))
        white = scipy.linalg.solve_triangular(root, y[:120], lower=True)
        return -np.log(root.diagonal()).sum() - (white @ white + logs @ logs) / 2

    start = np.log([0.9, 1, 0.3]), np.diag([0.04, 0.1, 0.01])
    logs = independence_draws(lambda points: np.array([*map(logp, points)]), *start, rng, 400)
    plain = []
    for own in (covariance(point, 220) for point in logs[::10]):
        slopes = np.linalg.solve(own[:120, :120], own[:120, 120:])
        variances = own.diagonal()[120:] - (slopes * own[:120, 120:]).sum(axis=0)
        plain.extend(rng.normal(y[:120] @ slopes, np.sqrt(variances), (10, 100)))
    model = swapped(process_model, x=x[:120, None], outcome=y[:120])
    options = {"model": model, "data": {"x": x[120:, None]}}
    return Situation(as_fit({"scales": np.exp(logs)}), options, y[120:], np.array(plain))


def covers(draws, outcome, level=0.9):
    """Whether each central interval holds its outcome, and its width."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return (low <= outcome) & (outcome <= high), high - low
