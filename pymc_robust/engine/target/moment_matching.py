"""The mean and covariance of an exponential family's true posterior (Stoehr and Friel).

Its gradient is s(y) − E s + ∇log π and its curvature is Cov s + P, and simulation gives both.
Newton steps find the mode. That is no match for a skewed posterior, so importance sampling
finishes, with the normalising constant from the pooled simulations.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pymc_robust.backends import read_simulator
from pymc_robust.designs.simulator import Simulator
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.engine.target.estimate import Caveats, Estimate
from pymc_robust.engine.target.normalising_constant import Pool, mismatch
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import local_curvature
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.importance import SETTLED_MISFIT, misfit, moments, student_points
from pymc_robust.numerics.linalg import positive_part, power
from pymc_robust.refusal import Refusal, quoted

# Importance sampling with a thousand points fails in more dimensions.
MAX_MATCHED = 10
# The simulations are spread over this many rounds, of this many values of θ each.
ROUNDS, MOST_ROUNDS, ANCHORS = 4, 12, 64
# A z score that chance passes once in a thousand calls, over all the rounds and parameters.
MOST_MISMATCH = 4.5


class Family:
    """A simulator and its statistic, measured from the real data's."""

    def __init__(
        self, objective: Objective, simulator: Simulator, theta: Floats, rng: np.random.Generator
    ) -> None:
        self.objective, self.rng = objective, rng
        self.statistic = cast(Callable[[Any], Any], simulator.statistic)
        self.replicas = replicas = read_simulator(objective, simulator.simulate)
        self.params = replicas.parameters(theta)
        real = {name: replicas.real[name] for name in replicas.draw(self.params, rng)}
        given = self.statistic(replicas.as_given(real))
        if not isinstance(given, Mapping) or not given or not set(given) <= set(self.params):
            found = quoted(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
            raise Refusal(
                "`statistic` must return a dict, from the name of each natural parameter to what "
                f"it multiplies. The names can be {quoted(self.params, 10)}, but it gave {found}."
            )
        self.names = list(given)
        if unused := set(range(objective.size)) - set(objective.entries(self.names).tolist()):
            self._check_unused(theta, sorted(unused))
        self.real = self._flat(real)

    def natural(self, theta: Floats) -> Floats:
        """The natural parameters at each row of θ."""
        values = self.objective.constrain(theta, self.names)
        return np.hstack([values[name].reshape(len(theta), -1) for name in self.names])

    def simulate(self, theta: Floats, count: int) -> Floats:
        """The statistics of data sets simulated at one θ, less the real data's."""
        params = self.replicas.parameters(theta)
        draws = [self._flat(self.replicas.draw(params, self.rng)) for _ in range(count)]
        return np.array(draws) - self.real

    def _flat(self, data: dict[str, np.ndarray]) -> Floats:
        given = self.statistic(self.replicas.as_given(data))
        for name in self.names:
            if (shape := np.shape(given[name])) != self.params[name].shape:
                raise Refusal(
                    f"`statistic` gave `{name}` the shape {shape}, but that parameter has the "
                    f"shape {self.params[name].shape}."
                )
        flat = np.concatenate([given[name] for name in self.names], axis=None, dtype=float)
        if not np.isfinite(flat).all():
            raise Refusal("`statistic` gave NaN or infinity. It needs data with none missing.")
        return flat

    def _check_unused(self, theta: Floats, entries: list[int]) -> None:
        """A hyperparameter needs no statistic, but a parameter of the likelihood does."""
        scores = self.objective.scores(theta, np.eye(len(theta))[:, entries])
        if left := self.objective.names[entries][scores.any(axis=0)].tolist():
            raise Refusal(f"`statistic` has no entry for {quoted(left)}, which the data inform.")


def matched_target(
    problem: Problem, simulator: Simulator, at_mle: bool, rng: np.random.Generator
) -> Estimate:
    """The true posterior's covariance, for the fit's draws shifted to its mean."""
    fit, size = problem.fit, len(problem.targets)
    if at_mle:
        raise Refusal('A `statistic` matches a posterior, so leave out `at="mle"`.')
    if size > MAX_MATCHED:
        raise Refusal(
            f"The true posterior can be matched for up to {MAX_MATCHED} parameters, and there "
            f"are {size}. Leave out `statistic`, for the sandwich."
        )
    white = Frame.whitening(fit.theta, problem.targets)
    family = Family(fit.objective, simulator, white.center, rng)
    frame = _true_posterior(family, _near_mode(family, white), simulator.draws)
    shifted = replace(fit, theta=fit.theta + frame.center - white.center, approximate=fit.given)
    spread = frame.inverse @ white.root
    # The true model is right, so its D and V agree, and C = H⁻¹ is known without any units.
    identity, prior = np.eye(size), _prior(family, frame)
    return Estimate(
        problem=replace(problem, fit=shifted),
        frame=frame,
        prior=prior,
        gradient=np.zeros(size),
        variability=identity - prior,
        covariance=identity,
        width=identity,
        tails=0 * identity,
        plain=identity,
        spread=spread @ spread.T,
        nominal=spread @ spread.T,
        units=UnitScores(np.empty((0, size))),
        dofs=np.full(size, np.inf),
        leans=np.zeros(size),
        degenerate=0 * identity,
        caveats=Caveats(np.full(size, "", object), np.zeros(size, bool), np.zeros(size, bool)),
    ).marginal()


def _prior(family: Family, frame: Frame) -> Floats:
    def gradient(z: Floats) -> Floats:
        return family.objective.prior_gradient(frame.point(z))[1] @ frame.basis

    return positive_part(np.nan_to_num(local_curvature(gradient, frame.size)))


def _near_mode(family: Family, frame: Frame) -> Frame:
    """Newton steps, to within an sd of the mode and with about the right curvature."""
    reach, last, identity = 3.0, np.zeros(frame.size), np.eye(frame.size)
    for _ in range(30):
        ahead, behind = (family.natural(frame.point(step * identity)) for step in (1e-3, -1e-3))
        scores = -family.simulate(frame.center, 30 + 10 * frame.size) @ (ahead - behind).T / 2e-3
        slope = family.objective.prior_gradient(frame.center)[1] @ frame.basis
        # A field that is frozen at this θ has no curvature, and would send the step anywhere.
        hessian = np.atleast_2d(np.cov(scores.T)) + _prior(family, frame) + 0.1 * identity
        root = power(hessian, -0.5)
        step = root @ (scores.mean(axis=0) + slope)
        length = float(np.linalg.norm(step))
        reach *= 0.6 if step @ last < 0 else 1
        frame, last = frame.moved(root @ step * min(reach / length, 1)).rebased(root), step
        if min(length, reach) < 1:
            break
    return frame


def _true_posterior(family: Family, frame: Frame, draws: int) -> Frame:
    """Simulate across the posterior as it is known so far, and measure it again."""
    objective, each = family.objective, -(-draws // (ROUNDS * ANCHORS))
    z, anchors, statistics = student_points(1024, frame.size, family.rng), [], []
    origin = family.natural(frame.center[None])

    def log_density(theta: Floats) -> Floats:
        prior = np.array([objective.prior_gradient(point)[0].sum() for point in theta])
        return prior - pool.log_constant(family.natural(theta) - origin)

    for done in range(1, MOST_ROUNDS + 1):
        points = frame.point(
            family.rng.permutation(student_points(ANCHORS, frame.size, family.rng))
        )
        # The simulator is never asked for parameters that the prior rules out.
        points[[not np.isfinite(objective.prior_gradient(x)[0].sum()) for x in points]] = (
            frame.center
        )
        anchors += list(family.natural(points) - origin)
        statistics += [family.simulate(point, each) for point in points]
        _check_family(family, mismatch(np.array(anchors), np.array(statistics)))
        pool = Pool.of(np.array(anchors), np.array(statistics))
        mean, root = moments(log_density, frame, z)
        frame = frame.moved(mean).rebased(root)
        if done >= ROUNDS and misfit(mean, root) < SETTLED_MISFIT:
            return frame
    raise Refusal(
        f"The true posterior of {quoted(objective.names)} does not settle. It may be improper, "
        "as when a vague prior meets a field of one colour: use a tighter prior, or more `draws`."
    )


def _check_family(family: Family, scores: Floats) -> None:
    names = np.repeat(family.names, [family.params[name].size for name in family.names])
    if wrong := names[np.abs(scores) > MOST_MISMATCH].tolist():
        raise Refusal(
            "The simulator's data do not have a density proportional to exp(parameter · statistic) "
            f"for {quoted(dict.fromkeys(wrong))}. Check the statistic's sign and factor (count "
            "each edge once), and run any Markov chain in the simulator for longer."
        )
