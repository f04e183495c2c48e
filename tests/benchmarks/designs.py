"""Coverage under awkward designs, and at edges of the support."""

from functools import partial

import numpy as np
import pymc as pm

import pymc_robust as pmr
from tests.benchmarks.scenarios import SLOPE, Sample, Scenario
from tests.benchmarks.study import HELD, QUIET, Study, each, geometric, held_by, share
from tests.engine.test_edges import edge_draws, edge_model
from tests.exact import as_fit
from tests.situations import swapped


def towns(rng, count, spread):
    """240 points. Half the variance of x, and of the noise, is the town's."""
    town = np.arange(240) % count
    places = rng.random((count, 2))[town] + spread * rng.normal(size=(240, 2))
    x, noise = (rng.normal(size=(2, count))[:, town] + rng.normal(size=(2, 240))) / np.sqrt(2)
    return Sample(x, SLOPE * x + noise, pmr.Spatial(places, metric="euclidean"))


def network(rng, nodes, hubs=0, share=0.0):
    """All pairs of nodes, or those that have a hub. The nodes have a share of the variance."""
    pairs = np.array(np.triu_indices(nodes, 1))
    first, second = pairs[:, pairs[0] < (hubs or nodes)]
    effects, own = rng.normal(size=(2, nodes)), rng.normal(size=(2, len(first)))
    x, noise = (
        np.sqrt(share / 2) * (effects[:, first] + effects[:, second]) + np.sqrt(1 - share) * own
    )
    return Sample(x, SLOPE * x + noise, pmr.Dyadic(first, second))


def regression(draw, given, rng):
    """The coverage and the widths of the intercept, the slope and σ."""
    sample = draw(rng, *given)
    model, idata = LINEAR.load(sample), LINEAR.fit(sample, rng)
    robust = pmr.adjust(idata, design=sample.design, model=model, **QUIET)
    found = held_by(robust, 0), held_by(robust, SLOPE, entry=1), held_by(robust, 1, "sigma")
    return np.transpose(found)[1:].tolist()


def uniform(outcome):
    with pm.Model() as model:
        pm.Uniform(
            "y", 0, pm.Pareto("top", 1, 1e-3, initval=2), observed=pm.Data("outcome", outcome)
        )
    return model


def edge(shape, rows, rng):
    """`Uniform(0, top)` on Beta(1, shape) data. A shape of 1 is the right model."""
    y = rng.beta(1, shape, rows)
    idata = as_fit({"top": y.max() * (1 + rng.pareto(rows + 1, 400))})
    robust = pmr.adjust(idata, model=swapped(uniform, outcome=y), **QUIET)
    return [*held_by(robust, 1, "top"), robust["status"]["top"].item() != "corrected"]


def shifted(density, rng):
    """100 rows from an edge at 0, where the model's density is 1."""
    pm.set_data({"outcome": (y := rng.exponential(1 / density, 100))}, SHIFTED)
    robust = pmr.adjust(edge_draws(y, rng, 400), model=SHIFTED, **QUIET)
    return [*held_by(robust, 0, "edge"), robust["status"]["edge"].item() != "corrected"]


LINEAR, SHIFTED = Scenario(None, "linear"), edge_model(np.arange(100.0))
AWKWARD = {f"`Spatial`, {n} towns": partial(regression, towns, (n, 0.01)) for n in (5, 8, 12, 25)}
AWKWARD |= {
    f"`Dyadic`, {name}": partial(regression, network, given)
    for name, given in {
        "8 nodes, a right model": (8,),
        "8 nodes": (8, 0, 0.5),
        "3 hubs and 100 leaves": (103, 3, 0.5),
        "6 hubs and 60 leaves": (66, 6, 0.5),
    }.items()
}
EDGES = {f"100 rows, at {x} times the model's density": partial(shifted, x) for x in (0.3, 1, 3)}
EDGES |= {
    f"The top of {rows} rows of Beta(1, {shape})": partial(edge, shape, rows)
    for shape, rows in ((2, 100), (3, 100), (3, 50))
}
STUDIES = [
    Study("designs", "Design", AWKWARD, 250, {"Corrected": each(share), "Width": each(geometric)}),
    Study("edges", "Edge", EDGES, 300, HELD | {"Marked uncorrected": share}),
]
