"""The sandwich needs only terms, gradients, scores and a layout. It does not need PyMC."""

import subprocess
import sys

import numpy as np

from pymc_robust.designs import Block, Rows
from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Parameter

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(200), RNG.normal(size=200)])
Y = X[:, 1] + X[:, 1] * RNG.normal(size=200)
SPREAD = np.linalg.inv(X.T @ X + np.eye(2))
DRAWS = RNG.multivariate_normal(SPREAD @ X.T @ Y, SPREAD, (2, 500))


class Regression(Objective):
    parameters = [Parameter("b", (2,), (None,), "b", (2,), slice(0, 2))]
    rows = Rows((Block("y", (200,), (None,), np.arange(200)),), np.ones(200), np.ones(200))

    def terms(self, theta):
        return -((Y - X @ theta) ** 2) / 2, -theta @ theta / 2

    def scores(self, theta, directions):
        return (Y - X @ theta)[:, None] * X @ directions

    def prior_gradient(self, theta, weights=None):
        return -(theta**2) / 2, -theta * (1 if weights is None else weights)

    def prior_scores(self, theta, directions):
        return -theta[:, None] * directions


def adjusted(model):
    import xarray as xr

    import pymc_robust as pmr

    posterior = xr.Dataset({"b": (("chain", "draw", "b_dim_0"), DRAWS)})
    fit, design = (
        xr.DataTree.from_dict({"posterior": posterior}),
        pmr.Clustered(np.arange(200) // 8),
    )
    assert pmr.diagnose(fit, model=model, design=design).summary["ratio"]["b[1]"] > 1.3
    return pmr.adjust(fit, model=model, design=design).posterior["b"]


def test_a_numpy_objective_is_adjusted_as_its_pymc_model_is():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("b", shape=2), 1, observed=Y)
    found = adjusted(Regression())
    np.testing.assert_allclose(found, adjusted(model), rtol=0, atol=1e-9, equal_nan=False)
    # The jackknife over 25 clusters, to which Student's tails add about 4%.
    rests = [np.arange(200) // 8 != g for g in range(25)]
    left_out = [np.linalg.solve(X[r].T @ X[r] + np.eye(2), X[r].T @ Y[r]) for r in rests]
    np.testing.assert_allclose(found.std(["chain", "draw"]), 5 * np.std(left_out, axis=0), 0.15)


def test_it_never_imports_pymc():
    script = f"""
import runpy, sys
names = runpy.run_path({__file__!r})
names["adjusted"](names["Regression"]())
assert not {{"pymc", "pytensor"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
