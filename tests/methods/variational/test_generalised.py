"""Generalised variational inference."""

import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from tests.exact import linear_fit, metropolis_fit, sd

RNG = np.random.default_rng(0)
Y = RNG.normal(2, 1, 20)


def closed_form(alpha, prior_sd):
    """The minimum of the objective for a normal mean, whose prior is N(0, prior_sd²)."""

    def objective(x):
        mean, variance, prior = x[0], np.exp(2 * x[1]), prior_sd**2
        mixed = alpha * prior + (1 - alpha) * variance
        if mixed <= 0:
            return np.inf
        shape = variance / prior - 1 if alpha == 1 else np.log(mixed / prior) / (1 - alpha)
        divergence = (mean**2 / mixed + (shape - np.log(variance / prior)) / alpha) / 2
        return (((Y - mean) ** 2).sum() + len(Y) * variance) / 2 + divergence

    mean, log_sd = scipy.optimize.minimize(objective, [1, -2], method="Nelder-Mead").x
    return mean, np.exp(log_sd)


@pytest.mark.parametrize("prior_sd", [0.4, 10])
@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_a_normal_mean_meets_the_closed_form(alpha, prior_sd):
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), observed=Y)
        drawn = pmr.sample_variational(20_000, alpha=alpha, random_seed=0).posterior["mu"]
    mean, spread = closed_form(alpha, prior_sd)
    assert drawn.mean() == pytest.approx(mean, abs=0.1 * spread)
    assert drawn.std() == pytest.approx(spread, rel=0.05)


def test_many_means_under_a_prior_that_conflicts_with_them():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 0.4, shape=30), observed=np.tile(Y[:, None], 30))
        fit = pmr.sample_variational(20_000, alpha=0.5, full_rank=False, random_seed=0)
    np.testing.assert_allclose(sd(fit, "mu"), closed_form(0.5, 0.4)[1], rtol=0.03)


@pytest.mark.parametrize("full_rank", [True, False])
def test_a_badly_scaled_regression_and_its_adjustment(full_rank):
    year = RNG.uniform(1990, 2020, 300)
    X = np.column_stack([year**0, year])
    y = 300 * (year - 2000) + 50 * (year - 2005) * RNG.normal(size=300)
    model, exact = linear_fit(X, y, draws=4000)
    fit = pmr.sample_variational(4000, full_rank=full_rank, model=model, random_seed=0)
    alone = exact.posterior["sigma"].mean().item() / np.linalg.norm(X, axis=0)
    np.testing.assert_allclose(sd(fit, "b"), sd(exact, "b") if full_rank else alone, rtol=0.06)
    assert (fit["status"]["b"] == "uncorrected: assumes that the model is right").all()
    robust = pmr.adjust(fit, model=model, variational=True)
    assert (robust["status"]["b"] == "corrected").all()
    np.testing.assert_allclose(sd(robust, "b"), sd(pmr.adjust(exact, model=model), "b"), rtol=0.06)


def test_a_kinked_loss():
    y = RNG.standard_cauchy(200)
    with pm.Model() as model:
        pmr.Gibbs("y", lambda v, m: abs(v - m), pm.Normal("median", 0, 10), eta=1, observed=y)
        fit = pmr.sample_variational(4000, random_seed=0)
    wanted = metropolis_fit(model)
    assert sd(fit, "median") == pytest.approx(sd(wanted, "median"), rel=0.1)
    assert fit.posterior["median"].mean() == pytest.approx(
        wanted.posterior["median"].mean().item(), abs=0.02
    )


def test_bad_input_is_named():
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), observed=Y)
        for alpha, message in [
            (0, "above 0"),
            (-1, "above 0"),
            (0.5, "`mu` has an improper prior"),
        ]:
            with pytest.raises(pmr.Refusal, match=message):
                pmr.sample_variational(alpha=alpha)
        pm.Flat("idle")
        with pytest.raises(pmr.Refusal, match="has not converged"):
            pmr.sample_variational()
        pm.Normal("many", shape=40)
        with pytest.raises(pmr.Refusal, match="42 parameters"):
            pmr.sample_variational()
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), observed=Y)
        with pytest.raises(pmr.Refusal, match="`alpha` of 2"):
            pmr.adjust(pmr.sample_variational(alpha=2), variational=True)
