"""Score tests of a predictor against columns. Each gives a standard normal deviate.

Every statistic is a sum of pieces that have mean 0 under the model, and its variance comes from
those pieces, summed within the design's units. So a test needs no more of the model than that.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy

from pymc_robust.designs.base import Units
from pymc_robust.methods.diagnose.causes.predictor import Predictor
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats, Ints

MOST_SDS = 2.5  # A tested column is cut off here, so that no few rows decide the test or swamp it.
LEAST_LEFT = 0.1  # Of a cell's variance, the share that must be left after its label's fit.


def summing(codes: Ints) -> "scipy.sparse.csc_array":
    """The matrix that sums the rows which share a code."""
    parts = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return scipy.sparse.csc_array(parts, (codes.max() + 1, len(codes)))


def unit_codes(predictor: Predictor, units: Units) -> Ints | None:
    """Each row's independent unit, if the design has such units."""
    return None if (grouping := units.separate) is None else grouping.index[predictor.terms]


def design_variance(predictor: Predictor, units: Units, pieces: Floats) -> Floats:
    """That of each column's sum, from pieces that have mean 0."""
    if (grouping := units.separate) is not None:
        sums = summing(grouping.index[predictor.terms]) @ pieces
        return (1 / grouping.copies[: len(sums)]) @ np.square(sums)
    every = np.zeros((len(units.groupings[0].index), pieces.shape[1]))
    every[predictor.terms] = pieces
    return np.diag(units.variability(every))


def changes(predictor: Predictor, units: Units, columns: Floats) -> Floats:
    """Whether the predictor lacks each column as a term. NaN for one that it has already.

    This is the robust t test of the term's coefficient, after one Newton step.
    """
    weights, added = predictor.weights, predictor.residuals(columns)
    is_new = (information := weights @ added**2) > SINGLE_ROUNDING * (weights @ columns**2)
    limits = MOST_SDS * np.sqrt(information / weights.sum())
    added = predictor.residuals(added.clip(-limits, limits))
    parts = weights[:, None] * added**2
    total, information = predictor.left @ added, parts.sum(axis=0).clip(1e-300)
    left = predictor.left[:, None] - weights[:, None] * added * (total / information)
    left /= np.sqrt(1 - predictor.leverages)[:, None]
    with np.errstate(all="ignore"):
        dof = 1 + np.minimum(design_dof(predictor, units, parts / information), units.dof)
        # Skewed pieces look too precise in a sample that lacks their tail, so also pool the rows.
        pooled = information * ((1 / predictor.copies) @ left**2) / weights.sum()
        variance = np.maximum(design_variance(predictor, units, left * added), pooled)
        t = np.abs(total) / np.sqrt(variance * dof / (dof - 1))
        # Wallace's approximation to the normal deviate of a t variable.
        found = np.sqrt((dof - 1) * np.log1p(t**2 / (dof - 1))) * (8 * dof - 7) / (8 * dof - 5)
    return np.where(is_new, found, np.nan)


def design_dof(predictor: Predictor, units: Units, shares: Floats) -> Floats | float:
    """One less than the number of equal units that would share out each column as unevenly."""
    return 1 / design_variance(predictor, units, shares) - 1 if units.separate else np.inf


def varies(predictor: Predictor, of_units: Ints, columns: Iterable[Ints]) -> Iterator[Floats]:
    """For each column of labels, whether each coefficient's scores differ between the labels.

    This is an analysis of variance of the cells, each of which is one unit's rows of one label.
    Every label has a variance of its own, as in Brown and Forsythe's test.
    """
    information = np.multiply(predictor.weights[:, None], predictor.centred**2, order="C")
    rows = predictor.tested, information, information * predictor.leverages[:, None]
    clustered = np.bincount(of_units).max() > 1
    least = SINGLE_ROUNDING * np.square(predictor.tested).sum(axis=0)
    for labels in columns:
        (scores, sizes, fitted), unit, label = rows, of_units, labels
        copies = predictor.copies[:, None]
        if clustered:
            _, first, codes = np.unique(labels * (of_units.max() + 1) + of_units, True, True)
            scores, sizes, fitted = (summing(codes) @ own for own in rows)
            unit, label, copies = unit[first], label[first], np.ones((len(first), 1))
        by_label = summing(label)
        sums, totals = by_label @ scores, (by_label @ sizes).clip(1e-300)
        shares = sizes / totals[label]
        left = 1 - shares / copies - fitted / sizes.clip(1e-300)
        # A label that its own fit would use up, as one of a single cell would be, shows nothing.
        kept = by_label @ (shares * left) > LEAST_LEFT
        within = (
            (scores - shares * sums[label]) * kept[label] / np.sqrt(left.clip(LEAST_LEFT) * copies)
        )
        variances = by_label @ within**2
        total, squares = variances.sum(axis=0), np.square(variances).sum(axis=0)
        if np.bincount(unit).max() > 1:  # The labels' sums then share their units' scores.
            cells = (scipy.sparse.csr_array((own, (unit, label))) for own in within.T)
            squares = np.array([(own.T @ own).power(2).sum() for own in cells])
        with np.errstate(all="ignore"):
            dofs = (by_label @ (shares * left)) / (by_label @ (shares**2 / copies))
            error = np.where(kept, variances**2 / dofs, 0).sum(axis=0)
            ratio = (kept * sums**2).sum(axis=0) / total
            known = total > least
            yield np.where(known, _of_ratio(ratio, total**2 / squares, total**2 / error), np.nan)


def _of_ratio(ratio: Floats, between: Floats, within: Floats) -> Floats:
    """The normal deviate of an F variable, by Paulson's cube root."""
    root, above, below = np.cbrt(ratio), 2 / (9 * between), 2 / (9 * within)
    return ((1 - below) * root - (1 - above)) / np.sqrt(above + below * root**2)


def drifts(predictor: Predictor, times: Floats, series: Ints) -> Floats:
    """Whether each coefficient's scores are alike at neighbouring times, about a series' mean."""
    steps = np.unique(times, return_inverse=True)[1]
    _, first, codes = np.unique(series * (steps.max() + 1) + steps, True, True)
    sums = summing(codes) @ predictor.tested
    own = np.unique(series[first], return_inverse=True)[1]
    sums -= (summing(own) @ sums / np.bincount(own)[:, None])[own]
    pieces = (sums[1:] * sums[:-1])[np.diff(series[first]) == 0]
    with np.errstate(all="ignore"):
        return pieces.sum(axis=0) / np.linalg.norm(pieces, axis=0)


def as_normal(z: Floats, skew: Floats) -> Floats:
    """The normal deviate of a standardised gamma variable, by Wilson and Hilferty's cube root."""
    skew = np.clip(skew, SINGLE_ROUNDING, 4)
    return 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
