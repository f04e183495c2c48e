"""Analyses in two stages, with draws from NumPy. Each gives the arguments of `adjust`."""

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr
from tests.exact import as_fit, independence_draws, linear_draws, linear_model, logit_draws
from tests.situations import swapped


def mean_of(fit, name="b"):
    return fit.posterior[name].mean(["chain", "draw"]).values


def _first_stage(X, outcome, new):
    with linear_model(X, outcome) as model:
        pm.Deterministic("fitted", pm.Data("new", new) @ model["b"])
    return model


def second_stage(W, regressor, outcome):
    with pm.Model() as model:
        b, sigma = pm.Flat("b", shape=W.shape[1] + 1), pm.LogNormal("sigma", 0, 1000, initval=1)
        mean = pm.Deterministic(
            "mu", b[0] * pm.Data("regressor", regressor) + pm.Data("W", W) @ b[1:]
        )
        pm.Normal("y", mean, sigma, observed=pm.Data("outcome", outcome), shape=mean.shape)
    return model


def two_stage_least_squares(x, W, Z, y, rng, draws=2000):
    """`x` is endogenous, and its slope is b[0]. `W` is exogenous, and `Z` has the instruments."""
    first = linear_draws(every := np.hstack([W, Z]), x, rng, draws)
    model = swapped(_first_stage, X=every, outcome=x, new=every)
    stage, fitted = (
        pmr.Stage(first, model=model, data={"regressor": "fitted"}),
        every @ mean_of(first),
    )
    return {
        "idata": linear_draws(np.column_stack([fitted, W]), y, rng, draws),
        "model": swapped(second_stage, W=W, regressor=fitted, outcome=y),
        "given": stage,
    }


def instrumented(rng, n=1000, clusters=None, strength=0.5):
    """The arguments of `two_stage_least_squares`, with a slope of 2 and uneven, clustered noise."""
    z, v, e = rng.normal(size=(3, n))
    if clusters is not None:
        z, v, e = (np.array([z, v, e]) + rng.normal(size=(3, n))[:, clusters]) / 2**0.5
    Z, W = np.column_stack([z, rng.normal(size=n)]), np.column_stack([z**0, rng.normal(size=n)])
    x = strength * Z @ [2, 1] + W[:, 1] + v
    return x, W, Z, 1 + 2 * x - W[:, 1] + 0.7 * v + e * np.hypot(0.5, 0.5 * z)


def instrumental_errors(x, W, Z, y, clusters=None):
    """The estimate, and the textbook sandwich with Stata's factor for small samples."""
    X, every = np.column_stack([x, W]), np.hstack([W, Z])
    fitted = every @ np.linalg.lstsq(every, X)[0]
    b, (n, p) = np.linalg.lstsq(fitted, y)[0], X.shape
    steps = fitted * (y - X @ b)[:, None] @ np.linalg.inv(fitted.T @ fitted)
    clusters = np.arange(n) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    sums = np.array([np.bincount(clusters, own) for own in steps.T])
    count = sums.shape[1]
    return b, np.sqrt((sums**2).sum(axis=1) * count / (count - 1) * (n - 1) / (n - p))


def _level(outcome, offset=0.0):
    with pm.Model() as model:
        mean = pm.Flat("level") + pm.Data("offset", offset)
        pm.Normal("y", mean, 1, observed=pm.Data("outcome", outcome))
    return model


def _level_again(outcome):
    return _level(outcome)


def pairs(rng, correlation, n=500):
    """x ~ N(φ, 1) and y ~ N(φ + θ, 1), where θ is 0. Its variance is 2(1 − ρ)/n."""
    x, y = rng.multivariate_normal([3, 3], [[1, correlation], [correlation, 1]], n).T
    first = as_fit({"level": rng.normal(x.mean(), n**-0.5, 2000)})
    held = mean_of(first, "level")
    return {
        "idata": as_fit({"level": rng.normal(y.mean() - held, n**-0.5, 2000)}),
        "model": swapped(_level, outcome=y, offset=held),
        "given": pmr.Stage(first, model=swapped(_level_again, outcome=x), data={"offset": "level"}),
    }


def _propensity(X, outcome):
    with pm.Model() as model:
        treated = pm.Data("outcome", outcome)
        p = pm.math.sigmoid(pm.Data("X", X) @ pm.Flat("b", shape=X.shape[1]))
        pm.Bernoulli("treated", p, observed=treated, shape=p.shape)
        pm.Deterministic("weight", treated / p + (1 - treated) / (1 - p))
    return model


def _weighted(X, outcome, w):
    with linear_model(X, outcome) as model:
        pm.Data("w", w)
        pm.Deterministic("mu", model["X"] @ model["b"])
    return pmr.weight(model, sampling="w")


def confounded(rng, n=1000):
    """Predictors, a treatment that they sway, and an outcome in which its effect is 1."""
    X = np.column_stack([np.ones(n), rng.normal(size=n)])
    treated = rng.binomial(1, scipy.special.expit(0.5 * X[:, 1]))
    return X, treated, treated + 2 * X[:, 1] + rng.normal(size=n)


def inverse_probability(X, treated, y, rng, draws=2000):
    """The effect is b[1], in a regression on the treatment with inverse-probability weights."""
    first = logit_draws(X, treated, rng, draws)
    signed = first.posterior["b"].values.reshape(draws, -1)[::4] @ X.T * (1 - 2 * treated)
    w, arms = 1 + np.exp(signed).mean(axis=0), np.column_stack([y**0, treated])
    model = swapped(_propensity, X=X, outcome=treated)
    return {
        "idata": linear_draws(arms, y, rng, draws, w / w.mean()),
        "model": swapped(_weighted, X=arms, outcome=y, w=w),
        "given": pmr.Stage(first, model=model, data={"w": "weight"}),
    }


def half_missing(rng, n=400, clusters=None):
    """A predictor, an outcome of mean 0, and which rows have it: more often those of low x."""
    x, noise = rng.normal(size=(2, n))
    noise = noise if clusters is None else (noise + rng.normal(size=n)[clusters]) / 2**0.5
    seen = rng.uniform(size=n) < scipy.special.expit(-x / 2)
    return np.column_stack([x**0, x]), x + noise, seen


def imputations(X, y, seen, rng, count=5, draws=1000, **options):
    """The adjusted mean of each of some proper imputations, by a regression on the rows."""
    imputer, found = linear_draws(X[seen], y[seen], rng, 2 * count).posterior, []
    for b, sigma in zip(imputer["b"].values[0], imputer["sigma"].values[0], strict=True):
        filled = np.where(seen, y, rng.normal(X @ b, sigma))
        model = swapped(linear_model, X=X[:, :1], outcome=filled)
        found.append(pmr.adjust(linear_draws(X[:, :1], filled, rng, draws), model=model, **options))
    return found


def _imputer(X, outcome, seen):
    with linear_model(X, outcome) as model:
        fitted = model["X"] @ model["b"]
        pm.Deterministic("filled", pm.math.where(pm.Data("seen", seen), model["outcome"], fitted))
    return pmr.weight(model, sampling="seen")


def imputer_as_stage(X, y, seen, rng, draws=2000):
    """The mean of the outcome, with each missing value at its fitted mean."""
    first = linear_draws(X[seen], y[seen], rng, draws)
    filled = np.where(seen, y, X @ mean_of(first))
    model = swapped(_imputer, X=X, outcome=y * seen, seen=seen * 1.0)
    return {
        "idata": linear_draws(X[:, :1], filled, rng, draws),
        "model": swapped(linear_model, X=X[:, :1], outcome=filled),
        "given": pmr.Stage(first, model=model, data={"outcome": "filled"}),
    }


def tilted_heights(X, Z, y, points):
    """The log tilted likelihood of some coefficients (rows), by Newton's method on all at once."""
    g, t = Z * (y - points @ X.T)[..., None], np.zeros((len(points), Z.shape[1], 1))
    for _ in range(7):
        weighted = g * scipy.special.softmax(g @ t, axis=1)
        t -= np.linalg.solve(weighted.mT @ g, weighted.sum(axis=1)[..., None])
    return scipy.special.log_softmax(g @ t, axis=1).sum(axis=(1, 2))


def tilted_draws(X, Z, y, rng, draws=1000):
    """Draws for `instrumental_model`."""
    fitted = Z @ np.linalg.lstsq(Z, X)[0]
    start = np.linalg.lstsq(fitted, y)[0]
    spread = np.linalg.inv(fitted.T @ fitted) * (y - X @ start).var()

    def logp(points):
        return tilted_heights(X, Z, y, points) - (points**2).sum(axis=1) / 200

    return as_fit({"b": independence_draws(logp, start, spread, rng, draws)})
