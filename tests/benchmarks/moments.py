"""`Moments` against efficient GMM, on an over-identified instrumental-variable model.

uv run python -m tests.benchmarks.moments [samples]
"""

import sys
from time import process_time

import numpy as np
import nutpie

from tests.contaminated import gmm, instrumental_model, instrumented

TRUTH = np.array([1, 2])


def main(samples):
    start = process_time()
    compiled = nutpie.compile_pymc_model(instrumental_model(*instrumented(0)))
    print(f"compiled in {process_time() - start:.0f} s", flush=True)
    rows, start, diverged = [], process_time(), 0
    for seed in range(samples):
        X, Z, y = instrumented(seed)
        sampler = compiled.with_data(X=X, Z=Z, outcome=y)
        fit = nutpie.sample(sampler, draws=800, tune=150, chains=1, seed=seed, progress_bar=False)
        draws, (estimate, errors) = fit.posterior["b"].values[0], gmm(X, Z, y)
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        covers = (low < TRUTH) & (high > TRUTH), abs(estimate - TRUTH) < 1.96 * errors
        rows.append([draws.std(axis=0) / errors, *covers])
        diverged += fit.sample_stats["diverging"].any().item()
    ratio, covers, peer = np.moveaxis(rows, 1, 0)
    for i, name in enumerate(["intercept", "slope"]):
        print(
            f"{name:10} sd / GMM's {ratio[:, i].mean():.3f}, within 15% in "
            f"{(abs(ratio[:, i] - 1) < 0.15).mean():.3f}; covers {covers[:, i].mean():.3f}, "
            f"GMM {peer[:, i].mean():.3f}"
        )
    print(f"{diverged} fits diverged; {(process_time() - start) / samples:.2f} s a sample")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
