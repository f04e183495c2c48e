"""How often the slope's 95% interval covers at the η that a rule chooses.

uv run python -m tests.benchmarks.rate_coverage RULE SAMPLES [case ...]
"""

import sys
from time import process_time

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.scenarios import SCENARIOS, SLOPE
from tests.loss_models import LOSS_SCENARIOS

CASES = {"overdispersed": SCENARIOS["overdispersed"], "quantile .9": LOSS_SCENARIOS["quantile .9"]}


def main(rule, samples, names):
    for name in names:
        case, rows, seconds = CASES[name], [], 0
        for seed in range(samples):
            sample = case.draw(rng := np.random.default_rng(seed))
            model, pilot, start = case.load(sample), case.fit(sample, rng, 2000), process_time()
            rate = pmr.learning_rate(
                pilot, rule=rule, model=model, random_seed=rng, progressbar=False, cores=1
            )
            seconds += process_time() - start
            tempered = case.fit(sample, rng, 2000, rate.eta / rate.attrs["pilot_eta"])
            slopes = [tree.posterior["b"].values[..., 1] for tree in (pilot, tempered)]
            covers = [0.025 < (slope < SLOPE).mean() < 0.975 for slope in slopes]
            rows.append([*covers, rate.eta, rate.converged])
        before, after, eta, converged = np.mean(rows, axis=0)
        error = np.sqrt(after * (1 - after) / samples)
        print(
            f"{name:22} covers {before:.3f} -> {after:.3f} ± {error:.3f}"
            f"   mean eta {eta:.3f}   converged {converged:.1%}   {seconds / samples:.2f} s a call",
            flush=True,
        )


if __name__ == "__main__":
    main(getattr(pmr.rates, sys.argv[1])(), int(sys.argv[2]), sys.argv[3:] or CASES)
