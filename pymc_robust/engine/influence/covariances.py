"""The terms' scores and curvatures on a curved posterior, from the draws alone.

The derivative of a posterior mean by a term's weight is their covariance over the draws (Giordano
and Broderick's infinitesimal jackknife). That holds whatever the posterior's shape. The coordinates
are the principal components of the likelihood's natural parameters, which are the same however the
model is written, and in which the terms are nearly quadratic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.model.fit import Fit
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import ROUNDING, Floats, Ints, batches
from pymc_robust.numerics.budgets import (
    BATCH_CELLS,
    FEWEST_DRAWS,
    SAMPLES_PER_PARAMETER,
    SOME_DRAWS,
)
from pymc_robust.numerics.derivatives import coefficients
from pymc_robust.numerics.draws import scattered
from pymc_robust.numerics.linalg import apply, principal_axes
from pymc_robust.refusal import Refusal

# The terms are held at up to this many draws, and in up to this many numbers (400 MB).
MOST_DRAWS, LEAST_DRAWS, CELLS = 4000, 500, 50_000_000
# How many pairs of data sets are simulated: the first number, or as few as the second on large
# data. Fifty leave an error of a fifth in one term's curvature, and far less in a sum over terms.
MOST_PAIRS, LEAST_PAIRS = 50, 2
# Two contrasts between ten data sets. They span both of a row's parameters, if it has two. No whole
# numbers cancel in them, so a discrete row is missed only if all ten of its values are equal.
_WAVES = np.cos(np.outer([1, np.sqrt(5)], np.arange(10)))
CONTRASTS = _WAVES - _WAVES.mean(axis=1, keepdims=True)
# A row's contrast has about its leverage as its variance. Far more comes from a long tail, as of a
# log rate with no events, and is scaled down, or its noise would swamp the other directions.
MOST_SIZE = 10


@dataclass(frozen=True)
class Covariances:
    """The terms' covariances with the likelihood's coordinates.

    Attributes
    ----------
    draws, components
        Which of the fit's draws are used, and the coordinates at each. They have covariance I.
    scores
        The covariances, one row a term.
    simulated
        Several sets of such scores under the model. Their variance is each term's curvature.
    conditional
        The sum of those curvatures as it was simulated. Given latent values it can exceed the
        posterior's whole curvature, I, and `simulated` is scaled down so that it does not.
    """

    draws: Ints
    components: Floats
    scores: Floats
    simulated: Floats
    conditional: Floats

    @classmethod
    def of(cls, fit: Fit, rng: np.random.Generator) -> Self:
        """Evaluate the terms at the draws, for the real data and for simulated ones."""
        objective, count = fit.objective, len(fit.objective.rows)
        if count * LEAST_DRAWS > CELLS:
            raise Refusal(
                f"This posterior needs refits, which take at most {CELLS // LEAST_DRAWS:,} terms, "
                f"and the data have {count:,}. Write the model so that its posterior is nearer to "
                "normal, as with milder priors or fewer latent values."
            )
        draws = scattered(len(fit.theta))[: min(MOST_DRAWS, CELLS // count)]
        theta, most = fit.theta[draws], len(draws) // SAMPLES_PER_PARAMETER
        terms = objective.terms_at(theta)
        terms = np.where(objective.rows.used, terms - terms.mean(axis=0), 0)
        natural = _natural_parameters(objective, theta, rng)
        components = principal_axes((terms if natural is None else natural).T, most)[1]
        components *= np.sqrt(len(draws))
        scores = terms.T @ components / len(draws)
        pairs = int(np.clip(CELLS // (4 * scores.size), LEAST_PAIRS, MOST_PAIRS))
        if natural is None:
            signs = rng.choice([-1.0, 1.0], (pairs, count, 1))
            shares = _curvatures(terms.sum(axis=1), components) / (scores**2).sum(axis=0)
            simulated = signs * scores * np.sqrt(shares)
        else:
            simulated = _simulated_scores(objective, theta, components, pairs, rng)
        shrink = apply(total := mean_square(simulated), lambda values: values.clip(1) ** -0.5)
        return cls(draws, components, scores, simulated @ shrink, total)


def mean_square(simulated: Floats) -> Floats:
    """The sum of the terms' curvatures, from sets of their simulated scores."""
    return np.tensordot(simulated, simulated, ([0, 1], [0, 1])) / len(simulated)


def _natural_parameters(
    objective: Objective, theta: Floats, rng: np.random.Generator
) -> Floats | None:
    """Columns that span them, at each draw. None if the model cannot draw its data.

    In an exponential family, two data sets' terms differ by a linear function of those parameters.
    """
    if not (terms := objective.simulated_terms(theta[: CONTRASTS.shape[1]], rng)):
        return None
    # One contrast is enough where the rows far outnumber the components.
    contrasts = CONTRASTS[: 1 + (len(objective.rows) < len(theta))]
    parts = batches(len(theta), BATCH_CELLS // (CONTRASTS.size * len(objective.rows)))
    found = np.vstack([contrasts @ _finite(objective, terms, theta[i]) for i in parts])
    # A contrast's size is random, and a small one would hide a direction that only its row informs.
    # So each row gets the size that all the data sets show.
    sets = _finite(objective, terms, theta[:FEWEST_DRAWS])
    sets -= sets.mean(axis=0)
    sizes = np.square(contrasts @ sets).sum(axis=(0, 1)).clip(1e-300)
    found -= found.mean(axis=0)
    most = np.minimum(sizes / ROUNDING, MOST_SIZE * len(sets) * objective.factors)
    found *= np.sqrt(sets.var(axis=1).sum(axis=0).clip(max=most) / sizes)
    return found.reshape(len(theta), -1)


def _simulated_scores(
    objective: Objective, theta: Floats, components: Floats, pairs: int, rng: np.random.Generator
) -> Floats:
    """The differences within pairs of data sets are linear in the components, so few draws do."""
    terms = objective.simulated_terms(np.repeat(theta[:pairs], 2, axis=0), rng)
    assert terms is not None
    count, size = len(objective.rows), components.shape[1]
    weights = coefficients(components[: max(SOME_DRAWS, SAMPLES_PER_PARAMETER * size)])[1:]
    total, places = np.zeros((pairs * count, size)), np.arange(weights.shape[1])
    sums, squares = np.zeros((2, len(total)))
    for part in np.array_split(places, len(places) // max(BATCH_CELLS // len(total), 20) + 1):
        sets = _finite(objective, terms, theta[part])
        gaps = (sets[:, ::2] - sets[:, 1::2]).reshape(len(part), -1)
        total += gaps.T @ weights.T[part]
        sums, squares = sums + gaps.sum(axis=0), squares + np.einsum("ij,ij->j", gaps, gaps)
    variances = (squares / len(places) - (sums / len(places)) ** 2).reshape(pairs, count)
    # A term's curvature grows with its factor, and its score's variance with the square.
    scales = np.maximum(2 * objective.factors, variances / MOST_SIZE).clip(1e-300)
    return total.reshape(pairs, count, size) / np.sqrt(scales)[..., None]


def _finite(objective: Objective, terms: Callable[[Floats], Floats], theta: Floats) -> Floats:
    values = terms(theta)
    values[~(np.isfinite(values) & objective.rows.used)] = 0
    return values


def _curvatures(log_likelihood: Floats, components: Floats) -> Floats:
    """The data's curvature along each component, for a model that cannot be simulated."""
    squares = np.column_stack([np.ones(len(components)), components**2])
    return (-2 * np.linalg.lstsq(squares, log_likelihood)[0][1:]).clip(0, 1)
