"""The test that a parameter varies from row to row: overdispersion, or heavy tails.

A row's piece is its squared score less its curvature, which is White's information-matrix test. Its
sum is far from normal, so the pieces' distribution is simulated from the model.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pymc_robust.designs.base import Units
from pymc_robust.methods.diagnose.causes.predictor import Predictor
from pymc_robust.methods.diagnose.causes.statistics import as_normal, design_variance
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import KEPT_VARIANCE

# So many rows are simulated, in at least and at most so many data sets.
SIMULATED_ROWS, LEAST_SETS, MOST_SETS = 60_000, 4, 200


class RowToRow(NamedTuple):
    """A predictor's deviate, and its level's scores in the data and under the model."""

    predictor: Predictor
    deviate: float
    scores: Floats
    simulated: Floats


def row_to_row(
    fit: Fit, units: Units, predictors: Sequence[Predictor], rng: np.random.Generator
) -> Iterator[RowToRow]:
    """For each predictor that can show it. At a posterior draw, the rows are as if simulated."""
    objective, point = fit.objective, fit.theta[0]
    sets = int(np.clip(SIMULATED_ROWS // len(objective.rows), LEAST_SETS, MOST_SETS))
    if not predictors or not (
        simulated := objective.simulated_terms(np.tile(point, (sets, 1)), rng)
    ):
        return

    def derivatives(terms: Callable[[Floats], Floats], own: Predictor) -> Floats:
        values = np.array([terms(point + side * own.step)[..., own.terms] for side in (-1, 0, 1)])
        behind, here, ahead = np.nan_to_num(
            values / objective.factors[own.terms], posinf=0, neginf=0
        )
        scores = (ahead - behind) / 2
        return np.array([scores, scores**2 + ahead + behind - 2 * here])

    for outcome in dict.fromkeys(own.outcome for own in predictors):
        parts = [own for own in predictors if own.outcome == outcome]
        real, made = (
            np.array([derivatives(terms, own) for own in parts]).swapaxes(0, 1)
            for terms in (lambda at: objective.terms(at)[0], simulated)
        )
        # An outcome of two values has no dispersion of its own.
        if (np.diff(np.sort(made[0, 0], axis=0), axis=0) != 0).sum(axis=0).max() < 2:
            continue
        scores, pieces = made.reshape(2, len(parts), -1)
        slopes = np.linalg.lstsq(scores.T, pieces.T)[0].T
        for at, (own, null) in enumerate(zip(parts, pieces - slopes @ scores, strict=True)):
            if null.var() > (1 - KEPT_VARIANCE) * pieces[at].var():
                found = _deviate(own, units, real[1, at] - slopes[at] @ real[0], null)
                yield RowToRow(own, found, real[0, at], scores[at])


def _deviate(predictor: Predictor, units: Units, pieces: Floats, null: Floats) -> float:
    copies, null = predictor.copies, null - null.mean()
    centred = copies * (pieces - copies @ pieces / copies.sum())
    effect = design_variance(predictor, units, centred[:, None])[0] / (centred @ (centred / copies))
    count = copies.sum() / max(effect, 1)
    skew = np.mean(null**3) / null.std() ** 3 / np.sqrt(count)
    return float(as_normal(copies @ pieces / copies.sum() / null.std() * np.sqrt(count), skew))
