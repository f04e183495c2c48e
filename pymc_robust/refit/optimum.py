"""A model's maximum on the full data, and coordinates that whiten its bootstrap distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_robust.backends.pymc.objective import PyMCObjective
from pymc_robust.designs import Units
from pymc_robust.model.surface import surface, surface_at_rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import curvature_from_rows, has_jump
from pymc_robust.numerics.linalg import apply, normalised, positive_part, power
from pymc_robust.numerics.maximise import Maximum, maximise
from pymc_robust.refit.resampling import typical_point
from pymc_robust.refusal import Refusal, quoted

MAX_ITERATIONS = 12  # Of each whitening loop, which at a kink might never converge.
PROBES = (-3, 3)  # Where the log density is compared with its maximum, in sds.
SLOW_FALL = 2.2  # There a normal has fallen by 4.5, and the log of a half-normal by 1.6.
MIN_FALL = 0.01  # A smaller fall means that the function is flat.
BEYOND = (10, 100)  # A flat face, as between two middle values, ends within these multiples.
# `maximise`'s tolerance and longest step. The second start need only reveal a higher maximum.
PRECISE, ROUGH = (1e-3, 10), (0.1, 1e3)
MIN_GAIN = 0.1  # A second maximum that is higher by less may be the same one.
MIN_VARIANCE_RATIO = 1e-4  # Too few units can leave a direction with no variance at all.
# Ranges of the measured curvature over the expected: that which counts as agreement, and those
# that one update is clipped to, so that a flat or kinked direction cannot ruin the basis.
AGREEMENT, UPDATE_LIMITS, SEARCH_LIMITS = (0.7, 1.4), (0.1, 10), (1e-2, 1e4)
# The factor within which the search's curvature must be of 1. It is relaxed halfway through,
# because at a kink the curvature depends on the step, and can cycle about 1 for ever.
STRICT, RELAXED = 3, 10
CYCLE = 3  # A curvature that was large enough in one of the last so many rounds is not vanishing.
STEPS = (1, 0.1, 1e-3)  # For finite differences, in sds. A long step averages over kinks.
MAX_SHRINK = 30  # A first scale shrinks by at most this at once, since a long step may overflow.


@dataclass(frozen=True)
class Optimum:
    """θ = center + basis @ z, with the maximum at z = 0 and a spread of about 1 in each z.

    Attributes
    ----------
    curvature, prior
        H and its part P, in z, averaged over that spread so that a kinked loss has them too.
    """

    center: Floats
    basis: Floats
    curvature: Floats
    prior: Floats


def find_optimum(objective: PyMCObjective, units: Units, prior: bool, advice: str) -> Optimum:
    """Maximise from two starts, and measure the better maximum. `advice` ends a refusal."""
    identity, other = np.eye(objective.size), typical_point(objective, 1)
    maximum, basis = _maximise_whitened(objective, typical_point(objective, 0), prior)
    function = surface(objective, other, basis, None, prior)
    second = maximise(function, 0 * other, identity, *ROUGH, 50 + 2 * objective.size)
    if second.height > maximum.height + MIN_GAIN:
        maximum, basis = _maximise_whitened(objective, other + basis @ second.point, prior)
    center = maximum.point
    _check_maximum(objective, maximum, basis, prior, advice)
    curvature = identity
    for _ in range(MAX_ITERATIONS):
        penalty = positive_part(_prior_curvature(objective, center, basis, prior))
        variability = units.variability(objective.scores(center, basis))
        inverse = np.linalg.inv(curvature)
        spread = inverse @ (variability + penalty) @ inverse
        root = apply(spread, lambda v: np.sqrt(v.clip(max(MIN_VARIANCE_RATIO * v.max(), 1e-20))))
        basis, expected = basis @ root, root @ curvature @ root
        measured = _total_curvature(objective, center, basis, prior)
        whiten = power(expected, -0.5)
        values, vectors = np.linalg.eigh(whiten @ measured @ whiten)
        half = power(expected, 0.5) @ vectors
        curvature = (half * np.abs(values).clip(*UPDATE_LIMITS)) @ half.T
        if values[0] > AGREEMENT[0] and values[-1] < AGREEMENT[1]:
            break
    penalty = positive_part(_prior_curvature(objective, center, basis, prior))
    return Optimum(center, basis, curvature, penalty)


def pressing_on_bounds(objective: PyMCObjective, optimum: Optimum) -> list[str]:
    """The constrained parameters whose posterior falls far more slowly than a normal's."""
    basis = optimum.basis @ power(optimum.curvature, -0.5)
    top = objective.logp(optimum.center)
    return [
        p.name
        for p in objective.parameters
        if p.constrained
        and any(
            top - objective.logp(optimum.center + side * basis @ axis) < SLOW_FALL
            for axis in normalised(basis[p.where])
            for side in PROBES
        )
    ]


def _maximise_whitened(
    objective: PyMCObjective, center: Floats, prior: bool
) -> tuple[Maximum, Floats]:
    """Alternate between maximising and whitening by the curvature, until both converge."""
    size, origin = objective.size, np.zeros(objective.size)
    basis = np.diag(_scales(objective, center, prior))
    least = []
    for done in range(MAX_ITERATIONS):
        here = surface(objective, center, basis, None, prior)
        maximum = maximise(here, origin, np.eye(size), *PRECISE, 100 + 10 * size)
        center = center + basis @ maximum.point
        values, vectors = np.linalg.eigh(_total_curvature(objective, center, basis, prior))
        slack = STRICT if done < MAX_ITERATIONS / 2 else RELAXED
        settled = values[0] > 1 / slack and values[-1] < slack
        basis = basis @ (vectors / np.sqrt(np.abs(values).clip(*SEARCH_LIMITS))) @ vectors.T
        if settled and maximum.converged:
            break
        least.append(values[0])
    settled = settled or max(least[-CYCLE:]) > 1 / RELAXED
    return Maximum(center, maximum.height, settled and maximum.converged), basis


def _scales(objective: PyMCObjective, center: Floats, prior: bool) -> Floats:
    """For each entry, about the step at which the log density's second difference is 1."""
    heights = objective.logps if prior else objective.log_likelihoods
    height, scales, left = heights(center[None]), np.ones(len(center)), np.arange(len(center))
    for _ in range(20):
        steps = np.diag(scales)[left]
        with np.errstate(all="ignore"):
            differences = np.abs(heights(center + steps) + heights(center - steps) - 2 * height)
        scales[left] /= np.fmin(np.sqrt(np.maximum(differences, 1)), MAX_SHRINK)
        if not len(left := left[~(differences < MAX_SHRINK**2)]):
            break
    return scales


def _curvature(gradients: Callable[[Floats], Floats], size: int) -> Floats:
    """Minus the Hessian, by differences over the longest step that stays in the support."""
    for step in STEPS:
        with np.errstate(all="ignore"):
            curvature = curvature_from_rows(gradients, size, step)
        if np.isfinite(curvature).all():
            return curvature
    return np.zeros((size, size))


def _total_curvature(
    objective: PyMCObjective, center: Floats, basis: Floats, prior: bool
) -> Floats:
    function = surface_at_rows(objective, center, basis, False)
    data = _curvature(lambda z: function(z)[1], objective.size)
    return data + _prior_curvature(objective, center, basis, prior)


def _prior_curvature(
    objective: PyMCObjective, center: Floats, basis: Floats, prior: bool
) -> Floats:
    """Measured along θ's own axes: a lasso's kinks lie there, and oblique steps would mix them."""
    if not prior:
        return np.zeros_like(basis)
    widths = np.linalg.norm(basis, axis=1)

    def function(z: Floats) -> Floats:
        return objective.totals(objective.prior_gradient, center + widths * z)[1] * widths

    return normalised(basis).T @ _curvature(function, objective.size) @ normalised(basis)


def _check_maximum(
    objective: PyMCObjective, maximum: Maximum, basis: Floats, prior: bool, advice: str
) -> None:
    """Refuse a maximum unless the profile of each parameter falls on both sides of it."""
    function = surface_at_rows(objective, maximum.point, basis, prior)

    def fall_beyond(step: Floats) -> float:
        for reach in BEYOND:
            if not (found := maximum.height - function(reach * step)[0][0]) < MIN_FALL:
                return found if has_jump(lambda z: function(z)[1], step, reach * step) else 0.0
        return 0.0

    steps = np.array([side * axis for axis in normalised(basis) for side in PROBES])
    with np.errstate(all="ignore"):
        falls = maximum.height - function(steps)[0]
        for i in np.flatnonzero(falls < MIN_FALL):
            falls[i] = fall_beyond(steps[[i]])
    falls = falls.reshape(-1, len(PROBES))
    flat = (falls < MIN_FALL).any(axis=1)
    if maximum.converged and not flat.any():
        return
    suspects = flat if flat.any() else ~np.isfinite(falls).all(axis=1)
    names = objective.names[suspects if suspects.any() else slice(None)]
    raise Refusal(
        f"The {'posterior' if prior else 'likelihood'} has no clear maximum in {quoted(names)}: "
        f"it is flat there, or rises without limit or up to an edge. {advice}"
    )
