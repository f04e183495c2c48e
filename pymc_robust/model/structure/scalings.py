"""Non-centred effects: those that the data see only through their product with a scale."""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np
import scipy

from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Parameter
from pymc_robust.model.structure.locals import sole_owners
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.draws import subset

# Relative. That a parameter only scales some effects is an exact identity, but for rounding.
SAME_SLOPE = 1e-5


class Scalings(NamedTuple):
    """How the scales in θ multiply its effects.

    Attributes
    ----------
    powers
        One row an effect and one column a log scale: the power of that scale in the product.
    owners
        For each entry of θ, the one term of the prior that uses it, or a negative number.
    """

    powers: "scipy.sparse.csr_array"
    owners: Ints


def find_scalings(objective: Objective, theta: Floats) -> Scalings | None:
    """Probe at three of the rows of `theta`."""
    points = subset(theta, 3)
    if not (links := list(_scalings(objective, points))):
        return None
    effects, scales, powers = map(np.concatenate, zip(*links, strict=True))
    powers = np.nan_to_num(powers, posinf=0, neginf=0) * ~np.isin(effects, scales)
    owners = sole_owners(lambda w: objective.prior_gradient(points[0], w)[1], objective.prior_size)
    matrix = scipy.sparse.csr_array((powers, (effects, scales)), (objective.size,) * 2)
    return Scalings(matrix, owners)


def _scalings(objective: Objective, points: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Effects, the log scale of each, and the power of it that multiplies the effect.

    If the data see only z·exp(b·h), then any weighted sum of their terms has a derivative by h
    that is b times the sum of z times the derivative by z.
    """
    if len(objective.parameters) < 2:
        return
    weights = np.random.default_rng(0).uniform(0, 2, (len(points), len(objective.rows)))
    slopes = np.array([objective.gradient(*pair)[1] for pair in zip(points, weights, strict=True)])
    for effect, scale in permutations(objective.parameters, 2):
        enlarged, own = (slopes * points)[:, effect.where], slopes[:, scale.where]
        for which in _alignments(effect, scale):
            sums = np.array([np.bincount(which, row, scale.size) for row in enlarged])
            with np.errstate(all="ignore"):
                ratios = own / sums
                same = np.abs(ratios - ratios[0]).max(axis=0) < SAME_SLOPE * np.abs(ratios[0])
            if same.any():
                # Of a Cholesky factor's diagonal, only the last entry scales its effects exactly.
                powers = np.full(scale.size, ratios[0, -1]) if scale.shown else ratios[0]
                entries = np.flatnonzero(same[which] | bool(scale.shown))
                which = which[entries]
                yield effect.where.start + entries, scale.where.start + which, powers[which]
                break


def _alignments(effect: Parameter, scale: Parameter) -> Iterator[Ints]:
    """The ways to broadcast a scale over some effects: for each effect, the scale's entry."""
    if scale.size in (1, effect.size):
        yield np.arange(effect.size) % scale.size
    elif len(effect.value_shape) > 1:
        for own, length in zip(np.indices(effect.value_shape), effect.value_shape, strict=True):
            if length == scale.size:
                yield own.ravel()
            elif scale.shown and length * (length + 1) == 2 * scale.size:
                yield (own * (own + 3) // 2).ravel()
