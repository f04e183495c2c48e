"""A parameter that is the edge of the data's support, as the top of a uniform is.

Its error is the gap from the true edge to the nearest observation. That is exponential, at a rate
that the true density at the edge sets, and the posterior has the model's rate in its place. The
spacings of the next k observations estimate the true one, which gives the gap a Lomax distribution.

That needs the true density to jump at the edge. If it falls to 0 instead, the gap is larger than
the spacings show, and they shrink away from the edge. Such an edge is moved, but not corrected.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from pymc_robust.designs import Units
from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.model.fit import Fit
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import SEARCHED_ENTRIES
from pymc_robust.numerics.draws import NEAR_NORMAL_SKEW, PROBE_REACH, skewness, subset

# This many spacings are used, or the root of the number of rows if that is more. They may span at
# most half of the rows.
LEAST_SPACINGS, ROWS_PER_SPACING = 10, 2
# The spacings' trend is tested over this many times as many, in a few groups. It shows a fading
# density at this many standard errors, which a jump reaches in about 5% of samples.
TREND_REACH, TREND_GROUPS, TREND_ERRORS = 5, 5, 1.65
PROBES = 16  # This many draws are moved away from the mean, so that some cross any edge.
# The model's density jumps at the edge if the nearest 5% of the draws lie within this share of
# their mean gap. That share is .05 for a true jump, and .18 for a density that falls to 0.
PILED = 0.11
HALVINGS = 45  # Bisection steps, which find a limit of the support to near rounding error.
FARTHEST_ROOM = 1e14  # An observation that can move so far has no limit.
FAR = 25.0  # On the unconstrained scale, a parameter this large is practically at its bound.
GRID = np.linspace(-12, 12, 61)  # About the draws' mean. The gap is interpolated between these.


@dataclass(frozen=True, eq=False)
class Edge:
    """One entry of θ, and its corrected draws if the rows allow any.

    Attributes
    ----------
    dof
        A sum of k spacings is a chi-square of 2k degrees of freedom.
    ratio
        How many times as far from the nearest row the corrected draws typically are.
    reason
        Why it is not corrected, as a key of `REASONS`, or empty text.
    """

    entry: int
    draws: Floats | None = None
    dof: float = np.nan
    ratio: float = np.nan
    reason: str = "support"


@dataclass(frozen=True)
class Edges:
    """A fit's edges: each entry's `Edge.reason`, and the edges to move as `usable`."""

    reasons: np.ndarray
    usable: list[Edge]

    @classmethod
    def of(cls, fit: Fit, units: Units) -> Self:
        """Find the edges. Only independent, unweighted rows have usable spacings."""
        objective, rows = fit.objective, fit.objective.rows
        edges = _in_likelihood(fit) if objective.exact else []
        edges += _in_prior(fit, [edge.entry for edge in edges]) if objective.exact else []
        counts = np.bincount([edge.entry for edge in edges], minlength=objective.size)
        plain = units.independent_rows and units.single_terms
        plain = plain and (rows.weight * rows.frequency == 1).all()
        usable = [e for e in edges if plain and e.draws is not None and counts[e.entry] == 1]
        reasons = np.full(objective.size, "", object)
        for edge in edges:
            reasons[edge.entry] = edge.reason or "support" * (edge not in usable)
        return cls(reasons, usable)

    @property
    def found(self) -> Bools:
        """The entries of θ that are edges."""
        moved = np.isin(np.arange(len(self.reasons)), [edge.entry for edge in self.usable])
        return moved | (self.reasons != "")

    def moved(self, theta: Floats) -> Floats:
        """Draws of θ with the edges corrected."""
        theta = theta.copy()
        for edge in self.usable:
            theta[:, edge.entry] = edge.draws
        return theta


def _corrected(
    entry: int, gaps: Floats, nearest: Floats, fades: bool, to_theta: Callable[[Floats], Floats]
) -> Edge:
    """Corrected draws of an edge, each at its old rank.

    `gaps` are the draws' distances from the nearest observation, and `nearest` are the first few
    observations' distances from it. There are no corrected draws if those are too few or tied, or
    if the model's density has no jump at the edge.
    """
    distinct = len(nearest) > 2 and (np.diff(nearest) > 1e-8 * gaps.mean()).all()
    if not (distinct and np.quantile(gaps, 0.05) < PILED * gaps.mean()):
        return Edge(entry, reason="support" if distinct else "tied")
    spacings, levels = len(nearest) - 1, (np.argsort(np.argsort(-gaps)) + 0.5) / len(gaps)
    new = (nearest[-1] - nearest[0]) * (levels ** (-1 / spacings) - 1)
    ratio = float(np.median(new) / np.median(gaps))
    return Edge(entry, to_theta(new), 2.0 * spacings, ratio, "fading" * fades)


def _fades(ranks: Ints, distances: Floats) -> bool:
    """The score test of spacings that are alike, against ones that shrink as a power of rank."""
    logs, counts = np.log((ranks[1:] + ranks[:-1] + 1) / 2), np.diff(ranks)
    logs -= np.average(logs, weights=counts)
    error = np.sqrt(np.average(logs**2, weights=counts) / (counts.sum() + 1))
    return bool(np.diff(distances) @ logs < -TREND_ERRORS * error * np.ptp(distances))


def _in_likelihood(fit: Fit) -> list[Edge]:
    """The entries that, moved a little past their draws, leave some row outside the support."""
    objective, theta = fit.objective, fit.theta
    center, some = theta.mean(axis=0), subset(theta, PROBES)
    far = np.where(objective.discrete, some, center + PROBE_REACH * (some - center))
    batches = objective.batches(objective.terms, far)
    if not any(((terms == -np.inf) & objective.rows.used).any() for _, (terms, _) in batches):
        return []
    edges = []
    for entry in np.flatnonzero(~objective.discrete).tolist():
        draws = theta[:, entry]
        for side in (1, -1):
            point = some[0].copy()
            point[entry] = side * ((side * draws).max() + draws.std() / 2)
            if (lost := _outside(objective, point)).all():  # The parameter itself is invalid there.
                edges.append(Edge(entry))
            elif lost.any():
                edges.append(_moving(objective, some[:2], entry, side, draws))
    return edges


def _moving(objective: Objective, points: Floats, entry: int, side: int, draws: Floats) -> Edge:
    (ranks, first), (_, second) = (_limits(objective, at, entry, side, draws) for at in points)
    # With covariates, where each row falls outside depends on the other parameters.
    if len(first) != len(second) or not np.allclose(first, second, 0, 1e-6 * draws.std()):
        return Edge(entry)
    # The trend is read on the data's scale, whatever the entry's is. A Potential has no data.
    point = np.where(
        np.arange(objective.size) == entry, first[0] - side * 1e-6 * draws.std(), points[0]
    )
    rooms = min(
        (np.sort(_rooms(objective, point, way, objective.rows.used)) for way in (-1, 1)), key=min
    )
    fades = _fades(ranks, rooms[ranks] if rooms[0] < FARTHEST_ROOM / 2 else side * first)
    gaps, nearest = side * (first[0] - draws), side * first[:-TREND_GROUPS]
    return _corrected(entry, gaps, nearest, fades, lambda x: first[0] - side * x)


def _limits(
    objective: Objective, point: Floats, entry: int, side: int, draws: Floats
) -> tuple[Ints, Floats]:
    """Some `_ranks`, and the entry's values at which those rows leave the support."""

    def lost(distance: float) -> int:
        moved = point.copy()
        moved[entry] += side * distance
        return int(_outside(objective, moved).sum())

    def reach(count: int) -> float:
        near, far = 0.0, float(draws.std())
        for _ in range(HALVINGS):
            if lost(far) >= count:
                break
            near, far = far, 2 * far
        for _ in range(HALVINGS):
            middle = (near + far) / 2
            near, far = (near, middle) if lost(middle) >= count else (middle, far)
        return near

    ranks = _ranks(lost(draws.std() * 2.0**20))
    return ranks, point[entry] + side * np.array([reach(rank + 1) for rank in ranks])


def _in_prior(fit: Fit, known: list[int]) -> list[Edge]:
    """The bounded entries whose scores all have one sign, so that they pile up at their bound."""
    objective, theta = fit.objective, fit.theta
    bounded = objective.constrained
    bounded[known] = False
    skews = np.abs(skewness(theta[:, bounded]))
    tried = np.flatnonzero(bounded)[
        np.argsort(-skews)[: min((skews > NEAR_NORMAL_SKEW).sum(), SEARCHED_ENTRIES)]
    ]
    if not len(tried):
        return []
    edges, directions = [], np.zeros((objective.size, len(tried)))
    directions[tried, np.arange(len(tried))] = 1
    signs = np.sign(np.nan_to_num(objective.scores(theta[0], directions)))
    for entry, own in zip(tried.tolist(), signs.T * objective.rows.used, strict=True):
        if abs(own.sum()) == (own != 0).sum() >= MIN_UNITS:
            ends = np.where(np.arange(objective.size) == entry, FAR * np.sign(own.sum()), theta[:2])
            # Discrete outcomes that become certain there, as a rate's zeros do, are separation.
            if np.abs(objective.terms(ends[0])[0][own != 0]).max() > 1e-6:
                edges.append(_bounded(fit, entry, ends, own != 0))
    return edges


def _bounded(fit: Fit, entry: int, ends: Floats, own: Bools) -> Edge:
    """An edge that is a bound of θ. The observations are moved instead, to find their gaps."""
    objective, draws = fit.objective, fit.theta[:, entry]

    def room(value: float, side: int, point: Floats = ends[0]) -> Floats:
        return _rooms(objective, np.where(np.arange(len(point)) == entry, value, point), side, own)

    bound = ends[0, entry]
    for side in (-1, 1):
        rooms = room(bound, side)
        gains, other = room(draws.mean(), side) - rooms, room(bound, side, ends[1])
        # With covariates, the rows gain unequal room, or it depends on the other parameters.
        if gains.min() > 0 and max(np.ptp(gains), np.abs(other - rooms).max()) < 1e-4 * gains.min():
            grid = draws.mean() - np.sign(bound) * GRID
            logs = np.log([room(value, side).min() for value in grid])
            gaps = np.exp(np.interp(-np.sign(bound) * draws, -np.sign(bound) * grid, logs))
            ranks, to_theta = _ranks(len(rooms)), partial(_interpolated, logs, grid)
            rooms = np.sort(rooms)[ranks]
            return _corrected(entry, gaps, rooms[:-TREND_GROUPS], _fades(ranks, rooms), to_theta)
    return Edge(entry)


def _rooms(objective: Objective, point: Floats, side: int, own: Bools) -> Floats:
    """How far each of some observations can move to one side, and stay within the support."""
    near, far = np.full((2, len(own)), [[1 / FARTHEST_ROOM], [FARTHEST_ROOM]])
    for _ in range(HALVINGS):
        middle = np.sqrt(near * far)
        lost = _outside(objective.shifted(side * middle * own), point)
        near, far = np.where(lost, near, middle), np.where(lost, middle, far)
    return near[own]


def _interpolated(logs: Floats, grid: Floats, gaps: Floats) -> Floats:
    return np.interp(np.log(gaps), logs, grid)


def _ranks(rows: int) -> Ints:
    """Those of the nearest row and the next k, and then the ends of the trend's groups."""
    most = rows // ROWS_PER_SPACING
    spacings = min(max(LEAST_SPACINGS, round(rows**0.5)), most)
    further = np.linspace(spacings, min(TREND_REACH * spacings, most), TREND_GROUPS + 1)[1:]
    return np.append(np.arange(spacings + 1), further.round().astype(np.intp))


def _outside(objective: Objective, theta: Floats) -> Bools:
    return np.isneginf(objective.terms(theta)[0]) & objective.rows.used
