"""How often the bootstrap's 95% interval, from 200 draws, covers the true slope.

uv run python -m tests.benchmarks.bootstrap_coverage [SAMPLES [SCENARIO ...]]
"""

import sys
import warnings
from functools import partial

import numpy as np

import pymc_robust as pmr
from tests.benchmarks import scenarios
from tests.benchmarks.scenarios import SCENARIOS, SLOPE, Scenario

STUDIES = {
    "heteroskedastic, n = 300": Scenario(partial(scenarios.heteroskedastic, n=300), "linear"),
    "40 clusters": Scenario(partial(scenarios.clustered, sizes=[10] * 40), "linear"),
}


def covers(scenario, seed):
    rng = np.random.default_rng(seed)
    sample = scenario.draw(rng)
    given = {"model": scenario.load(sample), "design": sample.design, "random_seed": rng}
    boot = pmr.sample_bootstrap(200, **given, progressbar=False, cores=1)
    low, high = np.quantile(boot.posterior["b"][..., 1], [0.025, 0.975])
    return low <= SLOPE <= high, boot.attrs["refits_failed"]


def main(samples="400", *names):
    warnings.simplefilter("ignore")
    for name in names or STUDIES:
        scenario = (SCENARIOS | STUDIES)[name]
        hits, failed = np.array([covers(scenario, seed) for seed in range(int(samples))]).T
        error = hits.std() / np.sqrt(len(hits))
        print(f"{name:26} {hits.mean():.3f} ± {error:.3f}  failed draws {failed.sum()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
