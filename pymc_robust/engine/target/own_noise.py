"""The target of pooled effects, from the noise in each group's own rows.

Given the shared parameters, the effects have the curvature H = D + P, from the data and from their
prior. Where row i is φᵢ times as noisy as the model says, they should have the covariance

    H⁻¹(V + P)H⁻¹ = H⁻¹ + H⁻¹ΔH⁻¹,    Δ = Σ (φᵢ − 1) Dᵢ

A group has few rows, so its φ is moderated towards the other groups'. This assumes that rows are
independent given their effects. As P stays, the intervals cover on average over the groups.

References
----------
Smyth (2004). Linear models and empirical Bayes methods for assessing differential expression in
microarray experiments. Statistical Applications in Genetics and Molecular Biology 3.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from pymc_robust.designs.small_sample import MAX_LEVERAGE
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.model.objective import Objective
from pymc_robust.model.structure import Memberships
from pymc_robust.numerics.arrays import ROUNDING, Bools, Floats, Ints
from pymc_robust.numerics.budgets import MIN_DRAWS
from pymc_robust.numerics.draws import scattered
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import by_place
from pymc_robust.numerics.moderation import moderated
from pymc_robust.numerics.tails import t_factor

type Sparse = "scipy.sparse.csr_array"

STEP = 0.25  # Derivatives are taken over this share of a draw's departure, which smooths any kink.
LEAST_RATIO = 0.02  # Of the common φ. Rows that are all 0 seem to have no noise at all.
MOST_LOST = 0.99  # Monte Carlo error must not take away all of a variance.
# From five evenly spaced values to their second and third differences.
DIFFERENCES = np.array([[0, 1, -2, 1, 0], [-0.5, 1, 0, -1, 0.5]])
BINS = 10  # Noise that changes along a slope's predictor is learnt in this many bins of it.


@dataclass(frozen=True)
class OwnNoise:
    """The matrices above, over some entries of θ.

    Attributes
    ----------
    frame, plain
        The regression on the shared parameters, and what it leaves of the effects' draws.
    scales
        Which targets belong to the model's own noise, as σ does.
    curvature, change
        H and Δ. The latter includes the factor that gives a Student-t interval.
    dofs
        Those of each effect's noise.
    """

    entries: Ints
    frame: Frame
    plain: Floats
    scales: Bools
    curvature: Sparse
    change: Sparse
    dofs: Floats

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """None unless the model has pooled effects whose groups can show their noise."""
        if (members := problem.memberships) is None:
            return None
        objective, theta = problem.objective, problem.fit.theta
        frame = Frame.whitening(theta, problem.targets)
        entries = np.flatnonzero(members.columns.any(axis=1))
        plain = residuals_about(frame, entries, theta)
        loadings = members.loadings(objective, frame.center)
        design = by_place(loadings, members.data, objective.size)[:, entries]
        squares, leverages, spread = _along_draws(objective, theta, entries, plain, design)
        sds = np.bincount(entries, plain.std(axis=0), objective.size)
        groupings = [(own, np.zeros(len(own))) for own in _bins(loadings)]
        groupings += _groupings(objective, frame.center, members, sds)
        factors, dofs = _dispersions(objective, squares, leverages, groupings)
        bends = leverages.clip(0) / spread.clip(1e-300)

        def summed(weights: Floats) -> Sparse:
            return (design.T @ (design * (weights * bends)[:, None])).tocsr()

        prior = _prior_curvature(objective, frame.center, members, sds)[entries][:, entries]
        data, ridge = summed(np.ones(len(bends))), ROUNDING / sds[entries] ** 2
        of_effects = data.diagonal() / summed(1 / dofs).diagonal().clip(1e-300)
        change = summed(factors * t_factor(dofs) ** 2 - 1)
        curvature = data + prior + scipy.sparse.diags_array(ridge)
        of_effects = np.where(of_effects, of_effects, np.inf)
        return cls(entries, frame, plain, problem.other_predictors, curvature, change, of_effects)

    def growth(self, values: Floats) -> tuple[Floats, Floats]:
        """What the variances of some quantities (columns) gain, and the degrees of freedom of that.

        They are given at the plain draws, less their regression on the shared parameters. The
        halves of the draws have independent Monte Carlo errors, so their product has no bias.
        """
        halves = zip(np.array_split(self.plain, 2), np.array_split(values, 2), strict=True)
        first, second = (effects.T @ own / len(own) for effects, own in halves)
        nearest = (np.abs(first + second) / self.plain.std(axis=0)[:, None]).argmax(axis=0)
        gained = (first * (self.change @ second)).sum(axis=0)
        return gained.clip(-MOST_LOST * values.var(axis=0)), self.dofs[nearest]

    @cached_property
    def misfit(self) -> Floats:
        """For each effect, the log of the factor by which H is off its draws' own curvature."""
        products = (self.plain * (self.curvature @ self.plain.T).T).mean(axis=0)
        return np.abs(np.log(products.clip(1e-300)))


def residuals_about(frame: Frame, entries: Ints, theta: Floats) -> Floats:
    """Some entries of each draw, less their regression on the frame's targets."""
    fitted = frame.coordinates(theta) @ frame.basis[entries].T
    return theta[:, entries] - frame.center[entries] - fitted


def _along_draws(
    objective: Objective, theta: Floats, entries: Ints, residuals: Floats, design: Sparse
) -> Floats:
    """Posterior means for each row: its squared score, its curvature and its predictor's square.

    Each is taken along another draw's residuals, so the second is the row's leverage. Under a right
    model the first two have the same expectation, whatever the family.
    """
    found, order = np.zeros((3, len(objective.rows))), scattered(len(theta))[:MIN_DRAWS]
    for at, along in zip(order, residuals[np.roll(order, 1)], strict=True):
        step = np.bincount(entries, STEP * along, objective.size)
        behind, here, ahead = objective.terms_at(theta[at] + np.outer([-1, 0, 1], step))
        with np.errstate(invalid="ignore"):
            own = np.array([((ahead - behind) / 2) ** 2, 2 * here - ahead - behind]) / STEP**2
        found += [*np.nan_to_num(own, posinf=0, neginf=0), (design @ along) ** 2]
    return found * objective.rows.used / len(order)


def _dispersions(
    objective: Objective, squares: Floats, leverages: Floats, groupings: list[tuple[Ints, Floats]]
) -> tuple[Floats, Floats]:
    """Each row's φ and its degrees of freedom. φ has a factor for each grouping of the rows.

    A grouping is given by each row's group, and by the skewness of that group's likelihood.
    """
    copies = objective.rows.frequency.clip(1e-300)
    left = 1 - (leverages / copies).clip(0, MAX_LEVERAGE)
    expected = leverages.clip(0) * left
    observed = squares / copies - leverages + expected
    factors, dofs = np.ones(len(copies)), np.full(len(copies), np.inf)
    level = 1.0
    for group, skew in groupings:
        if not (at := (group >= 0) & (expected > 0)).any():
            continue
        _, first, codes = np.unique(group[at], return_index=True, return_inverse=True)
        weights = expected * factors
        parts = observed, weights, weights * left, weights**2 / copies
        found, total, kept, square = (np.bincount(codes, x[at]) for x in parts)
        # Where the mean sets the variance, the ratio also varies as the group's total does.
        known = 1 / (square / (total * kept) + skew[at][first] ** 2 / 2)
        level = np.average(found / np.bincount(codes, expected[at]), weights=known)
        whole = max(found.sum(), ROUNDING * total.sum())
        found = found.clip(LEAST_RATIO * total * whole / total.sum())
        ratios, gained = moderated(found / total * whole / found.sum(), known)
        factors[at] *= ratios[codes]
        dofs[at] = dofs[at].clip(max=known[codes] + gained)
    # Rows that are quieter than the model says, as a whole, are left at the model's level.
    return factors / np.clip(level, ROUNDING, 1), dofs


def _groupings(
    objective: Objective, center: Floats, members: Memberships, sds: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """The distinct ways that the columns group the rows, from the coarsest, each with its skew."""
    data, distinct = members.data.T, list[int]()

    def count(*columns: Ints) -> int:
        return len(np.unique(np.ravel_multi_index(columns, [objective.size] * len(columns))))

    for column in np.argsort(-(data >= 0).sum(axis=1), stable=True):
        own = data[column]
        pairs = ((own[at], x[at]) for x in data[distinct] if (at := (own >= 0) & (x >= 0)).any())
        if not any(count(a) == count(b) == count(a, b) for a, b in pairs):
            distinct.append(column)
    for column in sorted(distinct, key=lambda column: len(np.unique(data[column]))):
        steps = np.outer(np.arange(-2, 3), STEP * members.columns[:, column] * sds)
        codes = data[column].clip(-1) + 1
        with np.errstate(all="ignore"):
            changes = np.nan_to_num(DIFFERENCES @ objective.terms_at(center + steps))
            second, third = (np.bincount(codes, own) for own in changes)
            skews = np.nan_to_num(third / np.abs(second) ** 1.5, posinf=0, neginf=0)
        yield data[column], skews[codes]


def _bins(loadings: Floats) -> Iterator[Ints]:
    """The rows, binned by each slope's predictor. Its noisiest rows may be the ones that count."""
    first, *others = sorted(loadings.T, key=lambda x: -np.count_nonzero(x))
    for own in others:
        x = np.divide(own, first, np.zeros(len(own)), where=first != 0).astype(np.float32)
        if np.ptp(x) > np.sqrt(ROUNDING) * np.abs(x).max():
            yield np.searchsorted(np.quantile(x, np.arange(1, BINS) / BINS), x)


def _prior_curvature(
    objective: Objective, center: Floats, members: Memberships, sds: Floats
) -> Sparse:
    """P over all of θ, from how the terms' scores change as each column moves."""
    found = scipy.sparse.csr_array((objective.size,) * 2)
    for column, used in zip(members.columns.T, members.prior.T, strict=True):
        behind, ahead = (
            objective.prior_scores(center + side * column * sds, members.columns)
            for side in (-STEP, STEP)
        )
        changes = by_place(np.nan_to_num(behind - ahead), members.prior, objective.size)
        steps = 1 / (2 * STEP * sds[used.clip(0), None]).clip(1e-300)
        found += changes.T @ by_place(steps, used[:, None], objective.size)
    # A heavy-tailed prior bends the other way in its tails, where the data decide the effect.
    convex = scipy.sparse.diags_array((found.diagonal() > 0).astype(float))
    return convex @ found @ convex
