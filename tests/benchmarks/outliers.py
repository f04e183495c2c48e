"""`downweight_outliers` with 10% gross outliers, in two units."""

from functools import partial

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.study import Study, share, span
from tests.contaminated import contaminated, least_squares, line
from tests.exact import metropolis_fit


def with_outliers(unit, rng):
    x, y, clean, bad = contaminated(seed := int(rng.integers(10**6)))
    fit = metropolis_fit(pmr.downweight_outliers(line(x, y, unit)), seed, draws=400)
    b, (slope, error) = fit.posterior["b"].values / unit, least_squares(x, clean)
    weight = fit.posterior["y_weight"].values.mean(axis=(0, 1))
    gaps = abs(np.array([least_squares(x, y)[0], b.mean()]) - slope) / error
    return [*gaps, weight[bad].max() < weight[~bad].min()]


CASES = {"Metres": partial(with_outliers, 1), "Millimetres": partial(with_outliers, 1000)}
COLUMNS = {"Least squares": span, "Downweighted": span, "Outliers have the lowest weights": share}
STUDIES = [Study("outliers", "Outcome in", CASES, 15, COLUMNS)]
