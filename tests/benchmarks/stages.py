"""The coverage of analyses in two stages, of imputations, and of moment conditions in clusters."""

from functools import cache, partial

import numpy as np
import scipy

import pymc_robust as pmr
from tests import two_stages as cases
from tests.benchmarks.study import HELD, QUIET, Study, held_by
from tests.contaminated import instrumental_model
from tests.situations import swapped

FORTY = np.arange(400) // 10


def instruments(rng, clusters=None):
    data = cases.instrumented(rng, 1000, clusters)
    design = None if clusters is None else pmr.Clustered(clusters)
    robust = pmr.adjust(**cases.two_stage_least_squares(*data, rng, 1000), design=design, **QUIET)
    return held_by(robust, 2)


def pairs(rng, correlation):
    robust = pmr.adjust(**cases.pairs(rng, correlation), **QUIET)
    return held_by(robust, 0, "level")


def weights(rng):
    given = cases.inverse_probability(*cases.confounded(rng), rng, 1000)
    return held_by(pmr.adjust(**given, **QUIET), 1, entry=1)


def pooled(rng, clusters=None):
    design = None if clusters is None else pmr.Clustered(clusters)
    fits = cases.imputations(*cases.half_missing(rng, 400, clusters), rng, design=design, **QUIET)
    return held_by(pmr.pool(fits, random_seed=rng), 0)


def imputer(rng):
    given = cases.imputer_as_stage(*cases.half_missing(rng, 400, FORTY), rng, 1000)
    return held_by(pmr.adjust(**given, design=pmr.Clustered(FORTY), **QUIET), 0)


def moment_data(rng, n, direct):
    x, W, Z, y = cases.instrumented(rng, n, np.arange(n) // 10)
    y = y + W[:, 1] + direct * np.tanh(Z[:, 1])
    return np.column_stack([x, W[:, 0]]), np.hstack([W[:, :1], Z]), y


@cache
def limit(direct):
    if not direct:
        return 2
    data = moment_data(np.random.default_rng(99), 1_000_000, direct)
    best = scipy.optimize.minimize(lambda b: -cases.tilted_heights(*data, b[None])[0] / 1e6, [2, 1])
    return best.x[0]


def moments(rng, direct=0.0):
    """With a `direct` effect of one instrument, the target is the slope in a very large sample."""
    X, Z, y = moment_data(rng, 400, direct)
    model = swapped(instrumental_model, X=X, Z=Z, outcome=y)
    fit = cases.tilted_draws(X, Z, y, rng, 500)
    return held_by(
        pmr.adjust(fit, model=model, design=pmr.Clustered(FORTY), **QUIET), limit(direct)
    )


CASES = {
    "A mean under estimated weights": weights,
    "Two-stage least squares": instruments,
    "The same, in 100 clusters": partial(instruments, clusters=np.arange(1000) // 10),
    **{
        f"Two means of paired rows, correlated {r}": partial(pairs, correlation=r)
        for r in (-0.6, 0.6)
    },
    "`pool` of five imputations": pooled,
    "`pool`, where the imputer ignores 40 clusters": partial(pooled, clusters=FORTY),
    "That imputer as a stage": imputer,
    "`Moments` in 40 clusters": moments,
    "The same, with conditions that conflict": partial(moments, direct=0.3),
}
STUDIES = [Study("stages", "Analysis", CASES, 150, HELD)]
