"""The coverage of 100 groups' means, by how noisy each group is.

uv run python -m tests.benchmarks.own_noise [--samples N]
"""

import argparse
import warnings

import numpy as np

import pymc_robust as pmr
from tests.exact import multilevel_draws, multilevel_model
from tests.situations import swapped

GROUP = np.repeat(np.arange(100), np.geomspace(2, 80, 100).round().astype(int))


def sample(rng, spread, design):
    """Groups of 2 to 80 rows, whose log noise has the sd `spread`. The effects' sd is 0.5."""
    noise, effects = np.exp(spread * rng.normal(size=100)), 0.5 * rng.normal(size=100)
    y, X = effects[GROUP] + noise[GROUP] * rng.normal(size=len(GROUP)), np.ones((len(GROUP), 1))
    model = swapped(multilevel_model, X=X, outcome=y, group=GROUP)
    fit = multilevel_draws(X, y, GROUP, rng, 1000)
    robust = pmr.adjust(fit, model=model, design=design, cores=1, progressbar=False)
    found = []
    for draws in (fit.posterior, robust.posterior):
        means = (draws["b"].values + draws["u"].values).reshape(-1, 100)
        low, high = np.quantile(means, [0.025, 0.975], axis=0)[:, np.argsort(noise)]
        found.append([(low < (own := effects[np.argsort(noise)])) & (own < high), high - low])
    (plain, plain_widths), (ours, widths) = found
    fifths = [own[at].mean() for at in (np.s_[80:], np.s_[:20], np.s_[:]) for own in (plain, ours)]
    marked = robust["status"]["u"].str.startswith("corrected").mean()
    return [*fifths, (widths / plain_widths).mean(), marked]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Plain and ours for the noisiest fifth, the quietest, and all; width; share corrected.")
    for spread in (0.3, 0):
        for design in (pmr.Clustered(GROUP), pmr.Independent()):
            rngs = (np.random.default_rng([options.seed, i]) for i in range(options.samples))
            found = np.mean([sample(rng, spread, design) for rng in rngs], axis=0)
            print(spread, type(design).__name__, found.round(3), flush=True)
