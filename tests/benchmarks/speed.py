"""How long `adjust` and the bootstrap take, as ratios to the sampling and to a peer."""

import subprocess
import sys
from functools import partial

import numpy as np
import pymc as pm
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

import pymc_robust as pmr
from tests.benchmarks.slow_corners import CORNERS
from tests.benchmarks.study import QUIET, Study, median, span, text, timed

ITERATIONS = 4 * 2000  # Those of four default chains.
BOOTSTRAP = """
import pymc as pm, statsmodels.api as sm, pymc_robust as pmr
from time import perf_counter as now
data = sm.datasets.randhie.load_pandas()
X = sm.add_constant(data.exog).to_numpy()
with pm.Model():
    pm.Poisson("y", pm.math.exp(X @ pm.Normal("b", 0, 10, shape=10)), observed=data.endog)
    start = now()
    call, times = pmr.sample_bootstrap, [now()]
    for seed in range(2):
        call(1000, random_seed=seed, progressbar=False)
        times.append(now())
print(times[0] - start, times[1] - times[0], times[2] - times[1])
"""


def sample(model, **options):
    options |= QUIET | {"random_seed": 1, "compute_convergence_checks": False}
    fit = partial(pm.sample, model=model) if isinstance(model, pm.Model) else model.fit
    return timed(fit, **{"chains": 4} | options)


def corner(build, _):
    own = build()
    fit, sampling = sample(own.model, **own.short)
    if own.short:
        sampling *= ITERATIONS / own.short["chains"] / (own.short["draws"] + own.short["tune"])
    adjust = partial(pmr.adjust, fit, model=own.model, design=own.design)
    robust, seconds = timed(adjust, **QUIET)
    cells = [robust.attrs["correction"], f"{seconds:.2f}"]
    cells.append(f"{seconds / sampling:.3f}" + ", scaled" * bool(own.short))
    return [*cells, own.peer and f"{seconds / own.peer[1]():.2f} of {own.peer[0]}"]


def bootstrap(threads, rng):
    """A fresh interpreter's times, under those of 30 of the 1000 fits that it replaces."""
    script = f"import threadpoolctl, numpy; threadpoolctl.threadpool_limits({threads})\n{BOOTSTRAP}"
    loading, first, later = map(
        float, subprocess.check_output([sys.executable, "-c", script]).split()
    )
    data = sm.datasets.randhie.load_pandas()
    glm = partial(
        sm.GLM, data.endog.to_numpy(), sm.add_constant(data.exog).to_numpy(), sm.families.Poisson()
    )
    start, weights = glm().fit().params, rng.exponential(size=(30, len(data.endog)))
    with threadpool_limits(threads):
        loop = 1000 * np.mean(
            [timed(lambda w: glm(var_weights=w).fit(start), w)[1] for w in weights]
        )
    return [loading, first, loop, loop / first, loop / later]


STUDIES = [
    Study(
        "speed",
        "Model",
        {name: partial(corner, build) for name, build in CORNERS.items()},
        1,
        dict.fromkeys(["Way", "Seconds", "Over the sampling", "Over a peer"], text),
    ),
    Study(
        "bootstrap-speed",
        "BLAS threads",
        {str(threads): partial(bootstrap, threads) for threads in (1, 2)},
        3,
        dict.fromkeys(["Import, s", "First call, s", "The loop, s"], median)
        | dict.fromkeys(["Times faster: first call", "Second call"], span),
    ),
]
