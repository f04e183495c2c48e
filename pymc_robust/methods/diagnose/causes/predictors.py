"""The model as working regressions: one for each predictor of each observed variable.

Parameters that act through one predictor have the scores rᵢxᵢ and the curvatures wᵢxᵢxᵢᵀ, where r
and w are those of the predictor's level. So a missing term is tested as in a generalised linear
model, however the model was written.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.designs.small_sample import MAX_LEVERAGE
from pymc_robust.model.fit import Fit
from pymc_robust.model.quantities import LARGE_VARIABLE
from pymc_robust.model.structure import Memberships
from pymc_robust.numerics.arrays import ROUNDING, SINGLE_ROUNDING, Bools, Floats, Ints
from pymc_robust.numerics.budgets import MANY_DRAWS, MAX_PARAMETERS, STANDARD_ERRORS
from pymc_robust.numerics.draws import spread_over
from pymc_robust.numerics.linalg import by_place

MOST_SLOPES = 20  # Of each predictor, so many coefficients are tested. The rest are only fitted.
PILED = 0.05  # A squared normal's 5% point is under 1% of its median, and an exponential's is 7%.
STEP = 0.01  # Derivatives along the level are taken over this share of one row's standard error.


class Coefficient(NamedTuple):
    """An entry of θ, or -1 for a sum of several, with its label and its variable's name."""

    entry: int
    label: str
    variable: str


@dataclass(frozen=True)
class Predictor:
    """One predictor, on some terms.

    Attributes
    ----------
    outcome, is_mean
        The observed variable, and whether this is its mean, or else something like its scale.
    terms, places
        The terms, among all the model's and among the variable's.
    coefficients, loadings
        Those that are tested, of which the first is the level, and their x (columns).
    step
        A small move of θ along the level.
    scores, weights, copies
        r and w, and how many rows each term stands for.
    design, effects
        The x of all the shared parameters, and the sparse x of any group effects.
    groups
        If the rows here stand for whole groups of terms, each of the variable's terms' group.
    """

    outcome: str
    is_mean: bool
    terms: Ints
    places: Ints
    coefficients: list[Coefficient]
    loadings: Floats
    step: Floats
    scores: Floats
    weights: Floats
    copies: Floats
    design: Floats
    effects: Any = None
    groups: Ints | None = None

    def on(self, kept: Bools) -> Self:
        """The same on some of its rows."""
        if kept.all():
            return self
        names = "terms", "places", "loadings", "scores", "weights", "copies", "design", "effects"
        found = {x: own[kept] for x in names if (own := getattr(self, x)) is not None}
        return replace(self, **found)

    def residuals(self, columns: Floats) -> Floats:
        """Some columns less their weighted regression on all the parameters, effects included."""
        columns = self._within(columns)
        return columns - self._basis @ ((self._basis.T * self.weights) @ columns)

    @cached_property
    def left(self) -> Floats:
        """The scores as they would be if every parameter were fitted to these rows alone."""
        return self.weights * self.residuals((self.scores / self.weights)[:, None])[:, 0]

    @cached_property
    def centred(self) -> Floats:
        """The `loadings`. The slopes' are centred, within any groups that have effects."""
        found, total = self._within(self.loadings), self.weights.sum()
        found = found - self.weights @ found / total
        # What the effects absorb, as they do a slope that varies by group already, is left at 0.
        found *= self.weights @ found**2 > SINGLE_ROUNDING * (self.weights @ self.loadings**2)
        found[:, 0] = 1
        return found

    @cached_property
    def tested(self) -> Floats:
        """Each coefficient's (columns) score. A slope's has the level's taken out."""
        return np.multiply(self.left[:, None], self.centred, order="C")

    @cached_property
    def leverages(self) -> Floats:
        """Each row's. That from the effects is exact for one grouping with centred predictors."""
        found = self.weights * np.square(self._basis).sum(axis=1)
        if self.effects is not None:
            squares = self.effects.power(2) * self.weights[:, None]
            found += squares @ (1 / squares.sum(axis=0).clip(1e-300))
        return (found / self.copies).clip(max=MAX_LEVERAGE)

    def _within(self, columns: Floats) -> Floats:
        if self.effects is None:
            return columns
        pulls = self.effects.T @ (self.weights[:, None] * columns)
        return columns - self.effects @ self._factor.solve(pulls)

    @cached_property
    def _factor(self) -> Any:
        gram = self.effects.T @ (self.effects * self.weights[:, None])
        ridge = scipy.sparse.diags_array(np.where(gram.diagonal(), ROUNDING * gram.diagonal(), 1))
        return scipy.sparse.linalg.splu((gram + ridge).tocsc(), "MMD_AT_PLUS_A")

    @cached_property
    def _basis(self) -> Floats:
        """Columns that span the design beyond the effects, and are orthonormal under w."""
        found = self._within(self.design / np.sqrt(self.weights @ self.design**2).clip(1e-300))
        values, vectors = np.linalg.eigh((found.T * self.weights) @ found)
        return found @ (vectors[:, values > 1e-12] / np.sqrt(values[values > 1e-12]))


def predictors(fit: Fit) -> list[Predictor] | str:
    """All of a fit's, or the reason for which they cannot be had."""
    objective, structure, rows = fit.objective, fit.structure, fit.objective.rows
    if not objective.exact:
        return "it needs the model, with its gradient"
    if rows.has("moments") or any(block.joint or block.linked for block in rows.blocks):
        return "the rows' terms involve one another"
    grouped = np.zeros(objective.size, bool)
    for p in structure.effects:
        grouped[p.where] = True
    members = structure.memberships(grouped) if grouped.any() else None
    grouped &= members is not None
    # A scale of non-centred effects moves the rows only as the effects themselves do.
    shared = (
        ~grouped
        & ~objective.discrete
        & ~(structure.pooling(structure.pooled) & objective.constrained)
    )
    entries = np.flatnonzero(shared & structure.in_likelihood)
    if len(entries) > min(MAX_PARAMETERS, rows.used.sum() / 2):
        return "there are too many parameters for the rows"
    if not len(entries) and members is None:
        return "no continuous parameter reaches the rows"
    directions = np.equal.outer(np.arange(objective.size), entries).astype(float)
    columns = directions[:, :0] if members is None else members.columns
    # Each column of effects is in the predictor of any one of its entries that the data use.
    stand_ins = entries[:0] if members is None else members.data.max(axis=0)
    blocks = structure.predictors(np.array([*entries, *stand_ins], np.intp))[0]
    names, owners = (
        objective.names,
        np.repeat([p.name for p in objective.parameters], [p.size for p in objective.parameters]),
    )
    known = [Coefficient(int(x), str(names[x]), str(owners[x])) for x in entries]
    known += [Coefficient(-1, str(owners[x]), str(owners[x])) for x in stand_ins]
    reader = _Reader(fit, np.hstack([directions, columns]), known, members)
    return [own for block in range(len(rows.blocks)) for own in reader.of_variable(block, blocks)]


@dataclass(frozen=True)
class _Reader:
    """`directions` has a column for each of the `known` coefficients. Effects come last."""

    fit: Fit
    directions: Floats
    known: list[Coefficient]
    members: Memberships | None

    def of_variable(self, number: int, blocks: Ints) -> Iterator[Predictor]:
        """The mean's predictor, its groups' own, and then the others."""
        objective, theta = self.fit.objective, self.fit.theta
        where = objective.rows.slices[number]
        terms = np.r_[where][objective.rows.used[where]]
        center = np.where(objective.discrete, theta[0], theta.mean(axis=0))
        scores = self._scores(center, terms)
        used = scores.any(axis=0)
        free = ~(objective.constrained @ self.directions).astype(bool)
        parts = [used & (blocks == block) for block in np.unique(blocks[used])]
        for rank, own in enumerate(sorted(parts, key=lambda own: -(own & free).sum())):
            # Residuals at the mean are too small by their leverage. At a draw they are the model's.
            point = theta[0] if rank else center
            at = self._scores(point, terms)[:, own] if rank else scores[:, own]
            found = self._predictor(number, not rank, terms, point, np.flatnonzero(own), at)
            yield found
            yield from self._of_groups(found, np.flatnonzero(own), at)

    def _scores(self, theta: Floats, terms: Ints, directions: Floats | None = None) -> Floats:
        found = self.fit.objective.scores(
            theta, self.directions if directions is None else directions
        )
        found = found if len(terms) == len(found) else found[terms]
        return found if np.isfinite(found.sum()) else np.nan_to_num(found, posinf=0, neginf=0)

    def _predictor(
        self, number: int, is_mean: bool, terms: Ints, point: Floats, own: Ints, scores: Floats
    ) -> Predictor:
        objective, known = self.fit.objective, [self.known[at] for at in own]
        mixture, sizes = _level(scores), {p.name: p.size for p in objective.parameters}
        weights, size = objective.factors[terms], STEP / (scores @ mixture).std()
        if is_mean:  # A scale's curvature is as noisy as its score, so it counts as even.
            step = size * self.directions[:, own] @ mixture
            behind, ahead = (
                self._scores(point + x, terms, step[:, None])[:, 0] for x in (-step, step)
            )
            bends = (behind - ahead).clip(0) / size**2 / 2
            # Under a normal likelihood, the intercept is the one whose curvature is even.
            ratios = scores / np.where(level := scores @ mixture, level, np.inf)[:, None]
            if (even := _is_even(ratios**2 * (bends / weights)[:, None], level != 0)).any():
                mixture = np.eye(len(own))[even.argmax()]
            elif np.median(bends):
                weights = bends + SINGLE_ROUNDING * bends.mean()
        level, pivot = scores @ mixture, int(mixture.argmax())
        loadings = scores / np.where(level, level, np.inf)[:, None]
        step = STEP / level.std() * self.directions[:, own] @ mixture
        shared = np.array([x.entry >= 0 for x in known])
        small = [at for at in np.flatnonzero(shared) if sizes[known[at].variable] <= LARGE_VARIABLE]
        slopes = [at for at in small if at != pivot and is_mean][:MOST_SLOPES]
        first = known[pivot] if mixture.sum() == 1 else Coefficient(-1, *[known[0].variable] * 2)
        effects = None
        if self.members is not None and not shared.all():
            places = self.members.data[terms][:, own[~shared] - len(self.known)]
            effects = by_place(loadings[:, ~shared], places, objective.size)
        return Predictor(
            outcome=objective.rows.blocks[number].name,
            is_mean=is_mean,
            terms=terms,
            places=terms - objective.rows.slices[number].start,
            coefficients=[first, *(known[at] for at in slopes)],
            loadings=np.column_stack([np.ones(len(terms)), loadings[:, slopes]]),
            step=step,
            scores=level if is_mean else weights * _as_size(level / weights),
            weights=weights,
            copies=objective.rows.frequency[terms],
            design=loadings[:, shared] if not shared.all() else loadings,
            effects=effects,
        )

    def _of_groups(self, rows: Predictor, own: Ints, scores: Floats) -> Iterator[Predictor]:
        """For each pooled intercept, the groups as rows. A group's total score is its effect's."""
        pooled = {p.name for p in self.fit.structure.pooled}
        for at, column in zip(own, scores.T, strict=True):
            known = self.known[at]
            if self.members is None or known.entry >= 0 or known.variable not in pooled:
                continue
            _, first, codes = np.unique(
                self.members.data[rows.terms, at - len(self.known)],
                return_index=True,
                return_inverse=True,
            )
            ratios = column @ rows.scores / (rows.scores @ rows.scores)
            if len(first) < 2 * MIN_UNITS or np.corrcoef(column, ratios * rows.scores)[0, 1] < 0.99:
                continue
            gaps = np.abs(rows.design - rows.design[first][codes]).max(axis=0, initial=0)
            level = gaps <= SINGLE_ROUNDING * np.abs(rows.design).max(axis=0, initial=0)
            ones, groups = np.ones((len(first), 1)), np.full(rows.places.max() + 1, -1)
            groups[rows.places] = codes
            yield replace(
                rows,
                terms=rows.terms[first],
                places=rows.places[first],
                coefficients=rows.coefficients[:1],
                loadings=ones,
                scores=np.bincount(codes, rows.scores),
                weights=ones[:, 0],
                copies=ones[:, 0],
                design=np.hstack([ones, rows.design[first][:, level]]),
                effects=None,
                groups=groups,
            )


def _level(scores: Floats) -> Floats:
    """The mixture of a predictor's parameters that is its level: its intercept, or else all.

    A slope's score is the intercept's times a predictor, so its logarithm varies more. Where the
    difference is within chance, the intercept is taken to come first.
    """
    sizes = np.abs(scores[spread_over(len(scores), 10 * MANY_DRAWS)])
    sizes = sizes[sizes.any(axis=1)]
    if not len(everywhere := np.flatnonzero((sizes > 0).all(axis=0))):
        return np.ones(scores.shape[1])
    squares = np.square((logs := np.log(sizes[:, everywhere])) - logs.mean(axis=0))
    gaps = squares - squares[:, [squares.mean(axis=0).argmin()]]
    close = gaps.mean(axis=0) <= STANDARD_ERRORS * gaps.std(axis=0) / np.sqrt(len(gaps)) + ROUNDING
    return np.eye(scores.shape[1])[everywhere[close.argmax()]]


def _as_size(scores: Floats) -> Floats:
    """A scale's scores as the residuals' sizes, not their squares, as in Levene's test.

    They are known by how they pile up against a bound. They then have one distribution in every
    row, so any function of them serves.
    """
    for sign in (1, -1):
        least, low, median = np.quantile(sign * scores, [0, 0.05, 0.5])
        if low - least < PILED * (median - least):
            return sign * np.sqrt(sign * scores - least)
    return scores


def _is_even(curvatures: Floats, rows: Bools) -> Bools:
    some = curvatures[np.flatnonzero(rows)[spread_over(int(rows.sum()), MANY_DRAWS)]]
    return some.std(axis=0) < SINGLE_ROUNDING * some.mean(axis=0)
