"""Dependence that fades with time."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymc_robust.designs.base import MIN_UNITS, Design, Grouping, Units, near_pairs
from pymc_robust.designs.kernels import Cosines, bartlett
from pymc_robust.designs.resampling import Blocks, Resampler
from pymc_robust.designs.rows import Rows
from pymc_robust.designs.times import as_numbers, as_steps
from pymc_robust.refusal import Refusal


def cosine_count(times: int) -> int:
    """How many cosines estimate a long-run variance, by Lazarus, Lewis, Stock and Watson's rule."""
    return max(int(0.4 * times ** (2 / 3)), 1)


class Serial(Design):
    """Rows that are close in time may depend on one another.

    Rows that share a time are one unit, so a panel's series may also depend on one another.

    Parameters
    ----------
    time : array-like, str or dict
        Each row's time, in any order: numbers, dates, periods or an ordered categorical.
    lags : int, optional
        Use Newey and West's Bartlett weights over this many steps. By default the equal-weighted
        cosine estimator is used, which covers better and needs no choice.

    References
    ----------
    Lazarus, Lewis, Stock and Watson (2018). HAR inference: recommendations for practice. Journal of
    Business & Economic Statistics 36.

    Newey and West (1987). A simple, positive semi-definite, heteroskedasticity and autocorrelation
    consistent covariance matrix. Econometrica 55.

    Driscoll and Kraay (1998). Consistent covariance matrix estimation with spatially dependent
    panel data. Review of Economics and Statistics 80.

    Examples
    --------
    >>> monthly = pmr.Serial(pd.date_range("2001-01", periods=120, freq="MS"))
    >>> newey_west = pmr.Serial("year", lags=3)
    """

    def __init__(self, time: Any, *, lags: int | None = None) -> None:
        if lags is not None and (not isinstance(lags, Integral) or lags < 0):
            raise Refusal(f"`lags` must be a whole number, 0 or more, but got {lags!r}.")
        self.time, self.lags = time, lags

    def __repr__(self) -> str:
        return f"Serial(..., lags={self.lags})"

    def units(self, rows: Rows) -> Units:
        """Make each time a unit, in order."""
        times = rows.spread(self.time, "times")[rows.used]
        distinct, first, codes = np.unique(
            as_numbers(times, gaps_matter=self.lags is not None),
            return_index=True,
            return_inverse=True,
        )
        count = len(distinct)
        if count < MIN_UNITS:
            raise Refusal(f"There are only {count} distinct times, and five are the least.")
        index = np.full(len(rows), -1)
        index[rows.used] = codes
        grouping = Grouping(index, pd.Index(times.iloc[first].array), np.ones(count))
        description = f"dependence that fades over {count} times"
        if self.lags is None:
            cosines = cosine_count(count)
            return Units((replace(grouping, kernel=Cosines(cosines)),), cosines, description)
        steps = as_steps(distinct)
        if self.lags >= steps[-1]:
            raise Refusal(f"`lags` is {self.lags}, but the times span {steps[-1]:.0f} steps.")
        kernel = bartlett(steps[:, None], self.lags + 1)
        return near_pairs(
            grouping, kernel, grouping.copies, f"{description}, within {self.lags} lags"
        )

    def resampler(self, units: Units) -> Resampler:
        """Resample blocks of `lags + 1` steps, or by default Lazarus et al.'s 1.3 √n of n times."""
        labels = units.groupings[0].labels
        if self.lags is None:
            return Blocks(np.arange(len(labels)), round(1.3 * np.sqrt(len(labels))))
        # Past the length of a block, the size of a gap makes no difference.
        gaps = np.diff(as_steps(as_numbers(pd.Series(labels)))).clip(max=self.lags + 1)
        return Blocks(np.cumsum([0, *gaps], dtype=np.intp), self.lags + 1)
