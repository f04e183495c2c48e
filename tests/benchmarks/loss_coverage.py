"""Coverage and width of adjusted 95% intervals under losses with kinks.

uv run python -m tests.benchmarks.loss_coverage [samples]
"""

import sys
from time import process_time

import numpy as np

import pymc_robust as pmr
from tests.loss_models import QuantileRegression, SpatialMedian, fanning

ETAS = (0.5, 3, 15)


def intervals(fit, model):
    both = fit, pmr.adjust(fit, model=model)
    return [np.quantile(tree.posterior["b"].values[..., 1], [0.025, 0.975]) for tree in both]


def report(name, ends, truth, reference, start):
    covers = ((ends[..., 0] < truth) & (truth < ends[..., 1])).mean(axis=0)
    widths = np.diff(ends)[..., 0]
    ratios = widths[:, 1] / np.diff(reference)[:, 1, 0]
    print(
        f"{name:32} covers {covers[0]:.3f} -> {covers[1]:.3f}   width {widths[:, 0].mean():.3f} ->"
        f" {widths[:, 1].mean():.3f}   within 12% of the first: {(abs(ratios - 1) < 0.12).mean():.2f}"
        f"   {(process_time() - start) / len(ends):.2f} s a sample",
        flush=True,
    )


def main(samples):
    for tau in (0.5, 0.9):
        first = None
        for eta in (*ETAS, None):
            case, ends, start = QuantileRegression(tau, eta), [], process_time()
            for seed in range(samples):
                X, y, truth = fanning(rng := np.random.default_rng(seed), tau)
                ends.append(intervals(case.fit(X, y, rng), case.model))
            first = np.array(ends) if first is None else first
            name = f"tau {tau}, " + (f"eta {eta}" if eta else "AsymmetricLaplace")
            report(name, np.array(ends), truth, first, start)
    case, ends, start = SpatialMedian(10), [], process_time()
    for seed in range(samples):
        rng = np.random.default_rng(seed)
        points = rng.standard_t(3, (300, 2)) @ [[1, 1], [0, 2]]
        ends.append(intervals(case.fit(points, rng), case.model))
    report("spatial median, eta 10", np.array(ends), 0, np.array(ends), start)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
