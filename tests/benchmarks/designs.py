"""Coverage under awkward designs, and at edges that the data do not reach.

uv run python -m tests.benchmarks.designs [towns networks edges] [--samples N] [--seed S]
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pymc as pm

import pymc_robust as pmr
from tests.benchmarks.scenarios import SLOPE, Sample, Scenario
from tests.exact import as_fit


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


def regression(draw, given, samples, seed):
    """The coverage and the widths of the intercept, the slope and σ."""
    scenario, truth, found = Scenario(None, "linear"), np.array([0, SLOPE, 1]), []
    for index in range(samples):
        sample = draw(rng := np.random.default_rng([seed, index]), *given)
        model, idata = scenario.load(sample), scenario.fit(sample, rng)
        try:
            robust = pmr.adjust(
                idata, design=sample.design, model=model, cores=1, progressbar=False
            )
        except pmr.Refusal:
            continue
        table = pmr.summary(robust, ci_prob=0.95, ci_kind="eti")
        widths = (table["upper"] - table["lower"]) / (table["plain_upper"] - table["plain_lower"])
        covers = (table["lower"] < truth) & (truth < table["upper"])
        found.append([covers, np.log(widths), table["status"] == "corrected"])
    if not found:
        return "all refused"
    covers, logs, corrected = np.mean(found, axis=0)
    medians = np.exp(np.median(found, axis=0)[1]).round(2)
    return (
        f"{samples - len(found)} refused; covers {covers.round(3)}; width {np.exp(logs).round(2)}, "
        f"median {medians}; corrected {corrected.round(2)}"
    )


def edge(shape, rows, samples, seed):
    """`Uniform(0, top)` on Beta(1, shape) data. A shape of 1 is the right model."""
    with pm.Model() as model:
        top = pm.Pareto("top", 1, 1e-3, initval=2)
        pm.Uniform("y", 0, top, observed=pm.Data("outcome", np.full(rows, 0.5)))
    found = []
    for index in range(samples):
        rng = np.random.default_rng([seed, index])
        pm.set_data({"outcome": (y := rng.beta(1, shape, rows))}, model)
        idata = as_fit({"top": y.max() * (1 + rng.pareto(rows + 1, 400))})
        robust = pmr.adjust(idata, model=model, cores=1, progressbar=False)
        row = pmr.summary(robust, ci_prob=0.95, ci_kind="eti").loc["top"]
        found.append([row.lower < 1 < row.upper, row.status != "corrected"])
    covers, marked = np.transpose(found)
    return f"covers, marked, either: {np.mean([covers, marked, covers | marked], axis=1).round(3)}"


STUDIES = {
    "towns": [
        partial(regression, towns, x)
        for x in ((5, 0.01), (5, 0.04), (8, 0.01), (12, 0.01), (25, 0.01))
    ],
    "networks": [
        partial(regression, network, x)
        for x in (
            (8,),
            (10,),
            (8, 0, 0.5),
            (15, 0, 0.2),
            (30, 0, 0.5),
            (103, 3, 0.5),
            (104, 4, 0.2),
            (66, 6, 0.5),
        )
    ],
    "edges": [partial(edge, *x) for x in ((1, 100), (2, 100), (3, 100), (3, 50))],
}


def quietly(study, **given):
    with warnings.catch_warnings(action="ignore"):
        return study(**given)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = [(name, study) for name in options.studies for study in STUDIES[name]]
    run = partial(quietly, samples=options.samples, seed=options.seed)
    with ProcessPoolExecutor() as pool:
        for (name, study), found in zip(cases, pool.map(run, [x for _, x in cases]), strict=True):
            print(
                name, study.args[-1] if study.func is regression else study.args, found, flush=True
            )
