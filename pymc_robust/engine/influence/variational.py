"""Variational draws given the correlations that their family left out."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_robust.designs.simulator import DesignOrSimulator
from pymc_robust.engine.influence.curvature import measure, mirrored_probes
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply, power
from pymc_robust.refusal import Refusal, quoted

MOST_PASSES = 15
# In posterior sds. A mean that is further from its optimum has not converged, and one that is
# nearer than the least is left where it is, since the estimate of the optimum is no better.
MOST_OFFSET, LEAST_OFFSET = 3, 0.15


def is_variational(fit: Fit, variational: bool) -> bool:
    """Whether the user says so, or an adjusted fit records that it started from such draws."""
    return bool(variational or fit.tree["posterior"].attrs.get("variational"))


def with_full_covariance(fit: Fit, design: DesignOrSimulator, variational: bool) -> Fit:
    """Move variational draws to the best normal approximation with a full covariance.

    That is the one over which the gradient has mean 0 and the mean curvature is the inverse
    covariance, as they are over the posterior itself. Each pass is a Newton step towards it.
    Other draws are left alone.
    """
    if not is_variational(fit, variational):
        return fit
    problem = Problem.of(fit, design, None, joint=True)
    start = frame = Frame.whitening(fit.theta, problem.targets)
    z = start.coordinates(fit.theta)
    for _ in range(MOST_PASSES):
        line = measure(problem, frame, mirrored_probes(frame, z), 30 * frame.size).total
        # Noise in the curvature must not be taken for a flat direction.
        noise = np.sqrt(line.residual.mean() * line.variance[1:].sum())
        least = np.clip(3 * noise, 0.01, 0.7)
        root = power(apply(line.hessian(), partial(np.maximum, least)), -0.5)
        step = root @ line.intercept
        # Far from the optimum a whole step can overshoot until the density overflows.
        step /= max(np.abs(step).max() / MOST_OFFSET, 1)
        frame = frame.moved(root @ step).rebased(root)
        change = max(np.abs(step).max(), np.abs(np.log(np.linalg.eigvalsh(root))).max())
        if change < 0.05 + min(2 * noise, 0.2):
            break
    else:
        raise Refusal(
            f"No normal approximation of {quoted(problem.names)} settles near these draws. Either "
            "the variational fit has not converged, or the posterior is far from normal. Run "
            "`pm.fit` for longer, or use `pm.sample`."
        )
    offset = _offset(problem, start, frame)
    center = frame.center if offset.max() > LEAST_OFFSET else start.center
    return replace(fit, theta=center + z @ frame.basis.T, approximate=fit.theta)


def _offset(problem: Problem, start: Frame, end: Frame) -> Floats:
    offset = np.abs(end.center - start.center) / np.linalg.norm(end.root, axis=1)
    if (far := offset > MOST_OFFSET).any():
        raise Refusal(
            f"The variational fit has not converged: the mean of {quoted(problem.names[far])} is "
            f"up to {offset.max():.0f} posterior sds from its optimum. Run `pm.fit` for longer."
        )
    return offset
