"""One draw of the posterior bootstrap: the maximum under random weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.methods.bootstrap.taylor import Taylor
from pymc_robust.model.surface import surface, surface_at_rows
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.linalg import power
from pymc_robust.numerics.maximise import TOLERANCE, Surfaces, maximise_together, search
from pymc_robust.refit.optimum import Optimum
from pymc_robust.refit.resampling import Resampling

# How far off, in sds of the draws, a maximum's Taylor approximation may be. That changes no sd by a
# thousandth.
TAYLOR_TOLERANCE = 2 * TOLERANCE
# The most simulated copies of the data that stand for the Dirichlet process, to limit the time.
MAX_REPLICAS = 50


class Draw(NamedTuple):
    """A maximum, and the prior's noise that is to be added to it. A `fault` makes it unusable."""

    theta: Floats
    noise: Floats
    attempts: int
    fault: str | None


@dataclass(frozen=True)
class Maxima:
    """The job that turns seeds into draws.

    Attributes
    ----------
    concentration
        The total weight of pseudo-observations from the model, in units.
    """

    objective: PyMCObjective
    resampling: Resampling
    optimum: Optimum
    prior: bool
    concentration: float

    def __call__(self, seeds: list[int]) -> list[Draw]:
        """One draw for each seed."""
        rngs, size = [np.random.default_rng(seed) for seed in seeds], self.objective.size
        weights = np.array([self.resampling.resampler.dirichlet(rng) for rng in rngs])
        noise = np.array([rng.normal(size=size) for rng in rngs])
        tilts, shifts = (noise @ matrix.T for matrix in self._prior_noise)
        starts, errors = np.zeros_like(tilts), np.full(len(seeds), np.inf)
        if self._taylor:
            starts, errors = self._taylor(weights, tilts)
            starts[~(errors < 1)] = 0
        # Accept the Taylor approximations only if the worst of them matches an exact optimisation.
        sure = errors < TAYLOR_TOLERANCE
        audited = int(np.where(sure, errors, -1).argmax())
        z, attempts = starts.copy(), np.ones(len(seeds), int)

        def optimise(some: Ints) -> None:
            given = weights[some], tilts[some], starts[some], [rngs[i] for i in some]
            z[some], attempts[some] = self._maximise(*given)

        optimise(np.flatnonzero(exact := ~sure | (np.arange(len(seeds)) == audited)))
        if not np.abs(z[audited] - starts[audited]).max() < 1.5 * TAYLOR_TOLERANCE:
            optimise(np.flatnonzero(~exact))
        faults = [None if own else "no maximum was found" for own in np.isfinite(z).all(axis=1)]
        basis = self.optimum.basis.T
        return [*map(Draw, self.optimum.center + z @ basis, shifts @ basis, attempts, faults)]

    @cached_property
    def _taylor(self) -> Taylor | None:
        if self.concentration:
            return None
        return Taylor.of(self.objective, self.resampling, self.optimum, self.prior)

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self.optimum.curvature)

    @cached_property
    def _root(self) -> Floats:
        return power(self.optimum.curvature, -0.5)

    @cached_property
    def _prior_noise(self) -> tuple[Floats, Floats]:
        """N(0, P) noise on the gradient, split into a part for the gradient and one for the result.

        Where only the prior informs a direction, noise on the gradient could outgrow the prior's
        tails and leave no maximum. There it is added to the maximum, the same to first order.
        """
        shares, directions = np.linalg.eigh(self._root @ self.optimum.prior @ self._root)
        shares = shares.clip(0, 1)
        shift = self._root @ directions * np.sqrt(shares)
        return self.optimum.curvature @ shift * (1 - shares), shift * shares

    def _maximise(
        self, weights: Floats, tilts: Floats, starts: Floats, rngs: list[np.random.Generator]
    ) -> tuple[Floats, Ints]:
        """For each row: the maximum in z, or NaN, and how many attempts it took."""
        surfaces = self._surfaces(weights, rngs)

        def tilted(some: Ints, z: Floats) -> tuple[Floats, Floats]:
            values, gradients = surfaces(some, z)
            return values + np.vecdot(tilts[some], z), gradients + tilts[some]

        # A kinked loss can have a face so nearly flat that the usual tolerance would stop on it.
        first = [search(start, self._inverse, tolerance=TOLERANCE / 10) for start in starts]
        found, size = maximise_together(tilted, first), starts.shape[1]
        z = np.reshape([own.point for own in found], starts.shape)
        failed = np.array([not own.converged for own in found], bool)
        # The same weights again: new ones would favour the resamples that are easy to fit.
        again, options = np.flatnonzero(failed), {"longest": 1, "steps": 200 + 80 * size}
        nearby = [0.1 * rngs[i].standard_normal((size,)) for i in again]
        second = [search(start, self._inverse, **options) for start in nearby]
        found = maximise_together(lambda some, z: surfaces(again[some], z), second)
        for i, own in zip(again, found, strict=True):
            z[i] = own.point + self._inverse @ tilts[i] if own.converged else np.nan
        return z, 1 + failed

    def _surfaces(self, weights: Floats, rngs: list[np.random.Generator]) -> Surfaces:
        frame, count = (self.optimum.center, self.optimum.basis), self.resampling.grouping.copies
        weights = np.array([*map(self.resampling.by_term, weights)])
        real = surface_at_rows(self.objective, *frame, self.prior)
        if not self.concentration:
            return lambda some, z: real(z, weights[some])
        shares = np.array([rng.beta(self.concentration, count.sum()) for rng in rngs])
        parts = [
            [surface(other, *frame, share * own, False) for other, own in self._pseudo(rng)]
            for share, rng in zip(shares, rngs, strict=True)
        ]

        def totals(some: Ints, z: Floats) -> tuple[Floats, Floats]:
            values, gradients = real(z, (1 - shares[some, None]) * weights[some])
            for row, i in enumerate(some):
                for value, gradient in (part(z[row]) for part in parts[i]):
                    values[row], gradients[row] = values[row] + value, gradients[row] + gradient
            return values, gradients

        return totals

    def _pseudo(self, rng: np.random.Generator) -> list[tuple[PyMCObjective, Floats]]:
        """Data sets from one draw of the model's normal approximation, each with its weights.

        The Dirichlet's concentration makes up for there being only so many pseudo-observations,
        so that a weighted mean has the variance that it has under the Dirichlet process.
        """
        objective, copies = self.objective, self.resampling.grouping.copies
        mass, wanted = copies / copies.sum(), 1 / (self.concentration + 1)
        replicas = min(int(1.5 * mass @ mass / wanted) + 1, MAX_REPLICAS)
        finite = float(mass @ mass / replicas)
        concentration = (1 - wanted) / max(wanted - finite, 1e-12)
        weights = rng.dirichlet(np.tile(concentration * mass / replicas, replicas))
        step = self.optimum.basis @ self._root @ rng.normal(size=objective.size)
        while not np.isfinite(objective.logp(self.optimum.center + step)):
            step /= 2
        return [
            (
                objective.replicate(self.optimum.center + step, rng),
                self.resampling.by_term(own / mass),
            )
            for own in weights.reshape(replicas, -1)
        ]
