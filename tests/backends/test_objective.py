import tracemalloc

import numpy as np
import pymc as pm
import pytest
import scipy
from pymc.model.transform.optimization import freeze_dims_and_data

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from tests.exact import linear_model
from tests.families import FAMILIES


def test_an_autoregression_has_one_term_a_step():
    objective = PyMCObjective(FAMILIES["autoregression"]())
    y, theta = objective.observed["y"], np.array([0.1, 0.5, -0.2, np.log(2)])
    expected = scipy.stats.norm.logpdf(y[2:], 0.1 + 0.5 * y[1:-1] - 0.2 * y[:-2], 2)
    np.testing.assert_allclose(objective.terms(theta)[0][2:], expected)


def test_the_graph_is_built_once_and_follows_set_data():
    rng = np.random.default_rng(0)
    model = linear_model(rng.normal(size=(10, 2)), rng.normal(size=10))
    before = PyMCObjective(model)
    before.scores(before.start)
    X, y = rng.normal(size=(25, 2)), rng.normal(size=25)
    pm.set_data({"X": X, "outcome": y}, model)
    after = PyMCObjective(model)
    assert after.graph is before.graph
    np.testing.assert_allclose(
        after.scores(np.zeros(3)), np.column_stack([X * y[:, None], y**2 - 1])
    )


def test_a_variable_added_later_is_seen():
    model = FAMILIES["normal"]()
    size = len(PyMCObjective(model).rows)
    with model:
        pm.Normal("more", model["b"][0], observed=np.zeros(7))
    assert len(PyMCObjective(model).rows) == size + 7


@pytest.mark.parametrize(
    "freeze", [freeze_dims_and_data, pm.model.transform.optimization.freeze_model]
)
def test_frozen_models_give_the_same_scores(freeze):
    model = FAMILIES["normal"]()
    frozen, theta = freeze(model), np.full(3, 0.2)
    order = [PyMCObjective(frozen).labels.index(label) for label in PyMCObjective(model).labels]
    expected = PyMCObjective(model).scores(theta)
    np.testing.assert_allclose(
        PyMCObjective(frozen).scores(theta)[:, order], expected, equal_nan=False
    )
    np.testing.assert_allclose(
        PyMCObjective(pmr.temper(frozen, 0.5)).scores(theta)[:, order],
        expected / 2,
        equal_nan=False,
    )


def test_memory_is_linear_in_the_rows():
    rows = 200_000
    objective = PyMCObjective(linear_model(np.ones((rows, 2)), np.ones(rows)))
    tracemalloc.start()
    objective.scores(objective.start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * rows * 8


def test_a_potential_must_be_declared():
    model = FAMILIES["normal"]()
    with model:
        pm.Potential("ridge", -(model["b"] ** 2))
    with pytest.raises(pmr.Refusal, match="`ridge` could be a prior or a likelihood"):
        PyMCObjective(model)
    assert len(PyMCObjective(model, "y").rows) == 60
    assert len(PyMCObjective(model, ["y", "ridge"]).rows) == 62
    with pytest.raises(pmr.Refusal, match="`likelihood` names `z`"):
        PyMCObjective(model, "z")


def test_a_summed_term_cannot_be_data():
    with pm.Model() as model:
        pm.Potential("fit", -((pm.Normal("mu") - np.arange(9)) ** 2).sum())
    with pytest.raises(pmr.Refusal, match=r"`fit` has a single, summed.*leave out the `\.sum"):
        PyMCObjective(model, "fit")


def test_a_discrete_parameter_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") + pm.Bernoulli("switch", 0.5), observed=np.zeros(9))
    with pytest.raises(pmr.Refusal, match="`switch` is discrete"):
        PyMCObjective(model)


@pytest.mark.filterwarnings("ignore")
def test_imputed_counts_that_another_term_uses_are_refused():
    with pm.Model() as model:
        x = pm.Poisson("x", pm.HalfNormal("rate"), observed=[1, np.nan, 3, 0, 2])
        pm.Normal("y", x, observed=np.zeros(5))
    with pytest.raises(pmr.Refusal, match="`x_unobserved` is discrete"):
        PyMCObjective(model)


def test_an_initval_that_is_set_later_is_used():
    model = FAMILIES["normal"]()
    assert PyMCObjective(model).start[2] == pytest.approx(np.log(3))
    model.set_initval(model["sigma"], 7.0)
    assert PyMCObjective(model).start[2] == pytest.approx(np.log(7))


def test_a_model_is_needed():
    with pytest.raises(TypeError, match="No model"):
        PyMCObjective()
