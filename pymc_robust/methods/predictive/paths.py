"""Noise that persists through new times, so that a sum over them has the right variance.

The residuals' cosines give their long-run variance. New noise is a stationary AR(1) whose sum over
the horizon has that variance, times the t factor of its estimate. A panel has one such path that
all its series share, and one for each series.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from pymc_robust.designs import Grouping
from pymc_robust.designs.serial import cosine_count
from pymc_robust.designs.small_sample import MAX_LEVERAGE, MIN_DOF
from pymc_robust.designs.times import as_numbers, as_steps
from pymc_robust.methods.predictive.dependence import Shocks
from pymc_robust.methods.predictive.fitted import Fitted
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.moderation import moderated
from pymc_robust.numerics.tails import t_factor
from pymc_robust.refusal import Refusal

# The cosines of a hundred times have periods of about this many steps, or more. Matching a shorter
# sum to them would overstate it.
LEAST_HORIZON = 20
CORRELATIONS = np.linspace(-0.5, 0.995, 300)
# Noise is near a unit root if its lag-one correlation is within this of 1. That gap is at least the
# first of these over the number of times, and at most the second. A random walk of 100 steps is
# inside it in 70% of samples, and one of 200 in 95%.
UNIT_ROOT, UNIT_ROOT_TIMES = 0.07, (5, 20)
SDS_PER_SCALE = np.sqrt(np.pi / 2)  # A normal's sd over its mean absolute deviation.


class Persistence(NamedTuple):
    """The variance of some series, their long-run variance, and its degrees of freedom.

    The last two are for all the series, or else for each.
    """

    variance: float
    long_run: Any
    dof: Any

    @classmethod
    def of(cls, residuals: Floats, centers: Floats, each: bool = False) -> Self:
        """`residuals` has a row a time, and a column a series. `centers` has draws of that shape.

        The fit has absorbed part of each cosine, and the variance of `centers` along it says what.
        """
        slow = slice(1 + cosine_count(len(residuals)))
        found, fitted = (
            scipy.fft.dct(x, norm="ortho", axis=-2)[..., slow, :] for x in (residuals, centers)
        )
        left = 1 - fitted.var(axis=0).clip(max=1)
        left, found = left[1:].clip(1 - MAX_LEVERAGE), found[1:]
        squares, dof = (x.sum(axis=0 if each else None) for x in (found**2, left))
        return cls(np.mean(residuals**2), squares / dof, dof)


@dataclass(frozen=True)
class Paths:
    """The fitted and the new rows' times and series. `Dependence` describes the method.

    Attributes
    ----------
    steps
        Each new row's time, in steps.
    series, new_series
        Each term's series and each new row's, or None for a panel whose series are not known.
    """

    grouping: Grouping
    steps: Floats
    series: Ints | None
    new_series: Ints | None

    def shocks(
        self, fitted: Fitted, sizes: Floats, kept: float, draws: int, rng: np.random.Generator
    ) -> Shocks | None:
        """Refuses noise that is near a unit root."""
        shared, own, gaps, dof = self._persistence(fitted, sizes)
        count = len(fitted.terms) / len(self.grouping)
        steps, time = np.unique(self.steps, return_inverse=True)
        horizon = max(int(np.ptp(steps)) + 1, LEAST_HORIZON)
        # What the series' own noise gives their sum is not shared.
        excess = max(shared.variance - own.variance, 0)
        factor = float(t_factor(max(shared.dof, MIN_DOF))) ** (2 * excess / shared.variance)
        long_run = max(factor * shared.long_run - own.long_run, 0)
        variance = max(excess, long_run / horizon)
        share = min(variance / (variance + count * own.variance) / kept, 1)

        def paths(ratios: Floats) -> Floats:
            return _autoregression(
                _correlations(1 + (ratios - 1) / kept, horizon), steps, draws, rng
            )

        found = np.sqrt(share) * paths(np.array([long_run / max(variance, 1e-300)]))[time, :, 0].T
        if self.new_series is None:
            found += np.sqrt(1 - share) * rng.normal(size=found.shape)
        elif own.variance:
            names, series = np.unique(self.new_series, return_inverse=True)
            long_runs = own.long_run + gaps.reindex(names, fill_value=0).to_numpy()
            ratios = t_factor(max(dof, MIN_DOF)) ** 2 * long_runs / own.variance
            found += np.sqrt(1 - share) * paths(ratios)[time, :, series].T
        return lambda part: found[:, part]

    def _persistence(
        self, fitted: Fitted, sizes: Floats
    ) -> tuple[Persistence, Persistence, pd.Series, float]:
        """That of the series' sum over the root of their number, and of their departures from it.

        Also what each series adds to the second's long-run variance, and its degrees of freedom.
        """
        time, times = self.grouping.index[fitted.terms], len(self.grouping)
        errors = fitted.errors / sizes / fitted.scales
        both = np.vstack([errors - errors.mean(), fitted.centers / fitted.noises / SDS_PER_SCALE])
        counts, places = np.bincount(time, minlength=times).clip(1), (np.arange(len(time)), time)
        sums = both @ scipy.sparse.csr_array((np.ones(len(time)), places), (len(time), times))
        total, alike = (sums / np.sqrt(counts))[..., None], pd.Series(dtype=float)
        _check_stationary(total[0])
        shared, several = Persistence.of(total[0], total[1:]), counts[time] > 1
        if not several.any():
            return shared, Persistence(0, 0, np.inf), alike, np.inf
        departures = both - (sums / counts)[:, time]
        departures *= np.sqrt(counts / (counts - 1).clip(1))[time]
        variance = np.mean(departures[0, several] ** 2)
        if self.series is None:
            return shared, Persistence(variance, variance, np.inf), alike, np.inf
        names, series = np.unique(self.series[fitted.terms], return_inverse=True)
        table = np.zeros((len(both), times, len(names)))
        table[:, time, series] = departures
        _check_stationary(table[0])
        own = Persistence.of(table[0], table[1:])
        own = Persistence(variance, variance * own.long_run / own.variance, own.dof)
        table[:, time, series] = both
        each, present = Persistence.of(table[0], table[1:], True), np.bincount(series) / times
        long_runs, gained = moderated(each.long_run / present, each.dof * present)
        gaps = pd.Series(long_runs - np.average(long_runs, weights=present), names)
        return shared, own, gaps, min(own.dof, gained + np.median(each.dof * present))


def new_steps(grouping: Grouping, times: pd.Series) -> Floats:
    """The new rows' times in steps, refused unless they follow the fitted ones."""
    fitted: Any = pd.Series(grouping.labels)
    try:
        numbers = as_numbers(pd.concat([fitted, times], ignore_index=True).rename("`times`"))
    except (TypeError, ValueError) as error:
        raise Refusal(
            f"The new times, such as {times.iloc[0]!r}, cannot be put in order with the fitted "
            f"ones, such as {fitted.iloc[-1]!r}. Give both in one form."
        ) from error
    old, new = np.split(numbers, [len(fitted)])
    if new.min() <= old.max():
        raise Refusal(
            f"The new times must follow the last fitted one, {fitted.iloc[-1]}, but they start at "
            f"{times.iloc[new.argmin()]}. A path knows nothing of the fitted rows' own noise."
        )
    distinct, places = np.unique(numbers, return_inverse=True)
    try:
        length = as_steps(np.unique(old))[-1]
    except Refusal:  # Times on no grid count by their order, as they do in the fit.
        return places[len(old) :].astype(float)
    with suppress(Refusal):
        if (steps := as_steps(distinct))[len(old) - 1] == length:
            return steps[places[len(old) :]]
    raise Refusal(
        f"The new times, such as {times.iloc[-1]}, are not on the fitted times' grid, so the "
        "residuals do not show how their noise persists. Forecast in the fitted steps."
    )


def _check_stationary(residuals: Floats) -> None:
    times = len(residuals)
    gap = np.square(np.diff(residuals, axis=0)).sum() / (2 * np.square(residuals).sum())
    if gap * times < np.clip(UNIT_ROOT * times, *UNIT_ROOT_TIMES):
        raise Refusal(
            f"The residuals have a lag-one correlation of {1 - gap:.2f} over {times} times, which "
            "is near a unit root. The series does not show how far they can wander. Model that "
            "dependence, as with a trend, a lagged outcome or differences."
        )


def _correlations(ratios: Floats, horizon: int) -> Floats:
    """Those of AR(1)s whose sums over the horizon have `ratios` times white noise's variance."""
    rho = CORRELATIONS
    known = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**horizon) / (horizon * (1 - rho) ** 2)
    return np.interp(ratios, known, rho)


def _autoregression(rho: Floats, steps: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Standard normal paths, with an axis each for the steps, the draws and the correlations."""
    found = rng.normal(size=(len(steps), draws, len(rho)))
    for place, carried in enumerate(rho ** np.diff(steps)[:, None], 1):
        found[place] = carried * found[place - 1] + np.sqrt(1 - carried**2) * found[place]
    return found
