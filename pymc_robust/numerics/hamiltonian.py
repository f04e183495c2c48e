"""Hamiltonian Monte Carlo on many chains at once, one row a chain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.linalg import power

type Density = Callable[[Floats], tuple[Floats, Floats]]

TARGET_ACCEPT = 0.8  # The default of PyMC's NUTS.
MAX_LEAPFROGS = 32  # Bounds the cost of a trajectory when the step is small.
PATH_LENGTH = np.pi / 2  # For a standard normal, this ends at a point independent of the start.
WARM_UP = 10  # Each of these trajectories about halves the correlation with the start.
# Each trajectory's step is the tuned one times a random factor in this range, so that none keeps
# returning to its start. The wider range lets a chain move in the neck of a funnel.
JITTER, FUNNEL_JITTER = (0.6, 1.3), (0.2, 1.3)
# A trajectory has diverged if its energy rose by this much. NUTS's, which are longer, allow 1000.
MAX_ENERGY_ERROR = 50
DRAWS_PER_PARAMETER = 3  # With fewer, a dense mass matrix would be mostly noise.


class State(NamedTuple):
    """Where the chains are, with their log densities and gradients."""

    theta: Floats
    logp: Floats
    gradient: Floats

    @classmethod
    def at(cls, density: Density, theta: Floats) -> "State":
        """Chains that start at the rows of `theta`."""
        with np.errstate(all="ignore"):
            return cls(theta, *density(theta))


class ChainDraws(NamedTuple):
    """Draws, whose first two axes are (draw, chain), and the state to continue from."""

    theta: Floats
    logp: Floats
    diverging: Bools
    last: State


def fitted_root(theta: Floats, gradients: Floats) -> Floats:
    """The square root of an inverse mass matrix fitted to draws, or a diagonal if they are few.

    Its square is the geometric mean of the draws' covariance and the inverse of their gradients'.
    For a normal density the two estimates' errors cancel exactly.
    """
    scale = np.sqrt(theta.std(axis=0) / gradients.std(axis=0).clip(1e-150))
    if theta.shape[1] > len(theta) / DRAWS_PER_PARAMETER:
        return scale
    covariance, precision = (
        np.atleast_2d(np.cov(x.T)) + 1e-12 * np.diag(x.var(axis=0))
        for x in (theta / scale, gradients * scale)
    )
    inverse, root = power(precision, -0.5), power(precision, 0.5)
    return power(inverse @ power(root @ covariance @ root, 0.5) @ inverse, 0.5) * scale


@dataclass
class Hamiltonian:
    """A sampler whose step is tuned by the acceptance rate of all its chains together.

    Every method's `root` is that of the inverse mass matrix, as `fitted_root` gives it.
    """

    rng: np.random.Generator
    step: float = 0.6  # In whitened units. It is only a start for the tuning.
    jitter: tuple[float, float] = JITTER

    def sample(
        self, density: Density, starts: Floats, root: Floats, draws: int, warm_up: int = WARM_UP
    ) -> ChainDraws:
        """Warm up from the rows of `starts`, and then make `draws` draws in each chain."""
        return self.advance(density, self.warm_up(density, starts, root, warm_up), root, draws)

    def warm_up(
        self, density: Density, starts: Floats, root: Floats, length: int = WARM_UP
    ) -> State:
        """Move away from the starts, and set the step to its mean over the later half."""
        state, steps = State.at(density, starts), []
        for _ in range(length):
            state = self.tune(density, state, root)
            steps.append(self.step)
        self.step = float(np.mean(steps[length // 2 :]))
        return state

    def tune(self, density: Density, state: State, root: Floats) -> State:
        """Run one trajectory, and move the step towards the target acceptance rate."""
        state, accepted, _ = self._trajectory(density, state, root)
        self.step = min(self.step * np.exp(accepted.mean() - TARGET_ACCEPT), PATH_LENGTH)
        return state

    def advance(self, density: Density, state: State, root: Floats, draws: int) -> ChainDraws:
        """Make `draws` draws in each chain, at the present step."""
        found = []
        for _ in range(draws):
            state, _, diverged = self._trajectory(density, state, root)
            found.append((state.theta, state.logp, diverged))
        theta, logp, diverging = map(np.array, zip(*found, strict=True))
        return ChainDraws(theta, logp, diverging, state)

    @np.errstate(all="ignore")
    def _trajectory(
        self, density: Density, state: State, root: Floats
    ) -> tuple[State, Bools, Bools]:
        """The next state, which chains accepted their move, and which diverged."""
        theta, product = state.theta, np.matmul if root.ndim == 2 else np.multiply
        leapfrogs = min(int(np.ceil(PATH_LENGTH / self.step)), MAX_LEAPFROGS)
        jitter = self.rng.uniform(*self.jitter, (len(theta), 1))
        step = min(self.step, PATH_LENGTH / leapfrogs) * jitter
        momentum = self.rng.standard_normal(theta.shape)
        before = state.logp - (momentum**2).sum(axis=1) / 2
        trial, force = theta, product(state.gradient, root.T)
        for _ in range(leapfrogs):
            momentum += step / 2 * force
            trial = trial + product(step * momentum, root)
            # Linear algebra inside a model may raise on NaN, so a diverged chain is put back.
            lost = ~np.isfinite(trial).all(axis=1)
            trial[lost], momentum[lost] = theta[lost], np.nan
            logp, gradient = density(trial)
            force = product(gradient, root.T)
            momentum += step / 2 * force
        log_ratio = logp - (momentum**2).sum(axis=1) / 2 - before
        accepted = np.isfinite(logp) & (log_ratio > -self.rng.standard_exponential(len(theta)))
        moved = State(
            np.where(accepted[:, None], trial, theta),
            np.where(accepted, logp, state.logp),
            np.where(accepted[:, None], gradient, state.gradient),
        )
        return moved, accepted, ~(-log_ratio < MAX_ENERGY_ERROR)
