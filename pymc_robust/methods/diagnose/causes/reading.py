"""A fit read as `Predictor`s, from its scores at two points."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.methods.diagnose.causes.columns import LEAST_ROWS
from pymc_robust.methods.diagnose.causes.predictor import Coefficient, Predictor
from pymc_robust.model.fit import Fit
from pymc_robust.model.quantities import LARGE_VARIABLE
from pymc_robust.model.structure import Memberships
from pymc_robust.numerics.arrays import ROUNDING, SINGLE_ROUNDING, Bools, Floats, Ints
from pymc_robust.numerics.budgets import MANY_DRAWS, MAX_PARAMETERS, STANDARD_ERRORS
from pymc_robust.numerics.draws import spread_over
from pymc_robust.numerics.linalg import by_place

MOST_SLOPES = 20  # Of each predictor, so many coefficients are tested. The rest are only fitted.
STEP = 0.01  # Derivatives along the level are taken over this share of one row's standard error.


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
    names, parameters = objective.names, objective.parameters
    owners = np.repeat([p.name for p in parameters], [p.size for p in parameters])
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
        if len(terms) < LEAST_ROWS:
            return
        center = np.where(objective.discrete, theta[0], theta.mean(axis=0))
        scores = self._scores(center, terms)
        used = np.ptp(scores, axis=0) > 0  # An edge's score is the same in every row.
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
        step = size * self.directions[:, own] @ mixture
        behind, ahead = (self._scores(point + x, terms, step[:, None])[:, 0] for x in (-step, step))
        bends = (behind - ahead).clip(0) / size**2 / 2
        if is_mean:  # A scale's curvature is as noisy as its score, so it counts as even.
            # Under a normal likelihood, the intercept is the one whose curvature is even.
            ratios = scores / np.where(level := scores @ mixture, level, np.inf)[:, None]
            if (even := _is_even(ratios**2 * (bends / weights)[:, None], level != 0)).any():
                mixture = np.eye(len(own))[even.argmax()]
            elif np.median(bends):
                weights = bends + SINGLE_ROUNDING * bends.mean()
        level, pivot = scores @ mixture, int(mixture.argmax())
        loadings = scores / np.where(level, level, np.inf)[:, None]
        step = STEP / level.std() * self.directions[:, own] @ mixture
        is_scale = not is_mean and _is_scale(level / weights, bends / weights)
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
            # As in Levene's test, the residuals' sizes stand in for their squares.
            scores=np.sqrt(bends * weights) if is_scale else level,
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


def _is_scale(scores: Floats, curvatures: Floats) -> bool:
    """Whether these are a normal scale's, whose curvature is its squared residual, as its score is.

    Such residuals have one distribution in every row, so any function of them can be tested.
    """
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(scores, curvatures)[0, 1] > 1 - SINGLE_ROUNDING)


def _is_even(curvatures: Floats, rows: Bools) -> Bools:
    some = curvatures[np.flatnonzero(rows)[spread_over(int(rows.sum()), MANY_DRAWS)]]
    return some.std(axis=0) < SINGLE_ROUNDING * some.mean(axis=0)
