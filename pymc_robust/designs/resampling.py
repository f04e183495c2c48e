"""Random weights on a design's units, whose sums vary as the design says that the data do."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from pymc_robust.designs.kernels import Kernel, bartlett
from pymc_robust.numerics.arrays import Floats, Ints

# A Gamma of a smaller shape puts nearly all the weight on one unit, and underflows on the rest.
LEAST_SHAPE = 0.01
LEAST_UNIFORM = 2.0**-26  # It keeps a single-precision uniform above 0, and rounds none up to 1.


class Resampler(Protocol):
    """Draws one weight a unit. A unit that stands for several copies gets their mean."""

    @property
    def dof(self) -> float:
        """The degrees of freedom of the variance that the weights give."""

    @property
    def kernel(self) -> Kernel | None:
        """The weights' covariance, if it is not the design's own kernel."""

    def counts(self, rng: np.random.Generator, size: float = 1) -> Floats:
        """Draw with replacement `size` times as much data. The weights have mean `size`."""

    def dirichlet(self, rng: np.random.Generator) -> Floats:
        """Draw positive weights of mean 1."""

    def whole(self) -> "Resampler | None":
        """A resampler whose counts are whole numbers, if one has nearly the same variance."""


@dataclass(frozen=True)
class Exchangeable:
    """Independent units, each of which stands for some `copies`."""

    copies: Floats
    dof: float
    kernel: None = None

    def counts(self, rng: np.random.Generator, size: float = 1) -> Floats:
        """Efron's bootstrap."""
        total = self.copies.sum()
        return rng.multinomial(max(round(size * total), 1), self.copies / total) / self.copies

    def dirichlet(self, rng: np.random.Generator) -> Floats:
        """Rubin's Bayesian bootstrap."""
        if self._single:
            # These are exponentials. A vectorised logarithm is twice as fast as NumPy's own draws.
            weights = np.log(rng.random(len(self.copies), np.float32) + LEAST_UNIFORM)
            return np.multiply(weights, 1 / weights.mean(), out=weights)
        weights = _gamma(rng, self.copies)
        return weights * (self.copies.sum() / (weights @ self.copies))

    def whole(self) -> Resampler | None:
        """Itself, unless a unit stands for several."""
        return self if self._single else None

    @cached_property
    def _single(self) -> bool:
        return bool((self.copies == 1).all())


@dataclass(frozen=True)
class Stratified:
    """Units within strata. A stratum's variance is its sum of squares times its `factor`."""

    copies: Floats
    dof: float
    stratum: Ints
    factor: Floats
    rescaled: bool = True
    kernel: None = None

    def counts(self, rng: np.random.Generator, size: float = 1) -> Floats:
        """Rao and Wu's rescaling bootstrap, which draws one unit fewer than a stratum has."""
        sampled = np.bincount(self.stratum, self.copies)
        wanted = size * (sampled - 1 if self.rescaled else sampled)
        drawn = np.maximum(wanted.round(), 1).astype(np.intp)
        order = np.argsort(self.stratum, kind="stable")
        picks = rng.integers(np.repeat(sampled.astype(np.intp), drawn))
        picks = picks + np.repeat(sampled.cumsum() - sampled, drawn)
        chosen = order[np.searchsorted(self.copies[order].cumsum(), picks, side="right")]
        counts = np.bincount(chosen, minlength=len(order)) / self.copies
        if not self.rescaled:
            return counts
        shrink = np.sqrt(self.factor * drawn / (size * sampled)).clip(max=1)[self.stratum]
        return size * (1 + shrink * (counts * (sampled / drawn)[self.stratum] - 1))

    def dirichlet(self, rng: np.random.Generator) -> Floats:
        """A Dirichlet in each stratum, of the concentration that gives the stratum's factor."""
        sampled = np.bincount(self.stratum, self.copies)[self.stratum]
        factor = np.maximum(self.factor[self.stratum], 1e-12)
        weights = _gamma(rng, self.copies * (1 / factor - 1 / sampled))
        return weights * sampled / np.bincount(self.stratum, weights * self.copies)[self.stratum]

    def whole(self) -> Resampler | None:
        """Drawing as many units as a stratum has gives the factor 1, which must be near enough."""
        # The factor of a stratum of five units is 1.25.
        if (self.copies != 1).any() or (np.abs(self.factor - 1) > 0.25).any():
            return None
        return Stratified(self.copies, self.dof, self.stratum, self.factor, rescaled=False)


@dataclass(frozen=True)
class Blocks:
    """Overlapping blocks of `length` steps, on a circle so that all times weigh the same.

    The weights' covariance is the Bartlett kernel with `length - 1` lags.
    """

    steps: Ints
    length: int

    @property
    def span(self) -> int:
        """How many steps there are round the circle."""
        return int(self.steps[-1]) + 1

    @property
    def dof(self) -> float:
        """Those of the Bartlett kernel."""
        return self.span / (2 * self.length / 3 + 1 / (3 * self.length))

    @property
    def kernel(self) -> Kernel:
        """The Bartlett kernel."""
        return bartlett(self.steps[:, None].astype(float), self.length)

    def counts(self, rng: np.random.Generator, size: float = 1) -> Floats:
        """Politis and Romano's circular block bootstrap."""
        total = max(round(size * self.span), 1)
        starts = rng.integers(self.span, size=-(-total // self.length))
        covered = (starts[:, None] + np.arange(self.length)).ravel()[:total] % self.span
        return np.bincount(covered, minlength=self.span)[self.steps].astype(float)

    def dirichlet(self, rng: np.random.Generator) -> Floats:
        """A Dirichlet on the blocks: a time's weight is the sum of those that cover it."""
        blocks = rng.standard_gamma(1 / self.length, self.span)
        totals = np.concatenate([blocks[-self.length :], blocks]).cumsum()
        weights = (totals[self.length :] - totals[: -self.length])[self.steps]
        return weights / weights.mean()

    def whole(self) -> Resampler:
        """Itself."""
        return self


def _gamma(rng: np.random.Generator, shape: Floats) -> Floats:
    """Gamma variables of mean 1 that never underflow to 0."""
    shape = np.maximum(shape, LEAST_SHAPE)
    return np.maximum(rng.standard_gamma(shape) / shape, 1e-300)
