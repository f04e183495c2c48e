"""Samples of 600 rows with ten candidate columns, from right models and from ten faults.

Each model has an intercept and the slopes of `x` and `w`. Posteriors are drawn with NumPy.
"""

import numpy as np
import pandas as pd
import scipy

import pymc_robust as pmr
from tests import exact
from tests.situations import swapped

ROWS = 600


def table(rng, n=ROWS):
    """Six numeric columns, of which one is skewed and one binary, three of labels, and dates."""
    x, w, z, v = rng.normal(size=(4, n))
    rooms = rng.permutation(n) // 10
    return pd.DataFrame(
        {
            "x": x,
            "w": 5 + w,
            "z": z + x / 2,
            "v": v,
            "income": rng.lognormal(size=n),
            "urban": rng.uniform(size=n) < 0.2,
            "room": [f"r{own}" for own in rooms],
            "school": [f"s{own // 3}" for own in rooms],
            "region": rng.choice(list("abcdefgh"), n),
            "date": pd.Timestamp("2020") + pd.to_timedelta(rng.permutation(n), "D"),
        }
    )


def shock(rng, labels):
    codes, names = pd.factorize(labels)
    return rng.normal(size=len(names))[codes]


def series(rng, dates, persistence):
    path = scipy.signal.lfilter([1], [1, -persistence], rng.normal(size=len(dates)))
    return path[dates.rank().astype(int) - 1]


def fitted(rng, data, y, family="normal", draws=600, **options):
    """The arguments of `diagnose`."""
    X = np.column_stack([np.ones(len(y)), data["x"], data["w"]])
    if family == "multilevel":
        group = pd.factorize(data["room"])[0]
        model = swapped(exact.multilevel_model, X=X, outcome=y, group=group)
        fit = exact.multilevel_draws(X, y, group, rng, draws)
    else:
        prefix = {"normal": "linear"}.get(family, family)
        model = swapped(getattr(exact, f"{prefix}_model"), X=X, outcome=y)
        fit = getattr(exact, f"{prefix}_draws")(X, y, rng, draws)
    return {"idata": fit, "model": model, "data": data, "progressbar": False} | options


def normal(noise, family="normal", design=lambda data: None):
    def sample(rng):
        data = table(rng)
        y = data["x"] / 2 + noise(rng, data, rng.normal(size=ROWS))
        return fitted(rng, data, np.asarray(y), family, design=design(data))

    return sample


def counts(family, outcome):
    def sample(rng):
        data = table(rng)
        return fitted(rng, data, outcome(rng, data["x"].to_numpy() / 2), family)

    return sample


def in_rooms(rng, data, e):
    return shock(rng, data["room"]) * 0.7 + e


def by_room(data):
    return pmr.Clustered(data["room"])


def by_row(data):
    return pmr.Independent()


RIGHT = {
    "normal": normal(lambda rng, data, e: e),
    "logit": counts("logit", lambda rng, m: rng.binomial(1, scipy.special.expit(m - 1))),
    "poisson": counts("poisson", lambda rng, m: rng.poisson(np.exp(m))),
    "multilevel": normal(in_rooms, "multilevel", by_row),
    "clustered": normal(in_rooms, design=by_room),
}
# Each has the parameter, the kind and the column that should come first.
FAULTS = {
    "term": (normal(lambda rng, d, e: 0.3 * d["v"] + e), "b[0]", "changes with", "v"),
    "curve": (normal(lambda rng, d, e: 0.2 * d["x"] ** 2 + e), "b[0]", "curves with", "x"),
    "interaction": (
        normal(lambda rng, d, e: 0.3 * d["x"] * d["v"] + e),
        "b[1]",
        "changes with",
        "v",
    ),
    "intercepts": (
        normal(lambda rng, d, e: 0.5 * shock(rng, d["room"]) + e),
        "b[0]",
        "varies by",
        "room",
    ),
    "slopes": (
        normal(lambda rng, d, e: 0.5 * shock(rng, d["school"]) * d["x"] + e),
        *("b[1]", "varies by", "school"),
    ),
    "noise": (normal(lambda rng, d, e: np.exp(0.3 * d["v"]) * e), "sigma", "changes with", "v"),
    "groups-noise": (
        normal(lambda rng, d, e: np.exp(0.4 * shock(rng, d["school"])) * e),
        *("sigma", "varies by", "school"),
    ),
    "drift": (normal(lambda rng, d, e: series(rng, d["date"], 0.3)), "b[0]", "drifts over", "date"),
    "overdispersion": (
        counts("poisson", lambda rng, m: rng.poisson(np.exp(m + 0.5) * rng.gamma(3, 1 / 3, ROWS))),
        *("b[0]", "varies from row to row", ""),
    ),
    "tails": (
        normal(lambda rng, d, e: rng.standard_t(5, ROWS)),
        "sigma",
        "varies from row to row",
        "",
    ),
    "too-fine": (
        normal(lambda rng, d, e: in_rooms(rng, d, e) + shock(rng, d["school"]), design=by_room),
        *("b[0]", "varies by", "school"),
    ),
    "multilevel-slopes": (
        normal(
            lambda rng, d, e: in_rooms(rng, d, e) + 0.5 * shock(rng, d["room"]) * d["x"],
            "multilevel",
            by_row,
        ),
        *("b[1]", "varies by", "room"),
    ),
}
