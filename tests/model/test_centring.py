"""The likelihood's coordinates are a change of variables, with the right derivatives."""

import numpy as np
import pymc as pm
import pytest

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.model.centring import centred
from pymc_robust.model.fit import Fit

GROUP, X = np.arange(60) % 6, np.sin(np.arange(60.0))


def cholesky():
    root = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
    both = pm.Normal("z", shape=(6, 2)) @ root.T
    return both[GROUP, 0] + both[GROUP, 1] * X


FORMS = {
    "product": lambda: (pm.HalfNormal("tau") * pm.Normal("z", shape=6))[GROUP],
    "indexed first": lambda: pm.math.exp(pm.Normal("log_tau")) * pm.Normal("z", shape=6)[GROUP],
    "variance": lambda: (pm.HalfNormal("var") ** 0.5 * pm.ZeroSumNormal("z", shape=6))[GROUP],
    "columns": lambda: (
        (pm.HalfNormal("tau", shape=2) * pm.Normal("z", shape=(6, 2)))[GROUP] @ [1, 2]
    ),
    "cholesky": cholesky,
    "centred": lambda: pm.Normal("u", 0, pm.HalfNormal("tau"), shape=6)[GROUP],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_density_and_its_derivatives(form):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") + FORMS[form](), 0.5, observed=np.cos(GROUP) + X)
    base, rng = PyMCObjective(model), np.random.default_rng(0)
    fit = Fit.of_chains(base, rng.normal(0, 0.5, (1, 200, base.size)))
    new = centred(fit)
    if form == "centred":
        assert new is fit
        return
    objective, phi, steps = new.objective, new.theta[0], 1e-6 * np.eye(base.size)
    assert not np.allclose(new.theta, fit.theta)
    np.testing.assert_allclose(objective.outward(new.theta), fit.theta)

    def slopes(function):
        return np.array([function(phi + step) - function(phi - step) for step in steps]) / 2e-6

    jacobian = np.linalg.slogdet(slopes(objective.outward))[1]
    assert objective.logp(phi) == pytest.approx(base.logp(fit.theta[0]) + jacobian)
    close, identity = {"rtol": 1e-5, "atol": 1e-6}, np.eye(base.size)
    data = slopes(lambda at: objective.terms(at)[0]).T
    prior = slopes(lambda at: objective.prior_gradient(at)[0]).T
    np.testing.assert_allclose(objective.scores(phi, identity), data, **close)
    np.testing.assert_allclose(objective.prior_scores(phi, identity), prior, **close)
    weights, others = rng.uniform(size=len(data)), rng.uniform(size=len(prior))
    np.testing.assert_allclose(objective.gradient(phi, weights)[1], weights @ data, **close)
    np.testing.assert_allclose(objective.prior_gradient(phi, others)[1], others @ prior, **close)
    [value], [gradient] = objective.densities(weights[None])(phi[None])
    terms, log_prior = objective.terms(phi)
    assert value == pytest.approx(weights @ terms + log_prior)
    np.testing.assert_allclose(gradient, weights @ data + prior.sum(axis=0), **close)
