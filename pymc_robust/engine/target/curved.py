"""The target where the posterior is curved: the same rule, in the likelihood's coordinates.

    variance = the posterior's − the data's share + the rule's estimate of that share

So a right model needs no change, whatever the posterior's shape. The data's share comes from
simulation, which can overstate it. This target therefore never narrows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np
import scipy

from pymc_robust.designs.base import Units
from pymc_robust.designs.lopsided import Terms
from pymc_robust.designs.small_sample import (
    LEAST_MULTIWAY,
    MAX_LEVERAGE,
    MIN_DOF,
    SmallSample,
    must_borrow,
)
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.influence.curved_steps import curved_steps
from pymc_robust.engine.influence.degenerate import EFFECTIVE_SHARE
from pymc_robust.engine.influence.earlier import Carried, Earlier, by_draws, with_carried
from pymc_robust.engine.target.base import Summed, Target
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.engine.target.small_sample_matrix import MatrixRule, typical_directions
from pymc_robust.engine.target.variability import summed
from pymc_robust.model.fit import Fit
from pymc_robust.model.quantities import LARGE_VARIABLE
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.leaning import Leaning, leading
from pymc_robust.numerics.linalg import DIRECTION_SHARE, lies_along, quadratic, span, without

# The entries of a large variable, such as a field, pool their variance ratios. The pool adds at
# most the first number of degrees of freedom, so that one entry can still differ, and at most the
# second for each effectively independent entry past `FEWEST_POOLED`. A curve of fewer parameters
# has no more to pool than a regression has.
POOL_DOF, DOF_EACH, FEWEST_POOLED = 10, 0.5, 6
# A unit with this share of a sum of squares moves its logarithm by 1.4 times the linear step.
MOST_OWN_SHARE = 0.5


@dataclass(frozen=True)
class CurvedTarget(Target):
    """`Target` describes the methods.

    Attributes
    ----------
    local
        Which entries of θ are the units' own effects.
    own_unit, sensitivity
        The directions of those effects, and D with those directions included.
    noise
        The factor by which the rows are noisier along them than the model says, or 1.
    rest
        The covariance that earlier fits add, besides their units' steps.
    """

    narrows = False

    _fit: Fit
    influence: Covariances
    rule: MatrixRule
    local: Bools
    own_unit: Floats
    sensitivity: Floats
    noise: float
    _carried: Sequence[Carried]
    rest: Floats

    @classmethod
    def of(
        cls,
        fit: Fit,
        units: Units,
        local: Bools,
        influence: Covariances,
        earlier: Sequence[Earlier],
    ) -> Self:
        """Add up the steps under the design."""
        steps, own_unit, single, sensitivity = curved_steps(influence, units)
        carried = [by_draws(x, fit, influence, summed(units, steps, None, set())) for x in earlier]
        steps, rest = with_carried(steps, carried)
        variability = summed(units, steps, None, set(), LEAST_MULTIWAY * (len(steps) > 1))
        curvatures = [own.curvatures for own in steps if own.curvatures]
        rows = fit.objective.rows
        terms = _terms(fit, influence, without(span(own_unit, single)))
        given = [own.steps for own in steps], [own.scores for own in steps]
        small = SmallSample(units, curvatures, *given, terms)
        blocks, free = np.zeros(len(sensitivity), np.intp), without(own_unit)
        absorbed = variability if own_unit.size else None
        typical = typical_directions(influence.scores, blocks, absorbed)
        shared = free @ sensitivity @ free
        error = len(blocks) / (EFFECTIVE_SHARE * len(influence.draws))
        context = typical, blocks, single[:, :0], error, fit.objective.largest_eta
        levels = typical[:, :0] if own_unit.size or local.any() else typical
        rule = MatrixRule(small, variability, shared, single, *context, levels)

        squares = np.square(influence.scores @ own_unit).sum(axis=1) / rows.frequency.clip(1e-300)
        left = 1 - min(np.trace(sensitivity) / rows.count, MAX_LEVERAGE)
        noise = squares.sum() / max(left * quadratic(sensitivity, own_unit).sum(), 1e-300)
        return cls(
            fit,
            influence,
            rule,
            local,
            own_unit,
            sensitivity,
            max(noise, 1),
            carried,
            rest + np.zeros_like(variability),
        )

    @property
    @override
    def carried(self) -> Sequence[Carried]:
        return self._carried

    @property
    @override
    def fit(self) -> Fit:
        return self._fit

    @property
    @override
    def units(self) -> Units:
        return self.rule.rule.units

    @property
    @override
    def regressors(self) -> tuple[Ints, Floats]:
        return self.influence.draws, self.influence.components

    @property
    @override
    def summed(self) -> Summed:
        return Summed([*self.rule.rule.steps], self.rule.sensitivity, self.rule.variability)

    def is_decided(self, axes: Floats) -> Bools:
        """Which contrasts are scales or rates that one wild unit decides.

        Without that unit they would move far beyond its step, which is linear here.
        """
        found = self.rule.precision(axes)
        longest = np.abs(np.vstack(self.rule.rule.steps) @ axes).max(axis=0, initial=0)
        return (found.bend * longest > MOST_OWN_SHARE) & (found.capped_dof < MIN_DOF)

    @override
    def leaned(self, theta: Floats) -> Floats:
        return self._leaning(theta)

    @cached_property
    def _leaning(self) -> Leaning:
        """That of the small variables' entries, as far as the coordinates determine them."""
        objective, theta = self.fit.objective, self.fit.theta
        sizes = [p.size for p in objective.parameters]
        small = np.repeat(sizes, sizes) <= LARGE_VARIABLE
        entries = np.flatnonzero(small & ~objective.discrete & ~self.local)
        axes, explained = self.directions(theta[self.influence.draws][:, entries])
        centred, contrasts = theta - theta.mean(axis=0), np.zeros((objective.size, len(entries)))
        moves = centred.T @ centred[:, entries] / np.square(centred[:, entries]).sum(axis=0)
        contrasts[entries, np.arange(len(entries))], moves[objective.discrete] = 1, 0
        leans = self.rule.scaling(axes).leans * (explained > 1 - DIRECTION_SHARE)
        led = leading(axes, np.abs(leans), len(leans))
        return Leaning.of(contrasts[:, led], moves[:, led], leans[led], theta)

    @override
    def predict(self, values: Floats, names: np.ndarray) -> Prediction:
        rule, (axes, explained) = self.rule, self.directions(values)
        found, modelled = rule.precision(axes), quadratic(rule.sensitivity, axes).clip(1e-12)
        estimated = quadratic(rule.variability, axes).clip(1e-300) / modelled
        excess = estimated / found.bias
        pooled, gained = excess.copy(), np.zeros(len(excess))
        for name, count in zip(*np.unique(names, return_counts=True), strict=True):
            if count > LARGE_VARIABLE:
                own = (names == name) & ~lies_along(rule.single_unit, axes)
                share = (explained * modelled)[own]
                given = excess[own], found.capped_dof[own], share, axes[:, own]
                pooled[own], gained[own] = _moderated(*given)
        capped, dof = found.capped_dof + gained, found.dof + gained
        scaling = rule.scaling(axes, found._replace(bias=estimated / pooled, dof=dof))
        # A unit's own effect has no variation between units to learn from, and borrows none.
        alone = self.local.any() & must_borrow(found.dof) & ~lies_along(rule.single_unit, axes)
        whole = quadratic(self.sensitivity, axes).clip(1e-12, 1)
        of_effects = np.where(alone, whole, (whole - modelled).clip(0))
        wanted = scaling.wanted * scaling.lengths ** np.array([[0], [2]])
        change = np.where(alone, 0, wanted - modelled) + (self.noise - 1) * of_effects
        change += quadratic(self.rest, axes)
        variance, width = (1 + explained * change).clip(1e-12)
        few = scaling.borrowed | alone
        lent = np.where(scaling.borrowed & ~alone, scaling.lent, 1)
        excess = np.where(few, 1 + change[0] / whole, excess)
        return Prediction(
            variance, width, explained * whole, excess, found.working_dof, capped, dof, few, lent
        )


def _terms(fit: Fit, influence: Covariances, free: Floats) -> Terms | None:
    """What shows which intervals are lopsided. θ follows a contrast by its regression."""
    objective, theta = fit.objective, fit.theta[influence.draws]
    if objective.rows.has("loss"):
        return None
    center = np.where(objective.discrete, theta[0], theta.mean(axis=0))
    basis = (theta - center).T @ influence.components / len(theta) * ~objective.discrete[:, None]

    def third(contrasts: Floats) -> tuple[Floats, Floats]:
        return objective.third_derivatives(center, basis @ contrasts)

    return Terms.of(influence.scores, objective.rows, free, third, objective.largest_eta)


def _moderated(excess: Floats, dofs: Floats, weights: Floats, axes: Floats) -> tuple[Floats, float]:
    """Smyth's (2004) moderated variances, and the degrees of freedom that each gains."""
    if len(excess) < 2:
        return excess, 0.0
    logs, dofs = np.log(excess.clip(1e-3)), dofs.clip(1, 1e6)
    real = np.cov(logs, aweights=weights) - np.average(
        scipy.special.polygamma(1, dofs / 2), weights=weights
    )
    gram = axes @ axes.T
    independent = np.trace(gram) ** 2 / np.square(gram).sum()
    gained = min(2 / max(real, 2 / POOL_DOF), DOF_EACH * max(independent - FEWEST_POOLED, 0))
    return (dofs * excess + gained * np.average(excess, weights=weights)) / (dofs + gained), gained
