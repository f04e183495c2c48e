"""`Moments` against efficient GMM, on an over-identified instrumental-variable model."""

from functools import cache

import numpy as np
import pymc as pm

from tests.benchmarks.methods import by_nuts
from tests.benchmarks.study import Study, share, span
from tests.contaminated import gmm, instrumental_model, instrumented

TRUTH = np.array([1, 2])


def beside_gmm(rng):
    X, Z, y = instrumented(seed := int(rng.integers(10**6)))
    pm.set_data({"X": X, "Z": Z, "outcome": y}, model())
    draws, (estimate, errors) = np.vstack(by_nuts(model(), seed).posterior["b"]), gmm(X, Z, y)
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    covers = (low < TRUTH) & (high > TRUTH), abs(estimate - TRUTH) < 1.96 * errors
    rows = np.transpose([draws.std(axis=0) / errors, *covers]).tolist()
    return dict(zip(["Intercept", "Slope"], rows, strict=True))


@cache
def model():
    return instrumental_model(*instrumented(0))


COLUMNS = {"sd over GMM's error": span, "Covers": share, "GMM covers": share}
STUDIES = [Study("moments", "", {"": beside_gmm}, 100, COLUMNS)]
