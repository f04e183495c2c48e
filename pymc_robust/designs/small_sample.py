"""One rule for the bias and the degrees of freedom of every design's variance estimate.

The estimate for a contrast c is a quadratic form in the units' jackknife steps,
Σ K[g, h] (cᵀδ_g)(cᵀδ_h). Under the working model, in which the units are independent and each
one's score has its curvature H_g as its variance, the steps along c have a covariance M that the
curvatures alone give. In coordinates where the whole curvature H is the identity:

    u_g = (I − H_g)⁻¹c        v_g = H_g u_g        M[g, h] = 1[g = h] u_gᵀv_g − v_gᵀv_h
    bias = tr(KM) / Σ cᵀH_g c        dof = tr(KM)² / tr((KM)²)

The interval is ± t(dof) · √(estimate / bias). This is Bell and McCaffrey's Satterthwaite
approximation, as Hansen applies it to the jackknife. M is a diagonal less a matrix of rank p, so
neither trace needs a matrix over pairs of units.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from pymc_robust.designs.base import Grouping, Units
from pymc_robust.designs.lopsided import FULL_SKEW, Sides, Terms
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import BATCH_CELLS
from pymc_robust.numerics.low_rank import LowRank
from pymc_robust.refusal import Refusal

# A design must have this many degrees of freedom for a mean. Student's t with fewer has so heavy
# tails that the draws of a positive parameter would have no useful mean.
MIN_DOF = 4
# With fewer degrees of freedom than this, a contrast's own variance estimate is too noisy to use.
# It then borrows: it is at least as wide as the model says, times the ratio that a well-informed
# direction shows, with `MIN_DOF` degrees of freedom. Of three such pairs that were tried on one
# treated cluster and on short windows in time, this one covered best.
BORROWING_DOF = 2
# That limit comes in by degrees, and in full at this many. Three unequal units have about 2, and
# Monte Carlo error must not decide between two different widths.
FULL_BORROWING_DOF = 1.5
# Where the data have less than this share of a direction's curvature, the prior sets its width.
MIN_DATA_SHARE = 0.01
# A unit's leverage counts up to this, so that its step is at most ten times its score.
MAX_LEVERAGE = 0.9
# Clustering in several ways subtracts, and is noisy. No direction may fall below this share of the
# ways' mean variance. A design that allows for more dependence should not find much less.
LEAST_MULTIWAY = 0.5
# The products of V's columns take about this many multiplications a contrast, which keeps all the
# columns for 100 parameters in 100 units, or 30 in 1000. On larger data the second number are kept.
MOST_PRODUCTS, FEWEST_COLUMNS = 1e6, 10


def check_dof(dof: float, assuming: str) -> None:
    """Refuse a design whose variance is too rough an estimate for an interval."""
    if dof < MIN_DOF:
        raise Refusal(
            f"Assuming {assuming} leaves {max(dof, 0):.1f} degrees of freedom, and intervals need "
            f"at least {MIN_DOF}. There are too few independent units: use more data, fewer "
            "parameters, finer clusters, or a shorter radius or lag."
        )


def must_borrow(dofs: Floats) -> Bools:
    """Whether these degrees of freedom are too few. Three equal units have just enough."""
    return dofs < BORROWING_DOF * (1 - 1e-3)


def borrowed_share(dofs: Floats) -> Floats:
    """The share of a borrowed width that is a lower limit at these degrees of freedom."""
    return np.interp(dofs, [FULL_BORROWING_DOF, BORROWING_DOF], [1, 0])


@dataclass(frozen=True)
class Curvatures:
    """The curvatures H_g of one grouping's units, clipped so that each has a jackknife step.

    Attributes
    ----------
    heavy, matrices
        The units that have a matrix, and those matrices, diagonalised.
    diagonals, leverage
        For every unit, its matrix's diagonal, and one number for its leverage. They stand in for
        the matrix on data that are too large for every unit to have one.
    """

    heavy: Ints
    matrices: LowRank
    diagonals: Floats
    leverage: Floats

    @classmethod
    def of(cls, heavy: Ints, matrices: LowRank, diagonals: Floats, leverage: Floats) -> Self:
        """From curvatures as they were measured, which can be negative or near 1."""
        diagonals, most = diagonals.clip(0), MAX_LEVERAGE
        diagonals[heavy] = 0
        matrices = LowRank(matrices.values.clip(0, most), np.ascontiguousarray(matrices.axes))
        return cls(heavy, matrices, diagonals, leverage.clip(0, most))

    def times(self, function: Callable[[Floats], Floats], values: Floats) -> Floats:
        """A function of each unit's curvature, times that unit's row of `values`."""
        result, axes = function(self.leverage)[:, None] * values, self.matrices.axes
        inner = np.einsum("gji,gi->gj", axes, values[self.heavy])
        inner *= function(self.matrices.values) - (rest := function(np.zeros(1)))
        result[self.heavy] = rest * values[self.heavy] + np.einsum("gji,gj->gi", axes, inner)
        return result

    def concentration(self, copies: Floats) -> Floats:
        """Σ H_g², which is largest in the directions that the fewest units inform."""
        squares = LowRank(self.matrices.values**2, self.matrices.axes)
        return squares.total(copies[self.heavy]) + np.diag(copies @ self.diagonals**2)

    def along(self, contrasts: Floats, most: float) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each contrast (rows): every cᵀH_g c, and M as diag(d) − VVᵀ, given by d and V.

        V has about `most` columns at most. Where that is too few, or only a diagonal is known, the
        shorter v_g are taken along c. The rest of their length comes off d.
        """
        axes, (count, size) = self.matrices.axes, self.diagonals.shape
        cells = len(contrasts) * (count + self.matrices.values.size)
        for part in np.array_split(contrasts, cells // BATCH_CELLS + 1):
            inners = (part @ axes.reshape(-1, size).T).reshape(len(part), *axes.shape[:2])
            for each in zip(part, part**2 @ self.diagonals.T, inners, strict=True):
                yield self._along(*each, most)

    def _along(
        self, contrast: Floats, own: Floats, inner: Floats, most: float
    ) -> tuple[Floats, Floats, Floats]:
        heavy, parallel = self.heavy, own * self._inflation
        diagonal = parallel * (1 + parallel)
        if not len(heavy):
            return own, diagonal, parallel[:, None]
        leverages, sums = self.matrices.values, partial(np.einsum, "gj,gj->g")
        steps = inner / (1 - leverages)
        pulls = leverages * steps
        own[heavy], diagonal[heavy] = sums(leverages * inner, inner), sums(pulls, steps)
        if len(contrast) <= most:
            low_rank = np.outer(parallel, contrast)
            low_rank[heavy] = (pulls[:, None] @ self.matrices.axes)[:, 0]
            return own, diagonal, low_rank
        parallel[heavy] = sums(pulls, inner)
        across = sums(pulls, pulls) - parallel[heavy] ** 2
        top = np.argpartition(-across, min(int(most), len(heavy) - 1))[: int(most)]
        across[top] = 0
        diagonal[heavy] -= across
        rests = np.einsum("gj,gji->gi", pulls[top], self.matrices.axes[top])
        rests -= np.outer(parallel[heavy[top]], contrast)
        low_rank = np.zeros((len(own), 1 + len(top)), order="F")
        low_rank[:, 0], low_rank[heavy[top], 1:] = parallel, np.linalg.qr(rests.T, "r").T
        return own, diagonal, low_rank

    @cached_property
    def _inflation(self) -> Floats:
        return 1 / (1 - self.leverage)


class Precision(NamedTuple):
    """How well the design estimates the variance of some contrasts. Each array has one a contrast.

    Attributes
    ----------
    bias
        The estimate's expectation over the truth, under the working model.
    working_dof, capped_dof, dof
        Its degrees of freedom: under the working model, with its steps' heavy tails and the
        design's `caution` allowed for, and for an interval. The last are the second, unless the
        interval is lopsided.
    rows
        How many equal rows would inform the contrast as unevenly.
    skew, bend
        The skewness of the estimate, as far as it makes the interval lopsided, and the rate at
        which the log of the curvature then changes.
    """

    bias: Floats
    working_dof: Floats
    capped_dof: Floats
    dof: Floats
    rows: Floats
    skew: Floats
    bend: Floats

    def symmetric(self) -> Self:
        """As if no interval were lopsided."""
        return self._replace(dof=self.capped_dof, skew=0 * self.skew)


@dataclass(frozen=True)
class SmallSample:
    """The rule for one fit: a design's units, with each grouping's curvatures and steps.

    Lopsided intervals also need each grouping's `scores`, and the `terms`.
    """

    units: Units
    curvatures: Sequence[Curvatures]
    steps: Sequence[Floats]
    scores: Sequence[Floats] = ()
    terms: Terms | None = None

    @cached_property
    def concentration(self) -> Floats:
        """A matrix whose eigenvectors part what few units inform from what many do."""
        return np.sum([own.concentration(g.copies) for g, own, *_ in self._ways(1)], axis=0)

    def precision(self, contrasts: Floats) -> Precision:
        """Apply the rule to contrasts of length 1, one a column.

        Clustering in several ways has the mean bias of its ways, and the worst of the rest.
        """
        seen = self.terms.sides(contrasts) if self.terms else None
        ways = [_one_way(*way, contrasts.T, seen) for way in self._ways(1)]
        found = np.reshape(ways, (len(ways), -1, len(_OneWay._fields)))
        bias, *rest, skews, sides, bends = found.transpose(2, 0, 1)
        working, capped, expected, rows = np.min(rest, axis=1)
        expected = np.maximum(working, expected.clip(max=self.units.dof))
        skew = np.maximum((seen.skew if seen else 0) / np.sqrt(expected + 1), skews.max(axis=0))
        sides = sides.mean(axis=0)
        with np.errstate(divide="ignore"):
            capped, expected = (
                np.maximum(1 / x + self.units.caution, 1 / self.units.most_dof)
                for x in (capped, expected)
            )
            dofs = 1 / capped, 1 / (capped + np.abs(sides) * (expected - capped))
        return Precision(
            bias.mean(axis=0),
            working,
            *dofs,
            rows,
            sides * skew.clip(max=FULL_SKEW),
            bends.max(axis=0),
        )

    def of_network(self, contrasts: Floats, bias: Floats) -> Floats:
        """The variances where units overlap, given their `Precision.bias`.

        Under the working model the nodes' sum is over twice too large, and under node effects it is
        about right. Subtracting that excess, as the pairs estimate it, is unbiased under both.
        """
        [(nodes, _, _, of_nodes)], [(pairs, curvatures, _, of_pairs)] = map(self._ways, (1, -1))
        own = _one_way(pairs, curvatures, of_pairs, of_pairs, contrasts.T, None)
        independent = pairs.copies @ (of_pairs @ contrasts) ** 2 / [way.bias for way in own]
        excess = nodes.copies @ (of_nodes @ contrasts) ** 2 - nodes.overlap * bias * independent
        return independent + excess.clip((LEAST_MULTIWAY - 1) * independent)

    def _ways(self, sign: int) -> list[tuple[Grouping, Curvatures, Floats, Floats]]:
        ways = zip(
            self.units.groupings,
            self.curvatures,
            self.scores or self.steps,
            self.steps,
            strict=True,
        )
        return [way for way in ways if way[0].sign == sign]


class _OneWay(NamedTuple):
    """One contrast under one grouping. The fields are as in `Precision`, but for these.

    Attributes
    ----------
    expected_dof
        The working degrees of freedom, if no unit's curvature went with its score. A scale's does,
        as both grow with the squared residuals.
    skew
        The skewness of the steps' sum, towards the long side.
    side
        As in `Sides`, as far as the model expects it.
    """

    bias: float = 1.0
    working_dof: float = np.inf
    capped_dof: float = np.inf
    expected_dof: float = np.inf
    rows: float = np.inf
    skew: float = 0.0
    side: float = 0.0
    bend: float = 0.0


def _one_way(
    grouping: Grouping,
    curvatures: Curvatures,
    scores: Floats,
    steps: Floats,
    contrasts: Floats,
    seen: Sides | None,
) -> list[_OneWay]:
    """The rule for each contrast (rows). With nothing `seen` of the terms, none is lopsided."""
    kernel, copies = grouping.weights, grouping.copies
    weights, shares = (copies * part(len(copies)) for part in (kernel.diagonal, kernel.share))
    per_term, count = copies / np.diff(grouping.sums.indptr).clip(1), copies.sum()
    single = (copies == 1).all()

    def rule(contrast: Floats, parts: tuple[Floats, ...], along: Floats, place: int) -> _OneWay:
        own, diagonal, low_rank = parts
        spread = kernel.times(low_rank)
        counted = spread if single else copies[:, None] * spread
        gram = low_rank.T @ counted
        mean, target = weights @ diagonal - np.trace(gram), shares @ own
        # Overlapping units count each term several times, and their covariances make up for it.
        trace = weights @ diagonal - np.trace(gram) / grouping.overlap
        square = kernel.squares(diagonal) + np.square(gram).sum() / grouping.overlap**2
        square -= 2 * diagonal @ np.einsum("gj,gj->g", counted, spread) / grouping.overlap
        if not (mean > 0 and square > 0 and target > 1e-12):
            # No unit's curvature reaches the contrast, so there is nothing more to know of it.
            return _OneWay()
        capped = working = max(trace**2 / square, 1)
        if (deviations := kernel.deviations(along[:, None])) is not None:
            squares = np.square(deviations[:, 0])
            second, fourth = copies @ squares, copies @ np.square(squares)
            if (excess := fourth - second**2 / count) > 0:
                capped = min(working, 2 * second**2 / excess)
        rows = (copies @ own) ** 2 / (per_term @ np.square(own))
        if not (seen and seen.side[place]):
            return _OneWay(mean / target, working, capped, working, rows)
        score, along = scores @ contrast, grouping.centred(along)
        curvature = float(copies @ own) / grouping.overlap
        slope = float(copies @ (own * score) / (copies @ score**2 + 1e-300))
        # A scale's slope is at most its bend. Any more is a unit's leverage, which stays.
        side, bend = seen.weight(place, curvature, slope), seen.third[place] / curvature
        left = own - score * np.clip(slope, min(bend, 0), max(bend, 0))
        expected = working * (copies @ own**2) / (copies @ left**2)
        skew = np.sign(side) * (copies @ along**3) / (copies @ along**2 + 1e-100) ** 1.5
        return _OneWay(mean / target, working, capped, expected, rows, skew, side, abs(bend * side))

    # Between independent units, M's other entries change no bias, and the dof only a little.
    separate = grouping.kernel is None and grouping.overlap == 1
    most = max(np.sqrt(MOST_PRODUCTS / len(copies)), FEWEST_COLUMNS) if separate else np.inf
    parts = curvatures.along(contrasts, most)
    return list(map(rule, contrasts, parts, contrasts @ steps.T, range(len(contrasts))))
