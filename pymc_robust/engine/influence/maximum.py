"""The likelihood's maximum, and its curvature there."""

from functools import partial

import numpy as np

from pymc_robust.engine.influence.curvature import Expansion
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.model.surface import surface
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import local_curvature
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import complement, power
from pymc_robust.numerics.maximise import maximise
from pymc_robust.numerics.whitened_maximum import maximise_by_curvature
from pymc_robust.refusal import Refusal, quoted

# The maximum is found to this share of a standard error. A direction in which the likelihood has
# less than this share of the posterior's curvature is flat.
PRECISE = 1e-7


def at_maximum(problem: Problem, frame: Frame, held: Floats, kinked: bool) -> Expansion:
    """Expand the likelihood alone about its maximum, with the `held` directions left fixed."""
    free, nothing = complement(held), (np.zeros((frame.size,) * 2), np.zeros(frame.size))
    if not free.size:
        return Expansion(frame, *nothing)
    likelihood = partial(surface, problem.objective, weights=None, prior=False)

    def curvature(center: Floats, basis: Floats) -> Floats:
        function = likelihood(center, basis)
        return np.nan_to_num(local_curvature(lambda z: function(z)[1], basis.shape[1]))

    found, basis = maximise_by_curvature(
        likelihood, curvature, frame.center, frame.basis @ free, PRECISE
    )
    basis = basis @ power(curvature(found.point, basis), -0.5)
    directions, widths, _ = np.linalg.svd(frame.inverse @ basis[frame.targets], False)
    if found.converged and not kinked and widths[0] < PRECISE**-0.5:
        whole = Frame(found.point, basis @ free.T + frame.basis @ held @ held.T, frame.targets)
        return Expansion(whole, *nothing)
    flattest = np.abs(directions[:, 0] @ frame.axes)
    raise Refusal(
        "The likelihood has no smooth maximum along "
        f"{quoted(problem.names[flattest > flattest.max() / 2])}: it is flat or kinked there, "
        "rises to a boundary, or has latent values such as group effects or imputed predictors. "
        'Use `at="posterior"`, which needs no maximum.'
    )


def refitted_variability(problem: Problem, frame: Frame, held: Floats) -> Floats:
    """The covariance of the maxima under a survey's replicate weights, as R's `svyglm` has it."""
    assert problem.units.replicates is not None
    (ratios, scale), free = problem.units.replicates, complement(held)
    basis, moves = frame.basis @ free, []

    for number, ratio in enumerate(ratios.T):
        weights = problem.units.groupings[0].by_term(ratio)
        likelihood = surface(problem.objective, frame.center, basis, weights, False)
        found = maximise(likelihood, np.zeros(free.shape[1]), tolerance=PRECISE)
        if not found.converged:
            raise Refusal(
                f"The likelihood has no maximum under replicate {number}. Pass `jackknife=False` "
                "for the linearised covariance, which needs none."
            )
        moves.append(free @ found.point)
    return (np.transpose(moves) * scale) @ np.array(moves)
