"""Baraud and Birgé's posterior."""

import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from tests.exact import sd

QUIET = {"random_seed": 0, "progressbar": False}
LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def on_a_grid(grid, terms, prior):
    """Quantiles of the definition itself, with the supremum over the same grid."""
    with np.errstate(invalid="ignore"):
        table = [np.nan_to_num(np.tanh((terms - own) / 4)).sum(axis=1).max() for own in terms]
    return np.interp(LEVELS, scipy.special.softmax(prior - 4 * np.array(table)).cumsum(), grid)


def test_a_uniform_with_two_rows_far_outside():
    y = np.r_[np.arange(1, 199) / 198, 100, 100]
    with pm.Model():
        pm.Uniform("y", 0, pm.LogNormal("top", 0, 2), observed=y)
        fit = pmr.sample_rho(4000, **QUIET)
    assert fit["status"]["top"] == "uncorrected: assumes that the model is right"
    drawn = fit.posterior["top"]
    grid = np.linspace(0.97, 1.06, 901)[:, None]
    wanted = on_a_grid(grid[:, 0], np.where(y <= grid, -np.log(grid), -np.inf), -np.log(grid[:, 0]))
    np.testing.assert_allclose(drawn.quantile(LEVELS), wanted, atol=0.0015)
    assert drawn.median() == pytest.approx(1.004, abs=0.001)


def test_clean_data_give_the_ordinary_posterior_under_a_vague_prior():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, 300)
    X, y = np.column_stack([x**0, x]), 500 + 2 * x + 0.1 * rng.normal(size=300)
    with pm.Model():
        pm.Normal(
            "y", X @ pm.Normal("b", 0, 1000, shape=2), pm.HalfNormal("sigma", 100), observed=y
        )
        fit = pmr.sample_rho(3000, **QUIET)
    best, [squares] = np.linalg.lstsq(X, y)[:2]
    errors = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 296)
    np.testing.assert_allclose(sd(fit, "b"), errors, rtol=0.05)
    assert (np.abs(fit.posterior["b"].mean(["chain", "draw"]) - best) < 0.15 * errors).all()
    assert sd(fit, "sigma") == pytest.approx(np.sqrt(squares / 296 / 592), rel=0.05)


def test_outliers_give_what_the_definition_gives():
    y = np.random.default_rng(0).normal(size=100) + 10 * (np.arange(100) < 10)
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 10), observed=y)
        drawn = pmr.sample_rho(2000, **QUIET).posterior["mu"]
    grid = np.linspace(-3, 4, 1401)
    wanted = on_a_grid(grid, -((y - grid[:, None]) ** 2) / 2, -(grid**2) / 200)
    np.testing.assert_allclose(drawn.quantile(LEVELS), wanted, atol=0.02)


def test_bad_input_is_named():
    y = np.arange(20.0)
    for build, message in [
        (lambda: pm.Normal("y", pm.Flat("mu"), observed=y), "`mu` has an improper prior"),
        (lambda: pm.Normal("y", pm.Normal("b", shape=6).sum(), observed=y), "6 parameters.*most 5"),
        (
            lambda: pmr.Gibbs("y", lambda v, m: abs(v - m), pm.Normal("m"), eta=1, observed=y),
            "a loss",
        ),
    ]:
        with pm.Model():
            build()
            with pytest.raises(pmr.Refusal, match=message):
                pmr.sample_rho(**QUIET)
