"""One draw of the posterior bootstrap: the maximum under random weights."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.methods.bootstrap.taylor import Taylor
from pymc_robust.model.surface import surface
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import power
from pymc_robust.numerics.maximise import TOLERANCE, Surface, maximise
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
        found, center, basis = {}, self.optimum.center, self.optimum.basis
        for i in [audited, *range(audited), *range(audited + 1, len(seeds))]:
            z, attempts = starts[i], 1
            if i == audited or not sure[i]:
                z, attempts = self._maximise(weights[i], tilts[i], starts[i], rngs[i])
            if i == audited:
                sure &= np.abs(z - starts[i]).max() < 1.5 * TAYLOR_TOLERANCE
            fault = None if np.isfinite(z).all() else "no maximum was found"
            found[i] = Draw(center + basis @ z, basis @ shifts[i], attempts, fault)
        return [found[i] for i in range(len(seeds))]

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
        self, weights: Floats, tilt: Floats, start: Floats, rng: np.random.Generator
    ) -> tuple[Floats, int]:
        """The maximum in z, or NaN, and how many attempts it took."""
        function = self._surface(weights, rng)
        # A kinked loss can have a face so nearly flat that the usual tolerance would stop on it.
        search = partial(maximise, tolerance=TOLERANCE / 10)

        def tilted(z: Floats) -> tuple[float, Floats]:
            value, gradient = function(z)
            return value + float(tilt @ z), gradient + tilt

        maximum = search(tilted, start, self._inverse)
        if maximum.converged:
            return maximum.point, 1
        # The same weights again: new ones would favour the resamples that are easy to fit.
        start = rng.normal(0, 0.1, len(start))
        maximum = search(function, start, self._inverse, longest=1, steps=200 + 80 * len(start))
        return maximum.point + (self._inverse @ tilt if maximum.converged else np.nan), 2

    def _surface(self, weights: Floats, rng: np.random.Generator) -> Surface:
        frame, weights = (self.optimum.center, self.optimum.basis), self.resampling.by_term(weights)
        if not self.concentration:
            return surface(self.objective, *frame, weights, self.prior)
        share = rng.beta(self.concentration, self.resampling.grouping.copies.sum())
        parts = [surface(self.objective, *frame, (1 - share) * weights, self.prior)]
        parts += [surface(other, *frame, share * own, False) for other, own in self._pseudo(rng)]

        def total(z: Floats) -> tuple[float, Floats]:
            values, gradients = zip(*(part(z) for part in parts), strict=True)
            return sum(values), np.sum(gradients, axis=0)

        return total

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
