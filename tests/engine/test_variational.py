import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm

import pymc_robust as pmr
from tests.exact import as_fit, linear_fit, multilevel_draws, multilevel_model, sd

RNG = np.random.default_rng(0)
X = RNG.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 300)
Y = X @ [1, -0.5] + (0.5 + abs(X[:, 0])) * RNG.normal(size=300)
MODEL, EXACT = linear_fit(X, Y)


def mean_field(shift=0.0):
    """The optimum of a normal family with no correlations: variances of 1 / D[j, j]."""
    sigma = EXACT.posterior["sigma"].values.ravel()
    best, spread = np.linalg.lstsq(X, Y)[0], sigma.mean() / np.linalg.norm(X, axis=0)
    b = np.random.default_rng(1).normal(best + shift * sd(EXACT, "b"), spread, (len(sigma), 2))
    return as_fit({"b": b, "sigma": sigma}, chains=1)


@pytest.fixture(scope="module")
def expected():
    return pmr.adjust(EXACT, model=MODEL)


@pytest.mark.slow
def test_real_advi_matches_the_adjusted_posterior(expected):
    with MODEL:
        fit = pm.fit(20_000, random_seed=1, progressbar=False).sample(1000, random_seed=1)
        robust = pmr.adjust(fit, variational=True)
    assert (sd(fit, "b") < 0.6 * sd(EXACT, "b")).all()
    np.testing.assert_allclose(sd(robust, "b"), sm.OLS(Y, X).fit().HC3_se, rtol=0.07)
    np.testing.assert_allclose(sd(robust, "b"), sd(expected, "b"), rtol=0.05, equal_nan=False)


def test_correlations_are_repaired_and_the_matrix_does_it(expected):
    fit = mean_field()
    robust = pmr.adjust(fit, model=MODEL, variational=True)
    got, wanted = (np.cov(d.posterior["b"].values.reshape(-1, 2).T) for d in (robust, expected))
    np.testing.assert_allclose(got, wanted, rtol=0.06, equal_nan=False)
    before = np.dstack([fit.posterior["b"], np.log(fit.posterior["sigma"])])[0]
    matrix = robust["adjustment"]["matrix"].values
    np.testing.assert_allclose(
        matrix @ np.cov(before.T) @ matrix.T, robust["adjustment"]["covariance"], equal_nan=False
    )


def test_diagnose_judges_the_variational_widths():
    result = pmr.diagnose(mean_field(), model=MODEL, variational=True)
    np.testing.assert_allclose(result.summary["sd"][:2], sd(mean_field(), "b"))
    assert result.summary["flagged"][:2].all()


def test_the_optimisers_small_error_is_removed_and_a_large_one_refused(expected):
    robust = pmr.adjust(mean_field(shift=1), model=MODEL, variational=True)
    gap = robust.posterior["b"].mean(["chain", "draw"]) - expected.posterior["b"].mean(
        ["chain", "draw"]
    )
    assert (abs(gap) < 0.1 * sd(EXACT, "b")).all()
    with pytest.raises(pmr.Refusal, match=r"(?=.*has not converged).*`b\[0\]`"):
        pmr.adjust(mean_field(shift=6), model=MODEL, variational=True)


def test_variational_draws_must_be_declared():
    with pytest.raises(pmr.Refusal, match="variational=True"):
        pmr.adjust(mean_field(), model=MODEL)


def test_group_effects():
    rng = np.random.default_rng(0)
    group = np.arange(300) % 20
    columns, y = np.column_stack([X[:, 0] ** 0, X[:, 0]]), Y + 2 * rng.normal(size=20)[group]
    model, fit = multilevel_model(columns, y, group), multilevel_draws(columns, y, group, rng)
    apart = {}
    for name, draws in fit.posterior.items():
        values = rng.permuted(draws.values.reshape(2000, *draws.shape[2:]), axis=0)
        apart[name] = (values + values.mean(axis=0)) / 2
    design = pmr.Clustered(group)
    robust = pmr.adjust(as_fit(apart), model=model, design=design, variational=True)
    np.testing.assert_allclose(
        sd(robust, "b"),
        sd(pmr.adjust(fit, model=model, design=design), "b"),
        rtol=0.15,
        equal_nan=False,
    )


def test_adjusting_twice_needs_the_flag_once():
    once = pmr.adjust(mean_field(), model=MODEL, variational=True)
    np.testing.assert_allclose(
        pmr.adjust(once, model=MODEL).posterior["b"], once.posterior["b"], equal_nan=False
    )
