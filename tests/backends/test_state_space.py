"""A state-space model from pymc-extras, whose Kalman filter gives the terms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy
import statsmodels.api as sm

import pymc_robust as pmr
from tests.exact import as_fit, independence_draws, sd

structural = pytest.importorskip("pymc_extras.statespace.models.structural")


def test_a_local_level_has_the_robust_errors_of_statsmodels():
    rng = np.random.default_rng(0)
    y = 0.5 * rng.standard_t(6, 400).cumsum() + rng.normal(size=400) * rng.choice(
        [0.3, 2], 400, p=[0.8, 0.2]
    )
    parts = structural.LevelTrend(order=1, innovations_order=1, name="level")
    space = (parts + structural.MeasurementError(name="noise")).build(verbose=False)
    with pm.Model(coords=space.coords) as model:
        pm.Deterministic("P0", 100 * pt.eye(1), dims=space.param_dims["P0"])
        pm.Deterministic("initial_level", pt.zeros(1), dims=space.param_dims["initial_level"])
        pm.LogNormal("sigma_noise", 0, 10)
        pm.LogNormal("sigma_level", 0, 10, dims=space.param_dims["sigma_level"])
        space.build_statespace_graph(pd.DataFrame({"data": y}, pd.date_range("2020", periods=400)))
    peer = sm.tsa.UnobservedComponents(y, "llevel", loglikelihood_burn=0)
    peer.initialize_known([0], [[100]])
    best = peer.fit(disp=False, cov_type="robust_approx")

    def logp(points):
        fits = np.array([peer.loglike(np.exp(2 * point)) for point in points])
        return fits + scipy.stats.norm.logpdf(points, 0, 10).sum(axis=1)

    drawn = np.exp(independence_draws(logp, np.log(best.params) / 2, np.eye(2) / 100, rng, 1000))
    fit = as_fit({"sigma_noise": drawn[:, 0], "sigma_level": drawn[:, 1:]}, model)
    robust = pmr.adjust(fit, model=model)
    found = [sd(robust, name).item() for name in ("sigma_noise", "sigma_level")]
    np.testing.assert_allclose(found, best.bse / (2 * np.sqrt(best.params)), rtol=0.15)
    assert found[0] > 1.3 * drawn[:, 0].std()
    with pytest.raises(pmr.Refusal, match="dynamics of its own"):
        pmr.sample_predictive(fit, model=model)
