"""Maximisation where the parameters' scales are unknown, or change on the way to the maximum.

Each round chooses coordinates in which the function is about a standard normal's log density, and
runs `maximise` in them. The search ends when a round in sound coordinates gains next to nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats
from pymc_robust.numerics.linalg import apply, normalised
from pymc_robust.numerics.maximise import TOLERANCE, Maximum, Surface, maximise

MAX_ROUNDS = 30
SMALL_GAIN = 0.1  # In nats. It is that of a step of under half a standard error.
# One round's curvature is clipped to this range, so that a flat face or a kink cannot ruin the
# coordinates. Outside it, the units were far off, and the round does not end the search.
CURVATURE_RANGE = (0.01, 1e4)


class Whitened[State](NamedTuple):
    """A function of `size` coordinates z about some state, and the state `at` any z.

    `sound` is False if the coordinates are still far from whitening the function.
    """

    surface: Surface
    size: int
    at: Callable[[Floats], State]
    sound: bool = True


def maximise_in_rounds[State](
    state: State,
    whiten: Callable[[State], Whitened[State]],
    tolerance: float = TOLERANCE,
    rounds: int = MAX_ROUNDS,
) -> tuple[State, float, bool]:
    """The state at the maximum, the function's value there, and whether the search converged."""
    height = -np.inf
    for _ in range(rounds):
        with np.errstate(all="ignore"):
            surface, size, at, sound = whiten(state)
            before = surface(np.zeros(size))[0]
        found = maximise(surface, np.zeros(size), tolerance=tolerance, steps=30 + min(2 * size, 70))
        if not np.isfinite(found.height):
            break
        state, height = at(found.point), found.height
        if sound and height - before < (SMALL_GAIN if found.converged else tolerance**2):
            return state, height, found.converged
    return state, height, False


def maximise_by_curvature(
    surface: Callable[[Floats, Floats], Surface],
    curvature: Callable[[Floats, Floats], Floats],
    center: Floats,
    basis: Floats,
    tolerance: float = TOLERANCE,
) -> tuple[Maximum, Floats]:
    """A maximum over θ = center + basis @ z, and a basis that whitens the curvature near it.

    `surface` and `curvature` take a centre and a basis, and describe the function in z.
    """

    def whiten(state: tuple[Floats, Floats]) -> Whitened[tuple[Floats, Floats]]:
        center, basis = state
        measured = apply(np.nan_to_num(curvature(center, basis)), np.abs)
        sizes, (low, high) = np.linalg.eigvalsh(measured), CURVATURE_RANGE
        basis = basis @ apply(measured, lambda values: values.clip(low, high) ** -0.5)
        # A flat direction grows at each round, until rounding error would pass for its curvature.
        flat = np.linalg.cond(normalised(basis)) > 1 / SINGLE_ROUNDING
        sound = bool(((low < sizes) & (sizes < high)).all() and not flat)
        return Whitened(
            surface(center, basis), len(sizes), lambda z: (center + basis @ z, basis), sound
        )

    # The curvature at a poor start says nothing of that at the maximum.
    first = maximise(surface(center, basis), np.zeros(basis.shape[1]), tolerance=tolerance)
    start = center + basis @ first.point, basis
    (center, basis), height, converged = maximise_in_rounds(start, whiten, tolerance)
    return Maximum(center, height, converged), basis
