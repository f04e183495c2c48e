"""SafeBayes: the η whose posteriors best predict each unit from those before it."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.prior import prior_draws
from pymc_robust.designs import Serial
from pymc_robust.designs.kernels import Identity, WithinStrata
from pymc_robust.methods.rates.pilot import MAX_MOVED_TERMS, Choice, Pilot, check_movable
from pymc_robust.methods.rates.prequential import BATCHES, Prequential, Total
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.refit.failures import seeds
from pymc_robust.refusal import Refusal, check_count, listing

# The choices of `loss`, with their labels in a plot.
LOSSES = {
    "expected": "cumulative expected loss",
    "at_mean": "cumulative loss at the posterior mean",
}
GRID = tuple(0.5**power for power in range(9))  # Grünwald's grid of halvings.
# In nats. A prior under which a unit's loss varies by more would swamp the differences between η.
VAGUE_SD = 100
VAGUE_UNITS = 100  # That sd is averaged over the first so many units, to bound its cost.
MIN_PARTICLES = 200  # With fewer, each of the batches behind the errors has under 8 draws.


@dataclass(frozen=True, repr=False)
class SafeBayes:
    """Grünwald's rule: minimise the loss of predicting each unit from the units before it.

    It aims at prediction, not at coverage, and an η below 1 is no evidence of a wrong model. The
    posteriors come from one pass of sequential Monte Carlo for each η, with no compile.

    Parameters
    ----------
    etas : sequence of float
        The grid. By default 1, 1/2, ..., 1/256.
    loss : {"expected", "at_mean"}
        Each unit's loss averaged over the posterior (R-SafeBayes), or taken at the posterior mean
        of the unconstrained parameters (I-SafeBayes).
    skip : int, optional
        How many units to learn from before the scoring starts. By default none, if the prior can
        be drawn from and is not vague. Otherwise a fifth of the units, or five for each parameter
        if that is more, and at most half.
    shuffle : bool
        Take the units in random order. Use it if the rows are sorted. By default they come in the
        data's order, and under `Serial` in the order of time.
    particles : int
        How many draws to move.

    References
    ----------
    Grünwald (2012). The safe Bayesian: learning the learning rate via the mixability gap.
    Algorithmic Learning Theory.

    Grünwald and van Ommen (2017). Inconsistency of Bayesian inference for misspecified linear
    models, and a proposal for repairing it. Bayesian Analysis 12.

    Examples
    --------
    >>> rule = pmr.rates.SafeBayes([1, 0.25, 0.1], particles=200)
    >>> rate = pmr.learning_rate(idata, rule=rule, model=model, random_seed=1, progressbar=False)
    >>> rate.path.columns.tolist()
    ['eta', 'criterion', 'criterion_mcse']
    """

    etas: Sequence[float] = GRID
    _: KW_ONLY
    loss: Literal["expected", "at_mean"] = "expected"
    skip: int | None = None
    shuffle: bool = False
    particles: int = 250

    def __post_init__(self) -> None:
        etas = np.asarray(self.etas)
        if etas.dtype.kind not in "iuf" or etas.ndim != 1:
            raise TypeError(f"`etas` must be a sequence of numbers, but got {self.etas!r}.")
        if len(np.unique(etas)) < 2 or not (np.isfinite(etas) & (etas > 0)).all():
            raise Refusal(f"`etas` needs two or more values above 0, but has [{listing(etas)}].")
        object.__setattr__(self, "etas", tuple(np.unique(etas)[::-1].astype(float).tolist()))
        if self.loss not in LOSSES:
            raise Refusal(f'`loss` must be "expected" or "at_mean", but got {self.loss!r}.')
        check_count(self.particles, "particles", MIN_PARTICLES)
        if self.skip is not None:
            check_count(self.skip, "skip", 0)

    def __repr__(self) -> str:
        return f"SafeBayes(loss={self.loss!r})"

    def __call__(self, pilot: Pilot) -> Choice:
        """Choose η."""
        check_movable(pilot.fit.objective, "SafeBayes")
        job = self._job(pilot)
        tasks = list(zip(self.etas, seeds(pilot.rng, len(self.etas)), strict=True))
        totals: list[Total] = pilot.map(job, tasks, "SafeBayes")
        losses, errors, faults = map(np.array, zip(*totals, strict=True))
        if np.isnan(losses).all():
            raise Refusal(
                f"SafeBayes failed at every η: {faults[0]}. The posterior of the first {job.skip} "
                "units may be improper: raise `skip`, or give the model firmer priors. A support "
                "that moves with the parameters makes the loss infinite."
            )
        columns = {"eta": np.array(self.etas), "criterion": losses, "criterion_mcse": errors}
        path = xr.Dataset({name: ("step", values) for name, values in columns.items()})
        path["criterion"].attrs = {"long_name": LOSSES[self.loss], "skipped": job.skip}
        best = int(np.nanargmin(losses))
        notes = list(self._notes(job, totals, best))
        return Choice(self.etas[best], path, _fault(losses, best), notes, final=True)

    def _notes(self, job: Prequential, totals: list[Total], best: int) -> Iterator[str]:
        losses, errors, faults = map(np.array, zip(*totals, strict=True))
        if job.skip:
            yield f"The first {job.skip} of {len(job.order)} units are not scored."
        if not best:
            yield f"η = {self.etas[0]:.3g} is the largest on the grid."
        if (failed := faults != "").any():
            which = listing(f"{eta:.3g}" for eta in np.array(self.etas)[failed])
            yield f"There is no criterion at η = {which}: {faults[failed][0]}."
        close = np.flatnonzero(losses - losses[best] < 2 * np.hypot(errors, errors[best]))
        if np.abs(close - best).max(initial=0) > 1:
            yield (
                f"η from {self.etas[close[-1]]:.3g} to {self.etas[close[0]]:.3g} are within Monte "
                "Carlo error of the best. More `particles` would tell them apart."
            )

    def _job(self, pilot: Pilot) -> Prequential:
        objective, count = pilot.fit.objective, -(-self.particles // BATCHES) * BATCHES
        order = self._order(pilot)
        if (self.skip or 0) >= len(order):
            raise Refusal(f"`skip` is {self.skip}, but there are only {len(order)} units.")
        skip = self.skip
        if skip is None:
            skip = min(max(len(order) // 5, 5 * objective.size), len(order) // 2)
        at_mean, theta = self.loss == "at_mean", pilot.some_draws(count)
        job = Prequential(objective, pilot.units.groupings[0], order, skip, at_mean, theta, False)
        if self.skip:
            return job
        prior = prior_draws(objective, count, pilot.rng)
        if prior is not None and (self.skip == 0 or not _is_vague(job, prior)):
            return replace(job, skip=0, theta=prior, from_prior=True)
        if self.skip == 0:
            raise Refusal(
                "`skip=0` scores the first unit under the prior, but this prior cannot be drawn "
                "from: it is flat, or has a Potential or a constraint. Leave `skip` out."
            )
        return job

    def _order(self, pilot: Pilot) -> Ints:
        grouping, *others = pilot.units.groupings
        if others or not (
            isinstance(grouping.weights, Identity | WithinStrata)
            or isinstance(pilot.design, Serial)
        ):
            raise Refusal(
                f"SafeBayes predicts each unit from those before it, but assuming "
                f"{pilot.units.description} the data fall into no such sequence. Use the default "
                "rule, or `pmr.Clustered` with one set of clusters that are independent."
            )
        if (grouping.copies % 1).any() or grouping.copies.sum() > MAX_MOVED_TERMS:
            raise Refusal(
                "SafeBayes takes repeated rows one at a time, so frequency weights must be whole "
                f"numbers that add up to at most {MAX_MOVED_TERMS:,}. Use the default rule."
            )
        if isinstance(pilot.design, Serial):
            if self.shuffle:
                raise Refusal("Under `Serial` the order is that of time. Leave `shuffle` out.")
            return np.arange(len(grouping))
        # Units come as they first appear, so that their names do not matter.
        order = np.argsort(np.unique(grouping.index[grouping.index >= 0], return_index=True)[1])
        order = np.repeat(order, grouping.copies[order].astype(np.intp))
        return pilot.rng.permutation(order) if self.shuffle else order


def _is_vague(job: Prequential, prior: Floats) -> bool:
    with np.errstate(all="ignore"):
        losses = job.losses(job.objective.terms_at(prior), job.order[:VAGUE_UNITS])
        return not losses.var(axis=0).mean() < VAGUE_SD**2


def _fault(losses: Floats, best: int) -> str | None:
    if best == len(losses) - 1:
        return "SafeBayes stopped at the lower end of its grid. Give it smaller `etas`."
    if np.isnan(losses[: best + 2]).any():
        return (
            "SafeBayes has no criterion at an η that could be the best. Raise `skip`, or give the "
            "model firmer priors. For a loss, give it `etas` near the default rule's choice."
        )
    return None
