"""Draws of some averages that also vary with who was sampled."""

import numpy as np

from pymc_robust.designs.means import MeanSteps
from pymc_robust.designs.small_sample import BORROWING_DOF, MIN_DOF
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import apply
from pymc_robust.numerics.tails import student_tails, t_factor


def with_sampling(
    moved: Floats,
    through_fit: list[Floats],
    sampled: MeanSteps,
    slopes: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Add the rows' own variation to adjusted draws, on which the units have steps `through_fit`.

    `slopes` take that variation to the scale on which the draws were moved.
    """
    size = len(slopes)
    steps = [own * slopes * t_factor(sampled.dof.clip(BORROWING_DOF)) for own in sampled.unbiased]
    whole = sampled.covariance([np.hstack(pair) for pair in zip(through_fit, steps, strict=True)])
    own, cross, centred = whole[size:, size:], whole[:size, size:], moved - moved.mean(axis=0)
    sd = np.sqrt(centred.var(axis=0) + np.diag(own)).clip(1e-300)
    centred, own, cross = centred / sd, own / np.outer(sd, sd), cross / np.outer(sd, sd)
    # The part that goes with the parameters' is its regression on them. The rest is noise.
    regression = np.linalg.pinv(centred.T @ centred / len(moved), 1e-8, True) @ cross
    root = apply(own - cross.T @ regression, lambda values: np.sqrt(values.clip(0)))
    fresh = np.column_stack([np.ones(len(moved)), centred, rng.normal(size=moved.shape)])
    noise = np.linalg.qr(fresh)[0][:, -size:] * np.sqrt(len(moved))
    noise = student_tails(noise, sampled.dof.clip(MIN_DOF)) @ root
    return moved + (centred @ regression + noise - noise.mean(axis=0)) * sd
