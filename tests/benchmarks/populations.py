"""Coverage of every parameter, in samples from real populations, beside HC3 or CR3."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy

import pymc_robust as pmr
from tests.benchmarks.scenarios import Sample, Scenario
from tests.benchmarks.study import HELD, Study, each, held_by, share
from tests.populations.catalogue import FAMILIES, POPULATIONS


def jackknife(sample, family):
    """HC3 or CR3 intervals of the coefficients and of log σ, with t on the units less one."""
    X, y, link = sample.X, sample.y, FAMILIES[family]
    unit = np.arange(len(y)) if sample.group is None else sample.group
    count = unit.max() + 1
    weights = np.vstack([np.ones(len(y)), unit != np.arange(count)[:, None]])
    start = np.linalg.lstsq(X, link.predict(link.starting_mu(y)))[0]
    b = np.tile(start, (count + 1, 1))
    for _ in range(1 if family == "linear" else 8):
        mean = link.fitted(b @ X.T)
        precision = (X.T * (weights * link.variance(mean))[:, None]) @ X
        b += (np.linalg.pinv(precision) @ ((weights * (y - mean)) @ X)[..., None])[..., 0]
    if family == "linear":
        variance = (weights * (y - b @ X.T) ** 2).sum(axis=1) / weights.sum(axis=1)
        b = np.column_stack([b, np.log(variance) / 2])
    errors = np.sqrt(((b[1:] - b[0]) ** 2).sum(axis=0) * (count - 1) / count)
    return b[0] + np.outer([-1, 1], scipy.stats.t.ppf(0.975, count - 1) * errors)


def ends(draws, names):
    """The 95% intervals of the coefficients, and of the scales' logarithms."""
    parts = (draws[n].values if n == "b" else np.log(draws[n].values)[..., None] for n in names)
    return np.quantile(np.concatenate([*parts], axis=-1), [0.025, 0.975], axis=(0, 1))


def adjusted(scenario, sample, rng):
    model, idata = scenario.load(sample), scenario.fit(sample, rng)
    with warnings.catch_warnings(action="ignore"):
        return pmr.adjust(idata, design=sample.design, model=model, cores=1, progressbar=False)


def compared(name, rng):
    """For each kind of parameter: its entries' mean coverage under each interval."""
    population = POPULATIONS[name]
    names, size = [*population.truth], len(population.truth["b"])
    truth = np.append(population.truth["b"], np.log([population.truth[n] for n in names[1:]]))
    robust = adjusted(population.scenario, sample := population.sample(rng), rng)
    plain, ours = (ends(robust[group], names) for group in ("unadjusted", "posterior"))
    peer = jackknife(sample, population.family) if population.family in FAMILIES else np.nan * ours
    covers = [
        np.where(np.isnan(low), np.nan, (low < truth) & (truth < high))
        for low, high in (plain, peer, ours)
    ]
    kinds = ["intercept", *["slope"] * (size - 1), *names[1:]]
    return (
        pd.DataFrame(np.transpose(covers), kinds, ["plain", "jackknife", "adjust"])
        .groupby(level=0)
        .mean()
    )


def price(rows, clusters, rng):
    """The adjusted width of a right model's σ, over the plain one."""
    design = pmr.Clustered(np.arange(rows) % clusters) if clusters else None
    robust = adjusted(LINEAR, Sample(*rng.normal(size=(2, rows)), design), rng)
    return held_by(robust, 1, "sigma")


def row(name, rng):
    found = compared(name, rng).dropna(axis=1)
    return [found.loc[kind].tolist() if kind in found.index else None for kind in KINDS.values()]


LINEAR = Scenario(None, "linear")
KINDS = {"Intercept": "intercept", "Slopes": "slope", "σ": "sigma"}
CASES = {
    f"{name[0].upper()}{name[1:]}, {own.size} {'clusters' if own.cluster else 'rows'}": partial(
        row, name
    )
    for name, own in POPULATIONS.items()
}
PRICES = {"100 rows": (100, 0), "10 clusters": (200, 10), "5 clusters": (100, 5)}
STUDIES = [
    Study("populations", "Population and sample", CASES, 250, dict.fromkeys(KINDS, each(share))),
    Study(
        "scale-price",
        "A right model's σ",
        {name: partial(price, *own) for name, own in PRICES.items()},
        200,
        HELD,
    ),
]
