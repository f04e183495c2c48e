"""The best normal, found at fixed draws, and then checked against fresh ones."""

import numpy as np

from pymc_robust.methods.variational.renyi import MORE_POINTS, Loss, mirrored_noise
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import WORKING_CELLS
from pymc_robust.numerics.derivatives import regress
from pymc_robust.numerics.linalg import apply
from pymc_robust.numerics.whitened_maximum import Whitened, maximise_in_rounds
from pymc_robust.refit.starts import finite_start
from pymc_robust.refusal import Refusal, quoted

# Mirrored pairs of draws: this many, and one more for each parameter. Then twice as many each time.
PAIRS, MOST_DOUBLINGS = 32, 5
# Fresh draws may move a mean by this many sds, and an sd by this share.
AGREEMENT = 0.05
FIRST_SDS = 0.1 ** np.arange(1, 9)  # The first that gives a finite objective is the start.


def best_normal(loss: Loss, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The mean, and the covariance's root. It is refused unless both have converged."""
    objective = loss.objective
    mean, identity = finite_start(objective), np.eye(objective.size)
    noise = mirrored_noise(PAIRS + objective.size, objective.size, rng)
    # The ordinary fit comes first. It is cheaper, and can take longer steps.
    first = loss if loss.alpha == 1 else Loss(objective, 1.0, loss.full_rank)
    for sd in FIRST_SDS:
        value, slope = first.surface(noise, mean, identity, sd * identity)(np.zeros(loss.size))
        if np.isfinite(value + slope.sum()):
            break
    mean, root = _minimised(first, noise, mean, sd * identity)
    mean, root = (mean, root) if first is loss else _minimised(loss, noise, mean, root)
    for _ in range(MOST_DOUBLINGS):
        before, old = mean, np.linalg.norm(root, axis=1)
        noise = mirrored_noise(len(noise), objective.size, rng)
        mean, root = _minimised(loss, noise, mean, root)
        sds = np.linalg.norm(root, axis=1)
        moved = np.maximum(np.abs(mean - before) / sds, np.abs(np.log(sds / old))) > AGREEMENT
        if not moved.any():
            return mean, root
        if len(noise) * max(len(objective.rows), MORE_POINTS * objective.size) > WORKING_CELLS:
            break
    raise Refusal(
        f"The variational fit has not converged: {quoted(objective.names[moved])} still moves with "
        f"the random draws, at {len(noise)} of them. {_advice(loss.alpha)}"
    )


def _advice(alpha: float) -> str:
    if alpha == 1:
        return (
            "The posterior may be far from normal, or improper, or have an edge of its support "
            "that a normal must cross. Use `pm.sample`."
        )
    why = "have tails that are too light" if alpha > 1 else "be too far from normal"
    return f"The prior may {why} for this `alpha`. Use one that is nearer to 1."


def _minimised(loss: Loss, noise: Floats, mean: Floats, root: Floats) -> tuple[Floats, Floats]:
    def whiten(normal: tuple[Floats, Floats]) -> Whitened[tuple[Floats, Floats]]:
        mean, root = normal
        basis = _whitening(loss, noise, mean, root)
        surface = loss.surface(noise, mean, basis, root)
        return Whitened(surface, loss.size, lambda z: loss.stepped(z, mean, basis, root))

    normal, _, converged = maximise_in_rounds((mean, root), whiten)
    if converged:
        return normal
    raise Refusal(
        f"The variational fit of {quoted(loss.objective.names)} has not converged. "
        + _advice(loss.alpha)
    )


def _whitening(loss: Loss, noise: Floats, mean: Floats, root: Floats) -> Floats:
    """Steps of the mean in which the log density's mean curvature is I."""
    objective, z = loss.objective, noise[: 2 * (len(mean) + 10)]
    slopes = objective.slopes(mean + z @ root.T)
    if not np.isfinite(slopes).all():
        return root
    curvature = regress(z, slopes @ root).curvature
    return root @ apply(curvature, lambda values: np.abs(values).clip(1e-8) ** -0.5)
