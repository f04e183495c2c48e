"""The accuracy, the coverage and the false alarms of `discrepancy`."""

from functools import partial

import numpy as np
import pymc as pm

import pymc_robust as pmr
from tests.benchmarks.study import Study, each, share
from tests.exact import as_fit, linear_draws, linear_model
from tests.known_discrepancies import (
    CASES,
    HEAVY,
    conjugate_draws,
    conjugate_fit,
)


def accuracy(case, rng):
    model, idata = case.fit(2000, rng)
    result, cells = pmr.discrepancy(idata, model=model, draws=200, random_seed=rng), []
    for name in ("total_variation", "kl"):
        truth, (low, middle, high) = (
            getattr(case, name),
            np.quantile(result[name], [0.05, 0.5, 0.95]),
        )
        cells += [None] * 2 if np.isnan(truth) else [[truth, middle], low < truth < high]
    return cells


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


def alarm(build, rng):
    model, idata, design = build(rng)
    result = pmr.discrepancy(idata, model=model, design=design, draws=100, random_seed=rng)
    return [
        x.item() for x in (result["flagged"], result["total_variation"].mean(), result["floor"][0])
    ]


LABELS = {
    "gamma": "Gamma(2), exponential",
    "two humps": "Two humps, normal",
    "laplace": "Laplace, normal",
    "t5": "t₅, normal",
    "negative binomial": "Negative binomial, Poisson",
    "t3": "t₃, normal",
}
WRONG = {LABELS[name]: partial(accuracy, own) for name, own in (CASES | {"t3": HEAVY}).items()}
COLUMNS = {"Total variation: true, estimated": each(share), "Covers": share}
COLUMNS |= {"KL: true, estimated": each(share), "Its interval covers": share}
ALARMS = {name[0].upper() + name[1:]: partial(alarm, own) for name, own in RIGHT.items()}
STUDIES = [
    Study("discrepancy", "Truth, model", WRONG, 40, COLUMNS),
    Study(
        "discrepancy-alarms",
        "Right model",
        ALARMS,
        20,
        dict.fromkeys(["Flagged", "Total variation", "Floor"], share),
    ),
]
