"""The package's error and its warning, and the parts that their messages share."""

import os
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class Refusal(ValueError):
    """The package will not give an answer that could be wrong. The message says what to do.

    Any other `ValueError` that a call raises is a fault in the package or in the model's own code.

    Examples
    --------
    >>> try:
    ...     pmr.adjust(idata, model=model, design=pmr.Clustered(np.arange(200) % 3))
    ... except pmr.Refusal as refusal:
    ...     print(str(refusal).split(",")[0])
    Clustered(...) has only 3 clusters
    """


class RobustWarning(UserWarning):
    """The class of every warning that the package gives.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=pmr.RobustWarning):
    ...     robust = pmr.adjust(idata, model=model)
    """


def warn(message: str, category: type[RobustWarning] = RobustWarning) -> None:
    """Give a `RobustWarning` that points at the user's own line."""
    package = os.path.dirname(__file__) + os.sep
    warnings.warn(message, category, skip_file_prefixes=(package,))


def listing(items: Iterable[Any], most: int = 5) -> str:
    """Join the first few items for a message, and count the rest."""
    items = list(items)
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def quoted(names: Iterable[Any], most: int = 5) -> str:
    """List names in backticks."""
    return listing((f"`{name}`" for name in names), most)


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Refuse an argument that is not a whole number, at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be a whole number, but got {value!r}.")
    if int(value) < least:
        raise Refusal(f"`{name}` must be at least {least}, but is {value}.")
    return int(value)


def check_level(value: Any = None, name: str = "ci_prob") -> float:
    """An interval's level, by default ArviZ's. It is refused unless it is between 0 and 1."""
    from arviz_base import rcParams

    value = rcParams["stats.ci_prob"] if value is None else value
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise Refusal(f"`{name}` must be between 0 and 1, but is {value!r}.")
    return float(value)


def check_kind(value: Any = None) -> str:
    """An interval's kind, by default ArviZ's."""
    from arviz_base import rcParams

    if (kind := value or rcParams["stats.ci_kind"]) not in ("eti", "hdi"):
        raise Refusal(f'`ci_kind` must be "eti" or "hdi", but got {kind!r}.')
    return str(kind)
