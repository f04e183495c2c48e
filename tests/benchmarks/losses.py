"""How a quantile's adjusted width depends on η, and how far outliers move each loss's slope."""

from functools import cache, partial

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.methods import Case
from tests.benchmarks.study import Study, median, span
from tests.loss_models import QuantileRegression, bounded_model, outliers_pull


def widths(scenarios, rng):
    index, found = int(rng.integers(10**6)), []
    for scenario in scenarios:
        case = Case(scenario, index)
        slope = pmr.adjust(case.fit, **case.given).posterior["b"][..., 1]
        found.append(np.ptp(np.quantile(slope, [0.025, 0.975])))
    return [max(found) / min(found)] * 2


def pull(kind, rng):
    return [outliers_pull(model_of(kind), "Poisson" in kind, int(rng.integers(10**6)))] * 2


model_of = cache(bounded_model)
WIDTHS = {
    str(tau): partial(widths, [QuantileRegression(tau, eta) for eta in (0.5, 3, 15)])
    for tau in (0.5, 0.9)
}
KINDS = ("squared", "tukey", "density power, normal", "density power, Poisson")
PULLS = {kind[0].upper() + kind[1:]: partial(pull, kind) for kind in KINDS}
STUDIES = [
    Study("loss-widths", "Quantile", WIDTHS, 40, {"Median": median, "Range": span}),
    Study("loss-outliers", "Loss", PULLS, 20, {"Median": median, "Range": span}),
]
