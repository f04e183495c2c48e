"""How often a model's plain and adjusted intervals cover, on simulated or resampled data."""

from collections.abc import Mapping
from concurrent.futures import Executor
from inspect import signature
from typing import Any

import numpy as np
import scipy
import xarray as xr

from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.backends.pymc.tree import as_columns, column_labels
from pymc_robust.designs import Design
from pymc_robust.designs.resampling import Exchangeable
from pymc_robust.engine import Problem, choose_route
from pymc_robust.methods.coverage.replicates import POSTERIORS, DataSource, Replicates
from pymc_robust.methods.coverage.validation import check_varies, flat_truth
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.model.provenance import stamp
from pymc_robust.model.units import check_design
from pymc_robust.numerics.arrays import Floats, Seed
from pymc_robust.refit.failures import count_failures, seeds
from pymc_robust.refit.resampling import Resampling
from pymc_robust.refit.warm import Warm
from pymc_robust.refit.workers import Workers, check_workers
from pymc_robust.refusal import Refusal, check_count, check_kind, check_level

MIN_REPLICATES = 10  # A judgement: with fewer, the estimated coverage says almost nothing.


def check_coverage(
    idata: xr.DataTree,
    *,
    simulator: DataSource | None = None,
    truth: Mapping[str, Any] | None = None,
    replicates: int = 200,
    prob: float | None = None,
    design: Design | None = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.Dataset:
    """Fit the model to many new data sets, and count how often its intervals cover.

    Each data set gets the plain posterior's intervals, and those that `adjust` gives.

    Parameters
    ----------
    idata : DataTree
        A fit, as `pm.sample` gives it. Every refit starts from it.
    simulator : callable, optional
        Takes a NumPy Generator, and returns `{name: values}` for the observed variables and any
        `pm.Data` that change. By default, the design's units are resampled instead.
    truth : dict, optional
        With a simulator, the value that each variable's intervals should cover. By default, the
        median estimate over the replicates, which tests the intervals' width but not their bias.
        With resampling, it is the estimate from the full data.
    replicates : int
        How many data sets to fit.
    prob : float, optional
        The intervals' probability. By default ArviZ's `stats.ci_prob`, of its `stats.ci_kind`.
    design, likelihood, model : optional
        As for `adjust`.
    var_names : str or list of str, optional
        The variables to check. By default those in `truth`, or else all but group effects.
    random_seed, progressbar, cores, executor : optional
        As for `sample_bootstrap`.

    Returns
    -------
    Dataset
        Over (`posterior`, `parameter`): `coverage`, its standard error `mcse`, its 95% Wilson
        bounds `lower` and `upper`, and the intervals' median `width`. Also `truth`, and every
        `interval`.

    Examples
    --------
    >>> check = pmr.check_coverage(idata, model=model, random_seed=1)  # doctest: +SKIP
    >>> check["coverage"].to_pandas()  # doctest: +SKIP
    """
    check_count(replicates, "replicates", MIN_REPLICATES)
    check_workers(cores, executor)
    prob = check_level(prob, "prob")
    _check_arguments(simulator, truth)
    check_design(design)
    fit = read_pymc_fit(idata, model, likelihood)
    asked = None if var_names is None else as_names(var_names, "var_names")
    problem, objective = Problem.of(fit, design, asked), fit.objective
    names = asked or list(truth or ()) or _reported_names(problem)
    target = None if truth is None else flat_truth(objective, truth, names)
    source = simulator or _resampled_units(problem)
    # What `adjust` refuses on the user's own data, it would refuse in every replicate.
    choose_route(fit, design, asked)
    own, kind = objective.detached if simulator else objective, check_kind()
    if simulator:
        check_varies(own, simulator, fit.theta[0])
    job = Replicates(own, source, design, Warm(fit.theta), names, asked, float(prob), kind)
    with Workers(job, cores, executor, progressbar) as workers:
        finished = workers.map(seeds(random_seed, replicates), "Replicates")
    *_, attempts, faults = zip(*finished.values(), strict=True)
    advice = "Check that the new data suit the model, and that it samples well on them."
    counts = count_failures(faults, attempts, replicates, "replicates", advice)
    good = {number: result for number, result in finished.items() if not result.fault}
    origin = "given" if truth else "median over replicates" if simulator else "full-data estimate"
    if target is None:
        medians = [r.medians for r in good.values()]
        target = np.median(medians if simulator else as_columns(own, fit.theta, names), axis=0)
    result = _coverage_table(np.array([r.intervals for r in good.values()]), target)
    details = {"data": "simulated" if simulator else "resampled", "truth": origin, **counts}
    return result.assign_coords(
        replicate=list(good), parameter=column_labels(objective, names)
    ).assign_attrs(
        stamp("check_coverage", problem.units.description, prob=job.prob, kind=kind, **details)
    )


def _check_arguments(simulator: Any, truth: Any) -> None:
    try:
        if simulator is not None:
            signature(simulator).bind(None)
    except TypeError:
        raise TypeError(
            "`simulator` must be a function from a NumPy Generator to a dict of data. It fixes the "
            "true parameters, so wrap a design's: `lambda rng: {name: simulate(truth, rng)}`."
        ) from None
    if truth is not None and (not isinstance(truth, Mapping) or not truth):
        raise TypeError("`truth` must be a dict from variables' names to their true values.")
    if truth is not None and simulator is None:
        raise Refusal(
            "`truth` needs a `simulator`. Resamples come from your own data, so their truth is the "
            "estimate from the full data."
        )


def _reported_names(problem: Problem) -> list[str]:
    reported = np.isin(np.arange(problem.objective.size), problem.reported)
    return [p.name for p in problem.objective.parameters if reported[p.where].all()]


def _resampled_units(problem: Problem) -> Resampling:
    grouping, *others = problem.units.groupings
    if others or grouping.kernel or problem.own_effects.any():
        raise Refusal(
            f"A resample does not stand in for new data when assuming {problem.units.description}"
            f"{' with their own effects' if problem.own_effects.any() else ''}. "
            "Pass a `simulator`."
        )
    return Resampling(problem.units, Exchangeable(grouping.copies, problem.units.dof))


def _coverage_table(intervals: Floats, truth: Floats) -> xr.Dataset:
    lower, upper = np.moveaxis(intervals, -1, 0)
    count, share = len(intervals), ((lower <= truth) & (truth <= upper)).mean(axis=0)
    z = scipy.special.ndtri(0.975)
    center = (share * count + z**2 / 2) / (count + z**2)
    half_width = z * np.sqrt(count * share * (1 - share) + z**2 / 4) / (count + z**2)
    table = {
        "coverage": share,
        "mcse": np.sqrt(share * (1 - share) / count),
        "lower": np.clip(center - half_width, 0, share),
        "upper": np.clip(center + half_width, share, 1),
        "width": np.median(upper - lower, axis=0),
    }
    variables: dict[str, Any] = {name: (("posterior", "parameter"), v) for name, v in table.items()}
    variables["truth"] = ("parameter", truth)
    variables["interval"] = (("replicate", "posterior", "parameter", "bound"), intervals)
    return xr.Dataset(variables, {"posterior": list(POSTERIORS), "bound": ["lower", "upper"]})
