"""A model's maximum on the full data, and coordinates that whiten its bootstrap distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Units
from pymc_robust.model.structure import Structure
from pymc_robust.model.surface import surface, surface_at_rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import curvature_from_rows, has_jump
from pymc_robust.numerics.linalg import apply, normalised, positive_part, power
from pymc_robust.numerics.maximise import TOLERANCE, Maximum, maximise
from pymc_robust.numerics.whitened_maximum import SMALL_GAIN, maximise_by_curvature
from pymc_robust.refit.starts import typical_point
from pymc_robust.refusal import Refusal, quoted

MAX_PASSES = 12  # Of the search for the bootstrap's spread, which at a kink might never settle.
PROBES = (-3, 3)  # Where the log density is compared with its maximum, in sds.
SLOW_FALL = 2.2  # There a normal has fallen by 4.5, and the log of a half-normal by 1.6.
MIN_FALL = 0.01  # A smaller fall means that the function is flat.
BEYOND = (10, 100)  # A flat face, as between two middle values, ends within these multiples.
MIN_VARIANCE_RATIO = 1e-4  # Too few units can leave a direction with no variance at all.
# Ranges of the measured curvature over the expected: that which counts as agreement, and that to
# which one update is clipped, so that a flat or kinked direction cannot ruin the basis.
AGREEMENT, UPDATE_LIMITS = (0.7, 1.4), (0.1, 10)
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
    # The second start need only reveal a higher maximum, so its search is a rough one.
    second = maximise(function, 0 * other, tolerance=0.1, longest=1e3, steps=50 + 2 * len(other))
    if second.height > maximum.height + SMALL_GAIN:
        maximum, basis = _maximise_whitened(objective, other + basis @ second.point, prior)
    center = maximum.point
    _check_maximum(objective, maximum, basis, prior, advice)
    curvature = identity
    for _ in range(MAX_PASSES):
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


def refuse_hierarchy(structure: Structure) -> None:
    """Refuse a model with hyperparameters, centred or not: its joint maximum is degenerate."""
    if names := [p.name for p in structure.hierarchical]:
        raise Refusal(
            f"The data inform {quoted(names)} only together with other parameters, as in a "
            "multilevel model. This method maximises over all of them at once, and such a "
            "maximum is degenerate. Use `pm.sample` and `pmr.adjust`, or `pmr.sample_bagged`."
        )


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
    """The maximum, to a thousandth of an sd, and a basis that whitens the curvature there."""
    return maximise_by_curvature(
        partial(surface, objective, weights=None, prior=prior),
        partial(_total_curvature, objective, prior=prior),
        center,
        np.diag(_scales(objective, center, prior)),
        TOLERANCE / 10,
    )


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
