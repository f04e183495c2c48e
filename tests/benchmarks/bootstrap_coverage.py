"""How often the bootstrap's 95% interval covers the true slope.

uv run python -m tests.benchmarks.bootstrap_coverage [SAMPLES [SCENARIO ...]]
"""

import sys
import warnings
from functools import partial

import numpy as np

import pymc_robust as pmr
from tests.benchmarks import scenarios
from tests.benchmarks.scenarios import SCENARIOS, SLOPE, Scenario

DRAWS = 200
STUDIES = {
    "heteroskedastic, n = 300": Scenario(partial(scenarios.heteroskedastic, n=300), "linear"),
    "40 clusters": Scenario(partial(scenarios.clustered, sizes=[10] * 40), "linear"),
    **{
        name: SCENARIOS[name]
        for name in ("40 unequal clusters", "10 clusters", "AR(1)", "stratified survey")
    },
}


def covers(scenario, seed):
    rng = np.random.default_rng(seed)
    sample = scenario.draw(rng)
    boot = pmr.sample_bootstrap(
        DRAWS,
        design=sample.design,
        model=scenario.load(sample),
        random_seed=rng,
        progressbar=False,
        cores=1,
    )
    # These quantiles hold 95% on average however few the draws are.
    low, high = np.quantile(boot.posterior["b"][..., 1], [0.025, 0.975], method="weibull")
    return low <= SLOPE <= high, boot.attrs["refits_failed"]


def main(samples="1000", *names):
    warnings.simplefilter("ignore")
    for name in names or STUDIES:
        hits, failed = np.array([covers(STUDIES[name], seed) for seed in range(int(samples))]).T
        error = hits.std() / np.sqrt(len(hits))
        print(f"{name:26} {hits.mean():.3f} ± {error:.3f}  failed draws {failed.sum()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
