"""Coverage and width of adjusted 95% intervals under losses with kinks.

    uv run python -m tests.benchmarks.loss_coverage [samples]

The widths across learning rates are compared on the first fifth of the samples.
"""

import sys

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.methods import Case
from tests.benchmarks.scenarios import SLOPE
from tests.loss_models import LOSS_SCENARIOS, QuantileRegression


def study(name, scenario, samples):
    """Print a scenario's coverage before and after, and return its adjusted widths."""
    ends = []
    for index in range(samples):
        case = Case(scenario, index)
        both = case.fit, pmr.adjust(case.fit, **case.given)
        ends.append([np.quantile(fit.posterior["b"][..., 1], [0.025, 0.975]) for fit in both])
    low, high = np.moveaxis(ends, -1, 0)
    covers, widths = ((low < SLOPE) & (high > SLOPE)).mean(axis=0), (high - low).mean(axis=0)
    print(
        f"{name:24} {samples:5} samples   covers {covers[0]:.3f} -> {covers[1]:.3f}   "
        f"width {widths[0]:.3f} -> {widths[1]:.3f}",
        flush=True,
    )
    return (high - low)[:, 1]


def main(samples):
    widths = {name: study(name, scenario, samples) for name, scenario in LOSS_SCENARIOS.items()}
    for tau, name in ((0.5, "median regression"), (0.9, "quantile .9")):
        few = samples // 5
        each = [study(f"tau {tau}, eta {e}", QuantileRegression(tau, e), few) for e in (0.5, 3)]
        each = np.array([*each, widths[name][:few]])
        ratios = each.max(axis=0) / each.min(axis=0)
        print(
            f"tau {tau}, widest over narrowest for eta 0.5, 3, 15: median {np.median(ratios):.3f}, "
            f"greatest {ratios.max():.3f}, within 12% {(ratios < 1.12).mean():.2f}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
