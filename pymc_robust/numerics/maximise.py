"""A maximiser for many nearby problems, smooth or kinked, in coordinates of a known scale.

It is BFGS with a weak Wolfe line search, which also converges at kinks (Lewis and Overton).
SciPy's strong Wolfe search stalls there, and its overhead is more than a small gradient's cost.
A search does not call its function, but asks for points, so that many can share each evaluation.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats, Ints

type Surface = Callable[[Floats], tuple[float, Floats]]
# From some problems' numbers, and a point (row) for each, to their values and gradients.
type Surfaces = Callable[[Ints, Floats], tuple[Any, Any]]
# It yields each point that it needs, is sent the value and the gradient there, and returns a T.
type Search[T] = Generator[Floats, tuple[float, Floats], T]

ARMIJO, WOLFE = 1e-4, 0.9  # The usual line search constants for a quasi-Newton method.
MAX_TRIALS = 40  # Halving a step this often shrinks it by 1e-12, near to rounding error.
# In coordinates whose unit is about a standard error: an error that changes no interval, and a step
# that is unlikely to overflow or to jump to another mode.
TOLERANCE, LONGEST_STEP = 0.01, 10


class Maximum(NamedTuple):
    """Where an optimisation ended, the function's value there, and whether it converged."""

    point: Floats
    height: float
    converged: bool


def maximise(
    surface: Surface, start: Floats, inverse: Floats | None = None, **options: Any
) -> Maximum:
    """Maximise a function that returns its value and gradient. `search` has the options."""

    def surfaces(_: Ints, points: Floats) -> tuple[Any, Any]:
        value, gradient = surface(points[0])
        return [value], [gradient]

    return maximise_together(surfaces, [search(start, inverse, **options)])[0]


@np.errstate(all="ignore")
def maximise_together(surfaces: Surfaces, searches: Sequence[Search[Maximum]]) -> list[Maximum]:
    """Run some searches in step. Each call of `surfaces` serves all that have not ended."""
    asked, found = {i: next(own) for i, own in enumerate(searches)}, {}
    while asked:
        which = list(asked)
        answers = surfaces(np.array(which), np.array([*asked.values()]))
        for i, value, gradient in zip(which, *answers, strict=True):
            try:
                asked[i] = searches[i].send((float(value), gradient))
            except StopIteration as end:
                found[i] = end.value
                del asked[i]
    return [found[i] for i in range(len(searches))]


def search(
    start: Floats,
    inverse: Floats | None = None,
    *,
    tolerance: float = TOLERANCE,
    longest: float = LONGEST_STEP,
    steps: int | None = None,
) -> Search[Maximum]:
    """The search for one maximum.

    Parameters
    ----------
    inverse
        A guess at the inverse curvature, by default I. It turns a gradient into a distance.
    tolerance
        The distance from the maximum at which to stop.
    longest
        The longest step, in any coordinate, with which a line search may start.
    steps
        The most steps to take. The default is enough for a kinked function.
    """
    inverse = np.eye(len(start)) if inverse is None else inverse
    point, guess = start, inverse
    height, gradient = yield start
    if not np.isfinite(height + gradient.sum()):
        return Maximum(point, -np.inf, False)
    visited, newtons = [point], [guess @ gradient]
    for _ in range(steps or 100 + 20 * len(start)):
        if _is_stationary(visited, newtons, tolerance):
            return Maximum(point, height, True)
        direction = inverse @ gradient
        direction *= min(1, longest / np.abs(direction).max(initial=1e-300))
        found = yield from _line_search(point, height, float(gradient @ direction), direction)
        if found is None:
            break
        step, change = found[0] - point, gradient - found[2]
        point, height, gradient = found
        memory = 2 * len(point) + 10
        visited, newtons = [*visited[-memory:], point], [*newtons[-memory:], guess @ gradient]
        if (curvature := step @ change) > 0:
            moved, step = inverse @ change, step / curvature
            half = (curvature + change @ moved) / 2 * step - moved
            inverse = inverse + np.array([step, half]).T @ np.array([half, step])
    return Maximum(point, height, False)


def _is_stationary(points: list[Floats], newtons: list[Floats], tolerance: float) -> bool:
    """At a kink no gradient is small, so test a convex combination of those nearby too."""
    if np.abs(newtons[-1]).max() < tolerance:
        return True
    near = np.array(newtons)[np.abs(np.array(points) - points[-1]).max(axis=1) < 2 * tolerance]
    if len(near) < 2:
        return False
    system = np.vstack([near.T, np.ones(len(near))])
    shares = scipy.optimize.nnls(system, np.eye(len(system))[-1], maxiter=100 * len(near))[0]
    return bool(np.abs(shares @ near).max() < tolerance * shares.sum())


def _line_search(
    point: Floats, height: float, slope: float, direction: Floats
) -> Search[tuple[Floats, float, Floats] | None]:
    """A step that meets the weak Wolfe conditions, found by doubling and halving."""
    short, long, length, best = 0.0, np.inf, 1.0, None
    rounding = 1e-13 * abs(height)
    for _ in range(MAX_TRIALS):
        trial = point + length * direction
        value, gradient = yield trial
        gained = value >= height + ARMIJO * length * slope - rounding
        if not (gained and np.isfinite(value + gradient.sum())):
            long = length
        elif gradient @ direction > WOLFE * slope:
            short, best = length, (trial, value, gradient)
        else:
            return trial, value, gradient
        length = 2 * length if long == np.inf else (short + long) / 2
    return best
