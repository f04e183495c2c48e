"""Grünwald and van Ommen's regression, on which Bayes fails, with its conjugate closed forms."""

import numpy as np
import pymc as pm
import scipy

from tests.exact import as_fit

SHAPE, SCALE = 1, 1 / 40
GRID = 0.5 ** np.arange(9)


def simulate(seed, wrong=True, n=100, p=50):
    """If `wrong`, half of the rows are easy: they are exactly 0, with no noise."""
    rng = np.random.default_rng(seed)
    X, noise = rng.standard_normal((n, p)), rng.standard_normal(n)
    easy = (rng.random(n) < 0.5) & wrong
    y = 0.1 * X[:, :4].sum(axis=1) + noise * np.sqrt(1 / 20)
    X[easy], y[easy] = 0, 0
    return np.column_stack([np.ones(n), X]), y


def ridge_model(X, y):
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", SHAPE, SCALE)
        b = pm.Normal("b", 0, variance**0.5, shape=X.shape[1])
        pm.Normal("y", pm.Data("X", X) @ b, variance**0.5, observed=pm.Data("outcome", y))
    return model


def conjugate(X, y, eta):
    """The mean of b, its covariance over the variance, and the variance's shape and scale."""
    spread = np.linalg.inv(np.eye(X.shape[1]) + eta * X.T @ X)
    mean = spread @ (eta * X.T @ y)
    return mean, spread, SHAPE + eta * len(y) / 2, SCALE + eta * (y @ y - y @ X @ mean) / 2


def ridge_draws(X, y, eta, rng, draws=2000):
    mean, spread, shape, scale = conjugate(X, y, eta)
    variance = scale / rng.gamma(shape, size=draws)
    noise = rng.normal(size=(draws, len(mean))) @ np.linalg.cholesky(spread).T
    return as_fit({"variance": variance, "b": mean + np.sqrt(variance)[:, None] * noise})


def criterion(X, y, eta, loss="expected", skip=0):
    """SafeBayes's cumulative loss. The plug-in variance is the exponential of its mean log."""
    total = 0.0
    for i in range(skip, len(y)):
        mean, spread, shape, scale = conjugate(X[:i], y[:i], eta)
        log_variance, square = (
            np.log(scale) - scipy.special.digamma(shape),
            (y[i] - X[i] @ mean) ** 2,
        )
        if loss == "expected":
            misfit = square * shape / scale + X[i] @ spread @ X[i]
        else:
            misfit = square * np.exp(-log_variance)
        total += (np.log(2 * np.pi) + log_variance + misfit) / 2
    return total


def risk(X, y, eta, wrong=True):
    """The squared error of the posterior mean's predictions for new rows."""
    error = conjugate(X, y, eta)[0] - np.r_[0, [0.1] * 4, np.zeros(X.shape[1] - 5)]
    return error[0] ** 2 + (0.5 if wrong else 1) * (error[1:] @ error[1:] + 1 / 20)


def leave_one_out(X, y, eta):
    """Each row's exact log predictive density under the tempered posterior of the others."""
    scores = []
    for i in range(len(y)):
        mean, spread, shape, scale = conjugate(np.delete(X, i, 0), np.delete(y, i), eta)
        width = np.sqrt(scale / shape * (1 + X[i] @ spread @ X[i]))
        scores.append(scipy.stats.t.logpdf(y[i], 2 * shape, X[i] @ mean, width))
    return np.array(scores)
