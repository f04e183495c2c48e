"""The accuracy, coverage, false alarms and speed of `discrepancy`.

uv run python -m tests.benchmarks.discrepancy {accuracy,growth,alarms,speed} [samples]
"""

import sys
import time

import numpy as np
import pandas as pd
import pymc as pm

import pymc_robust as pmr
from tests.exact import as_fit, linear_draws, linear_fit, linear_model
from tests.known_discrepancies import (
    CASES,
    HEAVY,
    conjugate_draws,
    conjugate_fit,
    fan,
    fan_total_variation,
    quick,
)


def measure(case, n, seed):
    rng = np.random.default_rng([n, seed])
    model, idata = case.fit(n, rng)
    result = pmr.discrepancy(idata, model=model, draws=200, random_seed=rng)
    draws = result["total_variation"].values
    low, high = np.quantile(draws, [0.05, 0.95])
    squared = float((result["hellinger"] ** 2).mean())
    return {
        "tv": draws.mean(),
        "posterior sd": draws.std(),
        "tv error": abs(draws.mean() - case.total_variation),
        "within .03": abs(draws.mean() - case.total_variation) < 0.03,
        "covered": low <= case.total_variation <= high,
        "hellinger²": squared,
        "within 25%": abs(squared / case.hellinger_squared - 1) < 0.25,
        "kl": float(result["kl"].median()),
        "kl covered": np.diff(result["kl"].quantile([0.05, 0.95]) < case.kl).item(),
    }


def accuracy(samples=100):
    for name, case in (CASES | {"t3": HEAVY}).items():
        found = pd.DataFrame([measure(case, 2000, seed) for seed in range(samples)])
        print(name, found.mean().round(4).to_dict(), f"sd {found['tv'].std():.4f}", flush=True)


def growth(samples=3):
    for n in (200, 2000, 20_000):
        errors = [measure(c, n, s)["tv error"] for c in CASES.values() for s in range(samples)]
        print(f"n = {n}: mean error in total variation {np.mean(errors):.4f}", flush=True)
    model, idata = linear_fit(*fan(2000, np.random.default_rng(0)))
    found = [pmr.discrepancy(idata, model=model, strata=s)["total_variation"] for s in (None, 1)]
    print(f"fan: {fan_total_variation():.3f}; {found[0].mean():.3f}, pooled {found[1].mean():.3f}")
    fits = (linear_fit(*fan(100, rng), draws=400) for rng in np.random.default_rng(0).spawn(20))
    print(f"fans of 100 rows flagged: {sum(quick(*fit)['flagged'].item() for fit in fits)} of 20")


def _regression(rng):
    X = np.column_stack([np.ones(200), rng.normal(size=(200, 3))])
    y = X.sum(axis=1) + rng.normal(size=200)
    return linear_model(X, y), linear_draws(X, y, rng, 400), None


def _tempered(rng):
    y = rng.normal(size=500)
    model = pmr.temper(conjugate_fit("normal", y, rng)[0], 0.1)
    return model, conjugate_draws("normal", y, rng, 0.1), None


def _weighted(rng):
    """Large values are sampled up to ten times as often."""
    y = rng.normal(size=1000)
    chance = np.interp(y, [-1, 1], [0.1, 1])
    taken = rng.random(1000) < chance
    y, weights = y[taken], 1 / chance[taken]
    model = pmr.weight(conjugate_fit("normal", y, rng)[0], sampling=weights)
    return model, conjugate_draws("normal", y, rng, weights / weights.mean()), None


def _clustered(rng):
    labels = np.arange(600) % 30
    y = rng.normal(size=30)[labels] + rng.normal(size=600)
    return *conjugate_fit("normal", y, rng), pmr.Clustered(labels)


def _group_effects(rng):
    labels = np.arange(300) % 150
    y = rng.normal(size=150)[labels] + rng.normal(size=300)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", shape=150)[labels], observed=y)
    effects = rng.normal(np.bincount(labels, y) / 3, np.sqrt(1 / 3), (400, 150))
    return model, as_fit({"effect": effects}), None


RIGHT = {
    "normal, n = 100": lambda r: (*conjugate_fit("normal", r.normal(size=100), r), None),
    "normal, n = 2000": lambda r: (*conjugate_fit("normal", r.normal(size=2000), r), None),
    "Poisson, n = 500": lambda r: (*conjugate_fit("poisson", r.poisson(2, 500), r), None),
    "regression": _regression,
    "tempered": _tempered,
    "sampling weights": _weighted,
    "clusters": _clustered,
    "group effects": _group_effects,
}


def alarms(samples=40):
    for name, build in RIGHT.items():
        found = []
        for rng in np.random.default_rng(0).spawn(samples):
            model, idata, design = build(rng)
            result = pmr.discrepancy(idata, model=model, design=design, draws=100, random_seed=rng)
            found.append([result["flagged"], result["total_variation"].mean(), result["floor"][0]])
        flagged, seen, floor = np.mean(found, axis=0)
        print(f"{name}: flagged {flagged:.3f}, shows {seen:.3f}, floor {floor:.3f}", flush=True)


def _counts(n, rng):
    x = rng.normal(size=n)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x / 2)))
    with pm.Model() as model:
        b = pm.Normal("b", shape=2)
        pm.NegativeBinomial("y", mu=np.exp(b[0] + b[1] * x), alpha=2, observed=y)
    return model, as_fit({"b": rng.normal([1, 0.5], n**-0.5, (4000, 2))})


def speed():
    builders = {
        "normal": lambda n, rng: CASES["t5"].fit(n, rng),
        "normal regression": lambda n, rng: linear_fit(*fan(n, rng), draws=4000),
        "negative binomial regression": _counts,
    }
    for name, build in builders.items():
        for n in (10_000, 100_000):
            model, idata = build(n, np.random.default_rng(0))
            start = time.process_time()
            pmr.discrepancy(idata, model=model)
            print(f"{name}, n = {n}: {time.process_time() - start:.1f} s", flush=True)
    model, idata = linear_fit(*fan(10_000, np.random.default_rng(0)), draws=4000)
    start = time.process_time()
    pmr.discrepancy(idata, model=model, predictive=True)
    print(f"normal regression, n = 10000, predictive: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (accuracy, growth, alarms, speed)}
    studies[sys.argv[1]](*map(int, sys.argv[2:]))
