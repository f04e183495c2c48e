"""Objectives that change one thing about another."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.hamiltonian import Density


class Wrapped(Objective):
    """An objective with the layout and the data of `base`, in coordinates that may differ."""

    def __init__(self, base: Objective) -> None:
        self.base, self.parameters, self.rows = base, base.parameters, base.rows
        self.derived, self.imputed = base.derived, base.imputed
        self.precision, self.hard_constraints, self.exact = (
            base.precision,
            base.hard_constraints,
            base.exact,
        )

    def simulated_terms(
        self, theta: Floats, rng: np.random.Generator
    ) -> Callable[[Floats], Floats] | None:
        """The terms of simulated data sets."""
        inner = self.base.simulated_terms(self.outward(theta), rng)
        return None if inner is None else lambda phi: inner(self.outward(phi))

    def shifted(self, shifts: Floats) -> Objective:
        """The same coordinates, on moved observations."""
        other = copy(self)
        other.base = self.base.shifted(shifts)
        return other

    def with_data(self, values: Mapping[str, np.ndarray]) -> Objective:
        """The same coordinates, on other data."""
        other = copy(self)
        other.base = self.base.with_data(values)
        other.rows = other.base.rows
        return other

    def likelihood_inputs(self, theta: Floats, most: int) -> dict[str, Floats]:
        """What the data's distributions are given."""
        return self.base.likelihood_inputs(self.outward(theta), most)

    def constrain(
        self,
        theta: Floats,
        names: Sequence[str] | None = None,
        imputed: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """Variables on the user's scale."""
        return self.base.constrain(self.outward(theta), names, imputed)

    def unconstrain(self, draws: Mapping[str, np.ndarray]) -> Floats:
        """Each draw, in these coordinates."""
        return self.inward(self.base.unconstrain(draws))

    def dims(self, name: str) -> tuple[str | None, ...]:
        """A variable's dims."""
        return self.base.dims(name)

    def parents(self, name: str) -> set[str]:
        """The parameters behind a derived quantity."""
        return self.base.parents(name)

    @property
    def stackable(self) -> bool:
        """Whether the methods take rows of θ."""
        return self.base.stackable

    @property
    def batch_size(self) -> int:
        """How many points to evaluate in one call."""
        return self.base.batch_size

    @property
    def eta(self) -> float:
        """The learning rate."""
        return self.base.eta

    @property
    def factors(self) -> Floats:
        """What multiplies each data term."""
        return self.base.factors


class WithoutPrior(Wrapped):
    """An objective whose prior is flat in θ, within any bounds that the base's has."""

    def terms(self, theta: Floats) -> tuple[Floats, Any]:
        """The data terms, and a log prior of 0 wherever the base's is finite."""
        terms, prior = self.base.terms(theta)
        return terms, np.where(np.isfinite(prior), 0.0, -np.inf)[()]

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """As the base's."""
        return self.base.gradient(theta, weights)

    def scores(self, theta: Floats, directions: Floats) -> Floats:
        """As the base's."""
        return self.base.scores(theta, directions)

    def prior_gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """One term of 0."""
        return np.zeros((*theta.shape[:-1], 1)), np.zeros(theta.shape)

    def prior_scores(self, theta: Floats, directions: Floats) -> Floats:
        """One term of 0."""
        return np.zeros((*theta.shape[:-1], 1, directions.shape[-1]))

    def densities(self, weights: Floats) -> Density:
        """The base's, less what they are with no data."""
        whole, prior = self.base.densities(weights), self.base.densities(0 * weights)

        def density(theta: Floats) -> tuple[Floats, Floats]:
            (values, slopes), (priors, pulls) = whole(theta), prior(theta)
            return values - priors, slopes - pulls

        return density
