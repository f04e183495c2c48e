import numpy as np
import pymc as pm
import pytest
import scipy
from statsmodels.robust import norms

import pymc_robust as pmr
from pymc_robust import losses
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective

Y = np.random.default_rng(0).standard_t(2, 41) * 2


def objective(loss, observed, shape=(), params=lambda theta: theta):
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=shape)
        pmr.Gibbs("y", loss, params(theta), eta=1, observed=observed)
    return PyMCObjective(model)


def values(found, *theta):
    return -found.terms(np.array(theta, float))[0]


def minimum(found):
    options = {"xatol": 1e-8, "fatol": 1e-12}
    return scipy.optimize.minimize(
        lambda x: values(found, *x).sum(), found.start + 0.1, method="Nelder-Mead", options=options
    ).x


@pytest.mark.parametrize(
    ("loss", "norm"),
    [
        (losses.squared, norms.LeastSquares()),
        (losses.huber(1.3), norms.HuberT(1.3)),
        (losses.tukey(3), norms.TukeyBiweight(3)),
    ],
)
def test_robust_losses_match_statsmodels(loss, norm):
    found = objective(loss, Y)
    np.testing.assert_allclose(values(found, 0.4), norm.rho(Y - 0.4), atol=1e-12)
    np.testing.assert_allclose(found.scores(np.array([0.4]))[:, 0], norm.psi(Y - 0.4), atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.absolute, np.median(Y)),
        (losses.quantile(0.8), np.quantile(Y, 0.8, method="inverted_cdf")),
        (losses.expectile(0.8), scipy.stats.expectile(Y, 0.8)),
    ],
)
def test_each_loss_finds_its_statistic(loss, expected):
    assert minimum(objective(loss, Y))[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1], [False, True]])
def test_classifiers_take_either_coding(labels):
    np.testing.assert_allclose(values(objective(losses.hinge, labels), 1.5), [2.5, 0])
    expected = -scipy.stats.bernoulli.logpmf([0, 1], scipy.special.expit(1.5))
    np.testing.assert_allclose(values(objective(losses.logistic, labels), 1.5), expected)


def test_spatial_quantile_balances_the_directions_to_the_points():
    points = np.vstack([np.random.default_rng(1).normal(size=(60, 2)), [0, 0]])
    found = objective(losses.spatial_quantile([0.4, -0.2]), points, 2)
    away = minimum(found) - points
    directions = away / np.linalg.norm(away, axis=1, keepdims=True)
    np.testing.assert_allclose(directions.mean(axis=0), [0.4, -0.2], atol=1e-5)
    assert np.isfinite(found.gradient(np.zeros(2))[1]).all()


FAMILIES = {
    "normal": (
        lambda t: pm.Normal.dist(1, pm.math.exp(t)),
        lambda t: scipy.stats.norm(1, np.exp(t)),
    ),
    "poisson": (
        lambda t: pm.Poisson.dist(pm.math.exp(t)),
        lambda t: scipy.stats.poisson(np.exp(t)),
    ),
    "bernoulli": (
        lambda t: pm.Bernoulli.dist(logit_p=t),
        lambda t: scipy.stats.bernoulli(scipy.special.expit(t)),
    ),
    "binomial": (
        lambda t: pm.Binomial.dist(900, logit_p=t),
        lambda t: scipy.stats.binom(900, scipy.special.expit(t)),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_density_power_matches_brute_force(family):
    build, frozen = FAMILIES[family]
    beta, y = 0.3, np.array([0, 1])
    found = objective(losses.density_power(beta), y, params=build)

    def expected(t):
        dist, step = frozen(t), np.exp(t) / 50 if family == "normal" else 1
        density = dist.pdf if family == "normal" else dist.pmf
        integral = step * (density(1 + step * np.arange(-1000, 9000)) ** (1 + beta)).sum()
        return (integral - 1) / (1 + beta) - (density(y) ** beta - 1) / beta

    for t in (-4.0, 0.3, 2.7, 2.8, 4.0, 8.0):
        np.testing.assert_allclose(values(found, t), expected(t), atol=1e-8)
        slope = (expected(t - 1e-4) - expected(t + 1e-4)) / 2e-4
        np.testing.assert_allclose(found.scores(np.array([t]))[:, 0], slope, 1e-5, 1e-6)


def test_density_power_tends_to_the_likelihood():
    found = objective(losses.density_power(1e-8), Y, params=pm.Normal.dist)
    np.testing.assert_allclose(values(found, 0.2), -scipy.stats.norm.logpdf(Y, 0.2), rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.quantile(0), "`tau` must lie strictly between 0 and 1"),
        (lambda: losses.quantile(np.nan), "`tau`"),
        (lambda: losses.quantile([0.1, 0.9]), "`tau` must be one number"),
        (lambda: losses.expectile(90), "`tau`"),
        (lambda: losses.huber(-1), "`delta`"),
        (lambda: losses.tukey(0), "`c`"),
        (lambda: losses.density_power(0), "`beta`"),
        (lambda: losses.spatial_quantile([1, 0]), "`u`"),
        (lambda: objective(losses.spatial_quantile([0.1, 0]), Y), r"shape \(rows, 2\)"),
        (lambda: objective(losses.hinge, [1, 2]), "labels must be 0 and 1"),
        (lambda: objective(losses.density_power(0.5), Y), "made with `.dist"),
        (lambda: objective(losses.density_power(0.5), Y, params=pm.Logistic.dist), "a Normal"),
        (
            lambda: objective(losses.density_power(0.5), [1, 2], params=FAMILIES["bernoulli"][0]),
            r"NaN.*\(rows 1\)",
        ),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
