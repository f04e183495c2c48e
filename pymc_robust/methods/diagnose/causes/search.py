"""Every test of every predictor, and the findings that survive Bonferroni's bound."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from pymc_robust.designs.base import MIN_UNITS, Units
from pymc_robust.methods.diagnose.causes.columns import LEAST_ROWS, Candidate, candidates
from pymc_robust.methods.diagnose.causes.findings import Finding, Kind
from pymc_robust.methods.diagnose.causes.predictor import Predictor
from pymc_robust.methods.diagnose.causes.reading import predictors
from pymc_robust.methods.diagnose.causes.row_to_row import row_to_row
from pymc_robust.methods.diagnose.causes.statistics import changes, drifts, unit_codes, varies
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats

LEVEL = 0.05  # A right model has a cause named at most this often.
# That chance is shared among three families of tests: of the groups that a design may have missed,
# of variation from row to row, and the many others.
SHARES = (0.2, 0.2, 0.6)
MOST_CAUSES = 10
MOST_INTERACTIONS = 20  # A rough statistic picks this many for the full test.
SAME = 0.9999  # A column with this correlation with a slope's predictor is that predictor.


class Causes(NamedTuple):
    """The findings, likeliest first, each with its p-value after Bonferroni's correction.

    `skipped` has the reason for each column that was not tested, and `why_not` that for all.
    `whole` has, for each observed variable of whole numbers, how many predictors it has.
    """

    found: list[tuple[Finding, float]]
    skipped: dict[str, str]
    columns: dict[str, list[Candidate]]
    whole: dict[str, int]
    why_not: str = ""


def search(fit: Fit, centred: Fit, units: Units, data: Any, rng: np.random.Generator) -> Causes:
    """`centred` is the fit in the likelihood's coordinates."""
    columns, skipped = candidates(fit, data)
    if isinstance(every := predictors(centred), str):
        return Causes([], {}, columns, {}, every)
    tests = [x for own in every for x in _of_columns(own, units, columns[own.outcome])]
    by_row = [
        Finding(own.predictor, 0, Kind.BY_ROW, None, own.deviate, None, (own.scores, own.simulated))
        for own in row_to_row(centred, units, [x for x in every if x.groups is None], rng)
    ]
    scored, of_design = [], [own for own in tests if own.is_of_design]
    others = [own for own in tests if not own.is_of_design]
    for family, share in zip((of_design, by_row, others), SHARES, strict=True):
        family = [own for own in family if not np.isnan(own.deviate)]
        sides = [1 + (own.kind in (Kind.CHANGES, Kind.CURVES)) for own in family]
        chances = sides * scipy.special.ndtr([-own.deviate for own in family]) * len(family) / share
        scored += [pair for pair in zip(family, chances, strict=True) if pair[1] < LEVEL]
    scored.sort(key=lambda pair: (pair[0].tier, pair[1], -pair[0].deviate))
    keys = [_key(own, columns[own.predictor.outcome]) for own, _ in scored]
    grouped = {key for key, (own, _) in zip(keys, scored, strict=True) if own.kind == Kind.VARIES}
    distinct: dict[Any, tuple[Finding, float]] = {}
    for key, (own, chance) in zip(keys, scored, strict=True):
        if not (key in grouped and _is_only_code(own)):
            distinct.setdefault(key, (own, float(chance)))
    totals = fit.objective.outcome_totals()
    whole = Counter(
        x.outcome for x in every if x.groups is None and not (totals[x.terms] % 1).any()
    )
    return Causes([*distinct.values()][:MOST_CAUSES], skipped, columns, whole)


def slope_column(own: Finding, columns: list[Candidate]) -> Candidate | None:
    """The column that the tested slope multiplies, if it is among these."""
    x = own.predictor.loadings[:, own.place]
    for column in columns if own.place else ():
        if column.numbers is not None:
            values = column.numbers[own.predictor.places]
            with np.errstate(all="ignore"):
                if abs(np.corrcoef(x, values)[0, 1]) > SAME:
                    return column
    return None


def _key(own: Finding, columns: list[Candidate]) -> Any:
    """Findings with one key are one fault: as a × b and b × a are, or a trend and its drift."""
    if own.column is None:
        return own.predictor.outcome
    slope, level = slope_column(own, columns), own.predictor.coefficients[0].label
    others = {slope.name if slope else own.coefficient.label} if own.place else set()
    return own.predictor.outcome, level, frozenset({own.column.name, *others}), own.time is None


def _is_only_code(own: Finding) -> bool:
    """Whether a column's numbers explain under half of how its groups differ, as ids would not."""
    if own.kind not in (Kind.CHANGES, Kind.CURVES) or not own.column or own.column.numbers is None:
        return False
    predictor, values = own.predictor, own.column.numbers[own.predictor.places]
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= MIN_UNITS:
        return True
    means = np.bincount(codes, predictor.tested[:, own.place]) / sizes
    curve = np.polynomial.Polynomial.fit(distinct, means, 2, w=np.sqrt(sizes))
    return bool(sizes @ curve(distinct) ** 2 < sizes @ means**2 / 2)


def _of_columns(predictor: Predictor, units: Units, columns: list[Candidate]) -> Iterator[Finding]:
    if predictor.groups is not None:
        columns = [own for own in columns if units.separate and _is_constant(own, predictor)]

    def present(column: Candidate) -> Bools:
        numbers = 0 if column.numbers is None else column.numbers[predictor.places]
        return (column.codes[predictor.places] >= 0) & ~np.isnan(numbers)

    for _, alike in groupby(
        sorted(columns, key=(gaps := lambda own: present(own).tobytes())), key=gaps
    ):
        own = [*alike]
        if (kept := present(own[0])).sum() >= LEAST_ROWS:
            rows = predictor.on(kept)
            yield from _of_numbers(rows, units, [x for x in own if x.numbers is not None])
            yield from _of_labels(rows, units, own)


def _is_constant(column: Candidate, predictor: Predictor) -> bool:
    """Whether a column has one value in each of the groups that are this predictor's rows."""
    assert predictor.groups is not None
    inside = np.flatnonzero(predictor.groups >= 0)
    firsts = predictor.places[predictor.groups[inside]]
    return bool((column.codes[inside] == column.codes[firsts]).all())


def _of_numbers(predictor: Predictor, units: Units, columns: list[Candidate]) -> Iterator[Finding]:
    if not columns:
        return
    weights = predictor.weights / predictor.weights.sum()
    z = np.column_stack(
        [own.numbers[predictor.places] for own in columns if own.numbers is not None]
    )
    z = z - weights @ z
    z /= np.sqrt(weights @ z**2).clip(1e-300)
    curved = np.flatnonzero(
        [
            len(own.labels) > MIN_UNITS or not own.is_grouping and len(own.labels) > 2
            for own in columns
        ]
    )
    squares = z[:, curved] ** 2 - 1
    # A square's own linear part is the first test's.
    squares -= z[:, curved] * (weights @ (squares * z[:, curved]))
    found = changes(predictor, units, np.hstack([z, squares]))
    kinds = [(Kind.CHANGES, own) for own in columns] + [(Kind.CURVES, columns[x]) for x in curved]
    yield from (Finding(predictor, 0, *kind, x) for kind, x in zip(kinds, found, strict=True))
    for (slope, column), deviate in np.ndenumerate(_interactions(predictor, units, z)):
        yield Finding(predictor, slope + 1, Kind.CHANGES, columns[column], deviate)


def _interactions(predictor: Predictor, units: Units, z: Floats) -> Floats:
    """For each slope (rows) and column. Those that a rough statistic rules out get 0."""
    x, weights = predictor.centred[:, 1:], predictor.weights / predictor.weights.sum()
    scores, raw = predictor.tested[:, 1:], predictor.loadings[:, 1:]
    with np.errstate(all="ignore"):
        rough = np.abs(scores.T @ z) / np.sqrt(np.square(scores).T @ np.square(z))
        raw = raw - weights @ raw
        own = np.abs((raw.T * weights) @ z) / np.sqrt(weights @ raw**2)[:, None] > SAME
    found = np.where(own | np.isnan(rough), np.nan, 0)
    best = np.argsort(-(rough + found), axis=None)[
        : min(np.isfinite(found).sum(), MOST_INTERACTIONS)
    ]
    slopes, columns = np.unravel_index(best, found.shape)
    products = x[:, slopes] * z[:, columns]
    found[slopes, columns] = changes(predictor, units, products - weights @ products)
    return found


def _of_labels(predictor: Predictor, units: Units, columns: list[Candidate]) -> Iterator[Finding]:
    if (of_units := unit_codes(predictor, units)) is None:
        return
    groupings = [own for own in columns if own.is_grouping]
    labels = (own.codes[predictor.places] for own in groupings)
    for column, found in zip(groupings, varies(predictor, of_units, labels), strict=False):
        yield from (Finding(predictor, at, Kind.VARIES, column, x) for at, x in enumerate(found))
    # Within a cluster, the design allows for any drift already.
    for column in columns if units.single_terms and predictor.groups is None else ():
        if not column.is_time or column.numbers is None:
            continue
        times = column.numbers[predictor.places]
        found = drifts(predictor, times, np.zeros(len(times), np.intp))
        yield from (Finding(predictor, at, Kind.DRIFTS, column, x) for at, x in enumerate(found))
        for series in groupings if column.is_grouping else ():
            codes = series.codes[predictor.places]
            pairs = pd.unique(codes * len(column.labels) + column.codes[predictor.places])
            if len(pairs) == len(codes) and len(series.labels) >= MIN_UNITS and not series.is_time:
                deviate = drifts(predictor, times, codes)[0]
                yield Finding(predictor, 0, Kind.DRIFTS_WITHIN, series, deviate, column)
