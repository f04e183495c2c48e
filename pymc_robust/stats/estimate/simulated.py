"""The sandwich with V from simulated data sets, for data that have no independent units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_robust.core.arrays import Floats, quoted
from pymc_robust.core.frame import Frame
from pymc_robust.core.linalg import null_space, span, without
from pymc_robust.designs import Design, Grouping, Rows, Units
from pymc_robust.designs.simulator import Simulator
from pymc_robust.objective.replicas import Replicas
from pymc_robust.stats.estimate import curvature, refine
from pymc_robust.stats.estimate.floors import floored, marginal
from pymc_robust.stats.estimate.kept import at_boundary, find_kept, name_kept, posterior_hessian
from pymc_robust.stats.estimate.maximum import at_maximum
from pymc_robust.stats.estimate.problem import Problem
from pymc_robust.stats.estimate.result import Estimate
from pymc_robust.stats.estimate.scores import finite_scores

MOST_BIAS = 4


class Replicated(Design):
    """What stands for a simulator among designs: each term has as many copies as it draws."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator

    def units(self, rows: Rows) -> Units:
        """One unit a term. They serve to find directions with no sandwich, and never add up."""
        if (rows.frequency != 1).any():
            raise ValueError(
                "A simulator draws each row once, so it cannot stand for the independent copies "
                "that frequency weights count. Repeat the rows, and leave out the weights."
            )
        if self.simulator.statistic and np.ptp(rows.weight):
            raise ValueError(
                "The true posterior has no row weights. Leave out `statistic` or them."
            )
        draws, count = self.simulator.draws, int(rows.used.sum())
        index = np.where(rows.used, np.cumsum(rows.used) - 1, -1)
        grouping = Grouping(index, pd.RangeIndex(count), np.full(count, float(draws)))
        kind = "the exponential family" if self.simulator.statistic else "the model"
        return Units((grouping,), draws - 1, f"{kind} that the simulator draws from")


def simulated(
    problem: Problem, simulator: Simulator, textbook: bool, rng: np.random.Generator
) -> Estimate:
    """Take D from the real data, and V from data simulated at the fit's centre."""
    if simulator.draws < 5 * len(problem.targets):
        raise ValueError(
            f"{simulator.draws} simulations are too few for {len(problem.targets)} parameters. "
            f"Pass `pmr.Simulator(simulate, draws={5 * len(problem.targets)})`, or more."
        )
    white = Frame.whitening(problem.fit.theta, problem.targets)
    gradients = curvature.measure(problem, white, curvature.posterior_probes(problem, white))
    reasons = find_kept(problem, white, gradients, finite_scores(problem, white))
    # One term may inform many directions here, so the simulations say which are untouched.
    reasons.pop("untouched", None)
    scores = _scores(problem, simulator, white.center, rng)
    if not np.ptp(scores, axis=0).any():
        raise ValueError("The simulator gives the same data every time. Draw them with its `rng`.")
    reasons["untouched"] = null_space(np.atleast_2d(np.cov((scores @ white.basis).T)))
    kept = span(*reasons.values())
    hessian = posterior_hessian(problem, white, gradients, kept)
    expansion = posterior = curvature.expand(white, hessian, gradients, kept)
    kinked = curvature.is_kinked(problem, white, gradients)
    if textbook:
        expansion = at_maximum(problem, white, kept)
        scores = _scores(problem, simulator, expansion.frame.center, rng)
    elif kinked or (gradients.total.residual @ white.axes**2).max() > 0.01:
        variability = _variability(problem, scores, posterior.frame, kept)
        expansion = refine.until_settled(problem, posterior, variability, kept, kinked)

    frame, held = expansion.frame, kept @ kept.T
    variability = _variability(problem, scores, frame, kept)
    boundary = at_boundary(problem, white, gradients) & (not textbook)
    spread, nominal = (frame.inverse @ f.root for f in (white, posterior.frame))
    result = replace(
        unitless(problem, frame, variability + expansion.prior + held, expansion.prior),
        gradient=expansion.gradient,
        variability=variability,
        estimated=variability,
        spread=np.eye(frame.size) if textbook else spread @ spread.T,
        nominal=nominal @ nominal.T,
        dof=problem.units.dof,
        held=held,
        kept=name_kept(problem, frame, reasons, boundary),
        kinked=kinked,
    )
    return floored(marginal(result), textbook)


def unitless(problem: Problem, frame: Frame, covariance: Floats, prior: Floats) -> Estimate:
    """An estimate of a covariance that is known, and owes nothing to units."""
    size = frame.size
    zeros: dict[str, Any] = dict.fromkeys(("estimated", "held"), np.zeros((size, size)))
    return Estimate(
        problem=problem,
        frame=frame,
        prior=prior,
        gradient=np.zeros(size),
        variability=covariance - prior,
        covariance=covariance,
        plain=covariance,
        spread=np.eye(size),
        nominal=np.eye(size),
        steps=np.empty((0, size)),
        curvatures=[np.empty((0, size, size))],
        dof=np.inf,
        kept={},
        nonlinearity=np.zeros(size),
        kinked=False,
        **zeros,
    )


def _scores(
    problem: Problem, simulator: Simulator, theta: Floats, rng: np.random.Generator
) -> Floats:
    replicas = Replicas(problem.objective, simulator.simulate)
    params = replicas.parameters(theta)
    scores = np.array(
        [replicas.gradient(replicas.draw(params, rng), theta) for _ in range(simulator.draws)]
    )
    if not np.isfinite(scores).all():
        raise ValueError(
            "The model's scores are not finite on some of the simulator's data. Check that it "
            "gives only values that the likelihood allows."
        )
    return scores


def _variability(problem: Problem, scores: Floats, frame: Frame, kept: Floats) -> Floats:
    """The scores' covariance, refused if they are far from centred."""
    scores = scores @ frame.basis @ without(kept)
    along = scores @ frame.axes
    bias = np.abs(along.mean(axis=0)) > MOST_BIAS * along.std(axis=0) + 1e-6
    if bias.any():
        raise ValueError(
            f"Fitted to the simulator's data, the model would put {quoted(problem.labels[bias])} "
            f"over {MOST_BIAS} standard errors from the values that the simulator was given. Check "
            "that both mean the same by each parameter, and code the data alike. If predictors "
            "are computed from the outcome, keep them in `pm.Data` and return them too."
        )
    return np.atleast_2d(np.cov(scores.T))
