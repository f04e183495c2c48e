"""How any quantity responds to weights on the data, from the draws alone.

The derivative of a posterior mean by a term's weight is their covariance over the draws (Giordano
and Broderick's infinitesimal jackknife). That holds in any geometry. So for any quantity f,

    variance = posterior's − data's share of it + data's share × (design's sum / a right model's)

where the sums are of squared covariances. Everything is held in the principal components of the
terms over the draws, which are the same however the model is written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from pymc_robust.designs.base import Units
from pymc_robust.designs.small_sample import MIN_DOF, Curvatures, SmallSample
from pymc_robust.methods.sandwich.allowance import BORROWED_DOF, INFORMED, too_few
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.draws import scattered
from pymc_robust.numerics.linalg import apply, normalised, quadratic
from pymc_robust.numerics.ranks import normal_scores
from pymc_robust.numerics.tails import t_factor
from pymc_robust.refusal import Refusal

# The terms are held at up to this many draws, and in up to this many numbers (400 MB).
MOST_DRAWS, LEAST_DRAWS, CELLS = 4000, 500, 50_000_000
# The components keep this share of the terms' variance, and number at most a fifth of the draws.
KEPT_VARIANCE = 0.999
# Pairs of simulated data sets. Twenty leave a third of error in one unit's curvature, and far less
# in a sum over units. Large data have fewer.
MOST_PAIRS, LEAST_PAIRS = 20, 2
# The entries of a larger variable, such as a field, pool what they show of their spread. The pool
# counts for at most this many degrees of freedom, so that one entry can still stand out. A curve
# with few parameters repeats a few estimates, and each that is independent counts for this much.
MOST_UNPOOLED, POOL_DOF, DOF_EACH = 30, 10, 0.25
LEAST_LEFT = (
    0.5  # Where a fit absorbs more of the errors than this, too few units are left to tell.
)
BATCH = 2_000_000  # Simulated terms are projected this many at a time.


class Prediction(NamedTuple):
    """What the formula says of some quantities, each with a posterior variance of 1.

    Attributes
    ----------
    variance, width
        The variance that each should have, and that of the normal with the same 95% interval.
    share, excess
        The data's share of its posterior variance, and the factor by which that share is off.
    working_dof, dof
        As in `Precision`.
    few
        Whether too few units inform it to show its own spread.
    """

    variance: Floats
    width: Floats
    share: Floats
    excess: Floats
    working_dof: Floats
    dof: Floats
    few: Bools


@dataclass(frozen=True)
class Response:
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
        terms = np.array([objective.terms(point)[0] for point in theta])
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
        """Draws of `variability` under a right model."""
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
    def absorbed(self) -> Floats:
        """What is left of `variability` if the units' signs are flipped, and the fit follows them.

        A fit absorbs more of an error that a cluster shares than of the model's own errors.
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
        """Each term's curvature times a move of the fit, from all the simulated sets but one."""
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

    def predict(self, slopes: Floats, names: np.ndarray, typical: float = 1) -> Prediction:
        """Apply the formula and the small-sample rule.

        `names` has each quantity's variable, and `typical` is the excess to borrow.
        """
        share = quadratic(self.sensitivity, slopes).clip(1e-12, 1)
        seen, expected, left = (
            quadratic(x, slopes) for x in (self.variability, self.expected, self.absorbed)
        )
        # A right model's sum is no more than the posterior variance. Simulations can say otherwise,
        # where they miss part of what latent values would absorb.
        expected = expected.clip(max=1 + 1 / (2 * len(self.simulated)))
        kept = (left / seen.clip(1e-12)).clip(LEAST_LEFT)
        excess = seen / np.minimum(expected, np.where(kept < 1, kept * share, np.inf)).clip(1e-12)
        working, dof = self._dofs(slopes)
        few = too_few(working) & (share > INFORMED)
        # A sum in several ways can cancel. What one group informs is judged by its own rows.
        rows = self.scores / np.sqrt(self.fit.objective.rows.frequency.clip(1e-300))[:, None]
        by_rows = quadratic(rows.T @ rows, slopes) / share
        excess = np.where((excess < 0) | (few & self.local.any()), by_rows, excess)
        # Weights add no tails, so heavy-tailed scores count down to the least shape only.
        used, pooled = np.minimum(working, dof.clip(MIN_DOF)), excess.copy()
        for name, count in zip(*np.unique(names, return_counts=True), strict=True):
            if count > MOST_UNPOOLED:
                own = names == name
                pooled[own], gained = _moderated(
                    excess[own], working[own], share[own], slopes[:, own]
                )
                used[own] += gained
        if self.local.any():
            used[few] = np.inf
        else:
            pooled[few], used[few] = max(typical, 1), used[few].clip(BORROWED_DOF)
        variance = 1 + share * (pooled - 1)
        # Satterthwaite's degrees of freedom: the prior's part of the variance is known exactly.
        part = (share * pooled / variance.clip(1e-12)).clip(1e-6)
        width = variance * t_factor(used / part**2) ** 2
        return Prediction(variance, width, share, excess, working, dof, few)

    def _dofs(self, slopes: Floats) -> tuple[Floats, Floats]:
        """The rule's degrees of freedom, from each unit's curvature along each quantity."""
        found = []
        for part in np.array_split(slopes, slopes.shape[1] // 50 + 1, axis=1):
            along, curvatures, size = self.simulated @ part, [], part.shape[1]
            for grouping in self.units.groupings:
                own = np.mean([(grouping.sums @ one) ** 2 for one in along], axis=0)
                own, none = own * grouping.copies[:, None], np.empty((0, size, size))
                curvatures.append(Curvatures.of(np.arange(0), none, own, np.zeros(len(own))))
            rule = SmallSample(self.units, curvatures, [own @ part for own in self.steps])
            found.append(rule.precision(np.eye(size))[1:3])
        working, dof = np.hstack(found)
        return working, dof


def _moderated(
    excess: Floats, dofs: Floats, weights: Floats, slopes: Floats
) -> tuple[Floats, float]:
    """Smyth's (2004) moderated variances, and the degrees of freedom that each gains."""
    logs, dofs = np.log(excess.clip(1e-3)), dofs.clip(1, 1e6)
    real = np.cov(logs, aweights=weights) - np.average(
        scipy.special.polygamma(1, dofs / 2), weights=weights
    )
    gram = slopes @ slopes.T
    independent = np.trace(gram) ** 2 / np.square(gram).sum()
    gained = min(2 / max(real, 2 / POOL_DOF), DOF_EACH * independent)
    return (dofs * excess + gained * np.average(excess, weights=weights)) / (dofs + gained), gained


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
    for part in np.array_split(np.arange(len(theta)), len(theta) // max(BATCH // size, 20) + 1):
        values = np.array([terms(point).ravel() for point in theta[part]])
        total += np.where(np.isfinite(values), values, 0).T @ components[part]
    return total / len(theta)


def _curvatures(log_likelihood: Floats, components: Floats) -> Floats:
    """The data's curvature along each component, for a model that cannot be simulated."""
    squares = np.column_stack([np.ones(len(components)), components**2])
    return (-2 * np.linalg.lstsq(squares, log_likelihood)[0][1:]).clip(0, 1)
