"""`downweight_outliers` with 10% gross outliers, in two units, and its bias on clean data.

uv run python -m tests.benchmarks.outliers [samples]
"""

import sys
from time import process_time

import numpy as np
import pymc as pm

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.refit.optimum import find_optimum
from tests.contaminated import contaminated, least_squares, line
from tests.exact import metropolis_fit


def with_outliers(samples, unit):
    rows, seconds = [], 0
    for seed in range(samples):
        x, y, clean, bad = contaminated(seed)
        seconds -= process_time()
        tolerant = pmr.downweight_outliers(line(x, y, unit))
        seconds += process_time()
        fit = metropolis_fit(tolerant, seed, draws=400)
        b, (slope, error) = fit.posterior["b"].values / unit, least_squares(x, clean)
        weight = fit.posterior["y_weight"].values.mean(axis=(0, 1))
        low, high = np.quantile(b, [0.025, 0.975])
        gaps = abs(np.array([b.mean(), least_squares(x, y)[0]]) - slope) / error
        rows.append([*gaps, weight[bad].max() < weight[~bad].min(), low < 2 < high])
    gap, plain, lowest, covers = np.transpose(rows)
    print(
        f"unit {unit:4}: within 2 sd {(gap < 2).mean():.2f} (plain {(plain < 2).mean():.2f}), "
        f"worst {gap.max():.2f} sd; outliers lowest {lowest.mean():.2f}; "
        f"covers {covers.mean():.2f}; {seconds / samples:.1f} s a model",
        flush=True,
    )


def on_clean_data(samples=10, n=10_000):
    """How far the weights move the maximum, in its standard errors."""
    families = {
        "normal": lambda rng, x, mean: pm.Normal(
            "y", mean, pm.HalfNormal("s", 5), observed=rng.normal(1 + x)
        ),
        "Poisson": lambda rng, x, mean: pm.Poisson(
            "y", pm.math.exp(mean), observed=rng.poisson(np.exp(1 + x / 2))
        ),
        "logit": lambda rng, x, mean: pm.Bernoulli(
            "y", logit_p=mean, observed=rng.logistic(2 * x) > 0
        ),
        "Gamma": lambda rng, x, mean: pm.Gamma(
            "y", pm.HalfNormal("s", 5), pm.math.exp(-mean), observed=rng.gamma(2, np.exp(x / 2))
        ),
    }
    for name, observe in families.items():
        moves = []
        for seed in range(samples):
            rng = np.random.default_rng([16, seed])
            with pm.Model() as model:
                b = pm.Normal("b", 0, 5, shape=2)
                observe(rng, x := rng.normal(size=n), b[0] + b[1] * x)
            plain, tolerant = (maximum(m) for m in (model, pmr.downweight_outliers(model)))
            moves.append((tolerant.center - plain.center) / np.linalg.norm(plain.basis, axis=1))
        print(f"{name}: {np.mean(moves, 0).round(2)}, sd {np.std(moves, 0).round(2)}", flush=True)


def maximum(model):
    objective = PyMCObjective(model)
    return find_optimum(objective, pmr.Independent().units(objective.rows), True, "")


if __name__ == "__main__":
    on_clean_data()
    for unit in (1, 1000):
        with_outliers(int(sys.argv[1]) if sys.argv[1:] else 50, unit)
