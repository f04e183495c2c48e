"""Curvature measured again, where the posterior's own mean curvature is the wrong one."""

from dataclasses import replace

import numpy as np

from pymc_robust.core.arrays import Floats
from pymc_robust.core.linalg import apply, null_space, positive_part, power, without
from pymc_robust.core.lines import local_curvature
from pymc_robust.stats.estimate.curvature import Expansion, cloud_probes, expand, measure
from pymc_robust.stats.estimate.problem import Problem
from pymc_robust.stats.estimate.units import at_point
from pymc_robust.stats.estimate.variability import add_up


def over_adjusted(
    problem: Problem, posterior: Expansion, scores: Floats, kept: Floats, kinked: bool
) -> Expansion:
    """As `until_settled`, with V from the terms' `scores` in the posterior's frame."""
    groupings = problem.units.groupings
    units = zip(at_point(problem, scores), groupings, strict=True)
    variability = positive_part(
        add_up(groupings, [u.centred(g.copies, kept).scores for u, g in units])
    )
    return until_settled(problem, posterior, variability, kept, kinked)


def until_settled(
    problem: Problem, posterior: Expansion, variability: Floats, kept: Floats, kinked: bool
) -> Expansion:
    """Measure the curvature over the adjusted draws, until their covariance settles.

    A kinked loss has curvature only on average, and a narrow posterior averages too little. A
    smooth one needs this only where the posterior is far too wide, and so averages too much.
    """
    start, held = posterior.frame, kept @ kept.T
    z = start.coordinates(problem.fit.theta)
    expansion, last = replace(posterior, cloud=z) if kinked else posterior, None
    for _ in range(10):
        basis = start.inverse @ expansion.frame.root
        target = basis @ (basis.T @ variability @ basis + expansion.prior + held) @ basis.T
        unseen = null_space(target, 1e-10)
        target += unseen @ unseen.T
        if last is None and not kinked and np.linalg.eigvalsh(target)[0] > 0.5:
            break
        if (
            last is not None
            and np.abs(np.log(np.linalg.eigvalsh(last @ target @ last))).max() < 0.1
        ):
            break
        last, root = power(target, -0.5), power(target, 0.5)
        frame = start.rebased(2 * root - held if kinked else apply(root, lambda x: x.clip(max=1)))
        gradients = measure(problem, frame, cloud_probes(frame, z))
        hessian = gradients.total.hessian()
        if np.linalg.eigvalsh(without(kept) @ hessian @ without(kept) + held)[0] <= 0:
            break
        expansion = expand(frame, hessian, gradients, kept)
        if kinked:
            expansion = replace(expansion, cloud=z @ (expansion.frame.inverse @ frame.root).T)
    return expansion


def across_ridge(problem: Problem, posterior: Expansion, kept: Floats) -> tuple[Expansion, float]:
    """Raise the curvature to its local value wherever that is greater, and say by how much.

    A curved ridge is thinner than its covariance says. Scores that were judged against that
    covariance would make a right model look wrong.
    """
    objective, frame, free = problem.objective, posterior.frame, without(kept)

    def gradient(z: Floats) -> Floats:
        return objective.gradient(frame.point(z))[1] @ frame.basis

    local = free @ np.nan_to_num(local_curvature(gradient, frame.size)) @ free + posterior.prior
    whiten = apply(local, lambda values: values.clip(1) ** -0.5)
    prior, slope = whiten @ posterior.prior @ whiten, whiten @ posterior.gradient
    return Expansion(frame.rebased(whiten), prior, slope), np.linalg.eigvalsh(local)[-1]
