"""The findings as a diagnosis stores them, each with a few points that show it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
import xarray as xr

from pymc_robust.methods.diagnose.causes.advice import Speaker, advice
from pymc_robust.methods.diagnose.causes.findings import Finding, Kind
from pymc_robust.methods.diagnose.causes.search import Causes
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Ints

MOST_POINTS, BINS = 40, 12


class Points(NamedTuple):
    """Mean scores, in units of one row's sd, with their standard errors and their places' names."""

    x: Floats
    y: Floats
    error: Floats
    label: np.ndarray


def as_dataset(causes: Causes, speaker: Speaker) -> xr.Dataset:
    """The variables have the dim `cause`, and the evidence also `point`."""
    found = [own for own, _ in causes.found]
    texts: dict[str, Callable[[Finding], str]] = {
        "parameter": lambda own: own.coefficient.label,
        "kind": lambda own: str(own.kind),
        "column": lambda own: own.column.name if own.column else "",
        "advice": lambda own: advice(own, causes.columns[own.predictor.outcome], speaker),
    }
    variables = {
        f"cause_{key}": ("cause", np.array([*map(x, found)], str)) for key, x in texts.items()
    }
    result = xr.Dataset(variables | {"cause_p_value": ("cause", [x for _, x in causes.found])})
    points = [*map(_points, found)]
    for name in Points._fields:
        table = np.full((len(found), MOST_POINTS), "" if name == "label" else np.nan, object)
        for row, own in zip(table, points, strict=True):
            row[: len(own.x)] = getattr(own, name)
        result[f"evidence_{name}"] = (
            ("cause", "point"),
            table.astype(str if name == "label" else float),
        )
    skipped = [[*causes.skipped], [*causes.skipped.values()]]
    for name, words in zip(("skipped_column", "skipped_reason"), skipped, strict=True):
        result[name] = "skipped", np.array(words, str)
    return result


def _points(own: Finding) -> Points:
    if own.scores is not None:
        real, simulated = own.scores
        reach = scipy.special.ndtri(1 / (len(real) + 1))
        levels = scipy.special.ndtr(np.linspace(reach, -reach, MOST_POINTS))
        x, y = (np.quantile(scores, levels) / simulated.std() for scores in (simulated, real))
        return Points(x, y, 0 * x, np.full(len(x), ""))
    predictor, column = own.predictor, own.column
    assert column is not None
    scores = predictor.tested[:, own.place]
    scores, codes = scores / scores.std(), column.codes[predictor.places]
    if own.time is not None and own.time.numbers is not None:
        order = np.lexsort([own.time.numbers[predictor.places], codes])
        follows = np.diff(codes[order]) == 0
        return _binned(scores[order][:-1][follows], scores[order][1:][follows], BINS)[0]
    if own.kind == Kind.VARIES or column.numbers is None:
        present, codes = np.unique(codes, return_inverse=True)
        means, errors = _means(codes, scores)
        shown = np.argsort(means)[
            np.unique(np.linspace(0, len(means) - 1, MOST_POINTS).round().astype(int))
        ]
        labels = storable(column.labels[present[shown]]).astype(str)
        return Points(np.arange(len(shown), dtype=float), means[shown], errors[shown], labels)
    values = column.numbers[predictor.places]
    found, middles = _binned(values, scores, MOST_POINTS if own.kind == Kind.DRIFTS else BINS)
    if column.labels.dtype.kind in "iuf":
        return found
    return found._replace(label=column.labels[codes[middles]].astype(str).to_numpy())


def _binned(values: Floats, scores: Floats, count: int) -> tuple[Points, Ints]:
    """The scores' means in bins of some values, and the row at the middle of each bin."""
    edges = np.quantile(values, np.arange(1, count) / count)
    codes = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
    sizes = np.bincount(codes)
    middles = np.argsort(values, stable=True)[sizes.cumsum() - (sizes + 1) // 2]
    return Points(values[middles], *_means(codes, scores), np.full(len(sizes), "")), middles


def _means(codes: Ints, scores: Floats) -> tuple[Floats, Floats]:
    sizes = np.bincount(codes)
    return np.bincount(codes, scores) / sizes, 1 / np.sqrt(sizes, dtype=float)
