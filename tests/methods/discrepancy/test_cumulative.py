import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.methods.discrepancy.cumulative import Cumulative
from tests.families import FAMILIES

CONTINUOUS = ["normal", "gamma", "beta", "student_t", "truncated", "mixture", "custom_dist"]
DISCRETE = ["logit", "binomial", "poisson", "negative_binomial", "zero_inflated", "hurdle_poisson"]


@pytest.mark.parametrize(
    "name", [*CONTINUOUS, "named_dims", *DISCRETE, "ordinal", "categorical", "missing_counts"]
)
def test_the_distribution_function_grows_by_the_density(name):
    objective = PyMCObjective(FAMILIES[name]())
    law = Cumulative(objective)
    theta = objective.start + np.random.default_rng(0).normal(0, 0.2, objective.size)
    cdf, data, discrete = law.cdf(theta), law.data, name not in [*CONTINUOUS, "named_dims"]
    assert law.is_discrete(theta) == discrete
    slope = cdf(data) - cdf(data - 1) if discrete else (cdf(data + 1e-6) - cdf(data - 1e-6)) / 2e-6
    np.testing.assert_allclose(
        slope, np.exp(objective.terms(theta)[0]), rtol=1e-4, atol=1e-8, equal_nan=False
    )


def test_a_table_with_missing_cells_keeps_each_cells_own_law():
    means = np.arange(12.0).reshape(4, 3)
    y = np.where(means % 5 == 1, np.nan, means + 0.3)
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", means + pm.Normal("mu"), observed=y)
    law, theta, present = Cumulative(PyMCObjective(model)), np.zeros(1), means[~np.isnan(y)]
    np.testing.assert_allclose(law.cdf(theta)(law.data), stats.norm.cdf(0.3))
    np.testing.assert_allclose(law.mean(theta), present)
    np.testing.assert_allclose(law.quantile(theta, np.full(9, stats.norm.cdf(1))), present + 1)
