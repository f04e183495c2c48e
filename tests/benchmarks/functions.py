"""Every public function's time at its defaults, through PyMC and Bambi, at five sizes."""

import signal
from functools import partial

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
from numba.core.compiler_lock import global_compiler_lock

import pymc_robust as pmr
from tests.benchmarks.speed import sample
from tests.benchmarks.study import QUIET, Study, text, timed

LIMIT = 30  # Seconds, after which a call is stopped.
# Rows, coefficients, clusters, and whether those have random intercepts.
SIZES = {
    "Usual": (1000, 4, 30, False),
    "10,000 rows": (10_000, 4, 30, False),
    "40 coefficients": (1000, 40, 30, False),
    "30 groups": (1000, 4, 30, True),
    "300 groups": (3000, 4, 300, True),
}


class Stopped(BaseException):
    pass


def stop(*_):
    """An exception inside a compile would corrupt LLVM's state, so the stop waits for it."""
    if not global_compiler_lock.is_locked():
        raise Stopped
    signal.alarm(1)


def build(rng, library, rows, size, count, pooled):
    group, X = np.arange(rows) % count, rng.normal(size=(rows, size - 1))
    noise = rng.normal(size=count)[group] / 2 + np.exp(X[:, 0] / 4) * rng.normal(size=rows)
    table = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + noise, g=group)
    if library == "Bambi":
        terms = [*table.columns[:-2], *["(1 | g)"] * pooled]
        return bmb.Model("y ~ " + " + ".join(terms), table), table
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 5) + X @ pm.Normal("b", 0, 5, shape=size - 1)
        if pooled:
            mu += (pm.HalfNormal("tau", 2) * pm.Normal("z", shape=count))[group]
        pm.Normal("y", mu, pm.HalfNormal("sigma", 5), observed=table["y"])
    return model, table


def calls(model, table, fit):
    """Each function's call, in order. Some take the result of an earlier one, from `found`."""
    found, quiet = {}, {"model": model, "progressbar": False, "random_seed": 1}
    given = quiet | {"design": pmr.Clustered(table["g"].to_numpy())}
    after, refits = partial(partial, idata=fit, **given), given | QUIET
    effect = (fit.posterior["sigma"] * table["x0"].rename_axis("row").to_xarray()).rename("effect")
    every = {
        "adjust": after(pmr.adjust, cores=1),
        "diagnose": after(pmr.diagnose, data=table),
        "sandwich": after(pmr.sandwich),
        "summary": lambda: pmr.summary(found["adjust"]),
        "describe": lambda: pmr.describe(found["adjust"]),
        "plot_adjustment": lambda: pmr.plot_adjustment(found["adjust"], var_names="sigma"),
        "pool": lambda: pmr.pool(
            [found["adjust"], pmr.adjust(fit.isel(chain=[1, 0, 3, 2]), **given)]
        ),
        "average": after(pmr.average, quantity=effect),
        "sample_predictive": after(pmr.sample_predictive, cores=1),
        "loo": partial(pmr.loo, fit, **quiet, cores=1),
        "compare": lambda: pmr.compare(dict.fromkeys("ab", found["loo"]), design=given["design"]),
        "discrepancy": after(pmr.discrepancy),
        "learning_rate": after(pmr.learning_rate, cores=1),
        "curvature": after(pmr.curvature),
        "temper": partial(pmr.temper, model, 0.5),
        "weight": partial(pmr.weight, model, sampling=1 + table["g"].to_numpy() % 3),
        "coarsen": partial(pmr.coarsen, model, 100),
        "downweight_outliers": partial(pmr.downweight_outliers, **quiet),
        "sample_bootstrap": partial(pmr.sample_bootstrap, **refits),
        "sample_martingale": partial(pmr.sample_martingale, **refits),
        "sample_martingale_density": partial(pmr.sample_martingale_density, table["y"]),
        "sample_variational": partial(pmr.sample_variational, **quiet),
        "sample_rho": partial(pmr.sample_rho, **quiet),
        "sample_bagged": partial(pmr.sample_bagged, **refits),
        "sample_calibrated": partial(pmr.sample_calibrated, **refits),
        "coarsening_curve": partial(pmr.coarsening_curve, **quiet, cores=1),
        "check_coverage": after(pmr.check_coverage, replicates=10, cores=1),
    }
    return every, found


def times(library, size, rng):
    model, table = build(rng, library, *size)
    fit, sampling = sample(model)
    (every, found), cells = calls(model, table, fit), {"pm.sample": [f"{sampling:.1f}"]}
    signal.signal(signal.SIGALRM, stop)
    for name, call in every.items():
        signal.alarm(LIMIT)
        try:
            found[name], seconds = timed(call)
            cells[name] = [f"{seconds:.1f}"]
        except pmr.Refusal:
            cells[name] = ["–"]
        except Stopped:
            cells[name] = [f"over {LIMIT}"]
        signal.alarm(0)
    return cells


def by_function(table):
    parts = table.index.str.split(": ", expand=True)
    cells = table["Seconds"].set_axis(parts).groupby(level=[2, 0], sort=False).agg(" / ".join)
    return cells.unstack(sort=False).rename(index="`{}`".format).rename_axis("Function")


CASES = {
    f"{name}: {library}": partial(times, library, size)
    for name, size in SIZES.items()
    for library in ("PyMC", "Bambi")
}
STUDIES = [Study("functions", "", CASES, 1, {"Seconds": text}, by_function)]
