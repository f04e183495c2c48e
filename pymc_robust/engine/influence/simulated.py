"""Scores of simulated data sets, for data that have no independent units."""

from dataclasses import replace

import numpy as np

from pymc_robust.backends import read_simulator
from pymc_robust.designs.simulator import Simulator
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER, STANDARD_ERRORS
from pymc_robust.numerics.frame import Frame
from pymc_robust.refusal import Refusal, quoted


def with_simulator(problem: Problem, simulator: Simulator, rng: np.random.Generator) -> Problem:
    """A problem whose units' scores come from the simulator. D still comes from the real data."""
    size = len(problem.targets)
    if simulator.draws < SAMPLES_PER_PARAMETER * size:
        raise Refusal(
            f"{simulator.draws} simulations are too few for {size} parameters. "
            f"Pass `pmr.Simulator(simulate, draws={SAMPLES_PER_PARAMETER * size})`, or more."
        )
    replicas = read_simulator(problem.objective, simulator.simulate)

    def simulated(theta: Floats) -> Floats:
        params = replicas.parameters(theta)
        data = (replicas.draw(params, rng) for _ in range(simulator.draws))
        scores = np.array([replicas.gradient(own, theta) for own in data])
        if not np.isfinite(scores).all():
            raise Refusal(
                "The model's scores are not finite on some of the simulator's data. Check that it "
                "gives only values that the likelihood allows."
            )
        if not np.ptp(scores, axis=0).any():
            raise Refusal("The simulator gives the same data every time. Draw them with its `rng`.")
        return scores

    return replace(problem, simulated=simulated)


def check_unbiased(problem: Problem, scores: Floats, frame: Frame) -> None:
    """Refuse simulated scores, in a frame where H = I, that are far from centred."""
    along = scores @ frame.axes
    bias = np.abs(along.mean(axis=0)) > STANDARD_ERRORS * along.std(axis=0) + 1e-6
    if bias.any():
        raise Refusal(
            f"Fitted to the simulator's data, the model would put {quoted(problem.names[bias])} "
            f"over {STANDARD_ERRORS} standard errors from the values that it was given. "
            "Check that both mean the same by each parameter, and code the data alike. If "
            "predictors are computed from the outcome, keep them in `pm.Data` and return them too."
        )
