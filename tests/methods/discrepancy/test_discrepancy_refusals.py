import math

import numpy as np
import pymc as pm
import pytest

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from tests.exact import as_fit
from tests.families import FAMILIES
from tests.known_discrepancies import conjugate_fit, quick


def any_draws(model):
    objective = PyMCObjective(model)
    noise = np.random.default_rng(0).normal(0, 0.05, (400, objective.size))
    return as_fit(objective.constrain(objective.start + noise))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("von_mises", "`y` is a VonMises variable, which has no `logcdf`"),
        ("custom_logp", "`y` .* no `logcdf`"),
        ("simplex", "`y` is multivariate"),
        ("autoregression", "`y` is multivariate"),
        ("potential", "`y` is a Potential"),
        ("two_outcomes", "likelihood='y'"),
    ],
)
def test_a_variable_with_no_one_distribution_function_is_named(name, message):
    model = FAMILIES[name]()
    with pytest.raises(pmr.Refusal, match=message):
        quick(model, any_draws(model))


def test_one_of_two_variables_can_be_picked():
    model = FAMILIES["two_outcomes"]()
    result = quick(model, any_draws(model), likelihood="z")
    assert (result.attrs["variable"], result.attrs["discrete"]) == ("z", 1)


def test_a_gibbs_variable_is_named():
    with pm.Model() as model:
        pmr.Gibbs("y", lambda y, mu: abs(y - mu), pm.Normal("mu"), eta=1, observed=np.arange(50.0))
    with pytest.raises(pmr.Refusal, match="`y` is a Gibbs variable"):
        quick(model, any_draws(model))


def test_too_few_observations():
    with pytest.raises(pmr.Refusal, match="12 observations"):
        quick(*conjugate_fit("normal", np.arange(12.0), np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"divergence": "kl"}, TypeError, "function of the density ratio"),
        ({"divergence": lambda r: -math.log(r)}, TypeError, "must map an array"),
        ({"divergence": lambda r: r.sum()}, ValueError, "must map an array"),
        ({"divergence": lambda r: r**2}, ValueError, "not 0 at a density ratio of 1"),
        ({"divergence": np.log}, ValueError, "not convex"),
        ({"divergence": {"floor": lambda r: r - 1}}, ValueError, "already has `floor`"),
        ({"draws": 10}, ValueError, "100 or more"),
        ({"var_names": ["b"]}, ValueError, "likelihood="),
        ({"design": [1, 2]}, TypeError, "must be a design"),
    ],
)
def test_bad_options(fan, options, error, message):
    with pytest.raises(error, match=message):
        pmr.discrepancy(fan[1], model=fan[0], **options)
