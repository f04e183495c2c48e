"""A finding in words, with both cures: a better model, and a design that allows for this one."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_robust.designs import Clustered, Design, Serial
from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.methods.diagnose.causes.columns import Candidate
from pymc_robust.methods.diagnose.causes.findings import Finding, Kind
from pymc_robust.methods.diagnose.causes.search import slope_column

KEEP = "keep the model and report the intervals of `pmr.adjust`"


class Speaker(NamedTuple):
    """How the user's model is spoken of.

    Attributes
    ----------
    formula
        A Bambi model's, or empty text.
    whole
        For each observed variable of whole numbers, how many predictors it has.
    known
        The names that a design can take as text.
    widening
        From a design and an entry of θ to the factor by which that widens its plain interval. It
        gives None if the design is refused, and NaN if the factor was not worked out.
    """

    formula: str
    whole: dict[str, int]
    known: set[str]
    widening: Callable[[str, Design, int], float | None]


def advice(own: Finding, columns: list[Candidate], speaker: Speaker) -> str:
    """What was found, and what to do."""
    outcome, name, column = own.predictor.outcome, own.coefficient.label, own.column
    if column is None:
        return _by_row(own, speaker)
    slope = slope_column(own, columns)
    term = own.coefficient.variable if speaker.formula else slope.name if slope else ""
    # With no intercept, a Bambi model's level is one of its slopes.
    is_slope = bool(
        own.place
        or (own.predictor.is_mean and term in {x.name for x in columns if x.numbers is not None})
    )
    if is_slope:
        subject = f"The slope of `{term}`" if term else f"`{name}`"
        subject += f" (`{name}`)" * (bool(term) and term != name)
    else:
        subject = f"The mean of `{outcome}`" if own.predictor.is_mean else f"`{name}`"
    found = f"{subject} {own.kind} `{column.name}`"
    if own.time:
        found = f"{subject} drifts over `{own.time.name}` within each `{column.name}`"
    cure = _in_formula(own, column, term * is_slope, speaker.formula) or _in_model(own, column)
    return f"{found}. {cure}, or {_design(own, column, speaker) or KEEP}."


def _in_formula(own: Finding, column: Candidate, slope: str, formula: str) -> str | None:
    """The cure in Bambi's terms, if it has one. An ordinal model's thresholds take no formula."""
    name = column.name if column.name.isidentifier() else f"`{column.name}`"
    scale = "" if own.predictor.is_mean else own.coefficient.variable.partition("_")[0]
    if not formula or scale == "threshold" or own.kind in (Kind.DRIFTS, Kind.DRIFTS_WITHIN):
        return None
    if slope == column.name:
        return f"Add an intercept, or {_code(f'I({name} ** 2)')}"
    if own.kind == Kind.VARIES and len(column.labels) >= MIN_UNITS:
        added = f"({slope or 1} | {name})"
    elif own.kind == Kind.CURVES:
        # A spline would repeat a straight line that the formula has already.
        has = not scale and column.name in re.findall(r"[\w.]+", formula)
        added = f"I({name} ** 2)" if has else f"bs({name}, df=4)"
    else:
        added = f"{slope}:" * bool(slope) + (f"C({name})" if own.kind == Kind.VARIES else name)
    return f"Add {_code(f'{scale} ~ {added}')} to the formula" if scale else f"Add {_code(added)}"


def _in_model(own: Finding, column: Candidate) -> str:
    name, label = column.name, own.coefficient.label
    if own.kind in (Kind.DRIFTS, Kind.DRIFTS_WITHIN):
        return "Give it a smooth trend or an autoregression"
    if own.kind == Kind.VARIES:
        return f"Give `{label}` a value for each `{name}`" + ", with a pooled prior" * (
            len(column.labels) >= MIN_UNITS
        )
    if not own.predictor.is_mean:
        return f"Model `{label}` as a function of `{name}`"
    if own.kind == Kind.CURVES:
        return f"Add a square or a spline of `{name}`"
    return f"Add its interaction with `{name}`" if own.place else f"Add a term for `{name}`"


def _design(own: Finding, column: Candidate, speaker: Speaker) -> str | None:
    values = f'"{column.name}"' if column.name in speaker.known else f'data["{column.name}"]'
    design: Design
    if own.kind == Kind.DRIFTS and column.numbers is not None:
        design, code = Serial({own.predictor.outcome: column.numbers}), f"pmr.Serial({values})"
    elif own.kind in (Kind.VARIES, Kind.DRIFTS_WITHIN) and len(column.labels) >= MIN_UNITS:
        labels = np.where(column.codes >= 0, column.codes, np.nan)
        design, code = Clustered({own.predictor.outcome: labels}), f"pmr.Clustered({values})"
    else:
        return None
    if (factor := speaker.widening(code, design, own.coefficient.entry)) is None:
        return None
    whose = "its interval" if own.place else f"the interval of `{own.coefficient.label}`"
    effect = f", which makes {whose} {factor:.1f} times as wide" * bool(np.isfinite(factor))
    return f"pass `design={code}`{effect}"


def _by_row(own: Finding, speaker: Speaker) -> str:
    outcome, formula = own.predictor.outcome, speaker.formula
    if outcome not in speaker.whole:
        example = '`family="t"`' if formula else "a Student-t"
        found = f"`{outcome}` has heavier tails than the model allows"
        return f"{found}. Use a wider family, such as {example}, or {KEEP}."
    cure = "Use a negative binomial for counts or a beta-binomial for proportions"
    if speaker.whole[outcome] > 1:  # It is wider than a Poisson or a binomial already.
        cure = "Give each row a random effect"
    elif formula:
        family = "beta_binomial" if re.match(r"\s*(p|prop\w*)\(", formula) else "negativebinomial"
        cure = f'Use `family="{family}"`'
    return f"`{outcome}` varies more than the model allows (overdispersion). {cure}, or {KEEP}."


def _code(text: str) -> str:
    return f"`` {text} ``" if "`" in text else f"`{text}`"
