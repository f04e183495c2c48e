"""Modes of a posterior whose terms are weighted or discounted."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pytensor.tensor as pt

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.methods.outliers.distribution import discounted, mean_weight
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import apply
from pymc_robust.numerics.maximise import Maximum
from pymc_robust.numerics.whitened_maximum import MAX_ROUNDS, Whitened, maximise_in_rounds
from pymc_robust.refit.starts import structure_of

# From the terms to what each adds to the log density, and the derivative of that: its weight.
type Rule = Callable[[Floats], tuple[Floats, Floats]]


def selecting(mask: Floats) -> Rule:
    """Count only the terms at which `mask` is 1."""
    return lambda terms: (np.where(mask > 0, terms, 0), mask)


def discounting(levels: Floats) -> Rule:
    """Discount the terms that are below their levels."""
    return lambda terms: tuple(_discount().finish(_discount().start(), [terms - levels]))


@cache
def _discount() -> Program:
    excess = pt.dvector()
    return Program([[excess]], [discounted(excess), mean_weight(excess)])


class ModeFinder:
    """Finds posterior modes of one model, with its row weights and without its η.

    Attributes
    ----------
    counts
        How many rows each term stands for.
    fitted
        The entries of θ that are fitted. A joint mode would shrink the scale of group effects
        to 0, so that stays at its start.
    """

    def __init__(self, objective: PyMCObjective) -> None:
        self.objective, rows = objective, objective.rows
        self.counts = rows.weight * rows.frequency
        self._unscale = np.divide(1, objective.factors, out=np.zeros(len(rows)), where=rows.used)
        self.structure = structure_of(objective)
        self.fitted = self.structure.in_likelihood.copy()
        for parameter in objective.parameters:
            own = self.fitted[parameter.where]
            own |= own.any() or not parameter.constrained
        self._axes = np.eye(objective.size)[:, self.fitted]
        self._prior_scores = objective.prior_scores(self.structure.points[0], self._axes)

    def terms(self, theta: Floats, objective: PyMCObjective | None = None) -> Floats:
        """Each row's own log density, for these data or another objective's."""
        return (objective or self.objective).terms(theta)[0] * self._unscale

    def fit(self, start: Floats, rule: Rule, rounds: int = MAX_ROUNDS) -> Maximum:
        """Find the nearest mode. Each round rescales θ, as its standard errors may change."""
        return Maximum(*maximise_in_rounds(start, partial(self._whitened, rule), rounds=rounds))

    def basis(self, theta: Floats, rule: Rule) -> Floats:
        """Directions that are each about one standard error long, whatever the units."""
        with np.errstate(all="ignore"):
            weights = rule(self.terms(theta))[1] * np.sqrt(self.counts) * self._unscale
            scores = self.objective.scores(theta, self._axes) * weights[:, None]
        scores = np.vstack([np.nan_to_num(scores).clip(-1e100, 1e100), self._prior_scores])
        lengths = np.linalg.norm(scores, axis=0)
        lengths[lengths == 0] = 1
        scores /= lengths
        root = apply(scores.T @ scores, lambda values: values.clip(1e-10) ** -0.5)
        return self._axes / lengths @ root

    def _whitened(self, rule: Rule, center: Floats) -> Whitened[Floats]:
        objective, basis = self.objective, self.basis(center, rule)

        def surface(z: Floats) -> tuple[float, Floats]:
            theta = center + basis @ z
            values, weights = rule(self.terms(theta))
            gradient = objective.gradient(theta, weights * self.counts * self._unscale)[1]
            prior, prior_gradient = objective.prior_gradient(theta)
            return float(prior.sum() + self.counts @ values), (gradient + prior_gradient) @ basis

        return Whitened(surface, basis.shape[1], lambda z: center + basis @ z)
