"""BayesBag: the posteriors of many resamples of the design's units, pooled."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.tree import as_columns, as_tree, column_labels, stored_names
from pymc_robust.designs import Design
from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.engine import choose_route
from pymc_robust.methods.bagging.bags import Bag, Bags
from pymc_robust.methods.bagging.informed import Informed
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.progress import working
from pymc_robust.refit.failures import count_failures, seeds
from pymc_robust.refit.nuts import refit
from pymc_robust.refit.resampling import Resampling, read_locals
from pymc_robust.refit.short_chains import from_cold
from pymc_robust.refit.starts import structure_of
from pymc_robust.refit.workers import WorkerOptions, Workers, check_workers
from pymc_robust.refusal import Refusal, check_count, quoted

# A resample this many times the size of the data is hardly a resample, and takes as much longer.
MAX_SIZE = 10
ADVICE = "Reparametrise it (a non-centred form often helps), or use `pm.sample` and `pmr.adjust`."


def sample_bagged(
    draws: int = 1000,
    *,
    bags: int = 50,
    resample_size: float = 1,
    design: Design | None = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Sample by BayesBag: pool the posteriors of resamples of the data.

    The pooled covariance is the posterior's plus the sandwich, over `resample_size`. So the
    intervals are conservative: under a right model the variance doubles. No resample loses a
    parameter's data. The bags are centred on the full data's posterior, and where the units or the
    bags are few they are moved apart, as a Student-t interval is widened. The result is refused
    unless it agrees with `adjust`, but for that doubling.

    Parameters
    ----------
    draws : int
        How many draws to keep in all. Each bag makes at least 500, to check its own convergence.
    bags : int
        How many resamples to fit.
    resample_size : float
        The size of a resample, as a multiple of the data's.
    design : Design, optional
        Which observations are independent, such as `Clustered(df.firm)`. By default, rows are.
        A group that is drawn twice counts as two groups, each with its own effects.
    var_names, likelihood, model, random_seed, progressbar, cores, executor : optional
        As for `sample_bootstrap`. Ctrl-C returns the bags that have finished.

    Returns
    -------
    DataTree
        As `pm.sample` gives, with one chain that holds one bag after another. The `bagging` group
        has each parameter's mismatch index and Monte Carlo errors, and each bag's diagnostics.
        The `status` group is as `adjust` gives.
        Bags that fail even when retried are left out with a warning. Past 10%, a Refusal is
        raised.

    References
    ----------
    Huggins and Miller (2024). Reproducible parameter inference using bagged posteriors. Electronic
    Journal of Statistics 18.

    Huggins and Miller (2020). Robust inference and model criticism using bagged posteriors.
    arXiv:1912.07104.

    Examples
    --------
    >>> bagged = pmr.sample_bagged(model=model, random_seed=1)  # doctest: +SKIP
    >>> bagged.attrs["mismatch_index"]  # doctest: +SKIP
    """
    bags = check_count(bags, "bags", 2)
    if check_count(draws, "draws") < bags:
        raise Refusal(f"`draws` is the total, so {bags} bags need at least {bags}, not {draws}.")
    if not isinstance(resample_size, Real) or not 0 < float(resample_size) <= MAX_SIZE:
        raise Refusal(
            f"`resample_size` is a multiple of the data's size, above 0 and at most {MAX_SIZE}, "
            f"but got {resample_size!r}."
        )
    check_workers(cores, executor)
    objective, rng = PyMCObjective(model, likelihood), generator(random_seed)
    names, options = stored_names(objective, var_names), WorkerOptions(cores, executor, progressbar)
    with working("Fitting the full data", progressbar):
        job = _job(objective, design, float(resample_size), rng)
        pilot = Fit.of_chains(objective, job.pilot.theta[None], names)
        reference = choose_route(pilot, design, None, random_seed=rng).draw(rng, options)
        reference = reference.without_own_noise()
    shares = [len(part) for part in np.array_split(np.arange(draws), bags)]
    with Workers(job, *options) as workers:
        finished = workers.map(list(zip(seeds(rng, bags), shares, strict=True)), "Bags")
    faults, attempts = zip(*((bag.fault, bag.attempts) for bag in finished.values()), strict=True)
    counts = count_failures(faults, attempts, bags, "bags", ADVICE)
    good = {number: bag for number, bag in finished.items() if not bag.fault}
    bagging = _parameters(job, list(good.values())).merge(_diagnostics(finished))
    theta = job.pool(list(good.values()), reference, rng)
    if fault := reference.fault(theta, (len(good), job.size)):
        raise Refusal(
            f"Bagging fails its check on this model: beside the adjusted posterior, {fault}. "
            "Resampling adds noise that a shrinkage prior or a group scale takes for signal, and "
            "shows too little where few units inform a quantity. Use `pmr.adjust`."
        )
    attrs = stamp(
        "sample_bagged",
        job.resampling.units.description,
        bags=len(good),
        resample_size=job.size,
        mismatch_index=float(np.fmax.reduce(bagging["mismatch"].values)),
        **counts,
    )
    stats = {"bag": np.repeat(list(good), [shares[number] for number in good])[None]}
    tree = reference.marked(as_tree(objective, theta[None], attrs, stats, rng, var_names))
    tree["bagging"] = bagging.assign_attrs(tree.attrs)
    return tree


def _job(
    objective: PyMCObjective, design: Design | None, size: float, rng: np.random.Generator
) -> Bags:
    """Refuse what cannot be bagged, and then fit the full data, from which every bag starts."""
    structure = structure_of(objective)
    resampling = Resampling.of(structure, design)
    if (drawn := size * resampling.grouping.copies.sum()) < MIN_UNITS:
        raise Refusal(
            f"A `resample_size` of {size:g} draws {drawn:.2g} units, and five are the least. It is "
            "a multiple of the data's size."
        )
    own = read_locals(structure, resampling)
    if names := [p.name for p in objective.parameters_in(own.entries)]:
        if len(names) == len(objective.parameters):
            raise Refusal(
                f"Each entry of {quoted(names)} belongs to a single unit of the design, and the "
                "units share no parameter, so resampling them shows nothing. Resample rows "
                "instead, with `design=pmr.Independent()`."
            )
        if (whole := resampling.resampler.whole()) is None:
            raise Refusal(
                f"{quoted(names)} has effects for single units, so units must be drawn a whole "
                "number of times. Frequency weights, strata of under five PSUs and large sampling "
                "fractions do not allow that. Use `pmr.adjust`."
            )
        resampling = replace(resampling, resampler=whole)
    easy = None if names else from_cold(objective, rng, 2 * MANY_DRAWS)
    pilot = easy or refit(objective, rng, draws=MANY_DRAWS)
    if pilot.fault:
        raise Refusal(f"The model does not sample on the full data: {pilot.fault}. {ADVICE}")
    informed = Informed.of(objective, resampling, own, pilot.theta)
    return Bags(objective, resampling, own, size, pilot.warm, informed, easy is not None)


def _parameters(job: Bags, bags: list[Bag]) -> xr.Dataset:
    """The pooled moments, and the error in each that comes of having only so many bags."""

    def error(values: Floats) -> Floats:
        return values.std(axis=0) / np.sqrt(len(bags) - 1 or np.nan)

    means = np.array([bag.mean for bag in bags])
    squares = np.array([bag.variance for bag in bags]) + (means - means.mean(axis=0)) ** 2
    plain = as_columns(job.objective, job.pilot.theta, job.shared).var(axis=0)
    pooled = squares.mean(axis=0)
    # A constant entry, as on a correlation matrix's diagonal, has no index.
    with np.errstate(all="ignore"):
        ratio = np.where(job.size * pooled > plain, 2 * plain / (job.size * pooled), np.nan)
        ratio[plain <= 1e-24 * means[0] ** 2] = np.nan
        columns = {
            "mean": means.mean(axis=0),
            "sd": np.sqrt(pooled),
            "plain_sd": np.sqrt(plain),
            "mismatch": 1 - ratio,
            "mcse_mean": error(means),
            "mcse_sd": error(squares) / (2 * np.sqrt(pooled)),
            "mcse_mismatch": ratio * error(squares) / pooled,
        }
    variables = {name: ("parameter", values) for name, values in columns.items()}
    return xr.Dataset(variables, {"parameter": column_labels(job.objective, job.shared)})


def _diagnostics(bags: Mapping[int, Bag]) -> xr.Dataset:
    columns = {
        "r_hat": [bag.rhat for bag in bags.values()],
        "divergences": [bag.divergences for bag in bags.values()],
        "attempts": [bag.attempts for bag in bags.values()],
        "failed": [bool(bag.fault) for bag in bags.values()],
    }
    variables = {name: ("bag", values) for name, values in columns.items()}
    return xr.Dataset(variables, {"bag": list(bags)})
