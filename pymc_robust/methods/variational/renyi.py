"""The objective as one of PyMC's variational operators, and as a function of whitened steps."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.variational.opvi import Operator
from pytensor.graph import Variable, graph_replace, vectorize_graph

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.derivatives import gradients_of, without_compiler
from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import regress
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply

# The integral's points are fitted by at most this many steps, and serve q for this many sds.
NEWTON_STEPS, MOST_STEP = 10, 0.7
# They cost only the prior, so there are this many pairs of them for each of q's draws.
MORE_POINTS = 16


class Renyi(Operator):
    """The expected loss plus the divergence, up to a constant.

    A mean over q would estimate the divergence's integral badly. So it is taken over `points` of
    its own, in q's standard units. `logs` has q^α there, over the density that they came from.
    """

    def __init__(self, approx: Any, objective: PyMCObjective, alpha: float) -> None:
        super().__init__(approx)
        self.objective, self.alpha = objective, alpha
        self.points, self.logs = pt.matrix(), pt.dvector()

    def apply(self, f: Any) -> Variable:
        """The objective, over the approximation's draws."""
        [group], alpha = self.approx.groups, self.alpha
        data, prior = self._totals(group.symbolic_random)
        entropy = -group.symbolic_logq_not_scaled.mean()
        if alpha == 1:
            return -data.mean() - entropy - prior.mean()
        points = group.symbolic_initial.type.filter_variable(self.points)
        theta = graph_replace(group.symbolic_random, {group.symbolic_initial: points})
        logs = self.logs + (1 - alpha) * self._totals(theta)[1]
        integral = logs.max() + pt.log(pt.exp(logs - logs.max()).mean())
        return -data.mean() - entropy / alpha + integral / (alpha * (alpha - 1))

    def _totals(self, theta: Variable) -> tuple[Variable, Variable]:
        """The data's and the prior's log densities, at each row of `theta`."""
        objective, count = self.objective, len(self.objective.rows.blocks)
        values = [theta[:, p.where].reshape((-1, *p.value_shape)) for p in objective.parameters]
        graph = objective.graph
        totals = [terms.sum() for terms in (*graph.data_terms, *graph.prior_terms)]
        pairs = zip(graph.values, values, strict=True)
        sums = vectorize_graph(totals, {old: new.astype(old.dtype) for old, new in pairs})
        return sum(sums[:count]), sum(sums[count:])


class Loss:
    """The objective at fixed normal draws, which makes it smooth and its minimum checkable.

    Its argument is a step from a present q, in units in which the curvature is near 1: first the
    mean's, and then the entries of a factor that multiplies q's own, with a log diagonal.
    """

    def __init__(self, objective: PyMCObjective, alpha: float, full_rank: bool) -> None:
        self.objective, self.alpha, size = objective, alpha, objective.size
        self.entries = np.tril_indices(size) if full_rank else np.diag_indices(size)
        self.size = size + len(self.entries[0])
        self.full_rank, self._program = full_rank, self._built(alpha, full_rank)

    def stepped(
        self, step: Floats, mean: Floats, basis: Floats, root: Floats
    ) -> tuple[Floats, Floats]:
        """The mean and the covariance's root after a step."""
        size, factor = len(mean), np.zeros_like(root)
        factor[self.entries] = step[size:]
        np.fill_diagonal(factor, np.exp(np.diag(factor)))
        return mean + basis @ step[:size], root @ factor

    def surface(self, noise: Floats, mean: Floats, basis: Floats, root: Floats) -> Any:
        """From a step to minus the objective, and its gradient."""
        state, tilted = self.objective.bind(self._program), self._tilted(noise, mean, root)

        def height(step: Floats) -> tuple[float, Floats]:
            if self.alpha != 1 and np.abs(step).max() > MOST_STEP:
                return -np.inf, 0 * step
            value, slope = self._program.finish(state, [step, noise, mean, basis, root, *tilted])
            return -float(value), -slope

        return height

    def _tilted(self, noise: Floats, mean: Floats, root: Floats) -> tuple[Floats, Floats]:
        """`Renyi`'s points and logs, from the best normal approximation of q^α π^(1−α)."""
        alpha, center = self.alpha, np.zeros(len(mean))
        if alpha == 1:
            return noise, noise[:, 0]
        few, objective = noise, self.objective
        spread = np.eye(len(mean)) / alpha**0.5
        for _ in range(NEWTON_STEPS):
            points = center + few @ spread.T
            prior = objective.totals(objective.prior_gradient, mean + points @ root.T)[1]
            slopes = (1 - alpha) * prior @ root - alpha * points
            if not np.isfinite(slopes).all():
                break
            line = regress(few, slopes @ spread)
            change = apply(line.curvature, lambda values: values.clip(0.5) ** -0.5)
            step = change @ line.intercept
            spread = spread @ change
            center = center + spread @ step / max(np.abs(step).max() / 3, 1)
            if np.abs(step).max() + np.abs(change - np.eye(len(mean))).max() < 0.02:
                break
        noise = mirrored_noise(MORE_POINTS * len(few), len(mean), np.random.default_rng(len(few)))
        points = center + noise @ spread.T
        return points, ((noise**2).sum(axis=1) - alpha * (points**2).sum(axis=1)) / 2

    def _built(self, alpha: float, full_rank: bool) -> Program:
        size, diagonal = self.objective.size, np.diag_indices(self.objective.size)
        family = pm.FullRank if full_rank else pm.MeanField
        with pm.Model(model=None):
            # The family is over θ, which leaves out missing observations and has no named dims.
            pm.Flat("theta", shape=size)
            approx = family()
        [group] = approx.groups
        (step, mean), (noise, basis, root) = pt.dvectors(2), pt.dmatrices(3)
        factor = pt.zeros((size, size))[self.entries].set(step[size:])
        whole = root @ factor[diagonal].set(pt.exp(factor[diagonal]))
        # PyMC holds the diagonal as the inverse of its softplus.
        sds = whole[diagonal]
        whole = whole[diagonal].set(sds + pt.log(-pt.expm1(-sds)))
        given = {group.params_dict["mu"]: mean + basis @ step[:size], group.symbolic_initial: noise}
        given[group.params_dict["L_tril" if full_rank else "rho"]] = whole[self.entries]
        given = {old: old.type.filter_variable(new.astype(old.dtype)) for old, new in given.items()}
        return _with_gradient(
            Renyi(approx, self.objective, alpha), given, [step, noise, mean, basis, root]
        )


@without_compiler
def _with_gradient(
    operator: Renyi, given: dict[Variable, Variable], inputs: list[Variable]
) -> Program:
    loss = graph_replace(operator.apply(None), given)
    stages = [operator.objective.graph.stages[0], [*inputs, operator.points, operator.logs]]
    return Program(stages, [loss, *gradients_of(loss, inputs[:1])])


def mirrored_noise(pairs: int, size: int, rng: np.random.Generator) -> Floats:
    """Normal draws in mirrored pairs, with covariance I. They average a cubic exactly."""
    z = rng.normal(size=(pairs, size))
    z = np.stack([z, -z], axis=1).reshape(-1, size)
    return Frame.whitening(z, np.arange(size)).coordinates(z) * np.sqrt(len(z) / (len(z) - 1))
