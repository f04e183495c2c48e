"""Draws of the ρ-posterior by a population of points, which needs no gradient and no start.

A search by differential evolution finds the best region. Metropolis chains then take their steps
from each other's differences (ter Braak, 2006). The supremum is over a set of rivals, which grows
until new ones no longer change it.
"""

import numpy as np
import scipy
from rich.progress import track

from pymc_robust.methods.rho.contest import Contest, Points
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import UNMIXED_RHAT, rhat
from pymc_robust.refusal import Refusal, quoted

SEARCHERS, MOST_GENERATIONS = 40, 400
# Far from the data every point loses to some rival on all the rows. Its mean T, with this weight,
# tells such points apart. The search ends when their log densities are within this many nats.
TIE_BREAK, SEARCHED = 0.1, 4
CHAINS, MOST_ROUNDS = 100, 40
MOVES = 5  # For each parameter, and one more. A chain then forgets where it was.
# A round offers this many new rivals, at steps of up to this many times the chains' differences.
OFFERED, LONGEST = 200, 3
# The chains are ready after this many rounds in which new rivals change their log densities by an
# sd of under this many nats, which moves an sd by a few per cent.
QUIET_ROUNDS, QUIET = 3, 0.1
LEAST_KEPT = 10  # Each chain keeps at least this many draws, so that it has an R-hat.


def search(contest: Contest, starts: Floats, rng: np.random.Generator) -> Points:
    """From draws of the prior to points about the best."""
    points = contest.points(starts)
    past = points.at(np.arange(SEARCHERS))
    for generation in range(MOST_GENERATIONS):
        table = contest.table(points, points.at(np.arange(2 * SEARCHERS)).joined(past))
        heights = points.prior - 4 * (table.max(axis=1) + TIE_BREAK * table.mean(axis=1))
        best = np.argsort(-heights)[:SEARCHERS]
        points = points.at(best)
        if generation % 5 == 0:
            past = past.at(np.arange(1, SEARCHERS)).joined(points.at(np.arange(1)))
        if generation and np.ptp(heights[best]) < SEARCHED:
            break
        steps = rng.uniform(0.5, 1.5, (SEARCHERS, 1)) * _differences(points.theta, SEARCHERS, rng)
        points = points.joined(contest.points(points.theta + steps))
    return points.at(np.arange(SEARCHERS))


def sample(
    contest: Contest, found: Points, draws: int, rng: np.random.Generator, progressbar: bool
) -> Floats:
    """Draws of θ, one a row, from the points that `search` found."""
    chains, rivals, quiet = found.at(np.arange(CHAINS) % SEARCHERS), found, 0
    names, moves = quoted(contest.objective.names), MOVES * (contest.objective.size + 1)
    for _ in track(range(MOST_ROUNDS), "Warm-up", transient=True, disable=not progressbar):
        before = contest.logp(chains, rivals)
        rivals = _strongest(contest, chains, rivals, rng)
        quiet = quiet + 1 if np.std(contest.logp(chains, rivals) - before) < QUIET else 0
        spread = chains.theta.std(axis=0)
        chains = _moved(contest, chains, rivals, moves, rng)
        # Chains that are still spreading out have not reached the posterior.
        quiet *= bool((chains.theta.std(axis=0) < 1.5 * spread).all())
        if quiet == QUIET_ROUNDS:
            break
    else:
        raise Refusal(f"The ρ-posterior of {names} does not settle. Give them firmer priors.")
    kept = []
    for _ in track(
        range(max(-(-draws // CHAINS), LEAST_KEPT)), "Sampling", disable=not progressbar
    ):
        chains = _moved(contest, chains, rivals, moves, rng)
        kept.append(chains.theta)
    ranks = scipy.stats.rankdata(np.vstack(kept), axis=0).reshape(len(kept), CHAINS, -1)
    if not (rhat(ranks.swapaxes(0, 1)) < UNMIXED_RHAT).all():
        raise Refusal(
            f"The chains of {names} have not mixed. If the ρ-posterior has several modes, as a "
            "mixture's has, add a constraint that picks one."
        )
    return np.vstack(kept)[:draws]


def _strongest(
    contest: Contest, chains: Points, rivals: Points, rng: np.random.Generator
) -> Points:
    """Of the rivals and some new points, each one that beats some chain by the most."""
    bases = np.vstack([chains.theta, rivals.theta[rng.integers(len(rivals.theta), size=CHAINS)]])
    sizes = LONGEST * 10 ** rng.uniform(-2, 0, (OFFERED, 1))
    offered = contest.points(bases + sizes * _differences(chains.theta, OFFERED, rng))
    rivals = rivals.joined(offered.at(np.isfinite(offered.prior)))
    return rivals.at(np.unique(contest.table(chains, rivals).argmax(axis=1)))


def _moved(
    contest: Contest, chains: Points, rivals: Points, moves: int, rng: np.random.Generator
) -> Points:
    """The chains after some moves. Each half in turn takes its steps from the other."""
    halves = [chains.at(np.arange(CHAINS) % 2 == side) for side in (0, 1)]
    heights = [contest.logp(half, rivals) for half in halves]
    size, scale = CHAINS // 2, 2.38 / np.sqrt(2 * chains.theta.shape[1])
    for _ in range(moves):
        for side, own in enumerate(halves):
            steps = (
                scale
                * rng.uniform(0.3, 1.3, (size, 1))
                * _differences(halves[1 - side].theta, size, rng)
            )
            trial = contest.points(own.theta + steps)
            reached = contest.logp(trial, rivals)
            accept = reached - heights[side] > -rng.standard_exponential(size)
            halves[side] = own.joined(trial).at(np.arange(size) + size * accept)
            heights[side] = np.where(accept, reached, heights[side])
    return halves[0].joined(halves[1]).at(np.arange(CHAINS).reshape(2, -1).T.ravel())


def _differences(theta: Floats, count: int, rng: np.random.Generator) -> Floats:
    first = rng.integers(len(theta), size=count)
    return theta[first] - theta[(first + rng.integers(1, len(theta), count)) % len(theta)]
