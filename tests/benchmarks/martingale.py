"""The martingale posteriors' closed form, coverage and time.

uv run python -m tests.benchmarks.martingale [samples]
"""

import sys
from time import process_time

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr

QUIET = {"cores": 1, "progressbar": False, "random_seed": 0}


def closed_form(n=10, draws=4000):
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=np.random.default_rng(0).normal(size=n))
        sd = pmr.sample_martingale(draws, **QUIET).posterior["mu"].std().item()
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


def density(name, truth, samples, n=200):
    targets, rows = np.array([truth.mean(), truth.std(), truth.median()]), []
    for seed in range(samples):
        y = truth.rvs(n, random_state=seed)
        fit = pmr.sample_martingale_density(y, 200, random_seed=seed).posterior
        draws = np.array([fit[key].values[0] for key in ("mean", "sd", "median")])
        low, high = np.quantile(draws, [0.025, 0.975], axis=1)
        rows.append([*((low < targets) & (targets < high)), draws[0].std() / y.std() * n**0.5])
    print(
        "{:10} covers mean {:.2f}, sd {:.2f}, median {:.2f}; the mean's sd is {:.2f} standard "
        "errors".format(name, *np.mean(rows, axis=0)),
        flush=True,
    )


if __name__ == "__main__":
    closed_form()
    regression(20)
    for name, truth in {"normal": scipy.stats.norm(), "Gamma(2)": scipy.stats.gamma(2)}.items():
        density(name, truth, int(sys.argv[1]) if sys.argv[1:] else 100)
