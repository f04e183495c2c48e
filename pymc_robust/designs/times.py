"""Times as users have them, put in order and counted in steps."""

from numbers import Number

import numpy as np
import pandas as pd

from pymc_robust.designs.labels import check_spellings
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal

_DAY = np.timedelta64(1, "D")
# The ways in which a date is written as one number, each with its count of digits.
YEAR_FIRST = ((6, "%Y%m"), (8, "%Y%m%d"))
YEAR_LAST = ((6, "%m%Y"), (8, "%m%d%Y"), (8, "%d%m%Y"))
YEARS = (1700, 2199)


def as_numbers(times: pd.Series, *, gaps_matter: bool = False) -> np.ndarray:
    """Turn times into numbers that keep their order, and in which calendar steps are even."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        categories = times.cat.categories
        has_gaps = categories.dtype.kind in "iufmM" or isinstance(categories, pd.PeriodIndex)
        if times.cat.ordered and not (has_gaps and categories.is_monotonic_increasing):
            return times.cat.codes.to_numpy(np.int64)
        times = times.astype(categories.dtype)
    codes, distinct = pd.factorize(times)
    return _distinct_numbers(pd.Series(distinct, name=times.name).infer_objects(), gaps_matter)[
        codes
    ]


def as_steps(times: np.ndarray) -> Floats:
    """Count sorted, distinct times in the longest step that divides all their gaps."""
    gaps = np.diff(times)
    if times.dtype.kind == "i":
        steps = gaps // np.gcd.reduce(gaps)
    else:
        steps = np.rint(gaps / gaps.min())
        step = gaps.sum() / steps.sum()
        steps = steps if np.allclose(gaps / step, steps, rtol=0, atol=0.1) else steps * np.inf
    if not np.isfinite(steps).all() or np.mean(steps == 1) < 0.1:
        raise Refusal(
            "The times do not lie on an even grid, so `lags` has no meaning. Round them to a grid, "
            "or leave `lags` out, which needs only their order."
        )
    return np.concatenate([[0.0], np.cumsum(steps)])


def _distinct_numbers(times: pd.Series, gaps_matter: bool) -> np.ndarray:
    if times.dtype == pd.PeriodDtype("D"):
        times = times.dt.to_timestamp()
    if isinstance(times.dtype, pd.PeriodDtype) or times.dtype.kind == "m":
        return times.array.asi8
    if times.dtype.kind == "M":
        dates = pd.DatetimeIndex(times)
        return _calendar(dates.tz_localize(None), dates.asi8)
    if times.dtype.kind in "biuf" or all(isinstance(time, Number) for time in times):
        return _numbers(pd.to_numeric(times), gaps_matter)
    text = times.astype(str).str.strip()
    if text.str.fullmatch(r"-?\d+").all():
        check_spellings(pd.Index(times), times.name, "times")
        # Only short numbers, such as years, and dates that begin with their year are sure.
        if text.str.len().max() <= 4 or _compact_dates(text.astype(np.int64)) is not None:
            return _numbers(text.astype(np.int64), gaps_matter)
        raise _ambiguous(times)
    if text.str.fullmatch(r"\d{4}-?Q[1-4]").all():
        return pd.PeriodIndex(text, freq="Q").asi8
    if text.str.fullmatch(r"-?\d*\.?\d*").any():
        raise _ambiguous(times)
    try:
        instants = pd.DatetimeIndex(pd.to_datetime(text, format="ISO8601", utc=True))
    except ValueError:
        raise _ambiguous(times) from None
    stamps = [pd.Timestamp(time) for time in text]
    if len({stamp.tz is None for stamp in stamps}) > 1:
        raise Refusal(f"Some times of {times.name} have a time zone, and some have none.")
    # Offsets change with the seasons, so calendar steps are read from the local clock.
    first, codes = np.unique(instants.asi8, return_index=True, return_inverse=True)[1:]
    clock = pd.DatetimeIndex([stamps[place].tz_localize(None) for place in first])
    return _calendar(clock, instants.asi8[first])[codes]


def _numbers(times: pd.Series, gaps_matter: bool) -> np.ndarray:
    """Numbers as they are, unless they are dates written as numbers."""
    if not np.isfinite(values := times.to_numpy(float)).all():
        raise Refusal(f"{times.name} has times that are not finite.")
    if (values % 1).any():
        # As a number, October of "2000.10" has merged with January, and November precedes February.
        months = {*(values % 1 * 100).round(6).tolist()}
        if {11, 12, 20, 30} <= months <= {11, 12, *range(10, 100, 10)}:
            raise _ambiguous(times)
        _refuse_period_codes(times, values, gaps_matter)
        return values
    whole = times.astype(np.int64)
    if (dates := _compact_dates(whole)) is not None:
        return _calendar(dates, dates.asi8)
    _refuse_period_codes(times, values, gaps_matter)
    for width, form in YEAR_LAST:
        dates = _dates(whole, width, form)
        if dates is not None and (dates.argsort() != np.argsort(values)).any():
            raise _ambiguous(times)
    return whole.to_numpy()


def _refuse_period_codes(times: pd.Series, values: Floats, gaps_matter: bool) -> None:
    """Refuse numbers whose last digits count periods and then start again, as 20204, 20211 do."""
    for scale, base in ((1, 10), (1, 100), (10, 10), (100, 100)) if gaps_matter else ():
        digits = np.rint(values * scale).astype(np.int64)
        if np.abs(values * scale - digits).max() < 1e-6 and np.gcd.reduce(np.diff(digits)) == 1:
            leading, last = np.divmod(digits, base)
            if YEARS[0] <= leading.min() < leading.max() and last.max() + 2 < base:
                raise Refusal(
                    f"{times.name} has times such as {times.iloc[-1]}, whose last digits seem to "
                    "count periods, so their gaps are ambiguous. Pass dates, periods or a count of "
                    "steps, or leave `lags` out, which needs only their order."
                )


def _compact_dates(numbers: pd.Series) -> pd.DatetimeIndex | None:
    """Numbers such as 202001 or 20200131 as dates, if they all are."""
    found = (_dates(numbers, width, form) for width, form in YEAR_FIRST)
    return next((dates for dates in found if dates is not None), None)


def _dates(numbers: pd.Series, width: int, form: str) -> pd.DatetimeIndex | None:
    if not numbers.between(10 ** (width - 2), 10**width - 1).all():
        return None
    dates = pd.to_datetime(numbers.astype(str).str.zfill(width), format=form, errors="coerce")
    return pd.DatetimeIndex(dates) if dates.dt.year.between(*YEARS).all() else None


def _ambiguous(times: pd.Series) -> Refusal:
    return Refusal(
        f"{times.name} has times such as {times.tolist()[-1]!r}, whose order is ambiguous. Pass "
        "dates (`pd.to_datetime` with a format), a count of steps, or an ordered categorical."
    )


def _calendar(local: pd.DatetimeIndex, instants: np.ndarray) -> np.ndarray:
    """Months where dates are monthly or rarer, days or weekdays where daily, else the instant."""
    clock = local.to_numpy()
    # Local dates that are stored in UTC move by an hour with the seasons, at times across midnight.
    since = (clock - clock.min()) / _DAY
    if np.abs(since - since.round()).max() < 1.5 / 24 and np.ptp(since) > 1:
        level = clock.min() + since.round().astype(np.int64) * _DAY
        clock = level if len(np.unique(level)) == len(np.unique(clock)) else clock
    distinct = np.unique(clock)
    gaps = np.diff(distinct)
    if len(gaps) and gaps.min() >= 25 * _DAY:
        months = clock.astype("datetime64[M]").astype(np.int64)
        whole_weeks = (gaps / _DAY % 7 == 0).all() and (gaps == gaps[0]).all()
        if len(np.unique(months)) == len(distinct) and not whole_weeks:
            return months
    days = clock.astype("datetime64[D]").astype(np.int64)
    if len(np.unique(days)) == len(distinct):
        # Two weeks of daily data show which days of the week are never observed.
        if len(gaps) > 10 and np.median(gaps) < 2 * _DAY:
            week = np.isin(np.arange(7), pd.DatetimeIndex(clock).day_of_week)
            return np.busday_count(np.datetime64(0, "D"), clock.astype("datetime64[D]"), week)
        return days
    return instants
