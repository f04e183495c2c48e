"""Coverage of every parameter, in samples from real populations, beside HC3 or CR3.

    uv run python -m tests.benchmarks.populations [--names ...] [--samples N] [--seed S]

It ends with what a right model's σ pays in width.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import scipy

import pymc_robust as pmr
from tests.benchmarks.scenarios import Sample, Scenario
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


def study(name, samples, seed):
    """One row for each sample and parameter."""
    population, rows = POPULATIONS[name], []
    names, size = [*population.truth], len(population.truth["b"])
    truth = np.append(population.truth["b"], np.log([population.truth[n] for n in names[1:]]))
    level = "rate" if population.family in ("poisson", "logit") else "intercept"
    kinds = [level, *["slope"] * (size - 1), *names[1:]]
    for index in range(samples):
        rng = np.random.default_rng([seed, index])
        sample = population.sample(rng)
        try:
            robust = adjusted(population.scenario, sample, rng)
        except pmr.Refusal:
            continue
        found = {
            "plain": ends(robust["unadjusted"], names),
            "adjust": ends(robust.posterior, names),
        }
        if population.family in FAMILIES:
            found["jackknife"] = jackknife(sample, population.family)
        statuses = np.hstack([robust["status"][n].values for n in names]).astype(str)
        columns = {key: (low < truth) & (truth < high) for key, (low, high) in found.items()}
        columns["width"] = np.log(np.ptp(found["adjust"], axis=0) / np.ptp(found["plain"], axis=0))
        columns["uncorrected"] = np.char.startswith(statuses, "uncorrected")
        given = {"population": name, "kind": kinds, "entry": range(len(truth)), "sample": index}
        rows.append(pd.DataFrame(columns | given))
    return pd.concat(rows)


def price(rows, clusters, samples, seed):
    """The geometric mean of the adjusted width of a right model's σ, over the plain one."""
    scenario, logs = Scenario(None, "linear"), []
    design = pmr.Clustered(np.arange(rows) % clusters) if clusters else None
    for index in range(samples):
        rng = np.random.default_rng([seed, index])
        robust = adjusted(scenario, Sample(*rng.normal(size=(2, rows)), design), rng)
        new, old = (np.exp(ends(robust[g], ["sigma"])) for g in ("posterior", "unadjusted"))
        logs.append(np.log(np.ptp(new) / np.ptp(old)))
    return np.exp(np.mean(logs))


def report(table):
    keys = ["population", "kind", "entry"]
    each = table.drop(columns="sample").groupby(keys, sort=False).mean().astype(float)
    each["width"], each["samples"] = np.exp(each["width"]), table.groupby(keys).size()
    print(each.round(3).to_string())
    for kind, own in each.groupby("kind")[["plain", "jackknife", "adjust"]]:
        print(kind, "mean", *own.mean().round(3), "least", *own.min().round(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", nargs="*", choices=POPULATIONS, default=list(POPULATIONS))
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    given = {"samples": options.samples, "seed": options.seed}
    with ProcessPoolExecutor() as pool:
        tables = pool.map(partial(study, **given), options.names)
        cases = {"100 rows": (100, 0), "10 clusters": (200, 10), "5 clusters": (100, 5)}
        prices = {name: pool.submit(price, *case, **given) for name, case in cases.items()}
        report(pd.concat(tables))
        for name, found in prices.items():
            print(f"A right model's σ, {name}: {found.result():.3f}")
