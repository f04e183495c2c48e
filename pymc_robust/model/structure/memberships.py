"""Which group effects each term uses, as a mixed model's sparse design matrix says."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Parameter
from pymc_robust.model.structure.locals import SHARED, sole_owners
from pymc_robust.numerics.arrays import ROUNDING, Bools, Floats, Ints
from pymc_robust.numerics.linalg import normalised

MOST_CONVEX = (
    0.005  # The share of curvature that may have the wrong sign. A t with ν = 10 has this.
)
MOST_COLUMNS = 30  # Each intercept or slope that varies by group takes a few passes over the rows.


@dataclass(frozen=True)
class Memberships:
    """Some effects, split into columns: one for each intercept or slope that varies by group.

    Attributes
    ----------
    columns
        One row an entry of θ, with a 1 in its column.
    data, prior
        For each term (rows) and column, the entry of θ that the term uses, or a negative number.
    """

    columns: Floats
    data: Ints
    prior: Ints

    @classmethod
    def find(cls, objective: Objective, points: Floats, entries: Bools) -> Self | None:
        """None unless each row reads the effects through one predictor, and one of each column."""
        found, theta = list[tuple[Ints, Ints, Ints]](), points[0]
        for parameter in objective.parameters_in(entries):
            for split in _splits(parameter):
                own = [at[entries[at]] for at in split if entries[at].any()]
                users = [
                    [_used(partial(scores, theta), objective.size, at) for at in own]
                    for scores in (objective.scores, objective.prior_scores)
                ]
                if not any((x == SHARED).any() for part in users for x in part):
                    found += zip(own, *users, strict=True)
                    break
            else:
                return None
        if not 0 < len(found) <= MOST_COLUMNS:
            return None
        places, data, prior = zip(*found, strict=True)
        columns = np.transpose([np.isin(np.arange(objective.size), at) for at in places])
        result = cls(columns.astype(float), np.transpose(data), np.transpose(prior))
        # Effects in a mean and in a scale give a row's scores another direction at each point.
        moved = np.where(entries, points[-1], theta)
        first, second = (result.loadings(objective, at) for at in (theta, moved))
        cosines = np.abs((first * second).sum(axis=1))
        return result if np.all((cosines > 1 - ROUNDING) | (cosines == 0)) else None

    def loadings(self, objective: Objective, theta: Floats) -> Floats:
        """What each row's predictor multiplies its effects by, as a unit vector of either sign."""
        scores = np.nan_to_num(objective.scores(theta, self.columns), posinf=0, neginf=0)
        return normalised(scores * (self.data >= 0))


def is_concave(objective: Objective, points: Floats, entries: Bools) -> bool:
    """Whether the rows' terms bend one way along some effects, as a Student-t's do not.

    Otherwise a noisy group's effect settles on a few of its rows, and their curvature says little
    of how far it would move in another sample.
    """
    step = entries * (points[-1] - points[0]) / 4
    behind, here, ahead = objective.terms_at(points[0] + np.outer([-1, 0, 1], step))
    with np.errstate(invalid="ignore"):
        bends = np.nan_to_num(2 * here - ahead - behind, posinf=0, neginf=0)
    return bool(-bends.clip(max=0).sum() < MOST_CONVEX * bends.clip(0).sum())


def _splits(parameter: Parameter) -> Iterator[Ints]:
    """The ways to split a variable's entries into columns (rows): whole, or along one axis."""
    places = np.r_[parameter.where].reshape(parameter.value_shape)
    yield places.reshape(1, -1)
    for axis in np.argsort(places.shape)[::-1] if places.ndim > 1 else ():
        if len(split := np.moveaxis(places, axis, -1).reshape(-1, places.shape[axis])) <= (
            MOST_COLUMNS
        ):
            yield split


def _used(scores: Callable[[Floats], Floats], size: int, places: Ints) -> Ints:
    """For each term, the one of these entries that it uses, as `sole_owners` gives it."""

    def along(weights: Floats) -> Floats:
        return np.nan_to_num(scores(np.bincount(places, weights, size)[:, None])[:, 0])

    found = sole_owners(along, len(places))
    return np.where(found >= 0, places[found.clip(0)], found)
