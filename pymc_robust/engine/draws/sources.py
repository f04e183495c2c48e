"""Draws of some quantities that also vary by further sources, as an average does with its rows."""

from collections.abc import Sequence

import numpy as np

from pymc_robust.designs.base import Units
from pymc_robust.designs.means import floored_covariance
from pymc_robust.designs.small_sample import BORROWING_DOF, MIN_DOF
from pymc_robust.engine.influence.sources import Source
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import apply
from pymc_robust.numerics.tails import student_tails, t_factor


def with_sources(
    moved: Floats,
    through: Source,
    sources: Sequence[Source],
    units: Units,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Add the sources to corrected draws, which have the influence `through` the parameters.

    The design sums the units' whole steps. Also gives the degrees of freedom of the result.
    """
    size, widened = moved.shape[1], [x.scaled(t_factor(x.dof.clip(BORROWING_DOF))) for x in sources]
    steps = [np.sum(parts, axis=0) for parts in zip(*(x.steps for x in widened), strict=True)]
    whole = floored_covariance(
        units, [np.hstack(x) for x in zip(through.steps, steps, strict=True)]
    )
    own, cross = whole[size:, size:] + sum(x.rest for x in sources), whole[:size, size:]
    centred = moved - moved.mean(axis=0)
    sd = np.sqrt(centred.var(axis=0) + np.diag(own)).clip(1e-300)
    centred, own, cross = centred / sd, own / np.outer(sd, sd), cross / np.outer(sd, sd)
    # The part that goes with the parameters' is its regression on them. The rest is noise.
    regression = np.linalg.pinv(centred.T @ centred / len(moved), 1e-8, True) @ cross
    root = apply(own - cross.T @ regression, lambda values: np.sqrt(values.clip(0)))
    fresh = np.column_stack([np.ones(len(moved)), centred, rng.normal(size=moved.shape)])
    noise = np.linalg.qr(fresh)[0][:, -size:] * np.sqrt(len(moved))
    noise = student_tails(noise, np.min([x.dof for x in sources], axis=0).clip(MIN_DOF)) @ root

    # All the parts come from the same units, so their degrees of freedom do not add up.
    sizes = np.array(
        [moved.var(axis=0), *(np.diag(floored_covariance(units, x.steps)) for x in widened)]
    )
    dof = sizes.sum(axis=0) / (sizes / [x.dof for x in (through, *sources)]).sum(axis=0).clip(
        1e-300
    )
    return moved + (centred @ regression + noise - noise.mean(axis=0)) * sd, dof
