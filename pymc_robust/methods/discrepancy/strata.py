"""Which rows share a correction."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymc_robust.designs.columns import name_of
from pymc_robust.methods.discrepancy.cumulative import Cumulative
from pymc_robust.methods.discrepancy.outcome import Outcome
from pymc_robust.methods.discrepancy.pit import equal_parts
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import FEW_DRAWS
from pymc_robust.refusal import Refusal, listing

MIN_ROWS = 20  # A judgement: in a smaller stratum, the correction is mostly its prior.
MAX_STRATA = 50  # Bounds the time and the result's size: each has a correction for every draw.
MAX_LEVELS = 10  # A covariate with more distinct values than this is treated as continuous.
# By default there are ∛n / 1.5 strata, and at most 8: more find more errors, but raise the floor.
DEFAULT_DIVISOR, MAX_DEFAULT = 1.5, 8


@dataclass(frozen=True)
class Strata:
    """The strata's labels, the name of what defines them, and each row's stratum given θ."""

    labels: list[str]
    by: str
    of: Callable[[Floats], Ints]

    def __len__(self) -> int:
        return len(self.labels)


def read_strata(outcome: Outcome, strata: Any, theta: Floats) -> Strata:
    """Read the `strata` argument. `theta` has the draws that will be used, one a row."""
    count = int(outcome.frequency.sum())
    if count < MIN_ROWS:
        raise Refusal(
            f"`{outcome.name}` has {count} observations, which are too few to estimate a density. "
            f"It needs at least {MIN_ROWS}."
        )
    parts = min(round(count ** (1 / 3) / DEFAULT_DIVISOR), MAX_DEFAULT, count // MIN_ROWS)
    if strata is None:
        return _by_fit(outcome, theta, parts, MAX_LEVELS)
    if isinstance(strata, Integral) and not isinstance(strata, bool):
        if not 1 <= int(strata) <= (most := min(MAX_STRATA, count // MIN_ROWS)):
            raise Refusal(
                f"`strata` is {strata}, but must be from 1 to {most}: a stratum of fewer than "
                f"{MIN_ROWS} observations is too small, and the limit is {MAX_STRATA} strata."
            )
        return _by_fit(outcome, theta, int(strata), int(strata))
    values = outcome.rows.spread(strata, "strata")[outcome.used]
    _check_not_outcome(outcome, values)
    by = name_of(strata) or "given strata"
    if values.dtype.kind in "fmM" and values.nunique() > MAX_LEVELS:
        ranks = values.rank(method="dense").to_numpy(float)
        codes = np.unique(equal_parts(ranks, outcome.mass, parts), return_inverse=True)[1]
        ends = values.groupby(codes).agg(["min", "max"])
        return Strata(_ranges(ends["min"].tolist(), ends["max"].tolist()), by, lambda _: codes)
    every, names = outcome.rows.codes(strata, "strata")
    present, codes = np.unique(every[outcome.used], return_inverse=True)
    labels = [str(name) for name in names[present]]
    _check_labels(labels, np.bincount(codes, outcome.frequency), values)
    return Strata(labels, by, lambda _: codes)


def _check_not_outcome(outcome: Outcome, values: pd.Series) -> None:
    if values.dtype.kind not in "biuf" or values.nunique() < 2:
        return
    ranks = np.unique(outcome.data, return_inverse=True)[1]
    given = np.unique(values, return_inverse=True)[1]
    if (given == ranks).all() or (given == ranks.max() - ranks).all():
        raise Refusal(
            f"The strata are the values of `{outcome.name}` itself, which would make a right model "
            "look wrong. Stratify by what was known before the outcome. The correction already "
            "shows whether the error is in large values or small ones."
        )


def _check_labels(labels: list[str], sizes: Floats, values: pd.Series) -> None:
    advice = "Merge some labels, or pass a covariate's values with `.astype(float)` to have it cut."
    if len(small := np.flatnonzero(sizes < MIN_ROWS)):
        which = listing(f"`{labels[s]}` has {sizes[s]:.0f}" for s in small)
        raise Refusal(
            f"A stratum is too small: each needs {MIN_ROWS} observations, but {which}. {advice}"
        )
    if len(labels) > MAX_STRATA:
        raise Refusal(
            f"{values.name} has {len(labels)} labels, and the limit is {MAX_STRATA}. {advice}"
        )


def _by_fit(outcome: Outcome, theta: Floats, parts: int, most_groups: int) -> Strata:
    """Stratify by what the model expects of each row, afresh for each θ.

    Posterior mean fits depend on their own rows' outcomes, so strata made from them would flag a
    correct model that has many group effects.
    """
    found = _fitted(outcome, theta[0]) if parts > 1 else None
    if found is None:
        return Strata(["all"], "", lambda _: np.zeros(len(outcome.data), np.intp))
    by, fitted = found
    some = np.array([fitted(point) for point in theta[:: len(theta) // FEW_DRAWS]])
    groups = np.unique([_rounded(values) for values in some[:2]], axis=1, return_inverse=True)[1]
    groups = groups.ravel()
    sizes = np.bincount(groups, outcome.frequency)
    if len(sizes) <= parts or (len(sizes) <= most_groups and sizes.min() >= MIN_ROWS):
        # The design alone makes these groups, such as a trial's arms.
        means = np.bincount(groups, some.mean(axis=0)) / np.bincount(groups)
        codes, ordered = np.argsort(np.argsort(means))[groups], np.sort(means).tolist()
        return Strata(_ranges(ordered, ordered), by, lambda _: codes)
    cut = np.array([equal_parts(_rounded(values), outcome.mass, parts) for values in some])
    filled = np.unique(cut)
    # Ties can leave a part empty. Should a later draw use it, its rows join the next one.
    number = np.searchsorted(filled, np.arange(parts)).clip(max=len(filled) - 1)
    table = pd.DataFrame({"draw": np.indices(cut.shape)[0].ravel(), "part": cut.ravel()})
    ends = table.assign(value=some.ravel()).groupby(["part", "draw"])["value"].agg(["min", "max"])
    ends = ends.groupby("part").mean()
    labels, mass = _ranges(ends["min"].tolist(), ends["max"].tolist()), outcome.mass
    return Strata(labels, by, lambda at: number[equal_parts(_rounded(fitted(at)), mass, parts)])


def _fitted(outcome: Outcome, point: Floats) -> tuple[str, Callable[[Floats], Floats]] | None:
    """The fitted mean; or, if there is none or it is constant, the chance of a large value."""
    law, used = Cumulative(outcome.fit.objective, censored=False), outcome.used
    means = law.mean(point)[used]
    if np.isfinite(means).all() and np.ptp(_rounded(means)):
        return "fitted mean", lambda theta: law.mean(theta)[used]
    cdf = law.cdf(point)
    spreads = np.nan_to_num([cdf(value)[used].std() for value in outcome.probes])
    if spreads.max() < 1e-9:
        return None
    probe = float(outcome.probes[spreads.argmax()])
    return f"P({outcome.name} > {probe:.3g})", lambda theta: 1 - law.cdf(theta)(probe)[used]


def _rounded(values: Floats) -> Floats:
    """Values to 12 digits, so that a matrix product's rounding does not separate equal ones."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(mantissa.round(12), exponent)


def _ranges(lows: list[Any], highs: list[Any]) -> list[str]:
    """Distinct labels, with no more digits than that takes."""
    for digits in range(3, 13):
        ends = [[_short(end, digits) for end in pair] for pair in zip(lows, highs, strict=True)]
        labels = [" to ".join(dict.fromkeys(pair)) for pair in ends]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} ({number})" for number, label in enumerate(labels, 1)]


def _short(end: Any, digits: int) -> str:
    if not isinstance(end, float):
        return str(end).removesuffix(" 00:00:00")
    return f"{end:.0f}" if 10 ** (digits - 1) <= abs(end) < 1e7 else f"{end:.{digits}g}"
