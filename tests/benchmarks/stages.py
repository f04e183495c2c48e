"""The coverage of analyses in two stages, of imputations, and of moment conditions in clusters.

uv run python -m tests.benchmarks.stages [STUDY ...] [--samples N]
"""

import argparse
import warnings
from functools import cache, partial

import numpy as np
import scipy

import pymc_robust as pmr
from tests import two_stages as cases
from tests.contaminated import instrumental_model
from tests.situations import swapped

FORTY = np.arange(400) // 10
QUIET = {"cores": 1, "progressbar": False}


def held(robust, truth, name="b", entry=0):
    """Whether the plain 95% interval holds the truth, whether ours does, and their half-widths."""
    ends = [
        np.quantile(x.reshape(x.shape[0] * x.shape[1], -1)[:, entry], [0.025, 0.975])
        for x in (robust[group][name].values for group in ("unadjusted", "posterior"))
    ]
    return [*(low < truth < high for low, high in ends), *np.ptp(ends, axis=1) / 2]


def instruments(rng, clusters=None):
    data = cases.instrumented(rng, 1000, clusters)
    design = None if clusters is None else pmr.Clustered(clusters)
    robust = pmr.adjust(**cases.two_stage_least_squares(*data, rng, 1000), design=design, **QUIET)
    ratio = (
        robust["adjustment"]["covariance"][0, 0] ** 0.5
        / cases.instrumental_errors(*data, clusters)[1][0]
    )
    return [*held(robust, 2), ratio, abs(ratio - 1) < 0.05]


def pairs(rng, correlation):
    robust = pmr.adjust(**cases.pairs(rng, correlation), **QUIET)
    ratio = robust["posterior"]["level"].var() / (2 * (1 - correlation) / 500)
    return [*held(robust, 0, "level"), ratio]


def weights(rng):
    given = cases.inverse_probability(*cases.confounded(rng), rng, 1000)
    fixed = pmr.sandwich(given["idata"], model=given["model"])["covariance"][1, 1] ** 0.5
    return [*held(pmr.adjust(**given, **QUIET), 1, entry=1), 1.96 * fixed]


def pooled(rng, clusters=None):
    design = None if clusters is None else pmr.Clustered(clusters)
    fits = cases.imputations(*cases.half_missing(rng, 400, clusters), rng, design=design, **QUIET)
    return held(pmr.pool(fits, random_seed=rng), 0)


def imputer(rng):
    given = cases.imputer_as_stage(*cases.half_missing(rng, 400, FORTY), rng, 1000)
    return held(pmr.adjust(**given, design=pmr.Clustered(FORTY), **QUIET), 0)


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
    return held(pmr.adjust(fit, model=model, design=pmr.Clustered(FORTY), **QUIET), limit(direct))


STUDIES = {
    "instruments": instruments,
    "clustered-instruments": partial(instruments, clusters=np.arange(1000) // 10),
    **{f"pairs{own}": partial(pairs, correlation=own) for own in (-0.6, 0, 0.6)},
    "weights": weights,
    "pool": pooled,
    "clustered-pool": partial(pooled, clusters=FORTY),
    "imputer": imputer,
    "moments": moments,
    "wrong-moments": partial(moments, direct=0.3),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("The plain coverage and ours, their half-widths, and what else the study compares.")
    for name in options.studies:
        found, refused = [], []
        for index in range(options.samples):
            try:
                found.append(STUDIES[name](np.random.default_rng([options.seed, index])))
            except pmr.Refusal as refusal:
                refused.append(str(refusal))
        print(name, np.mean(found, 0).round(3), f"{len(refused)} refused", *refused[:1], flush=True)
