"""The coverage of 100 groups' means, by how noisy each group is.

uv run python -m tests.benchmarks.own_noise [even small] [--samples N]
"""

import argparse
import warnings
from itertools import product

import numpy as np

import pymc_robust as pmr
from tests.exact import multilevel_draws, multilevel_model
from tests.situations import swapped

SIZES = {"even": np.linspace(2, 80, 100), "small": np.geomspace(2, 80, 100)}


def sample(rng, group, spread, design):
    """Groups of 2 to 80 rows, whose log noise has the sd `spread`. The effects' sd is 0.5."""
    noise, effects = np.exp(spread * rng.normal(size=100)), 0.5 * rng.normal(size=100)
    y, X = effects[group] + noise[group] * rng.normal(size=len(group)), np.ones((len(group), 1))
    model = swapped(multilevel_model, X=X, outcome=y, group=group)
    fit = multilevel_draws(X, y, group, rng, 1000)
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
    parser.add_argument("sizes", nargs="*", default=list(SIZES))
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Plain and ours for the noisiest fifth, the quietest, and all; width; share corrected.")
    for sizes, spread in product(options.sizes, (0.3, 0)):
        group = np.repeat(np.arange(100), SIZES[sizes].round().astype(int))
        for design in (pmr.Clustered(group), pmr.Independent()):
            rngs = (np.random.default_rng([options.seed, i]) for i in range(options.samples))
            found = np.mean([sample(rng, group, spread, design) for rng in rngs], axis=0)
            print(sizes, spread, type(design).__name__, found.round(3), flush=True)
