"""The bootstrap and BayesBag against the loops that they replace, in processor time.

uv run python -m tests.benchmarks.refit_speed [bootstrap] [bagging] [--whole]

Times include reading and compiling the model, but not imports. Each loop is timed on its first fit
and a tenth of the others, unless `--whole` is given.
"""

import gc
import logging
import sys
import tracemalloc
from time import process_time

import arviz  # noqa: F401
import numpy as np
import nutpie  # noqa: F401
import pymc as pm
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

import pymc_robust as pmr
from tests.exact import sd

QUIET = {"cores": 1, "progressbar": False, "random_seed": 1}
RNG = np.random.default_rng(1)


def timed(function):
    start = process_time()
    return function(), process_time() - start


def loop(fit, count):
    first, timed_fits = timed(fit)[1], count - 1 if "--whole" in sys.argv else count // 10
    return first + (count - 1) * np.mean([timed(fit)[1] for _ in range(timed_fits)])


def report(name, own, other):
    print(f"{name}: {own:.1f} s, the loop {other:.0f} s, {other / own:.1f} times faster")


def bootstrap():
    data = sm.datasets.randhie.load_pandas()
    X, y = sm.add_constant(data.exog).to_numpy(), data.endog.to_numpy()
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(X @ pm.Normal("b", 0, 10, shape=X.shape[1])), observed=y)
    gc.collect()
    boot, own = timed(lambda: pmr.sample_bootstrap(1000, model=model, **QUIET))
    full = sm.GLM(y, X, sm.families.Poisson()).fit(cov_type="HC0")

    def fit():
        weights = RNG.exponential(size=len(y))
        sm.GLM(y, X, sm.families.Poisson(), var_weights=weights).fit(start_params=full.params)

    report("1000 bootstrap draws on randhie", own, loop(fit, 1000))
    with threadpool_limits(1):
        report("  with the loop on one BLAS thread", own, loop(fit, 1000))
    ratio = sd(boot, "b") / full.bse
    print(f"  sd over HC0: {ratio.min():.3f} to {ratio.max():.3f}")
    for draws in (100, 1000):
        tracemalloc.start()
        pmr.sample_bootstrap(draws, model=model, **QUIET)
        print(f"  peak memory for {draws} draws: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


def bagging(n=500):
    X = np.column_stack([np.ones(n), RNG.normal(size=(n, 2))])
    y = X.sum(axis=1) + np.abs(X[:, 1]) * RNG.normal(size=n)
    with pm.Model() as model:
        mean = pm.Data("X", X) @ pm.Normal("b", 0, 10, shape=3)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=pm.Data("outcome", y))
    own = timed(lambda: pmr.sample_bagged(model=model, **QUIET))[1]
    again = timed(lambda: pmr.sample_bagged(model=model, **QUIET))[1]

    def fit():
        rows = RNG.integers(n, size=n)
        pm.set_data({"X": X[rows], "outcome": y[rows]}, model)
        pm.sample(model=model, **QUIET)

    report(f"50 bags at n = {n}", own, loop(fit, 50))
    print(f"  a second call: {again:.1f} s")


if __name__ == "__main__":
    pmr.sample_bootstrap, pmr.sample_bagged  # noqa: B018  Names are imported on first use.
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for study in [f for f in (bootstrap, bagging) if f.__name__ in sys.argv] or (
        bootstrap,
        bagging,
    ):
        study()
