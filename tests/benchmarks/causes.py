"""How often `diagnose` names a cause in a right model, and the right cause in a wrong one.

uv run python -m tests.benchmarks.causes [STUDY ...] [--samples N]
"""

import argparse
import warnings
from collections import Counter
from functools import partial
from time import process_time

import numpy as np
import pandas as pd

import pymc_robust as pmr
from tests.exact import linear_draws, linear_model
from tests.faults import FAULTS, RIGHT, shock


def seconds(n=100_000):
    """What the search adds on 20 coefficients and 20 columns: 14 of numbers, 5 of labels, dates."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 19))).add_prefix("x")
    X, data = np.column_stack([np.ones(n), data]), data.iloc[:, 5:]
    data = data.assign(
        **{f"of{k}": rng.integers(k, size=n).astype(str) for k in (4, 12, 50, 999, 9999)}
    )
    data["date"] = pd.Timestamp("2000") + pd.to_timedelta(rng.integers(3000, size=n), "D")
    for name, lacks in (("A right model", 0), ("Missed clusters", shock(rng, data["of999"]))):
        y = X[:, 1] + lacks + rng.normal(size=n)
        fit, model, times = linear_draws(X, y, rng), linear_model(X, y), []
        pmr.adjust(fit, model=model)
        for call in (pmr.adjust, partial(pmr.diagnose, data=data)):
            start = process_time()
            call(fit, model=model)
            times.append(process_time() - start)
        print(f"{name}: `diagnose` takes {times[1]:.1f} s, and `adjust` {times[0]:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=[*RIGHT, *FAULTS, "speed"])
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("The share in which the right answer comes first, and what else did.")
    for name in options.studies:
        if name == "speed":
            seconds()
            continue
        sample, *wanted = FAULTS.get(name) or [RIGHT[name]]
        firsts = Counter()
        for index in range(options.samples):
            causes = pmr.diagnose(**sample(np.random.default_rng([options.seed, index]))).causes
            firsts[tuple(causes.to_numpy()[:1, :3].ravel())] += 1
        right = firsts.pop(tuple(wanted), 0) / options.samples
        others = sum(count for key, count in firsts.items() if key) / options.samples
        print(f"{name}: {right:.3f}; another {others:.3f}, as {firsts.most_common(3)}", flush=True)
