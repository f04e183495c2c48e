"""One posterior by nutpie's NUTS: started warm, checked on its own, and retried if it fails."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_robust.backends.pymc.evaluating.compiled import Density, compiled_density
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.fit import positive_eta
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Seed, generator
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.numerics.draws import MAX_RHAT, rhat
from pymc_robust.refit.starts import typical_point
from pymc_robust.refit.warm import MAX_DEPTH, Warm

MAX_DIVERGENT = 0.01  # A rare divergence is tolerated: among many refits some will have one.
RUNAWAY = 100  # An sd that grows by this factor on a retry suggests an improper posterior.
MIN_CHAIN_DRAWS = 250  # Enough for R-hat to tell a failed fit from chance.
# With no warm start, a first run finds the posterior. It has these tuning steps and this target
# acceptance rate, and this many points give it a rough centre and scale.
COLD_SETTINGS, COLD_STARTS = (500, 0.8), 20
# Each attempt's tuning steps, its target acceptance rate, and by how much it is thinned.
# The first is cheap because a warm start needs little tuning. The others are for hard posteriors.
ATTEMPTS = ((150, 0.8, 1), (400, 0.95, 2), (800, 0.99, 4))


@dataclass(frozen=True)
class Refit:
    """Draws from one posterior. Use them only if `fault` is None.

    Attributes
    ----------
    chains
        θ, with axes (chain, draw, entry).
    logp, diverging
        For each chain and draw.
    attempts, level
        How many runs it took, and which of `ATTEMPTS` the last one was.
    depth
        Its deepest tree.
    error
        What nutpie reported, if it stopped with no draws.
    """

    chains: Floats
    logp: Floats
    diverging: Bools
    attempts: int = 1
    level: int = 0
    depth: int = MAX_DEPTH
    error: str = ""

    @property
    def theta(self) -> Floats:
        """One row a draw, one chain after another."""
        return self.chains.reshape(-1, self.chains.shape[-1])

    @property
    def warm(self) -> Warm:
        """A start for refits of similar posteriors."""
        return Warm(self.theta, level=min(self.level, 1), depth=min(self.depth + 2, MAX_DEPTH))

    def as_fit(self, objective: PyMCObjective) -> Fit[PyMCObjective]:
        """The draws as the estimators read them, which is by θ alone."""
        return Fit.of_chains(objective, self.chains)

    @cached_property
    def rhat(self) -> float:
        """The largest split R-hat of any entry's ranks. NaN if the draws never move."""
        ranks = self.theta.argsort(axis=0, kind="stable").argsort(axis=0).astype(float)
        moved = np.ptp(self.chains, axis=1).all()
        return float(rhat(ranks.reshape(self.chains.shape)).max()) if moved else np.nan

    @property
    def fault(self) -> str | None:
        """What is wrong with the draws, if anything."""
        if self.error:
            return f"the sampler stopped ({self.error})"
        if not np.isfinite(self.logp).all():
            return "the sampler found no point of finite density"
        if self.diverging.mean() > MAX_DIVERGENT:
            return f"over {MAX_DIVERGENT:.0%} of the draws diverged"
        return None if self.rhat <= MAX_RHAT else f"R-hat is above {MAX_RHAT}"


def refit(
    objective: PyMCObjective,
    random_seed: Seed,
    *,
    weights: Floats | None = None,
    eta: float | None = None,
    warm: Warm | None = None,
    draws: int = MIN_CHAIN_DRAWS,
    chains: int = 2,
) -> Refit:
    """Sample a model's posterior on its present data. Only a model's first refit compiles.

    Parameters
    ----------
    weights
        Multiplies each data term, on top of the model's own weights.
    eta
        Replaces the model's learning rate.
    warm
        An earlier refit's `warm`. Without it, a first run finds the posterior.
    draws
        For each chain.
    """
    rng = generator(random_seed)
    if eta is not None:
        ratio = np.full(len(objective.rows), eta / positive_eta(objective))
        weights = ratio if weights is None else ratio * weights
    density = compiled_density(objective, weights)
    if warm is None:
        starts = np.array([typical_point(objective, rng) for _ in range(COLD_STARTS)])
        cold = Warm(starts, np.zeros(objective.size, bool))
        cold_draws = min(max(3 * objective.size, MIN_CHAIN_DRAWS), MANY_DRAWS)
        warm = _run(density, cold, rng, chains, cold_draws, *COLD_SETTINGS).warm
    return sample(density, warm, rng, draws, chains)


def sample(
    density: Density,
    warm: Warm,
    rng: np.random.Generator,
    draws: int = MIN_CHAIN_DRAWS,
    chains: int = 2,
) -> Refit:
    """Sample any density. Retry after a fault, or after any divergence at the first level."""
    for attempt, level in enumerate(range(warm.level, len(ATTEMPTS)), 1):
        result = _run(density, warm, rng, chains, draws, *ATTEMPTS[level])
        result = replace(result, attempts=attempt, level=level)
        if not result.fault and (level or not result.diverging.any()):
            break
        if attempt > 1 and (result.theta.std(axis=0) > RUNAWAY * warm.theta.std(axis=0)).any():
            break
        theta = result.theta if np.isfinite(result.rhat) else warm.theta
        warm = replace(warm, theta=theta, depth=min(warm.depth + 1 + level, MAX_DEPTH))
    return result


def _run(
    density: Density,
    warm: Warm,
    rng: np.random.Generator,
    chains: int,
    draws: int,
    tune: int,
    target_accept: float,
    thin: int = 1,
) -> Refit:
    import nutpie
    import pyarrow
    from nutpie.compiled_pyfunc import from_pyfunc

    size = warm.theta.shape[1]
    logp, to_theta = warm.whitening.whitened(density)
    # Compile here, where Ctrl-C is heard, and not on the sampler's thread.
    logp(np.zeros(size))

    def start(seed: int) -> Floats:
        own = np.random.default_rng(seed)
        return np.asarray(own.normal(size=size) * own.uniform(0.1, 1.5))

    model = from_pyfunc(
        size,
        lambda: logp,
        lambda *_: lambda z: {"z": z},
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=start,
    )
    running = nutpie.sample(
        model,
        draws=draws * thin,
        tune=tune,
        chains=chains,
        cores=1,
        seed=int(rng.integers(2**63)),
        target_accept=target_accept,
        maxdepth=warm.depth,
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
    )
    try:
        values, stats = running.wait().get_arrow_trace()
    except RuntimeError as error:
        nothing, theta = (
            np.full((chains, draws), np.nan),
            np.resize(warm.theta, (chains, draws, size)),
        )
        cause = " ".join(str(error).split("Stack backtrace")[0].split())
        return Refit(theta, nothing, nothing > 0, error=cause)
    finally:
        del running

    def column(batches: list, name: str) -> np.ndarray:
        return np.array([np.asarray(batch.column(name))[tune:] for batch in batches])

    z = np.array([pyarrow.array(batch.column("z")).flatten() for batch in values])
    return Refit(
        to_theta(z.reshape(chains, -1, size)[:, tune::thin]),
        column(stats, "logp")[:, ::thin],
        column(stats, "diverging").reshape(chains, draws, thin)[..., 0],
        depth=int(column(stats, "depth").max()),
    )
