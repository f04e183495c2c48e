"""How far 10% gross outliers move a slope, in sd of the clean data's.

uv run python -m tests.benchmarks.loss_outliers [samples]
"""

import sys

import numpy as np

from tests.loss_models import bounded_model, outliers_pull


def main(samples):
    for kind in ("squared", "tukey", "density power, normal", "density power, Poisson"):
        model = bounded_model(kind)
        pulls = [outliers_pull(model, "Poisson" in kind, seed) for seed in range(samples)]
        print(f"{kind:24} median {np.median(pulls):.2f}   greatest {max(pulls):.2f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
