import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective

Y = np.array([0, 2, 1, 4, 3, 1])


@pytest.mark.parametrize(
    ("dist", "observed", "expected"),
    [
        (lambda m: pm.Normal.dist(m, 2), Y, scipy.stats.norm.logpdf(Y, 1, 2)),
        (lambda m: pm.Poisson.dist(m), Y, scipy.stats.poisson.logpmf(Y, 1)),
        (
            lambda m: pm.MvNormal.dist([m, m], np.eye(2)),
            Y.reshape(3, 2),
            scipy.stats.multivariate_normal([1, 1]).logpdf(Y.reshape(3, 2)),
        ),
    ],
)
def test_the_log_density_is_multiplied(dist, observed, expected):
    with pm.Model() as model:
        pmr.Fractional("y", dist(pm.Normal("m")), eta=pm.Data("eta", 0.3), observed=observed)
    np.testing.assert_allclose(PyMCObjective(model).terms(np.ones(1))[0], 0.3 * expected)


def test_predictive_draws_come_from_the_base():
    with pm.Model() as model:
        pmr.Fractional("y", pm.Normal.dist(pm.Normal("m"), 2), eta=0.01, observed=np.zeros(5000))
    draws = PyMCObjective(model).simulate(np.ones(1), np.random.default_rng(0))["y"]
    assert scipy.stats.kstest(draws, scipy.stats.norm(1, 2).cdf).pvalue > 0.01


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["Fractional", "temper"])
@pytest.mark.parametrize("censored", [False, True])
def test_imputed_values_are_not_tempered(way, censored):
    observed = [1.0, np.nan, -1.0]
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma", default_transform=None)
        base = pm.Normal.dist(0, sigma)
        if way == "Fractional":
            base = pm.Censored.dist(base, -9, 9) if censored else base
            pmr.Fractional("y", base, eta=0.25, observed=observed)
        elif censored:
            pm.Censored("y", base, -9, 9, observed=observed)
        else:
            pm.Normal("y", 0, sigma, observed=observed)
    model = pmr.temper(model, 0.25) if way == "temper" else model
    logp = model.compile_logp(mode="FAST_COMPILE")({"sigma": 2.0, "y_unobserved": [3.0]})
    assert logp == pytest.approx(scipy.stats.norm.logpdf([1, -1, 3], 0, 2) @ [0.25, 0.25, 1])


def test_eta_cannot_be_a_parameter():
    with pm.Model(), pytest.raises(TypeError, match="not a random variable"):
        pmr.Fractional("y", pm.Normal.dist(), eta=pm.Beta("eta", 1, 1), observed=Y)
