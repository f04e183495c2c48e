"""The data and models that the tests and studies of the generalised posteriors share."""

import numpy as np
import pymc as pm

import pymc_robust as pmr


def contaminated(seed, share=0.1, n=200):
    """A line with slope 2, whose first rows are gross outliers; and those rows' clean values."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    clean, bad = 1 + 2 * x + 0.5 * rng.normal(size=n), np.arange(n) < share * n
    return x, clean + bad * rng.uniform(10, 20, n), clean, bad


def line(x, y, unit=1.0):
    with pm.Model(coords={"row": np.arange(len(x))}) as model:
        a, b = pm.Normal("a", 0, 10 * unit), pm.Normal("b", 0, 10 * unit)
        sigma = pm.HalfNormal("sigma", 10 * unit)
        pm.Normal("y", a + b * x, sigma, observed=y * unit, dims="row")
    return model


def least_squares(x, y):
    """The slope and its standard error."""
    fitted, covariance = np.polyfit(x, y, 1, cov=True)
    return fitted[0], np.sqrt(covariance[0, 0])


def instrumented(seed, n=500):
    """An endogenous regressor with slope 2, three instruments, and heteroskedastic errors."""
    rng = np.random.default_rng(seed)
    z, v = rng.normal(size=(n, 3)), rng.normal(size=n)
    x = z @ [0.6, 0.5, 0.4] + v
    y = 1 + 2 * x + 0.7 * v + rng.normal(size=n) * np.sqrt(0.25 + 0.25 * z[:, 0] ** 2)
    return np.column_stack([x**0, x]), np.column_stack([x**0, z]), y


def orthogonal(y, b, X, Z):
    return Z * (y - X @ b)[:, None]


def instrumental_model(X, Z, y):
    with pm.Model() as model:
        b = pm.Normal("b", 0, 10, shape=2)
        X, Z, y = pm.Data("X", X), pm.Data("Z", Z), pm.Data("outcome", y)
        pmr.Moments("y", orthogonal, b, X, Z, observed=y)
    return model


def gmm(X, Z, y):
    """statsmodels' efficient estimate and its standard errors."""
    from statsmodels.sandbox.regression.gmm import LinearIVGMM

    fit = LinearIVGMM(y, X, Z).fit(maxiter=2, optim_args={"disp": 0})
    return fit.params, fit.bse
