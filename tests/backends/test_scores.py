"""Terms, gradients and scores, against PyMC's own functions and against closed forms."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy
import statsmodels.api as sm

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from tests.exact import as_fit, metropolis_fit, multilevel_draws, sd, standard_errors
from tests.families import FAMILIES
from tests.generated import assert_as_pymc, generated_model


def somewhere(objective):
    return objective.start + 0.1 * np.random.default_rng(0).normal(size=objective.size)


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_model_is_read_as_pymc_reads_it(seed):
    model = generated_model(seed)
    objective = PyMCObjective(model)
    assert_as_pymc(objective, model, somewhere(objective))


@pytest.mark.parametrize("name", FAMILIES)
def test_scores_equal_finite_differences(name):
    objective = PyMCObjective(FAMILIES[name]())
    theta, steps = somewhere(objective), 1e-6 * np.eye(objective.size)
    changes = [
        objective.terms(theta + step)[0] - objective.terms(theta - step)[0] for step in steps
    ]
    scores = objective.scores(theta)
    np.testing.assert_allclose(scores, np.transpose(changes) / 2e-6, atol=1e-6, equal_nan=False)
    weights = np.arange(len(scores)) % 3.0
    np.testing.assert_allclose(
        objective.gradient(theta, weights)[1], weights @ scores, atol=1e-9, equal_nan=False
    )
    priors = [objective.terms(theta + step)[1] - objective.terms(theta - step)[1] for step in steps]
    np.testing.assert_allclose(
        objective.prior_gradient(theta)[1], np.divide(priors, 2e-6), atol=1e-6, equal_nan=False
    )
    np.testing.assert_allclose(objective.unconstrain(objective.constrain(theta[None]))[0], theta)


def test_scores_that_do_not_add_up_to_the_gradient_are_refused():
    """This derivative is not linear in its cotangent, so differentiating it again goes wrong."""

    class Twice(pytensor.graph.Op):
        def make_node(self, x):
            return pytensor.graph.Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = 2 * inputs[0]

        def pullback(self, inputs, outputs, cotangents):
            return [2 * cotangents[0] ** 3]

    with pm.Model() as model:
        mean = Twice()(pm.Normal("b") * np.ones(50))
        pm.Normal("y", mean, observed=np.arange(50) / 10)
    fit = as_fit({"b": np.random.default_rng(0).normal(1.22, 0.07, 400)})
    with pytest.raises(pmr.Refusal, match="scores of `b` do not add up to the gradient"):
        pmr.adjust(fit, model=model)


def test_stacked_arms_are_a_regression_on_the_arm():
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(30), 10)
    arm = cluster % 2
    y = arm + rng.normal(size=30)[cluster] + rng.normal(size=300)
    with pm.Model() as model:
        a, d = pm.Flat("a"), pm.Flat("d")
        pm.Normal("y", pt.stack([a, a + d])[arm], 1, observed=y)
    fit, design = metropolis_fit(model, draws=400), pmr.Clustered(cluster)
    result = pmr.sandwich(fit, model=model, design=design, at="mle", jackknife=False)
    options = {"groups": cluster, "use_correction": False}
    ols = sm.OLS(y, sm.add_constant(arm)).fit(cov_type="cluster", cov_kwds=options)
    np.testing.assert_allclose(standard_errors(result), ols.bse, rtol=1e-4)


def test_a_treatment_in_the_prior_mean_of_class_effects_is_corrected():
    rng, classes = np.random.default_rng(0), np.repeat(np.arange(120), 10)
    school = np.arange(120) // 4
    treated = school % 2
    y = (0.7 * rng.normal(size=30)[school] + 0.3 * rng.normal(size=120))[classes]
    y = y + rng.normal(size=1200)
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        u = pm.Normal("u", a + b * treated, pm.HalfNormal("tau", 3))
        pm.Normal("y", u[classes], pm.HalfNormal("sigma", 3), observed=y)
    X = sm.add_constant(treated)
    given = multilevel_draws(X[classes], y, classes, rng).posterior
    draws = {name: x.values.reshape(-1, *x.shape[2:]) for name, x in given.items()}
    draws |= {"a": draws["b"][:, 0], "b": draws["b"][:, 1], "u": draws["u"] + draws["b"] @ X.T}
    result = pmr.sandwich(as_fit(draws), model=model, design=pmr.Clustered(school[classes]))
    by_school = sm.OLS(y.reshape(30, -1).mean(axis=1), X[::4]).fit()
    np.testing.assert_allclose(standard_errors(result)[:2], by_school.HC3_se, rtol=0.08)
    assert not result.attrs["kept"]


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_sparse_design_matrix_gives_what_a_dense_one_does(layout):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * (rng.random((200, 3)) < 0.5)
    y = X.sum(axis=1) + (1 + np.abs(X[:, 0])) * rng.normal(size=200)
    sparse = pytensor.sparse.as_sparse_variable(scipy.sparse.csr_matrix(X).asformat(layout))

    def model(product):
        with pm.Model() as model:
            pm.Normal("y", product(pm.Normal("b", shape=3)), pm.HalfNormal("s"), observed=y)
        return model

    models = (
        model(lambda b: X @ b),
        model(lambda b: pytensor.sparse.structured_dot(sparse, b[:, None])[:, 0]),
    )
    fit = metropolis_fit(models[0], draws=400)
    np.testing.assert_allclose(
        *(sd(pmr.adjust(fit, model=m), "b") for m in models), equal_nan=False
    )
    quiet = {"random_seed": 0, "progressbar": False}
    draws = [pmr.sample_bootstrap(20, model=m, **quiet).posterior["b"] for m in models]
    np.testing.assert_allclose(*draws, atol=1e-3, equal_nan=False)


@pytest.mark.parametrize("name", ["negative_binomial", "ordinal", "lkj", "mixture", "named_dims"])
def test_single_precision_is_computed_in_double(name):
    double = PyMCObjective(FAMILIES[name]())
    with pytensor.config.change_flags(floatX="float32"):
        single, theta = PyMCObjective(FAMILIES[name]()), somewhere(double)
        scores, steps = single.scores(theta), 1e-6 * np.eye(single.size)
        changes = [single.terms(theta + step)[0] - single.terms(theta - step)[0] for step in steps]
    np.testing.assert_allclose(scores, double.scores(theta), atol=1e-4, equal_nan=False)
    np.testing.assert_allclose(scores, np.transpose(changes) / 2e-6, atol=1e-5, equal_nan=False)
