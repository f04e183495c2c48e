"""The likelihood's maximum, and its curvature there."""

import numpy as np
import scipy

from pymc_robust.core.arrays import Floats, quoted
from pymc_robust.core.frame import Frame
from pymc_robust.core.linalg import complement, power
from pymc_robust.core.lines import local_curvature
from pymc_robust.stats.estimate.curvature import Expansion
from pymc_robust.stats.estimate.problem import Problem


def at_maximum(problem: Problem, frame: Frame, held: Floats) -> Expansion:
    """Expand the likelihood alone about its maximum, with the `held` directions left fixed."""
    objective, free = problem.objective, complement(held)
    center, basis = frame.center, frame.basis @ free
    start = objective.terms(center)[0].sum()

    def loss(x: Floats) -> tuple[float, Floats]:
        terms, gradient = objective.gradient(center + basis @ x)
        if not np.isfinite(terms.sum() + gradient.sum()):
            return 1e10, np.zeros_like(x)
        return start - terms.sum(), -gradient @ basis

    origin = np.zeros(free.shape[1])
    if len(origin):
        center = (
            center + basis @ scipy.optimize.minimize(loss, origin, jac=True, method="L-BFGS-B").x
        )
    for _ in range(20):
        curvature = (
            local_curvature(lambda x: -loss(x)[1], len(origin)) if len(origin) else np.eye(0)
        )
        values, vectors = np.linalg.eigh(curvature)
        if not values.min(initial=1) > 1e-7:
            break
        step = np.linalg.solve(curvature, -loss(origin)[1])
        center, basis = center + basis @ step, basis @ power(curvature, -0.5)
        if step @ curvature @ step < 1e-12:
            whole = Frame(center, basis @ free.T + frame.basis @ held @ held.T, frame.targets)
            return Expansion(whole, np.zeros((frame.size,) * 2), np.zeros(frame.size))
    flattest = np.abs((free @ vectors[:, 0]) @ frame.axes)
    raise ValueError(
        "The likelihood has no smooth maximum along "
        f"{quoted(problem.labels[flattest > flattest.max() / 2])}: it is flat or kinked there, "
        "rises to a boundary, or has latent values such as group effects or imputed predictors. "
        'Use `at="posterior"`, which needs no maximum.'
    )
