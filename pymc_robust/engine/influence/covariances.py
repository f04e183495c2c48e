"""The influence of each unit on any quantity, from the draws alone.

The derivative of a posterior mean by a term's weight is their covariance over the draws (Giordano
and Broderick's infinitesimal jackknife). That holds whatever the posterior's shape. Everything is
held in the principal components of the terms over the draws, which are the same however the model
is written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pymc_robust.designs.base import Units
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import BATCH_CELLS
from pymc_robust.numerics.draws import scattered
from pymc_robust.numerics.linalg import apply, normalised
from pymc_robust.numerics.ranks import normal_scores
from pymc_robust.refusal import Refusal

# The terms are held at up to this many draws, and in up to this many numbers (400 MB).
MOST_DRAWS, LEAST_DRAWS, CELLS = 4000, 500, 50_000_000
# The components keep this share of the terms' variance, and number at most a fifth of the draws.
KEPT_VARIANCE = 0.999
# How many pairs of data sets are simulated: the first number, or as few as the second on large
# data. Twenty leave an error of a third in one unit's curvature, and far less in a sum over units.
MOST_PAIRS, LEAST_PAIRS = 20, 2


@dataclass(frozen=True)
class Covariances:
    """The terms' covariances with their principal components.

    Attributes
    ----------
    draws, components
        Which of the fit's draws are used, and the components at each. They have covariance I.
    loadings, sizes
        Orthonormal columns with one row a term, and each component's sd. Their product is the
        terms' covariances with the components.
    scores
        Those covariances, less their mean under the model.
    simulated
        Several sets of such scores, whose variance is each term's curvature.
    local
        Which entries of θ belong to single units.
    """

    fit: Fit
    units: Units
    draws: Ints
    components: Floats
    loadings: Floats
    sizes: Floats
    scores: Floats
    simulated: Floats
    local: Bools

    @classmethod
    def of(cls, fit: Fit, units: Units, local: Bools, rng: np.random.Generator) -> Self:
        """Evaluate the terms at the draws, for the real data and for simulated ones."""
        objective, count = fit.objective, len(fit.objective.rows)
        if count * LEAST_DRAWS > CELLS:
            raise Refusal(
                f"This posterior needs refits, which take at most {CELLS // LEAST_DRAWS:,} terms, "
                f"and the data have {count:,}. Write the model so that its posterior is nearer to "
                "normal, as with milder priors or fewer latent values."
            )
        draws = scattered(len(fit.theta))[: min(MOST_DRAWS, CELLS // count)]
        theta = fit.theta[draws]
        terms = objective.terms_at(theta)
        terms = np.where(objective.rows.used, terms - terms.mean(axis=0), 0)
        components, sizes, loadings = _principal_components(terms)
        scores = loadings * sizes
        pairs = int(np.clip(CELLS // (4 * scores.size), LEAST_PAIRS, MOST_PAIRS))
        starts = np.repeat(theta[:pairs], 2, axis=0)
        if simulated_terms := objective.simulated_terms(starts, rng):
            found = _covariances(simulated_terms, theta, components, 2 * pairs * count)
            found = found.reshape(pairs, 2, *scores.shape) * objective.rows.used[:, None]
            # A term's curvature grows with its factor, and its score's variance with the square.
            root = np.sqrt(2 * objective.factors.clip(1e-300))[:, None]
            simulated = (found[:, 0] - found[:, 1]) / root
            scores = scores - found.mean(axis=(0, 1))
        else:
            signs = rng.choice([-1.0, 1.0], (pairs, count, 1))
            simulated = signs * loadings * np.sqrt(_curvatures(terms.sum(axis=1), components))
        return cls(fit, units, draws, components, loadings, sizes, scores, simulated, local)

    @cached_property
    def steps(self) -> list[Floats]:
        """For each grouping, the units' influence on the components."""
        return self.units.unit_scores(self.scores)

    @cached_property
    def variability(self) -> Floats:
        """The design's sum of the units' influence."""
        return self.units.covariance(self.steps)

    @cached_property
    def sensitivity(self) -> Floats:
        """The data's share of the components' covariance."""
        total = np.tensordot(self.simulated, self.simulated, ([0, 1], [0, 1])) / len(self.simulated)
        return apply(total, lambda values: values.clip(0))

    @cached_property
    def nulls(self) -> Floats:
        """Values of `variability` in data that are simulated from the model."""
        sets, root = self.simulated, np.sqrt(self.fit.objective.rows.frequency)[:, None]
        prior = apply(self.sensitivity, lambda values: np.sqrt((1 - values).clip(0)))
        noise = np.random.default_rng(0).normal(size=(len(sets), len(prior))) @ prior
        pairs = enumerate(zip(sets, sets.sum(axis=1) + noise, strict=True))
        found = [
            self.units.variability(root * (own - self._pull(move, n))) for n, (own, move) in pairs
        ]
        # The real scores also hold the error of the simulated mean that was taken from them.
        return np.array(found) + self.sensitivity / (2 * len(sets))

    @cached_property
    def after_absorbing(self) -> Floats:
        """The mean of `variability` if the clusters' signs are flipped at random, after a refit.

        A fit absorbs more of an error that a cluster shares than of independent errors. This is
        the variability that it leaves.
        """
        grouping, *others = self.units.groupings
        clusters = not (others or grouping.kernel or self.units.independent_rows)
        if not clusters or self.local.any() or (grouping.copies != 1).any():
            return self.variability
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.simulated), len(grouping)))
        flipped = (grouping.by_term(own)[:, None] * self.scores for own in signs)
        left = (own - self._pull(own.sum(axis=0), n) for n, own in enumerate(flipped))
        return np.mean([self.units.variability(own) for own in left], axis=0)

    def _pull(self, move: Floats, without: int) -> Floats:
        """Each term's curvature times a move of the fit, with one simulated set left out."""
        along = self.simulated @ move
        along[without] = 0
        return np.einsum("ri,rik->ik", along, self.simulated) / (len(along) - 1)

    @cached_property
    def expected(self) -> Floats:
        """The mean of `nulls`."""
        return self.nulls.mean(axis=0)

    def slopes(self, values: Floats) -> Floats:
        """The regression on the components of some quantities (columns), given at `draws`."""
        scores = normal_scores(values)
        return self.components.T @ normalised(scores.T).T / np.sqrt(len(scores))


def _principal_components(terms: Floats) -> tuple[Floats, Floats, Floats]:
    """The centred terms as components (one row a draw) × sds × loadings (one row a term)."""
    draws, count = terms.shape
    values, vectors = np.linalg.eigh(terms.T @ terms if count < draws else terms @ terms.T)
    values, vectors = values[::-1].clip(0), vectors[:, ::-1]
    kept = min(int(np.searchsorted(values.cumsum(), KEPT_VARIANCE * values.sum())) + 1, draws // 5)
    roots, vectors = np.sqrt(values[:kept]), vectors[:, :kept]
    if count < draws:
        return terms @ vectors / roots * np.sqrt(draws), roots / np.sqrt(draws), vectors
    return vectors * np.sqrt(draws), roots / np.sqrt(draws), terms.T @ vectors / roots


def _covariances(
    terms: Callable[[Floats], Floats], theta: Floats, components: Floats, size: int
) -> Floats:
    """The covariances of `size` terms (rows) with the components (columns)."""
    total = np.zeros((size, components.shape[1]))
    for part in np.array_split(
        np.arange(len(theta)), len(theta) // max(BATCH_CELLS // size, 20) + 1
    ):
        values = np.array([terms(point).ravel() for point in theta[part]])
        total += np.where(np.isfinite(values), values, 0).T @ components[part]
    return total / len(theta)


def _curvatures(log_likelihood: Floats, components: Floats) -> Floats:
    """The data's curvature along each component, for a model that cannot be simulated."""
    squares = np.column_stack([np.ones(len(components)), components**2])
    return (-2 * np.linalg.lstsq(squares, log_likelihood)[0][1:]).clip(0, 1)
