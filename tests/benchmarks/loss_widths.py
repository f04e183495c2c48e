"""How much the adjusted width of a quantile regression's slope depends on the learning rate.

uv run python -m tests.benchmarks.loss_widths [samples]
"""

import sys

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.methods import Case
from tests.loss_models import QuantileRegression


def width(scenario, index):
    case = Case(scenario, index)
    slope = pmr.adjust(case.fit, **case.given).posterior["b"][..., 1]
    return np.ptp(np.quantile(slope, [0.025, 0.975]))


if __name__ == "__main__":
    samples = range(int(sys.argv[1]) if sys.argv[1:] else 100)
    for tau in (0.5, 0.9):
        scenarios = [QuantileRegression(tau, eta) for eta in (0.5, 3, 15)]
        each = np.array([[width(scenario, index) for index in samples] for scenario in scenarios])
        ratios = each.max(axis=0) / each.min(axis=0)
        print(
            f"tau {tau}, widest over narrowest for eta 0.5, 3, 15: median {np.median(ratios):.3f}, "
            f"greatest {ratios.max():.3f}, within 12% {(ratios < 1.12).mean():.2f}"
        )
