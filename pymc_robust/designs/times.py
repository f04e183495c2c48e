"""Times as users have them, put in order and counted in steps."""

import numpy as np
import pandas as pd

from pymc_robust.core.arrays import Floats

_DAY = np.timedelta64(1, "D")


def as_numbers(times: pd.Series) -> np.ndarray:
    """Turn times into numbers that keep their order, and in which calendar steps are even."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        categories = times.cat.categories
        if times.cat.ordered and pd.api.types.is_string_dtype(categories):
            return times.cat.codes.to_numpy(np.int64)
        times = times.astype(categories.dtype)
    if isinstance(times.dtype, pd.PeriodDtype) or pd.api.types.is_timedelta64_dtype(times):
        return times.array.asi8
    if not pd.api.types.is_datetime64_any_dtype(times):
        try:
            numbers = pd.to_numeric(times)
        except (ValueError, TypeError):
            times = _parse(times)
        else:
            if not np.isfinite(numbers).all():
                raise ValueError(f"{times.name} has times that are not finite.")
            return numbers.to_numpy(np.int64 if (numbers % 1 == 0).all() else float)
    return _calendar(pd.DatetimeIndex(times))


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
        raise ValueError(
            "The times do not lie on an even grid, so `lags` has no meaning. Round them to a grid, "
            "or leave `lags` out, which needs only their order."
        )
    return np.concatenate([[0.0], np.cumsum(steps)])


def _parse(times: pd.Series) -> pd.Series:
    try:
        return pd.to_datetime(times, format="ISO8601")
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{times.name} has times such as {times.iloc[0]!r}, whose order is ambiguous. Pass "
            "numbers, dates (`pd.to_datetime` with a format) or an ordered categorical."
        ) from error


def _calendar(dates: pd.DatetimeIndex) -> np.ndarray:
    """Months where dates are monthly or rarer, days or weekdays where daily, else the instant."""
    clock = dates.tz_localize(None).to_numpy()
    distinct = np.unique(clock)
    gaps = np.diff(distinct)
    if len(gaps) and gaps.min() >= 25 * _DAY:
        months = clock.astype("datetime64[M]").astype(np.int64)
        whole_weeks = (gaps / _DAY % 7 == 0).all() and (gaps == gaps[0]).all()
        if len(np.unique(months)) == len(distinct) and not whole_weeks:
            return months
    days = clock.astype("datetime64[D]").astype(np.int64)
    if len(np.unique(days)) == len(distinct):
        if len(gaps) > 10 and np.median(gaps) < 2 * _DAY and (dates.day_of_week < 5).all():
            return np.busday_count(np.datetime64(0, "D"), clock.astype("datetime64[D]"))
        return days
    return dates.asi8
