"""The posterior bootstrap: each draw is the maximum under random weights on the design's units."""

from concurrent.futures import Executor
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.tree import as_tree, stored_names
from pymc_robust.designs import Design, Independent
from pymc_robust.designs.resampling import Exchangeable
from pymc_robust.designs.small_sample import check_dof
from pymc_robust.engine import Adjusted, NoStretch, choose_route
from pymc_robust.methods.bootstrap.correct import Correction
from pymc_robust.methods.bootstrap.maxima import Maxima
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.numerics.budgets import MANY_DRAWS, MAX_PARAMETERS
from pymc_robust.numerics.draws import scattered
from pymc_robust.progress import working
from pymc_robust.refit.failures import count_failures, seeds
from pymc_robust.refit.nuts import refit
from pymc_robust.refit.optimum import find_optimum, refuse_hierarchy
from pymc_robust.refit.resampling import Resampling, read_locals
from pymc_robust.refit.starts import structure_of
from pymc_robust.refit.workers import WorkerOptions, Workers, check_workers, one_thread
from pymc_robust.refusal import Refusal, check_count, quoted, warn

# Enough for one product of matrices to serve many draws, and few enough to show progress.
DRAWS_PER_TASK = 50


def sample_bootstrap(
    draws: int = 1000,
    *,
    prior: bool = True,
    concentration: float = 0,
    design: Design | None = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Sample by the posterior bootstrap, which needs no earlier fit.

    Each draw maximises the log-likelihood under Dirichlet weights on the design's units. The
    draws are independent, and have the sandwich covariance whether or not the model is right.
    They are centred where the posterior is, since a maximum overfits. Where few units inform a
    parameter, they are widened as a Student-t interval is. Where maxima cannot describe the
    posterior, as near a bound, the model is sampled by NUTS and adjusted instead, with a warning.

    Parameters
    ----------
    draws : int
        How many draws to make in all.
    prior : bool
        Whether to add the log prior, with noise that keeps its share of the uncertainty. False
        gives the loss-likelihood bootstrap, which for independent rows is left as published.
    concentration : float
        How many units' worth of pseudo-observations from the fitted model to add, as a Dirichlet
        process does. 0 trusts only the data, and a large value leads back to the plain posterior.
        An interval that it narrows by more than the check allows is marked uncorrected.
    design : Design, optional
        Which observations are independent, such as `Clustered(df.firm)`. By default, rows are.
    var_names : str or list of str, optional
        The variables to store. By default, the parameters and Deterministics.
    likelihood : str or list of str, optional
        The observed variables and Potentials that count as data. By default, the observed ones.
    model : pymc.Model or bambi.Model, optional
        By default, that of the `with` block. For a multilevel model, use `sample_bagged`.
    random_seed : int or Generator, optional
        The same seed gives the same draws, whatever the workers.
    progressbar : bool
        Whether to show progress. Ctrl-C returns the draws that have finished.
    cores : int, optional
        How many processes to use. By default up to four, if the work takes long enough.
    executor : concurrent.futures.Executor, optional
        Runs the work instead, such as Dask's `client.get_executor()`.

    Returns
    -------
    DataTree
        As `pm.sample` gives, with one chain, and a `status` group as `adjust` gives.
        `attrs["correction"]` is "bootstrap", unless the other route was taken. The attrs count the
        draws that were retried, and those that failed and are left out. Past 10%, it refuses.

    References
    ----------
    Lyddon, Holmes and Walker (2019). General Bayesian updating and the loss-likelihood bootstrap.
    Biometrika 106.

    Newton, Polson and Xu (2018). Weighted Bayesian bootstrap for scalable Bayes. arXiv:1803.04559.

    Fong, Lyddon and Holmes (2019). Scalable nonparametric sampling from multimodal posteriors with
    the posterior bootstrap. International Conference on Machine Learning.

    Examples
    --------
    >>> boot = pmr.sample_bootstrap(200, model=model, random_seed=1, progressbar=False)
    >>> bool(boot.posterior["b"][..., 1].std() > 1.5 * idata.posterior["b"][..., 1].std())
    True
    """
    draws = check_count(draws, "draws")
    check_workers(cores, executor)
    objective, rng = PyMCObjective(model, likelihood), generator(random_seed)
    names = stored_names(objective, var_names)
    with working("Finding the maximum", progressbar), one_thread():
        job = bootstrap_job(objective, design, prior, concentration)
    units, workers = job.resampling.units, WorkerOptions(cores, executor, progressbar)
    details: dict[str, Any] = {"correction": "bootstrap", "reason": ""}
    try:
        with working("Preparing the check", progressbar), one_thread():
            correction = Correction.of(job, design or Independent(), names)
        found, counts = _maxima(job, seeds(rng, draws), workers)
        maxima, noise, attempts = (np.array(part) for part in zip(*found, strict=True))
        with one_thread():
            theta = correction.draws(maxima, noise, rng.spawn(1)[0])
        reference = correction.earned(theta)
        stats, details = {"attempts": attempts[None]}, details | counts
    except NoStretch as failure:
        reference = _sampled(
            job, failure.reason, design or Independent(), draws, names, rng, workers
        )
        theta, stats = reference.draws[scattered(len(reference.theta))[:draws]], {}
        details = {
            "correction": "stretch" if reference.estimate else "refit",
            "reason": failure.reason,
        }
    details |= {"prior": int(prior), "concentration": job.concentration}
    attrs = stamp("sample_bootstrap", units.description, **details)
    return reference.marked(as_tree(objective, theta[None], attrs, stats, rng, var_names))


def _maxima(
    job: Maxima, own: list[int], options: WorkerOptions
) -> tuple[list[tuple[Any, ...]], dict[str, int]]:
    """For each seed that gave one: a maximum, its noise and its attempts. Then the counts."""
    tasks = [own[start : start + DRAWS_PER_TASK] for start in range(0, len(own), DRAWS_PER_TASK)]
    with Workers(job, *options) as workers:
        finished = workers.map(tasks, "Bootstrap draws", [len(task) for task in tasks])
    found = [draw for task in finished.values() for draw in task]
    faults, attempts = [draw.fault for draw in found], [draw.attempts for draw in found]
    advice = "Give the parameters proper priors, or use `pm.sample` and `pmr.adjust`."
    counts = count_failures(faults, attempts, len(own), "draws", advice)
    return [draw[:3] for draw in found if not draw.fault], counts


def _sampled(
    job: Maxima,
    reason: str,
    design: Design,
    draws: int,
    names: list[str],
    rng: np.random.Generator,
    options: WorkerOptions,
) -> Adjusted:
    """The other route: the posterior by NUTS, and its adjustment."""
    reason = f"{reason} Weighted maxima cannot describe it"
    if not job.prior or job.concentration:
        raise Refusal(f"{reason}. Leave out `prior` and `concentration`, or use `pmr.adjust`.")
    with working("Sampling", options.progressbar):
        run = refit(job.objective, rng, draws=max(-(-draws // 2), MANY_DRAWS))
    if run.fault:
        raise Refusal(
            f"{reason}, and it does not sample: {run.fault}. Use `pm.sample` and `pmr.adjust`."
        )
    warn(f"{reason}, so the draws are those of NUTS and `pmr.adjust`.")
    fit = Fit.of_chains(job.objective, run.chains, names)
    return choose_route(fit, design, None, random_seed=rng).draw(rng, options)


def bootstrap_job(
    objective: PyMCObjective, design: Design | None, prior: bool = True, concentration: float = 0
) -> Maxima:
    """Refuse what cannot be bootstrapped, and find the maximum from which every draw starts."""
    if not isinstance(prior, bool | np.bool_):
        raise TypeError(f"`prior` must be True or False, but got {prior!r}.")
    if not isinstance(concentration, Real) or not 0 <= float(concentration) < np.inf:
        raise Refusal(f"`concentration` must be finite and 0 or more, not {concentration!r}.")
    if objective.size > MAX_PARAMETERS:
        raise Refusal(
            f"The model has {objective.size} parameters, and the bootstrap's limit is "
            f"{MAX_PARAMETERS}. Use `pmr.sample_bagged`."
        )
    refuse_hierarchy(structure := structure_of(objective))
    resampling = Resampling.of(structure, design)
    if own := objective.parameters_in(read_locals(structure, resampling).entries):
        raise Refusal(
            f"Each entry of {quoted(p.name for p in own)} belongs to a single unit of the design, "
            "as in a multilevel model, so weights on the units would give it no spread. Use "
            "`pm.sample` and `pmr.adjust`, or `pmr.sample_bagged`."
        )
    check_dof(resampling.resampler.dof, resampling.units.description)
    if concentration:
        _check_pseudo_observations(objective, resampling)
    advice = "" if prior else "Keep `prior=True`, with a proper prior. Or else: "
    advice += "`pm.sample` and `pmr.adjust` need no maximum, nor does `pmr.sample_bagged`."
    optimum = find_optimum(objective, resampling.units, prior, advice)
    return Maxima(objective, resampling, optimum, bool(prior), float(concentration))


def _check_pseudo_observations(objective: PyMCObjective, resampling: Resampling) -> None:
    if not isinstance(resampling.resampler, Exchangeable):
        raise Refusal(
            "`concentration` needs independent rows or clusters, but the design assumes "
            f"{resampling.units.description}. Leave it at 0."
        )
    try:
        objective.simulate(objective.start, np.random.default_rng(0))
    except NotImplementedError as error:
        raise Refusal(
            "`concentration` draws pseudo-observations from the model, and this likelihood "
            "cannot be simulated. Leave it at 0."
        ) from error
