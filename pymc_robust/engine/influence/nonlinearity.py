"""The refusal of posteriors that are too far from normal for their scores to mean anything."""

import numpy as np

from pymc_robust.engine.influence.curvature import Expansion, Gradients
from pymc_robust.engine.refusals import NoStretch
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import local_curvature
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import lies_along, span, without
from pymc_robust.refusal import quoted

# A gradient is far from linear if its residual sd is over this many times its fitted sd.
CURVED = 3
# A curvature at the centre that is off the mean one by this factor puts a width 14% off.
STIFF = 1.3


def check_linear(
    problem: Problem, white: Frame, gradients: Gradients, reasons: dict[str, Floats], kinked: bool
) -> None:
    """Refuse a stretch, before any more work, if the gradient is far from linear over the draws."""
    if problem.objective.hard_constraints and "support" in reasons:
        names = problem.names[lies_along(reasons["support"], white.axes)]
        raise NoStretch(f"A constraint cuts off the posterior of {quoted(names)}.")
    # Integrating out group effects adds noise to the gradient, which is no sign of curvature.
    if not (kinked or white.has_nuisance):
        held = span(white.axes[:, :0], *(x for why, x in reasons.items() if why != "untouched"))
        bent = gradients.total.residual @ white.axes**2 > CURVED**2
        if (bent := bent & ~lies_along(held, white.axes)).any():
            raise NoStretch(f"The posterior of {quoted(problem.names[bent])} is far from normal.")


def check_even_curvature(problem: Problem, expansion: Expansion, degenerate: Floats) -> None:
    """Refuse a curved ridge or a funnel, whose curvature at the centre is not its mean curvature.

    Scores are taken at the centre, so with the mean curvature they would make a right model look
    wrong.
    """
    objective, frame, free = problem.objective, expansion.frame, without(degenerate)

    def gradient(z: Floats) -> Floats:
        return objective.gradient(frame.point(z))[1] @ frame.basis

    local = free @ np.nan_to_num(local_curvature(gradient, frame.size)) @ free + expansion.prior
    values, vectors = np.linalg.eigh(local + degenerate @ degenerate.T)
    if (off := (values > STIFF) | (values < 1 / STIFF)).any():
        across = ((vectors[:, off].T @ frame.axes) ** 2).sum(axis=0)
        names = problem.names[across > across.max() / 4]
        raise NoStretch(f"The posterior of {quoted(names)} is a curved ridge or a funnel.")
