"""The spread of group effects, estimated from the rows within their groups.

One group says nothing of the variation between groups, but its rows show how noisy they are. Under
a loss, a large η or overdispersion, they are noisier than the model says. Pooled effects get their
group's own noise. Fixed effects, and those that have no `Memberships`, all get one factor.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from pymc_robust.designs.small_sample import MAX_LEVERAGE
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.engine.target.own_noise import OwnNoise, residuals_about
from pymc_robust.model.objective import Objective
from pymc_robust.model.support import inside_support
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import scattered
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import span

# Random steps that estimate a trace. With five effects, this many leave 6% of error in an sd.
PROBES = 30
MOST_PASSES = 6
ROOT_TERMS = 6  # They give a square root to 1%, from 1/25 to 25.


def with_own_noise(noise: OwnNoise) -> Floats:
    """The effects' residuals times (I + H⁻¹Δ)^½, which keeps any sum that the data pin.

    The root is Padé's approximation, so it takes only a few sparse solves.
    """
    pulls, found, count = noise.change @ noise.plain.T, noise.plain.copy(), 2 * ROOT_TERMS + 1
    for angle in np.pi * np.arange(1, ROOT_TERMS + 1) / count:
        matrix = (noise.curvature + np.cos(angle) ** 2 * noise.change).tocsc()
        solved = scipy.sparse.linalg.splu(matrix, "MMD_AT_PLUS_A").solve(pulls)
        found += 2 / count * np.sin(angle) ** 2 * solved.T
    return found


def with_effects(objective: Objective, noise: OwnNoise, residuals: Floats, theta: Floats) -> Floats:
    """Corrected draws, in which the effects have these residuals about their regression."""
    frame, moved = noise.frame, theta.copy()
    # The target holds however far σ shrinks the effects, so they do not follow its wider interval.
    at = frame.targets[noise.scales]
    standard = (theta[:, at] - theta[:, at].mean(axis=0)) / theta[:, at].std(axis=0)
    moved[:, at] = frame.center[at] + standard * np.linalg.norm(frame.basis[at], axis=1)
    shifts = np.zeros(theta.shape)
    shifts[:, noise.entries] = residuals - residuals_about(frame, noise.entries, moved)
    return inside_support(objective, theta, shifts)


def widen_effects(result: Estimate) -> tuple[Floats | float, float]:
    """The shifts, and their factor, that widen the effects to the sandwich's mean variance.

    The effects are stretched about their regression on the shared parameters, and all by one
    factor, since the data may pin a sum of several.
    """
    problem, theta = result.problem, result.problem.fit.theta
    local = problem.integrated_effects & (problem.memberships is None)
    fixed = theta.T[:, :0] if result.fixed_effects is None else result.fixed_effects
    if not (local.any() or fixed.size):
        return 0.0, 1.0
    frame = Frame.whitening(theta, problem.targets)
    z, fixed = frame.coordinates(theta), span(frame.inverse @ fixed[problem.targets])
    residuals = frame.point(z)
    np.subtract(theta, residuals, out=residuals)
    residuals *= local
    if fixed.size:
        residuals += z @ fixed @ (frame.basis @ fixed).T
    some = scattered(len(theta))[:PROBES]
    probes = _Probes(problem.objective, theta[some] - residuals[some], residuals[some])
    factor = probes.factor(int(local.sum()) + fixed.shape[1], result.caveats.kinked)
    problem.repairs.update([Repair.EFFECTS_WIDENED] if factor > 1 else [])
    residuals *= factor - 1
    return residuals, factor


@dataclass(frozen=True)
class _Probes:
    """Draws, each split into a point and its effects' step. Quadratic forms estimate traces."""

    objective: Objective
    points: Floats
    steps: Floats

    def factor(self, count: int, kinked: bool) -> float:
        """The root of the mean eigenvalue of H⁻¹(V + P), or 1 if that is less."""
        data, prior = self._curvatures(1)
        leverage = np.clip((count - prior) / self.objective.rows.count, 0, MAX_LEVERAGE)
        wanted = self._variability() / (1 - leverage) + prior
        variance = wanted / (data + prior)
        # A kinked loss has curvature only on average, so measure it over the widened range.
        for _ in range(MOST_PASSES * kinked):
            variance = wanted * count / sum(self._curvatures(np.fmax(variance, 1) ** 0.5)) ** 2
        return float(np.sqrt(variance)) if 1 < variance < np.inf else 1.0

    def _variability(self) -> float:
        rows, pairs = self.objective.rows, zip(self.points, self.steps, strict=True)
        scores = (self.objective.scores(at, step[:, None])[rows.used, 0] for at, step in pairs)
        return float(np.mean([own @ (own / rows.frequency[rows.used]) for own in scores]))

    def _curvatures(self, reach: float) -> Floats:
        """The data's and the prior's, averaged over `reach` steps to each side."""
        ends = self.points - reach * self.steps, self.points + reach * self.steps
        objective, bends = self.objective, []
        for gradient in objective.gradient, objective.prior_gradient:
            behind, ahead = (objective.totals(gradient, end)[1] for end in ends)
            bends.append(((behind - ahead) * self.steps).sum(axis=1).mean())
        return np.array(bends) / (2 * reach)
