import numpy as np
import pytest
from statsmodels.datasets import engel
from statsmodels.regression.quantile_regression import QuantReg

import pymc_robust as pmr
from tests.benchmarks.scenarios import Sample
from tests.exact import sd, standard_errors
from tests.loss_models import QuantileRegression, SpatialMedian, bounded_model, outliers_pull


def adjusted(scenario, sample):
    fit = scenario.fit(sample, np.random.default_rng(0), 2000)
    return pmr.adjust(fit, model=scenario.load(sample))


@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_widths_do_not_depend_on_the_learning_rate(tau):
    data = engel.load_pandas().data
    sample = Sample(data["income"].values, data["foodexp"].values)
    fits = [adjusted(QuantileRegression(tau, eta), sample) for eta in (0.03, 0.2, 0.9, None)]
    widths = [sd(fit, "b")[1] for fit in fits]
    assert max(widths) < 1.12 * min(widths)
    slope = QuantReg(sample.y, sample.X).fit(tau).params[1]
    assert fits[2].posterior["b"][..., 1].mean() == pytest.approx(slope, abs=0.3 * widths[2])


@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_quantile_regression_has_its_asymptotic_covariance(tau):
    scenario = QuantileRegression(tau, 15)
    sample = scenario.draw(np.random.default_rng(0), 4000)
    density = {0.5: 0.39894, 0.9: 0.17550}[tau] / (0.5 + 0.5 * sample.x)
    bread = np.linalg.inv(sample.X.T * density @ sample.X)
    wanted = np.sqrt(tau * (1 - tau) * np.diag(bread @ sample.X.T @ sample.X @ bread))
    np.testing.assert_allclose(sd(adjusted(scenario, sample), "b"), wanted, 0.2)


def test_the_spatial_median_of_a_normal_has_variance_four_over_pi():
    scenario, rng = SpatialMedian(10), np.random.default_rng(0)
    sample = Sample(*rng.normal(size=(2, 2000)))
    found = pmr.sandwich(scenario.fit(sample, rng, 600), model=scenario.load(sample))
    np.testing.assert_allclose(standard_errors(found), np.sqrt(4 / np.pi / 2000), 0.08)


@pytest.mark.parametrize("kind", ["tukey", "density power, normal"])
def test_gross_outliers_leave_the_slope(kind):
    assert outliers_pull(bounded_model(kind), False, 0) < 2
