"""The martingale posterior's closed form and time. `defaults.py` has its coverage.

uv run python -m tests.benchmarks.martingale
"""

from time import process_time

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr

QUIET = {"cores": 1, "progressbar": False, "random_seed": 0}


def closed_form(n=10, draws=4000):
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=np.random.default_rng(0).normal(size=n))
        sd = pmr.sample_martingale(draws, robust=False, **QUIET).posterior["mu"].std().item()
    exact = np.sqrt(scipy.special.polygamma(1, n + 1))
    print(f"normal mean: sd {sd:.4f} ± {sd / np.sqrt(2 * draws):.4f}, exact {exact:.4f}")


def regression(size, n=1000):
    rng = np.random.default_rng(0)
    X, y, start = rng.normal(size=(n, size)), rng.poisson(1, n), process_time()
    with pm.Model():
        pm.Poisson("y", pm.math.exp(X @ pm.Flat("b", shape=size)), observed=y)
        b = pmr.sample_martingale(**QUIET).posterior["b"].values[0]
    errors = np.sqrt(np.diag(np.linalg.inv(X.T * np.exp(X @ b.mean(axis=0)) @ X)))
    print(
        f"Poisson, {size} slopes: sd / standard error {(b.std(axis=0) / errors).mean():.3f}, "
        f"{process_time() - start:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    closed_form()
    regression(20)
