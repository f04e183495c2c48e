"""Non-centred effects, in the coordinates that the likelihood sees.

Where the data pin an effect u = τ·z, the posterior of (log τ, z) is a thin curved ridge, and that
of (log τ, u) is near normal. Where they say little, it is the other way round. So each z is divided
by its sd given τ, which is 1/√(1 − c + c·τ²), where τ is typically 1 and c is the data's share of
z's curvature. That is a partial centring, as in Papaspiliopoulos, Roberts and Sköld (2007).
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.model.fit import Fit
from pymc_robust.model.objective import Objective
from pymc_robust.model.wrapped import Wrapped
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import FEW_DRAWS
from pymc_robust.numerics.draws import quantiles_of, subset
from pymc_robust.numerics.hamiltonian import Density
from pymc_robust.numerics.linalg import along_rows

MOST_SHARE = 1 - 1e-6  # It keeps the coordinates finite where τ is 0.


class Centred(Wrapped):
    """An objective in the coordinates φ = θ · √(1 − share + share · τ²).

    log τ is `powers @ (θ − typical)`. That matrix has a row for each effect and a column for each
    log scale, and no entry is both. `owners` has, for each entry of θ, the one term of the prior
    that uses it.
    """

    def __init__(
        self,
        base: Objective,
        powers: "scipy.sparse.csr_array",
        share: Floats,
        typical: Floats,
        owners: Ints,
    ) -> None:
        super().__init__(base)
        self.powers, self.share, self.typical = powers, share, typical
        # An effect's Jacobian goes with its own prior term, so that it counts for the same unit.
        self._owners = owners.clip(0)
        places = self._owners, np.arange(base.size)
        self._owning = scipy.sparse.csr_array(
            (np.ones(base.size), places), (base.prior_size, base.size)
        )
        self._transposed = powers.T.tocsr()

    def inward(self, theta: Floats) -> Floats:
        """φ from the model's own θ, or from each row."""
        return theta * self._factors(theta)[0]

    def outward(self, phi: Floats) -> Floats:
        """The model's own θ from φ, or from each row."""
        return phi / self._factors(phi)[0]

    def terms(self, theta: Floats) -> tuple[Floats, Any]:
        """As in `Objective`, like all the methods below."""
        terms, prior = self.base.terms(self.outward(theta))
        return terms, prior - np.log(self._factors(theta)[0]).sum(axis=-1)

    def scores(self, theta: Floats, directions: Floats) -> Floats:
        """The data terms' derivatives."""
        return self.base.scores(self.outward(theta), self._pushed(theta, directions))

    def prior_scores(self, theta: Floats, directions: Floats) -> Floats:
        """The prior terms' derivatives."""
        scores = self.base.prior_scores(self.outward(theta), self._pushed(theta, directions))
        changes = self._factors(theta)[1][..., None] * (self.powers @ directions)
        return scores - along_rows(self._owning, changes)

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The data terms, and the gradient of their weighted sum."""
        found = self._factors(theta)
        terms, slope = self.base.gradient(theta / found[0], weights)
        return terms, self._pulled(theta, found, slope)

    def prior_gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The prior's terms, and the gradient of their weighted sum."""
        found = self._factors(theta)
        terms, slope = self.base.prior_gradient(theta / found[0], weights)
        own = 1.0 if weights is None else weights[self._owners]
        jacobians = (self._owning @ np.log(found[0]).T).T
        return terms - jacobians, self._pulled(theta, found, slope, own)

    def densities(self, weights: Floats) -> Density:
        """The log posteriors and gradients of many points."""
        inner = self.base.densities(weights)

        def density(phi: Floats) -> tuple[Floats, Floats]:
            found = self._factors(phi)
            values, slopes = inner(phi / found[0])
            return values - np.log(found[0]).sum(axis=1), self._pulled(phi, found, slopes, 1.0)

        return density

    def _factors(self, phi: Floats) -> tuple[Floats, Floats]:
        """φ over θ, and the derivative of its logarithm by log τ."""
        data = self.share * np.exp(2 * (self.powers @ (phi - self.typical).T).T)
        total = 1 + (data - self.share)
        return np.sqrt(total), data / total

    def _pushed(self, phi: Floats, directions: Floats) -> Floats:
        factors, slopes = self._factors(phi)
        moved = directions - (phi * slopes)[..., None] * (self.powers @ directions)
        return moved / factors[..., None]

    def _pulled(
        self,
        phi: Floats,
        found: tuple[Floats, Floats],
        slope: Floats,
        jacobians: Floats | float = 0.0,
    ) -> Floats:
        """A gradient by θ as one by φ, with each entry's log Jacobian counted `jacobians` times."""
        factors, slopes = found
        direct = slope / factors
        return direct - (self._transposed @ ((direct * phi + jacobians) * slopes).T).T


def centred(fit: Fit, design: DesignOrSimulator = None) -> Fit:
    """A fit in the likelihood's coordinates. With no non-centred effects, that is the same fit.

    A simulator is given the model's own parameters, so under one the fit stays as it is too.
    """
    objective, theta = fit.objective, fit.theta
    if as_simulator(design) or not (scalings := fit.structure.scalings):
        return fit
    some, (powers, owners) = subset(theta, FEW_DRAWS), scalings
    prior = objective.totals(objective.prior_gradient, some)[1]
    total = prior + objective.totals(objective.gradient, some)[1]
    # Over a posterior, a gradient's mean square is the mean curvature.
    with np.errstate(invalid="ignore"):
        held = -((prior - prior.mean(axis=0)) * some).mean(axis=0) / some.var(axis=0)
        share = (1 - held / (total**2).mean(axis=0)).clip(0, MOST_SHARE)
    share = np.where(owners >= 0, share, 0)
    new = Centred(objective, powers, share, quantiles_of(theta, 0.5), owners)
    given = None if fit.approximate is None else new.inward(fit.approximate)
    return replace(fit, objective=new, theta=new.inward(theta), approximate=given)
