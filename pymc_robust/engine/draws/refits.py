"""Refits: short chains on the posterior under random weights, which add the missing variance.

Every draw comes from a real posterior, so none leaves a curved ridge or breaks a constraint.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_robust.engine.draws.weights import (
    Loadings,
    balanced_normals,
    gamma_weights,
    recentring_weights,
    weights_root,
)
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.target.base import Target
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.hamiltonian import WARM_UP, Hamiltonian
from pymc_robust.refit.failures import seeds
from pymc_robust.refit.weighted_chains import WeightedChains
from pymc_robust.refit.workers import WorkerOptions, Workers

# There are 400 sets of weights, which leave 5% of error in the part of an sd that they add.
BATCHES, CHAINS = 8, 50
# A pilot run shows how the weights act. It has this many draws a chain. Its error in a median is
# about half of `PILOT_NOISE`.
PILOT_DRAWS, PILOT_NOISE = 5, 0.1
# Where it falls short, the added sd is raised by at most this factor, since a bound may be why.
MOST_RAISED = 1.3
# The chains go on from the pilot's ends, under nearly the same weights, so a short warm-up serves.
SECOND_WARM_UP = 3


class Batch(NamedTuple):
    """Some chains: their weights, their starts and their length.

    `root` takes `normals` to the weights' departures from 1, and `means` has the weights' means.
    """

    seed: int
    root: Floats
    normals: Floats
    means: Floats | float
    theta: Floats
    step: float
    length: int
    warm_up: int


def refitted_draws(
    target: Target,
    influence: Covariances,
    slopes: Floats,
    names: np.ndarray,
    wanted: Floats,
    measure: Callable[[Floats], tuple[Floats, Floats]],
    rng: np.random.Generator,
    options: WorkerOptions,
) -> Floats:
    """As many draws as the fit has, in which some quantities' variances grow by `wanted`.

    `slopes` has those quantities' regressions on the influence's components, and `names` their
    variables. `measure` gives, for some draws, their medians' shifts and their widths' ratios.
    """
    fit, count, loadings = target.fit, BATCHES * CHAINS, Loadings.of(influence.scores)
    normals = np.split(balanced_normals(count, len(loadings.sizes), rng), BATCHES)
    first = np.split(fit.theta[np.resize(influence.draws, count)], BATCHES)
    chains = WeightedChains.of(fit.objective, fit.theta[influence.draws])
    with Workers(partial(_run, chains), *options) as workers:

        def run(
            starts: Iterable[tuple[Floats, float]],
            means: Floats | float,
            lengths: tuple[int, int],
            title: str,
        ) -> list[tuple[Floats, float]]:
            root = weights_root(influence, target.units, loadings, slopes, wanted - 1, names)
            parts = zip(seeds(rng, BATCHES), normals, starts, strict=True)
            batches = [
                Batch(seed, root, own, means, *start, *lengths) for seed, own, start in parts
            ]
            return workers.map_all(batches, title, [CHAINS] * BATCHES)

        cautious = Hamiltonian.step / 2
        pilot = run(
            ((theta, cautious) for theta in first), 1.0, (PILOT_DRAWS, WARM_UP), "Pilot refits"
        )
        shifts, widths = measure(_pooled(pilot))
        shifts = _beyond_noise(shifts) * widths.clip(max=np.sqrt(wanted))
        means = recentring_weights(loadings, slopes, shifts)
        lack = np.log(np.sqrt(wanted) / widths).clip(0, np.log(MOST_RAISED))
        wanted = 1 + (wanted - 1) * np.exp(2 * lack)
        lengths = -(-len(fit.theta) // count), SECOND_WARM_UP
        final = run(((theta[-1], step) for theta, step in pilot), means, lengths, "Refits")
    return _pooled(final)[: len(fit.theta)]


def _run(chains: WeightedChains, batch: Batch) -> tuple[Floats, float]:
    weights = batch.means * gamma_weights(batch.root, batch.normals)
    rng = np.random.default_rng(batch.seed)
    return chains.run(weights, batch.theta, batch.length, rng, batch.step, batch.warm_up)


def _beyond_noise(errors: Floats) -> Floats:
    """The pilot's errors, shrunk so that those within its Monte Carlo error are 0."""
    return errors * (1 - PILOT_NOISE**2 / (errors**2).clip(PILOT_NOISE**2))


def _pooled(batches: list[tuple[Floats, float]]) -> Floats:
    """One row a draw. Neighbours come from different refits, so any long run is a fair sample."""
    theta = np.concatenate([own for own, _ in batches], axis=1)
    return theta.reshape(-1, theta.shape[-1])
