"""The log density below which a term counts as an outlier, taken from a robust fit."""

from dataclasses import dataclass

import numpy as np

from pymc_robust.methods.outliers.modes import ModeFinder, discounting, selecting
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import FEW_DRAWS
from pymc_robust.refit.starts import finite_start
from pymc_robust.refusal import Refusal, quoted

# The reference is at least MARGIN below the median term, so that typical rows keep their weight.
# A term SLACK ≈ log 10 below the reference has a weight of about 1/2. The margin is widened until
# at most the share RARE of the terms of simulated data fall that low.
MARGIN, RARE, SLACK = 2.0, 0.005, 2.3
PEAK_QUANTILE = 0.8  # Of a row's simulated terms. It stands in for the peak of its log density.
MIN_DIFFERENCE = 1  # Smaller differences in log density, between modes or peaks, are ignored.
RETAINED = 0.6  # The share of rows in the trimmed fit, which so resists up to 40% of outliers.
# Random starts of the trimmed fit. With more parameters, hardly any subset is free of outliers.
SUBSETS, MAX_SUBSET_PARAMETERS = 12, 20
# Iterations stop after PASSES, or once this share of rows, or the mean level, changes this little.
PASSES, ROW_TOLERANCE, LEVEL_TOLERANCE = 15, 0.02, 0.002
# A fit is degenerate, as when σ → 0, if its top tenth of terms exceed the median by this much.
DEGENERATE_QUANTILE, DEGENERATE_GAIN = 0.9, 20
MIN_EVENT_WEIGHT = 0.8  # Relative to the common value's. Less would bias a rare event's rate.


@dataclass(frozen=True)
class Reference:
    """Each term's reference level, and the mode of the posterior that it gives.

    Attributes
    ----------
    spread
        About each entry's posterior sd, or 0 for one that was not fitted.
    multimodal
        Whether optimisation from PyMC's start, or from the ordinary fit, can miss the mode.
    """

    levels: Floats
    mode: Floats
    spread: Floats
    multimodal: bool


def find_reference(finder: ModeFinder, seed: int) -> Reference:
    """Alternate between the levels and the mode, from the ordinary fit and from a trimmed one."""
    objective, initial = finder.objective, finite_start(finder.objective)
    ordinary = finder.fit(initial, selecting(np.ones(len(finder.counts)))).point
    baseline = _baseline(finder, ordinary, seed)
    starts = ordinary, _trimmed(finder, ordinary, baseline, seed)
    found = [fixed for start in starts if (fixed := _fixed_point(finder, start, baseline, seed))]
    if not found:
        raise Refusal(
            f"The fit of {quoted(b.name for b in objective.rows.blocks)} collapses onto some of "
            "its rows, and discounts all the others. That happens when many values are tied, or "
            "a parameter has few rows of its own. Use a distribution that allows for the ties, "
            "or fewer parameters."
        )
    # The trimmed fit must be the better one even by the other's levels.
    heights = [finder.fit(mode, discounting(found[0][0])).height for _, mode in found]
    levels, mode = found[-1] if heights[-1] > heights[0] + MIN_DIFFERENCE else found[0]
    rule = discounting(levels)
    best, *others = (finder.fit(start, rule) for start in (mode, ordinary, initial))
    _check_rare_events(finder, rule(finder.terms(best.point))[1])
    spread = np.linalg.norm(finder.basis(best.point, rule), axis=1)
    multimodal = any(other.height < best.height - MIN_DIFFERENCE for other in others)
    return Reference(levels, best.point, spread, multimodal)


def _check_rare_events(finder: ModeFinder, weights: Floats) -> None:
    """Refuse data that are mostly one value, if the informative other values are discounted."""
    objective = finder.objective
    for variable, where in zip(objective.graph.data, objective.rows.slices, strict=True):
        values, counts = np.ravel(objective.observed.get(variable.name, ())), finder.counts[where]
        if len(values) != len(counts) or not counts.any():
            continue
        common = _quantile(values, counts, 0.5)
        sizes = np.bincount(values != common, counts, 2)
        totals = np.bincount(values != common, counts * weights[where], 2)
        if not 0 < sizes[1] < sizes[0]:
            continue
        if totals[1] / sizes[1] < MIN_EVENT_WEIGHT * totals[0] / sizes[0]:
            raise Refusal(
                f"{sizes[0] / sizes.sum():.0%} of `{variable.name}` is {common:g}, and the other "
                "values would be discounted for being rare, which biases their rate. Outliers "
                "cannot be told from rare events: use `pmr.adjust`, or model the errors."
            )


@dataclass(frozen=True)
class _Baseline:
    """Each term's typical peak log density, and the margin from its median to its reference."""

    peaks: Floats
    margins: Floats

    def levels(self, finder: ModeFinder, theta: Floats) -> Floats:
        excess, medians = finder.terms(theta) - self.peaks, np.zeros(len(self.peaks))
        for where in finder.objective.rows.slices:
            medians[where] = _quantile(excess[where], finder.counts[where], 0.5)
        return self.peaks + medians - self.margins


def _baseline(finder: ModeFinder, theta: Floats, seed: int) -> _Baseline:
    """Simulate the terms, so that a large variance or a modelled heavy tail is not an outlier."""
    objective, size = finder.objective, len(finder.counts)
    baseline, rng = _Baseline(np.zeros(size), np.full(size, MARGIN)), np.random.default_rng(seed)
    if not objective.simulates_quickly():
        return baseline
    # Enough data sets for a row's quantiles, and for as many terms to fall below the share RARE.
    count = max(FEW_DRAWS, round(FEW_DRAWS / RARE) // size)
    others = (objective.replicate(theta, rng) for _ in range(count))
    simulated = np.array([finder.terms(theta, other) for other in others])
    for where in objective.rows.slices:
        terms, counts = simulated[:, where], finder.counts[where]
        odd, even = (np.quantile(terms[i::2], PEAK_QUANTILE, 0, method="nearest") for i in (0, 1))
        # The halves' difference shows how much of the peaks' range is only noise.
        if _range((odd + even) / 2, counts) > MIN_DIFFERENCE + _range((odd - even) / 2, counts):
            baseline.peaks[where] = (odd + even) / 2
        excess, counts = (terms - baseline.peaks[where]).ravel(), np.tile(counts, len(terms))
        fall = _quantile(excess, counts, 0.5) - _quantile(excess, counts, RARE)
        baseline.margins[where] = max(MARGIN, fall - SLACK)
    return baseline


def _trimmed(finder: ModeFinder, ordinary: Floats, baseline: _Baseline, seed: int) -> Floats:
    """A fit to the rows that fit best, found as least trimmed squares is.

    A cluster of outliers can hide in the ordinary fit, but some small subsets are free of them.
    """

    def best_rows(theta: Floats) -> Floats:
        excess = np.nan_to_num(finder.terms(theta) - baseline.levels(finder, theta), nan=-np.inf)
        return (excess >= _quantile(excess, finder.counts, 1 - RETAINED)).astype(float)

    def height(theta: Floats) -> float:
        total = finder.counts @ selecting(best_rows(theta))(finder.terms(theta))[0]
        return float(np.nan_to_num(total, nan=-np.inf))

    rng, size, starts = np.random.default_rng(seed), finder.fitted.sum(), [ordinary]
    for _ in range(SUBSETS if size <= MAX_SUBSET_PARAMETERS else 0):
        subset = np.zeros(len(finder.counts))
        subset[rng.choice(np.flatnonzero(finder.counts), 2 * size + 2, replace=False)] = 1
        starts.append(finder.fit(ordinary, selecting(subset), rounds=1).point)
    with np.errstate(all="ignore"):
        theta, mask = max(starts, key=height), np.ones(len(finder.counts))
        for _ in range(PASSES):
            before, mask = mask, best_rows(theta)
            if (before != mask).mean() < ROW_TOLERANCE:
                break
            if not (maximum := finder.fit(theta, selecting(mask))).converged:
                break
            theta = maximum.point
    return theta


def _fixed_point(
    finder: ModeFinder, theta: Floats, baseline: _Baseline, seed: int
) -> tuple[Floats, Floats] | None:
    """Iterate the levels and the mode to a fixed point. None if the fit is degenerate."""
    for again in (False, True):
        baseline = _baseline(finder, theta, seed) if again else baseline
        levels = baseline.levels(finder, theta)
        for _ in range(PASSES):
            theta = finder.fit(theta, discounting(levels)).point
            gains = finder.terms(theta) - levels - baseline.margins
            if not _quantile(gains, finder.counts, DEGENERATE_QUANTILE) < DEGENERATE_GAIN:
                return None
            before, levels = levels, baseline.levels(finder, theta)
            if np.abs(levels - before).mean() < LEVEL_TOLERANCE:
                break
    return levels, theta


def _range(values: Floats, counts: Floats) -> float:
    return _quantile(values, counts, 1 - RARE) - _quantile(values, counts, RARE)


def _quantile(values: Floats, counts: Floats, share: float) -> float:
    if not counts.any():
        return 0.0
    return float(np.quantile(values, share, weights=counts, method="inverted_cdf"))
