"""Curvature measured again, where the posterior's own mean curvature is the wrong one."""

from dataclasses import replace

import numpy as np
import scipy

from pymc_robust.core.arrays import Floats, quoted
from pymc_robust.core.linalg import apply, null_space, positive_part, power, without
from pymc_robust.core.lines import local_curvature
from pymc_robust.stats.estimate.curvature import Expansion, cloud_probes, expand, measure
from pymc_robust.stats.estimate.flat import ADVICE, TooFlat, off_centre
from pymc_robust.stats.estimate.problem import Problem
from pymc_robust.stats.estimate.units import at_point
from pymc_robust.stats.estimate.variability import add_up

MOST_PASSES = 8
# A last pass that changes a log variance by more has found no answer.
UNSETTLED = 2


def over_adjusted(
    problem: Problem, posterior: Expansion, scores: Floats, kept: Floats, kinked: bool
) -> Expansion:
    """As `until_settled`, with V from the terms' `scores` in the posterior's frame."""
    groupings = problem.units.groupings
    units = zip(at_point(problem, scores), groupings, strict=True)
    variability = positive_part(
        add_up(groupings, [u.centred(g.copies, kept).scores for u, g in units])
    )
    covariance = variability + posterior.prior + kept @ kept.T
    # Off its centre, a kinked loss's scores say nothing about the widths either.
    if kinked and (off := off_centre(problem, posterior.frame, covariance, np.eye(len(kept)))):
        raise TooFlat(ADVICE.format(quoted(off)))
    return until_settled(problem, posterior, variability, kept, kinked)


def until_settled(
    problem: Problem, posterior: Expansion, variability: Floats, kept: Floats, kinked: bool
) -> Expansion:
    """Measure the curvature over the adjusted draws, until their covariance settles.

    A kinked loss has curvature only on average, and a narrow posterior averages too little. A
    smooth one needs this only where the posterior is far too wide, and so averages too much.
    """
    start, held = posterior.frame, kept @ kept.T
    draws = start.coordinates(problem.fit.theta)
    # A kinked posterior's own shape depends on η, and the cloud's must not.
    clouds = [_normal_cloud(start.size, n) for n in (4, 16)] if kinked else [draws]

    def target(expansion: Expansion) -> Floats:
        basis = start.inverse @ expansion.frame.root
        covariance = basis @ (basis.T @ variability @ basis + expansion.prior + held) @ basis.T
        unseen = null_space(covariance, 1e-10)
        return covariance + unseen @ unseen.T

    def measured(covariance: Floats, z: Floats) -> Expansion | None:
        root = power(covariance, 0.5)
        frame = start.rebased(2 * root - held if kinked else apply(root, lambda x: x.clip(max=1)))
        gradients = measure(problem, frame, cloud_probes(frame, z), 2 * len(z) * kinked)
        hessian = gradients.total.hessian()
        if np.linalg.eigvalsh(without(kept) @ hessian @ without(kept) + held)[0] <= 0:
            return None
        found = expand(frame, hessian, gradients, kept)
        cloud = z @ (found.frame.inverse @ frame.root).T
        return replace(found, cloud=cloud) if kinked else found

    expansion = replace(posterior, cloud=draws) if kinked else posterior
    covariance, change = target(expansion), 0.0
    if not kinked and np.linalg.eigvalsh(covariance)[0] > 0.5:
        return posterior
    # A few points find the cloud's size, and only the last passes need them all.
    for z in clouds:
        for _ in range(MOST_PASSES):
            if (found := measured(covariance, z)) is None:
                break
            whiten, expansion, covariance = power(covariance, -0.5), found, target(found)
            change = np.abs(np.log(np.linalg.eigvalsh(whiten @ covariance @ whiten))).max()
            if change < 0.1:
                break
    if kinked and change > UNSETTLED:
        raise ValueError(
            f"The widths of {quoted(problem.labels)} do not settle: the loss has too few kinks "
            "near the fit to show its curvature. Use `pmr.sample_bootstrap`, or another `eta`."
        )
    return expansion


def _normal_cloud(size: int, each: int) -> Floats:
    """Evenly spread normal points, at least `each` for every parameter and for four more."""
    sobol = scipy.stats.qmc.Sobol(size, rng=0)
    return scipy.special.ndtri(sobol.random_base2(int(np.ceil(np.log2(each * (size + 4))))))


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
