"""A model's multilevel structure: its group effects, their hyperparameters, and its predictors.

`Structure` is the one place that the rest of the package asks. It works from the scores and
gradients at a few points, so it does not matter how the model was written. The other files in this
folder hold its probes.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pymc_robust.designs.base import MIN_UNITS, Grouping, Units
from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Parameter
from pymc_robust.model.structure import effects, hierarchy, locals, predictors, scalings
from pymc_robust.model.structure.locals import Locals
from pymc_robust.model.structure.memberships import Memberships, is_concave
from pymc_robust.model.structure.scalings import Scalings
from pymc_robust.model.structure.weak_priors import Information
from pymc_robust.numerics.arrays import Bools, Floats, Ints

__all__ = ["Locals", "Memberships", "Structure"]


@dataclass(frozen=True)
class Structure:
    """What is known of one model. Each part is found when it is first asked for.

    Attributes
    ----------
    points
        Rows of θ at which to probe: a fit's draws, or at least two typical points.
    """

    objective: Objective
    points: Floats
    _pooling: dict[str, Bools] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def effects(self) -> list[Parameter]:
        """The group effects: vectors whose many entries each enter only their own rows' terms."""
        return effects.find_group_effects(self.objective, self.points[0])

    @cached_property
    def pooled(self) -> list[Parameter]:
        """The group effects whose prior has free parameters, in centred form or not."""
        return [p for p in self.effects if self.pooling([p]).any()]

    def pooling(self, variables: list[Parameter]) -> Bools:
        """The entries of θ that are parameters of these variables' distributions."""
        found = np.zeros(self.objective.size, bool)
        for p in variables:
            if p.name not in self._pooling:
                self._pooling[p.name] = effects.pooling_entries(
                    self._information, self.points[0], p
                )
            found |= self._pooling[p.name]
        return found

    def units_per_effect(self, variable: Parameter, units: Units) -> float:
        """How many units inform a variable's median effect."""
        return effects.units_per_effect(self.objective, self.points[0], variable, units)

    def locals(self, grouping: Grouping, but: Bools | None = None) -> Locals:
        """The parameters that belong to single units of a grouping, `but` for some entries."""
        but = np.zeros(self.objective.size, bool) if but is None else but
        return locals.find_locals(self.objective, grouping, self.points[0], but)

    def fixed(self, own: Locals) -> Bools:
        """Which of some locals are not pooled, as fixed effects and one unit's treatment are not.

        A prior pools if it has free parameters, or if it is not weak and many units share it.
        """
        found = np.zeros(self.objective.size, bool)
        for p in self.objective.parameters_in(own.entries & ~self.objective.discrete):
            entries = np.zeros(self.objective.size, bool)
            entries[p.where] = own.entries[p.where]
            few = len(np.unique(own.unit[entries])) < MIN_UNITS
            if (few or self._information.is_weak_for(entries)) and not self.pooling([p]).any():
                found |= entries
        return found

    def memberships(self, entries: Bools) -> Memberships | None:
        """Which of some effects each term uses, if that can be told."""
        if not self.objective.exact or not {*self.objective.parameters_in(entries)} & {
            *self.effects
        }:
            return None
        return Memberships.find(self.objective, self.points, entries)

    def noise_shown_by(self, entries: Bools) -> Memberships | None:
        """The `memberships` of some effects, if their groups' rows can show their own noise."""
        found = None if self.objective.rows.has("loss") else self.memberships(entries)
        return found if found and is_concave(self.objective, self.points, entries) else None

    def linked_by_prior(self, own: Locals) -> list[Parameter]:
        """The variables whose prior links one unit's entries to another's, as a field's does."""
        return locals.linked_by_prior(self._information, own, self.points[0])

    @cached_property
    def _information(self) -> Information:
        return Information(self.objective, self.points)

    @cached_property
    def scalings(self) -> Scalings | None:
        """The non-centred effects and their scales, if there are any."""
        return scalings.find_scalings(self.objective, self.points)

    @cached_property
    def in_likelihood(self) -> Bools:
        """The entries of θ on which the data terms depend directly."""
        return (self.objective.totals(self.objective.gradient, self.points[:2])[1] != 0).any(axis=0)

    @cached_property
    def hierarchical(self) -> list[Parameter]:
        """The variables that the data inform only jointly with others, as in a multilevel model."""
        objective, point = self.objective, self.points[0]
        centred = hierarchy.hyperparameters(objective, point, self.in_likelihood)
        return centred or hierarchy.on_curved_ridge(objective, *self.points[:2])

    def predictors(self, targets: Ints) -> tuple[Ints, Ints]:
        """A number for the predictor of each target, and for that of each other variable."""
        return predictors.predictor_blocks(self.objective, self.points, targets)
