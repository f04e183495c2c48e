"""Score tests of a predictor against columns. Each gives a standard normal deviate.

Every statistic is a sum of pieces that have mean 0 under the model, and its variance comes from
those pieces, summed within the design's units. So a test needs no more of the model than that.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from pymc_robust.designs.base import Units
from pymc_robust.methods.diagnose.causes.predictors import Predictor
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats, Ints


def summing(codes: Ints) -> "scipy.sparse.csc_array":
    """The matrix that sums the rows which share a code."""
    parts = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return scipy.sparse.csc_array(parts, (codes.max() + 1, len(codes)))


def unit_codes(predictor: Predictor, units: Units) -> Ints | None:
    """Each row's independent unit, if the design has such units."""
    return None if (grouping := units.separate) is None else grouping.index[predictor.terms]


def design_variance(predictor: Predictor, units: Units, pieces: Floats) -> tuple[Floats, float]:
    """That of each column's sum, and its degrees of freedom if it is not self-normalised."""
    if (codes := unit_codes(predictor, units)) is not None and (grouping := units.separate):
        sums = summing(codes) @ pieces
        return (1 / grouping.copies[: len(sums)]) @ np.square(sums), np.inf
    every = np.zeros((len(units.groupings[0].index), pieces.shape[1]))
    every[predictor.terms] = pieces
    return np.diag(units.variability(every)), units.dof


def changes(predictor: Predictor, units: Units, columns: Floats) -> Floats:
    """Whether the predictor lacks each column as a term. NaN for one that it has already."""
    weights, scores, added = predictor.weights, predictor.left, predictor.residuals(columns)
    information, unbiased = weights @ added**2, scores / np.sqrt(1 - predictor.leverages)
    variance, dof = design_variance(predictor, units, unbiased[:, None] * added)
    # Skewed pieces look too precise in a sample that lacks their tail, so also pool the rows.
    pooled = information * (unbiased @ (unbiased / predictor.copies)) / weights.sum()
    with np.errstate(all="ignore"):
        found = np.abs(scores @ added) / np.sqrt(np.maximum(variance, pooled))
        found = found if dof == np.inf else -scipy.special.ndtri(scipy.special.stdtr(dof, -found))
    return np.where(information > SINGLE_ROUNDING * (weights @ columns**2), found, np.nan)


def varies(predictor: Predictor, of_units: Ints, columns: Iterable[Ints]) -> Iterator[Floats]:
    """For each column of labels, whether each coefficient's scores are alike in rows of one label.

    The statistic sums the products of pairs from different units. Its null distribution is fitted
    by its variance and its skewness, which depend on no order of the rows.
    """
    rows = _powers(predictor.tested)
    # A fitted effect makes the scores of its own rows alike, by their leverage.
    fitted = predictor.leverages / (1 - predictor.leverages) @ rows.squares
    least = (SINGLE_ROUNDING * rows.squares.sum(axis=0)) ** 2
    for labels in columns:
        cells, unit, label = rows, of_units, labels
        if np.bincount(of_units).max() > 1:
            _, first, codes = np.unique(labels * (of_units.max() + 1) + of_units, True, True)
            cells, unit, label = _powers(summing(codes) @ rows.values), unit[first], label[first]
        sums, second, fourth = (summing(label) @ own for own in cells[:3])
        total = ((sums**2 - second).sum(axis=0) - fitted) / 2
        variance = (second**2 - fourth).sum(axis=0) / 2
        cumulant = (second * (second**2 - 3 * fourth)).sum(axis=0) + 2 * cells.sixth
        if np.bincount(unit).max() > 1:
            variance, cumulant = np.transpose([_crossed(x, unit, label) for x in cells.values.T])
        # Skewed scores, as a scale's are, also skew each pair's product.
        sizes = np.bincount(label)
        cumulant += cells.third**2 * (sizes @ (sizes - 1)) / 2
        variance = np.where(variance > least, variance, np.nan)
        yield as_normal(total / np.sqrt(variance), cumulant / variance**1.5)


class _Powers(NamedTuple):
    """Some columns, two of their powers, and then their mean cube and the sum of its square."""

    values: Floats
    squares: Floats
    fourths: Floats
    third: Floats
    sixth: Floats


def _powers(values: Floats) -> _Powers:
    cubes = (squares := values * values) * values
    return _Powers(
        values, squares, squares * squares, cubes.mean(axis=0), np.square(cubes).sum(axis=0)
    )


def _crossed(cells: Floats, unit: Ints, label: Ints) -> tuple[float, float]:
    """The variance and the third cumulant, where a unit has several labels and so several cells."""
    matrix = scipy.sparse.csr_array((cells, (unit, label)))
    gram, own = matrix.T @ matrix, matrix.power(2).sum(axis=1)
    through = ((matrix @ gram) * matrix).sum(axis=1)
    variance = (gram.power(2).sum() - own @ own) / 2
    return variance, ((gram @ gram) * gram).sum() - 3 * own @ through + 2 * (own**3).sum()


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
