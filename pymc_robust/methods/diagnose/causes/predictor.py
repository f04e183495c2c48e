"""The model as working regressions: one for each predictor of each observed variable.

Parameters that act through one predictor have the scores rᵢxᵢ and the curvatures wᵢxᵢxᵢᵀ, where r
and w are those of the predictor's level. So a missing term is tested as in a generalised linear
model, however the model was written.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from pymc_robust.designs.small_sample import MAX_LEVERAGE
from pymc_robust.numerics.arrays import ROUNDING, SINGLE_ROUNDING, Bools, Floats, Ints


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
