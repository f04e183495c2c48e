"""The small-sample rule applied to a whole covariance matrix.

The rule is defined for one contrast at a time. It is applied first along the eigenvectors that
separate what few units inform from what many do, and then to each parameter. Everything is in
coordinates where H = I, and concerns only the data's part of the covariance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pymc_robust.designs.lopsided import lean, lengthening
from pymc_robust.designs.small_sample import (
    BORROWING_DOF,
    MIN_DATA_SHARE,
    MIN_DOF,
    Precision,
    SmallSample,
    borrowed_share,
    must_borrow,
)
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.leaning import leading, lengthening_map
from pymc_robust.numerics.linalg import complement, lies_along, normalised, quadratic, without
from pymc_robust.numerics.tails import t_factor

# Discrete outcomes can tie by chance, and then their scores do not vary. So a contrast that m rows
# inform keeps at least the share TIED_ROWS / m of the variance that the other rows predict for it.
TIED_ROWS = 10
# Fitting the variances takes a few sweeps, unless parameters are strongly correlated.
SWEEPS = 20
ZERO_VARIANCE = 1e-12  # A smaller variance is 0, and nothing can be regressed on it.


@dataclass(frozen=True)
class DataCovariance:
    """The data's part of the covariance, after the rule.

    Attributes
    ----------
    estimated
        That part without its bias.
    width
        The normal covariance that has the same 95% intervals.
    tails
        `width`, with each direction divided by its degrees of freedom.
    dofs, borrowed
        For each parameter, its degrees of freedom, and whether it borrowed its width.
    leans
        For each parameter, `Scaling.leans`.
    leaning, leaning_by
        The contrasts to reshape, and their leans. They are parameters, or the predictors' mean
        fitted values, such as a mean rate.
    """

    estimated: Floats
    width: Floats
    tails: Floats
    dofs: Floats
    borrowed: Bools
    leans: Floats
    leaning: Floats
    leaning_by: Floats

    @classmethod
    def uniform(cls, variability: Floats, dof: float) -> Self:
        """The same degrees of freedom for everything, and no bias."""
        width, size = variability * t_factor(dof) ** 2, len(variability)
        none = np.zeros(size)
        return cls(
            variability, width, width / dof, none + dof, none > 0, none, width[:, :0], none[:0]
        )


class Scaling(NamedTuple):
    """What the rule does to some contrasts. Each array has one column a contrast.

    The first three have two rows: one for the variance, and one for the variance of a normal that
    has the same 95% interval, before that is made lopsided.

    Attributes
    ----------
    factors, floors, wanted
        A factor on the estimate, a lower limit, and the result.
    lent
        The ratio to the model's variance at which a contrast borrows, if any part of it does.
    lengths
        The factor by which being lopsided lengthens the data's part of an interval.
    leans
        By what share of its short side an interval's long side is longer, with the sign of its
        direction. It allows for the prior's part.
    """

    factors: Floats
    floors: Floats
    wanted: Floats
    dofs: Floats
    borrowed: Bools
    lent: Floats
    lengths: Floats
    leans: Floats


@dataclass(frozen=True)
class MatrixRule:
    """The rule, with the well-informed directions from which a contrast may borrow a variance.

    Attributes
    ----------
    variability, sensitivity
        The jackknife's V, and the data's curvature D.
    single_unit
        Orthonormal directions that one unit alone informs, and in which `variability` is 0.
    typical
        For each of the model's predictors, a unit vector: the direction from which a contrast with
        no control group borrows.
    blocks
        For each parameter, its predictor.
    scales
        Orthonormal directions of the hyperparameters. Their posterior has the heavy tails of few
        groups already, so they get no others, and they are never narrowed.
    noise
        The share of a contrast's variance that Monte Carlo error puts in other directions.
    eta
        The learning rate, which a right model's variance ratio equals.
    levels
        Like `typical`, for the lopsided rule. There are none if the units' own effects absorb the
        mean fitted value.
    """

    rule: SmallSample
    variability: Floats
    sensitivity: Floats
    single_unit: Floats
    typical: Floats
    blocks: Ints
    scales: Floats
    noise: float
    eta: float
    levels: Floats

    def applied(self, axes: Floats, estimable: Bools) -> DataCovariance:
        """Apply the rule along its own directions, and then on the `estimable` ones of `axes`.

        Lopsided intervals get their lengths last. Two rules in one fit would turn a ridge.
        """
        directions, count = self._directions, self.single_unit.shape[1]
        (own, lopsided), along = self._both(axes), self.scaling(directions, self._precision)
        # One unit's own directions have no placebos, but the parameters that lie in them may.
        if (lone := lies_along(self.single_unit, axes) & estimable).any():
            along.floors[:, :count] *= own.lent[lone].min() / along.lent[:count]
        # Skip what the data hardly inform: setting its variance would inflate correlated ones.
        fit = estimable & (quadratic(self.sensitivity, axes) > MIN_DATA_SHARE)
        rows = along.factors, along.floors, own.floors[:, fit], own.wanted[:, fit]
        estimated, width = (
            _fitted(self.variability, directions, axes[:, fit], *row)
            for row in zip(*rows, strict=True)
        )
        contrasts, at_levels = np.hstack([axes, self.levels]), self._both(self.levels)
        lengths = np.append(np.where(fit, _lengths(own, lopsided), 1), _lengths(*at_levels))
        leans = np.append(lopsided.leans * fit, at_levels[1].leans)
        led = leading(contrasts, np.abs(leans) + np.abs(np.log(lengths)), axes.shape[1])
        longer = lengthening_map(width, contrasts[:, led], lengths[led], axes)
        # Under four degrees of freedom, the interval widens but its tails get no heavier.
        thin = (directions / np.sqrt(along.dofs.clip(MIN_DOF))) @ directions.T
        width, tails = (longer @ x @ longer.T for x in (width, thin @ width @ thin))
        alone = lies_along(self.single_unit[:, along.borrowed[:count]], axes)
        found = lopsided.dofs, lopsided.borrowed | alone, lopsided.leans * fit
        return DataCovariance(estimated, width, tails, *found, contrasts[:, led], leans[led])

    def _both(self, contrasts: Floats) -> tuple[Scaling, Scaling]:
        """The rule as if no interval were lopsided, and as it is."""
        found = self.precision(contrasts)
        return self.scaling(contrasts, found.symmetric()), self.scaling(contrasts, found)

    def precision(self, contrasts: Floats) -> Precision:
        """The rule's bias and degrees of freedom. What a single unit informs counts for one."""
        found = self.rule.precision(contrasts)
        modelled = quadratic(self.sensitivity, contrasts).clip(MIN_DATA_SHARE)
        share = (self.alone(contrasts) / modelled).clip(0, 1)
        if self.rule.units.overlap:
            wanted = self.rule.of_network(contrasts, found.bias).clip(1e-300)
            found = found._replace(
                bias=quadratic(self.variability, contrasts).clip(1e-300) / wanted
            )
        working, capped, dof = (
            1 / (share**2 + (1 - share) ** 2 / x.clip(max=1 / 1e-9))
            for x in (found.working_dof, found.capped_dof, found.dof)
        )
        # One unit shows no skew, and the rest's curvature is then mostly Monte Carlo error.
        skew = found.skew * (1 - share) ** 2
        return found._replace(working_dof=working, capped_dof=capped, dof=dof, skew=skew)

    @cached_property
    def _directions(self) -> Floats:
        free = complement(self.single_unit)
        inner = np.linalg.eigh(free.T @ self.rule.concentration @ free)[1]
        return np.hstack([self.single_unit, free @ inner])

    @cached_property
    def _precision(self) -> Precision:
        return self.precision(self._directions).symmetric()

    def scaling(self, contrasts: Floats, found: Precision | None = None) -> Scaling:
        """Remove the bias, widen to the t interval, and set the limits for ties and borrowing."""
        bias, _, _, spread_dofs, rows, skew, bend = found or self.precision(contrasts)
        modelled, alone = quadratic(self.sensitivity, contrasts), self.alone(contrasts)
        own_tails = ((self.scales.T @ contrasts) ** 2).sum(axis=0)
        dofs = spread_dofs / ((1 - own_tails) ** 2).clip(1e-9)
        borrowed = must_borrow(dofs) & (modelled > MIN_DATA_SHARE)
        # Where one unit has most of a contrast, the rest of it is the control group's.
        to_t = t_factor(dofs.clip(np.where(alone > modelled / 2, MIN_DOF, BORROWING_DOF))) ** 2
        # How far off the model is for the bulk of the data, in each contrast's own predictors.
        weights = np.array([(contrasts[self.blocks == b] ** 2).sum(axis=0) for b in self._names])
        ratios = self._typical_ratios @ weights
        tied = modelled * ratios.clip(max=1) * (TIED_ROWS / rows).clip(max=1)
        tied, lent = np.maximum(tied, modelled * own_tails), ratios.clip(1)
        if (some := borrowed | (alone > MIN_DATA_SHARE)).any():
            lent[some] = self._placebo_ratios(contrasts[:, some], ratios[some]).clip(1)
        lending = np.outer([1, t_factor(MIN_DOF) ** 2], lent)
        factors = np.array([1 / bias, to_t / bias])
        least = lending * modelled * borrowed * borrowed_share(dofs) ** 2
        floors = np.maximum([tied / to_t, tied], least)
        # A direction that one unit informs has an estimated variance of 0, so it is all borrowed.
        wanted = factors * quadratic(self.variability, contrasts) + lending * alone
        wanted = np.maximum(wanted, floors)
        # A scale rests on as few units as the mean does, whatever its own ratio shows.
        excess = wanted[0] / modelled.clip(MIN_DATA_SHARE)
        excess = np.maximum(excess, self._level_ratio) / self.eta
        leans = lean(skew, excess, spread_dofs, bend * 1.96 * np.sqrt(wanted[1].clip(0)))
        lengths = lengthening(leans)
        # The prior's part is the same on both sides.
        sides = np.array([lengths, lengths * (1 + np.abs(leans))]) / (1 + np.abs(leans) / 2)
        short, long = np.sqrt(((1 - modelled).clip(0) + wanted[1] * sides**2).clip(1e-300))
        return Scaling(
            factors,
            floors,
            wanted,
            dofs,
            borrowed,
            lent,
            lengths,
            np.sign(leans) * (long / short - 1),
        )

    def alone(self, contrasts: Floats) -> Floats:
        """The part of each contrast's modelled variance that single units inform."""
        return quadratic(self.sensitivity, self.single_unit @ (self.single_unit.T @ contrasts))

    def _placebo_ratios(self, contrasts: Floats, otherwise: Floats) -> Floats:
        """`_ratios` for the part of each contrast that many units inform: its control group.

        Those units' steps in it are placebo effects (Conley and Taber, 2011).
        """
        rest = without(self._directions[:, must_borrow(self._precision.dof)]) @ contrasts
        # That part is about one over their number, so Monte Carlo error may dilute it, or be it.
        real = 1 - self.noise / quadratic(self.sensitivity, rest).clip(1e-12)
        found = self._ratios(normalised(rest.T).T, np.nan) / real.clip(1 / 2)
        return np.where((real > 1 / 2) & np.isfinite(found), found, otherwise)

    @cached_property
    def _names(self) -> Ints:
        return np.unique(self.blocks)

    @cached_property
    def _typical_ratios(self) -> Floats:
        return self._ratios(self.typical)

    @cached_property
    def _level_ratio(self) -> float:
        return float(self._ratios(self.levels).max(initial=0))

    def _ratios(self, contrasts: Floats, otherwise: Floats | float = 1.0) -> Floats:
        """The unbiased variance over the model's own, where enough units inform it."""
        found, model = self.precision(contrasts), quadratic(self.sensitivity, contrasts)
        ratios = quadratic(self.variability, contrasts) / found.bias / model.clip(1e-300)
        # Where the prior has nearly all the curvature, the data's is too noisy to divide by.
        ratios = np.where(model < MIN_DATA_SHARE, ratios.clip(max=1), ratios)
        return np.where(must_borrow(found.dof), otherwise, ratios)


def _lengths(symmetric: Scaling, lopsided: Scaling) -> Floats:
    """Each lopsided interval's length over the symmetric one's."""
    ratios = lopsided.wanted[1].clip(ZERO_VARIANCE) / symmetric.wanted[1].clip(ZERO_VARIANCE)
    return lopsided.lengths * np.sqrt(ratios)


def _fitted(
    matrix: Floats,
    directions: Floats,
    axes: Floats,
    factors: Floats,
    floors: Floats,
    axis_floors: Floats,
    wanted: Floats,
) -> Floats:
    """Adjust a covariance matrix so that `axes` have the variances `wanted`.

    Each of `directions` also keeps at least its variance in `matrix` times its factor, and its
    floor.
    """
    least = np.maximum(factors * quadratic(matrix, directions), floors)
    stretch = (directions * np.sqrt(factors)) @ directions.T
    result = stretch @ matrix @ stretch
    result += (directions * (least - quadratic(result, directions)).clip(0)) @ directions.T
    # A floor adds independent variance. Regression on a variance near 0 would inflate all the rest.
    low = quadratic(result, axes) < axis_floors
    for axis, floor in zip(axes.T[low], axis_floors[low], strict=True):
        result += max(floor - axis @ result @ axis, 0) * np.outer(axis, axis)

    return with_variances(result, axes, wanted, (directions, least))


def with_variances(
    matrix: Floats, axes: Floats, wanted: Floats, floors: tuple[Floats, Floats] | None = None
) -> Floats:
    """A covariance in which `axes` have the variances `wanted`, and some directions `floors`.

    This is iterative proportional fitting: one variance at a time is set, and the rest follow by
    regression. Scaling the parameters one by one would rotate a ridge.
    """
    result = matrix.copy()

    def sweep(contrasts: Floats, targets: Floats, lower: bool) -> None:
        # Each step adds a matrix of rank 1. They are kept as columns, and added in one product.
        columns, gains = contrasts.T @ result, np.zeros(len(targets))
        for i, (contrast, target) in enumerate(zip(contrasts.T, targets, strict=True)):
            columns[i] += gains[:i] * (columns[:i] @ contrast) @ columns[:i]
            present = columns[i] @ contrast
            if present > ZERO_VARIANCE and target > (0 if lower else present):
                gains[i] = (target - present) / present**2
        result[:] += (columns.T * gains) @ columns

    for _ in range(SWEEPS):
        before = quadratic(result, axes)
        if floors:
            sweep(*floors, lower=False)
        sweep(axes, wanted, lower=True)
        if np.allclose(quadratic(result, axes), before, rtol=1e-3, atol=0):
            break
    # Where the targets conflict, take the wider.
    sweep(axes, wanted, lower=False)
    return result


def typical_directions(
    scores: Floats, blocks: Ints, absorbed: Floats | None, fitted: Floats | None = None
) -> Floats:
    """For each predictor, the direction of its mean fitted value: that of most rows' scores.

    A score does not show its row's sign, so with dummies every direction has as many. Some rows'
    `fitted` values' slopes then decide. Where the units' own effects absorb that mean, the
    direction in which the variability `absorbed` is largest stands in for it.
    """
    directions = np.zeros((len(blocks), len(np.unique(blocks))))
    mean = np.zeros(len(blocks)) if fitted is None else normalised(fitted).mean(axis=0)
    for column, block in enumerate(np.unique(blocks)):
        rows = normalised(scores[:, own := blocks == block])
        gram = rows.T @ rows + len(rows) * np.outer(mean[own], mean[own])
        gram = gram if absorbed is None else absorbed[own][:, own]
        directions[own, column] = np.linalg.eigh(gram)[1][:, -1]
    return directions
