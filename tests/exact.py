"""Posterior draws without a compiled sampler, for tests whose subject is not the sampler."""

import numpy as np
import pymc as pm
import scipy
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine import NoStretch, pipeline
from pymc_robust.numerics.derivatives import local_curvature

DRAWS = 2000
SLOPE_PRIOR = (0.5, 0.15)


def as_fit(draws, model=None, chains=2):
    """A fit from `{name: draws}`, with the model's dims and coords if it is given."""
    variables = {}
    for name, values in draws.items():
        named = model.named_vars_to_dims.get(name) if model else None
        dims = named or [f"{name}_dim_{axis}" for axis in range(values.ndim - 1)]
        variables[name] = (("chain", "draw", *dims), values.reshape(chains, -1, *values.shape[1:]))
    posterior = xr.Dataset(variables)
    known = {} if model is None else model.coords
    coords = {dim: list(known.get(dim) or range(size)) for dim, size in posterior.sizes.items()}
    return xr.DataTree.from_dict({"posterior": posterior.assign_coords(coords)})


def linear_model(X, y):
    """A normal regression with flat priors on `b` and log `sigma`, on data that can be swapped."""
    with pm.Model() as model:
        b = pm.Flat("b", shape=X.shape[1])
        sigma = pm.LogNormal("sigma", 0, 1000, initval=1)
        mean = pm.Data("X", X) @ b
        pm.Normal("y", mean, sigma, observed=pm.Data("outcome", y), shape=mean.shape)
    return model


def linear_draws(X, y, rng, draws=DRAWS, weights=None):
    """Exact draws for `linear_model`, with each row's log-likelihood times its weight."""
    weights = np.ones(len(y)) if weights is None else np.broadcast_to(weights, len(y))
    precision = X.T @ (weights[:, None] * X)
    best = np.linalg.solve(precision, X.T @ (weights * y))
    dof = weights.sum() - X.shape[1]
    sigma = np.sqrt(weights @ (y - X @ best) ** 2 / rng.chisquare(dof, draws))
    noise = rng.normal(size=(draws, len(best))) @ np.linalg.cholesky(np.linalg.inv(precision)).T
    return as_fit({"b": best + sigma[:, None] * noise, "sigma": sigma})


def linear_fit(X, y, seed=0, draws=DRAWS):
    """The model and its exact draws."""
    return linear_model(X, y), linear_draws(X, y, np.random.default_rng(seed), draws)


def metropolis_fit(model, seed=0, draws=DRAWS, likelihood=None, thin=2, deterministics=True):
    """Draws for any small model, by independence Metropolis from an adapted Student-t."""
    objective, rng = PyMCObjective(model, likelihood, curved=True), np.random.default_rng(seed)

    def gradient(theta):
        return objective.gradient(theta)[1] + objective.prior_gradient(theta)[1]

    with np.errstate(all="ignore"):
        center = scipy.optimize.minimize(
            lambda theta: -objective.logp(theta),
            objective.start,
            jac=lambda theta: -gradient(theta),
        ).x
    spread = np.linalg.inv(local_curvature(lambda z: gradient(center + z), len(center), 1e-5))
    for count in (draws // 2, draws * thin):
        proposal = scipy.stats.multivariate_t(center, 1.1 * spread, df=7, seed=rng)
        points = proposal.rvs(count).reshape(count, -1)
        ratios = np.nan_to_num([objective.logp(x) for x in points], nan=-np.inf) - proposal.logpdf(
            points
        )
        chain, here = [], np.argsort(ratios)[-count // 4]
        for there, slack in enumerate(rng.exponential(size=count)):
            here = there if ratios[there] + slack > ratios[here] else here
            chain.append(here)
        theta = points[chain]
        center, spread = theta.mean(axis=0), np.atleast_2d(np.cov(theta.T))
    imputed = [rv.name for rv in objective.graph.imputed]
    kept = [] if imputed or not deterministics else model.deterministics
    names = [v.name for v in (*objective.graph.free, *kept)]
    return as_fit(objective.constrain(theta[::thin], names), model)


def sd(fit, name):
    """A variable's posterior sd."""
    return fit.posterior[name].std(["chain", "draw"], ddof=1).values


def as_if_curved(monkeypatch):
    """Take the units' influence from covariances over the draws, as a ridge would make it."""

    def refuse(*_, **__):
        raise NoStretch("The posterior is taken to be curved.")

    monkeypatch.setattr(pipeline, "estimate", refuse)


def standard_errors(sandwich):
    """The roots of a sandwich covariance's diagonal."""
    return np.sqrt(np.diag(sandwich["covariance"]))


def poisson_model(X, y):
    """A Poisson regression with a vague prior, on data that can be swapped."""
    with pm.Model() as model:
        rate = pm.math.exp(pm.Data("X", X) @ pm.Normal("b", 0, 100, shape=X.shape[1]))
        pm.Poisson("y", rate, observed=pm.Data("outcome", y), shape=rate.shape)
    return model


def poisson_draws(X, y, rng, draws=DRAWS, weights=1.0):
    """Draws for `poisson_model`, by independence Metropolis from the normal approximation."""
    best = np.linalg.lstsq(X, np.log(y + 0.5))[0]
    for _ in range(25):
        rate = np.exp(X @ best)
        precision = X.T @ ((weights * rate)[:, None] * X)
        best = best + np.linalg.solve(precision, X.T @ (weights * (y - rate)))
    z = rng.normal(size=(draws, len(best)))
    b = best + z @ np.linalg.cholesky(np.linalg.inv(precision)).T
    logp = np.array([(weights * (y * (X @ point) - np.exp(X @ point))).sum() for point in b])
    ratios, chain = logp + (z**2).sum(axis=1) / 2, [0]
    for there, slack in enumerate(rng.exponential(size=draws)):
        chain.append(there if ratios[there] + slack > ratios[chain[-1]] else chain[-1])
    return as_fit({"b": b[chain[1:]]})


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


def logit_model(X, y):
    """A logistic regression with a flat prior, on data that can be swapped."""
    with pm.Model() as model:
        score = pm.Data("X", X) @ pm.Flat("b", shape=X.shape[1])
        pm.Bernoulli("y", logit_p=score, observed=pm.Data("outcome", y), shape=score.shape)
    return model


def logit_draws(X, y, rng, draws=DRAWS, weights=1.0):
    """Draws for `logit_model`."""

    def logp(b):
        return -weights * np.logaddexp(0, (1 - 2 * y) * (b @ X.T)).sum(axis=1)

    spread = np.linalg.inv(weights * X.T @ X / 5)
    start = np.linalg.lstsq(X, 4 * y - 2)[0]
    return as_fit({"b": independence_draws(logp, start, spread, rng, draws)})


def informed_model(X, y):
    """A line with a noise sd of 1 and an informative prior on its slope."""
    with pm.Model() as model:
        mean = pm.Data("X", X) @ pm.Normal("b", [0, SLOPE_PRIOR[0]], [10, SLOPE_PRIOR[1]])
        pm.Normal("y", mean, 1, observed=pm.Data("outcome", y), shape=mean.shape)
    return model


def informed_draws(X, y, rng, draws=DRAWS, weights=1.0):
    """Exact draws for `informed_model`."""
    prior = np.diag([10.0**-2, SLOPE_PRIOR[1] ** -2])
    spread = np.linalg.inv(weights * X.T @ X + prior)
    mean = spread @ (weights * X.T @ y + prior @ [0, SLOPE_PRIOR[0]])
    return as_fit({"b": rng.multivariate_normal(mean, spread, draws)})


def multilevel_model(X, y, group, centred=True):
    """A regression with a normal intercept for each group, on data that can be swapped."""
    with pm.Model() as model:
        b = pm.Flat("b", shape=X.shape[1])
        tau, sigma = pm.HalfNormal("tau", 3), pm.HalfNormal("sigma", 3)
        if centred:
            u = pm.Normal("u", 0, tau, shape=len(set(group)))
        else:
            u = pm.Deterministic("u", tau * pm.Normal("z", shape=len(set(group))))
        mean = pm.Data("X", X) @ b + u[pm.Data("group", group)]
        pm.Normal("y", mean, sigma, observed=pm.Data("outcome", y), shape=mean.shape)
    return model


def multilevel_draws(X, y, group, rng, draws=DRAWS, centred=True, eta=1.0):
    """Exact draws for `multilevel_model`: the scales from a fine grid, then the rest given them.

    Tempering changes the degrees of freedom, and makes the noise's scale sigma / √eta.
    """
    sizes, both = np.bincount(group), np.column_stack([X, y])
    sums = np.column_stack([np.bincount(group, column) for column in both.T])
    outers = (sums[:, :, None] * sums[:, None, :]).reshape(len(sums), -1)

    def given(ratio):
        shrink = ratio[:, None] ** 2 / (1 + sizes * ratio[:, None] ** 2)
        gram = both.T @ both - (shrink @ outers).reshape(len(ratio), both.shape[1], -1)
        best = np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0]
        return shrink, gram[:, :-1, :-1], best, gram[:, -1, -1] - (best * gram[:, -1, :-1]).sum(1)

    # The grid is over log(tau / sigma). Rejection then adds the priors' normal parts.
    grid, dof = np.linspace(-9, 4, 1300), eta * len(y) - X.shape[1] - 2
    _, precision, _, squares = given(np.exp(grid))
    spread = np.log1p(sizes * np.exp(2 * grid)[:, None]).sum(1) + np.linalg.slogdet(precision)[1]
    chances = scipy.special.softmax(grid - spread / 2 - dof / 2 * np.log(squares))
    ratio = np.exp(rng.choice(grid, 4 * draws, p=chances) + rng.uniform(-0.005, 0.005, 4 * draws))
    sigma = np.sqrt(np.interp(np.log(ratio), grid, squares) / rng.chisquare(dof, 4 * draws))
    accepted = np.flatnonzero(rng.exponential(size=4 * draws) > sigma**2 * (eta + ratio**2) / 18)
    ratio, sigma = ratio[accepted[:draws]], sigma[accepted[:draws]]
    shrink, precision, best, _ = given(ratio)
    noise = np.linalg.cholesky(np.linalg.inv(precision)) @ rng.normal(size=(*best.shape, 1))
    b = best + sigma[:, None] * noise[..., 0]
    u = shrink * (sums[:, -1] - b @ sums[:, :-1].T)
    u += sigma[:, None] * np.sqrt(shrink) * rng.normal(size=u.shape)
    found = {"b": b, "tau": ratio * sigma, "sigma": sigma * eta**0.5, "u": u}
    return as_fit(found if centred else found | {"z": u / found["tau"][:, None]})
