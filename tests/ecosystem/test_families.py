"""Every family of ours and of Bambi's, and many generated models, against PyMC's own functions."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from bambi.defaults.families import BUILTIN_FAMILIES

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.model.objective import Objective
from tests.backends.test_scores import somewhere
from tests.families import FAMILIES
from tests.generated import assert_as_pymc, generated_model

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(5, 1, 40), "g": np.tile(list("abcde"), 8), "n": 9})
DATA = DATA.assign(real=RNG.normal(size=40), positive=RNG.gamma(2, size=40), unit=RNG.random(40))
DATA = DATA.assign(count=RNG.poisson(2, 40), other=RNG.poisson(3, 40), event=DATA.real > 0)
DATA["grade"] = pd.Categorical(RNG.integers(3, size=40), ordered=True)
DATA["zeros"], DATA["status"] = DATA.positive * DATA.event, np.where(DATA.event, "none", "right")
RESPONSES = {
    "real": ["asymmetriclaplace", "exgaussian", "gaussian", "laplace", "t", "vonmises"],
    "positive": ["exponential", "gamma", "lognormal", "wald", "weibull"],
    "zeros": ["hurdle_gamma", "hurdle_lognormal"],
    "unit": ["beta"],
    "event": ["bernoulli"],
    "grade": ["categorical", "cumulative", "sratio"],
    "p(count, n)": ["beta_binomial", "binomial", "zero_inflated_binomial"],
    "c(count, other, n)": ["dirichlet_multinomial", "multinomial"],
}
RESPONSE = {family: name for name, families in RESPONSES.items() for family in families}
FORMULAS = [(family, RESPONSE.get(family, "count")) for family in BUILTIN_FAMILIES]
FORMULAS += [
    ("weibull", "censored(positive, status)"),
    ("gaussian", "truncated(real, -4)"),
    ("gaussian", "weighted(real, positive)"),
    ("negativebinomial", "weighted(count, unit)"),
]


def assert_serves_refits(objective):
    """The check's inputs move with θ, and batches of points and of data equal one at a time."""
    rng, theta = np.random.default_rng(0), somewhere(objective)
    points, weights = np.array([theta, 0.99 * theta]), rng.gamma(4, 0.25, (2, len(objective.rows)))
    first, second = (objective.likelihood_inputs(point[None], 50) for point in points)
    assert set(first) == {rv.name for rv in objective.graph.data if rv in objective.graph.observed}
    assert all((first[name] != second[name]).any() for name in first)
    for found, one_by_one in zip(
        objective.densities(weights)(points),
        Objective.densities(objective, weights)(points),
        strict=True,
    ):
        np.testing.assert_allclose(found, one_by_one, rtol=1e-5, atol=1e-6)
    if terms := objective.simulated_terms(points, np.random.default_rng(1)):
        replica = objective.replicate(theta, np.random.default_rng(1))
        np.testing.assert_allclose(terms(theta)[0], replica.terms(theta)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(12, 80))
def test_a_generated_model(seed):
    model = generated_model(seed)
    objective = PyMCObjective(model)
    assert_as_pymc(objective, model, somewhere(objective))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family(name):
    model = FAMILIES[name]()
    objective = PyMCObjective(model)
    assert_serves_refits(objective)
    assert_as_pymc(objective, model, somewhere(objective))


@pytest.mark.parametrize(("family", "response"), FORMULAS)
def test_a_bambi_family(family, response):
    given = {"link": "log"} if family in ("gamma", "wald") else {}
    # Bambi scales its priors by a response that includes the infinite bound, which makes them NaN.
    given["auto_scale"] = "truncated" not in response
    model = bmb.Model(f"{response} ~ x + (1 | g)", DATA, family=family, **given)
    objective = PyMCObjective(model)
    assert_serves_refits(objective)
    # Bambi samples the intercept at the mean of x, and reports it at 0.
    change, where = np.eye(objective.size), {p.name: p.where for p in objective.parameters}
    if "Intercept" in where:
        corner = change[where["Intercept"], where["x"]]
        corner += DATA.x.mean() * np.eye(len(corner))
    point = np.linalg.solve(change, somewhere(objective))
    assert_as_pymc(objective, model.backend.model, point, change)
