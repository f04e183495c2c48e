"""How often the slope's 95% interval covers at the η that a rule chooses.

uv run python -m tests.benchmarks.rate_coverage RULE [samples]
"""

import sys
from time import process_time

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.scenarios import SCENARIOS, SLOPE
from tests.loss_models import QuantileRegression, fanning

PILOT_ETA = 3


def counts():
    case = SCENARIOS["overdispersed"]

    def draw(rng):
        sample = case.draw(rng)
        return case.load(sample), lambda eta: case.fit(sample, rng, 2000, eta), SLOPE, 1

    return draw


def quantile(tau):
    case = QuantileRegression(tau, PILOT_ETA)

    def draw(rng):
        X, y, truth = fanning(rng, tau)

        def fit(eta):
            case.eta = eta  # The sampler's alone: the model keeps the pilot's.
            return case.fit(X, y, rng)

        return case.model, fit, truth, PILOT_ETA

    return draw


def main(rule, samples):
    cases = {"overdispersed counts": counts(), "quantile 0.9": quantile(0.9)}
    for name, draw in cases.items():
        rows, seconds = [], 0
        for seed in range(samples):
            model, fit, truth, first = draw(rng := np.random.default_rng(seed))
            pilot, start = fit(first), process_time()
            rate = pmr.learning_rate(
                pilot, rule=rule, model=model, random_seed=rng, progressbar=False, cores=1
            )
            seconds += process_time() - start
            slopes = [tree.posterior["b"].values[..., 1] for tree in (pilot, fit(rate.eta))]
            covers = [0.025 < (slope < truth).mean() < 0.975 for slope in slopes]
            rows.append([*covers, rate.eta, rate.converged])
        before, after, eta, converged = np.mean(rows, axis=0)
        print(
            f"{name:22} covers {before:.3f} -> {after:.3f} ± {np.sqrt(after * (1 - after) / samples):.3f}"
            f"   mean eta {eta:.3f}   converged {converged:.1%}   {seconds / samples:.2f} s a call",
            flush=True,
        )


if __name__ == "__main__":
    main(getattr(pmr.rates, sys.argv[1])(), int(sys.argv[2]) if sys.argv[2:] else 1000)
