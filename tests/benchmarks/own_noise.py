"""The coverage of 100 groups' means, by how noisy each group is."""

from functools import partial

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.study import HELD, QUIET, Study, held
from tests.exact import multilevel_draws, multilevel_model
from tests.situations import swapped

SIZES = {"Evenly spread": np.linspace(2, 80, 100), "Half under 13 rows": np.geomspace(2, 80, 100)}


def sample(sizes, spread, rng):
    """Groups of 2 to 80 rows, whose log noise has the sd `spread`. The effects' sd is 0.5."""
    group = np.repeat(np.arange(100), sizes.round().astype(int))
    noise, effects = np.exp(spread * rng.normal(size=100)), 0.5 * rng.normal(size=100)
    y, X = effects[group] + noise[group] * rng.normal(size=len(group)), np.ones((len(group), 1))
    model = swapped(multilevel_model, X=X, outcome=y, group=group)
    fit = multilevel_draws(X, y, group, rng, 1000)
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(group), **QUIET)
    plain, ours = (
        (x["b"].values + x["u"].values).reshape(-1, 100) for x in (fit.posterior, robust.posterior)
    )
    order = np.argsort(noise)
    parts = {"noisiest fifth": order[80:], "quietest fifth": order[:20]} if spread else {}
    parts["all groups"] = order
    return {name: held(plain[:, at], ours[:, at], effects[at]) for name, at in parts.items()}


CASES = {name: partial(sample, sizes, 0.3) for name, sizes in SIZES.items()}
CASES["A right model"] = partial(sample, SIZES["Evenly spread"], 0)
STUDIES = [Study("own-noise", "Groups' sizes", CASES, 100, HELD)]
