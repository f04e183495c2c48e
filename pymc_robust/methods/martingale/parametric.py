"""The martingale posterior of a parametric model, by predictive resampling."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.tree import as_tree, stored_names
from pymc_robust.designs import Design, Independent, Units
from pymc_robust.engine import Adjusted, Departure, NoStretch, Widening, stretch_if_normal
from pymc_robust.methods.martingale.fisher import Fisher, find_fisher
from pymc_robust.methods.martingale.predictive import Predictive
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.model.support import inside_support
from pymc_robust.model.units import read_units
from pymc_robust.model.wrapped import WithoutPrior
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER
from pymc_robust.numerics.linalg import normalised, quadratic
from pymc_robust.progress import working
from pymc_robust.refit.failures import count_failures, seeds
from pymc_robust.refit.from_maximum import posterior_draws
from pymc_robust.refit.optimum import find_optimum, refuse_hierarchy
from pymc_robust.refit.starts import structure_of
from pymc_robust.refit.workers import Workers, check_workers
from pymc_robust.refusal import Refusal, check_count, quoted, warn

DRAWS_PER_TASK = 25  # Fixed, so that the draws do not depend on the number of workers.
MAX_PARAMETERS = 100  # Bounds the cost of the information's derivative, which has p³ entries.
ADVICE = "Use `pm.sample` and `pmr.adjust`."
NO_PRIOR = (
    f"Predictive resampling uses no prior, so the data must identify every parameter. {ADVICE}"
)


def sample_martingale(
    draws: int = 1000,
    *,
    robust: bool = True,
    design: Design | None = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Draw parameters by imputing the rest of the population, with no prior.

    Each draw simulates further rows from the model, with covariates resampled from the data, and
    moves θ by a multiple of the i-th row's score, over i. The limit is one draw (Fong, Holmes and
    Walker). The multiple is a matrix that gives that limit the sandwich covariance, so the
    intervals hold when the model is wrong.

    Parameters
    ----------
    draws : int
        How many independent draws to make.
    robust : bool
        False believes the model: the matrix is then the inverse of its Fisher information.
    design : Design, optional
        Which observations are independent, such as `Clustered(df.firm)`. By default, rows are.
    var_names : str or list of str, optional
        The variables to store. By default, all.
    likelihood : str or list of str, optional
        The observed variables that count as data. Everything else is prior, and is not used.
    model : pymc.Model or bambi.Model, optional
        A regular model that can simulate its data. By default, that of the `with` block.
    random_seed : int or Generator, optional
        The draws do not depend on `cores` or `executor`.
    progressbar, cores, executor
        As for `sample_bootstrap`.

    Returns
    -------
    DataTree
        As `pm.sample` gives, with one chain, and a `status` group as `adjust` gives.

    References
    ----------
    Fong, Holmes and Walker (2023). Martingale posterior distributions. Journal of the Royal
    Statistical Society, Series B 85.

    Fong and Yiu (2024). Asymptotics for parametric martingale posteriors. arXiv:2410.17692.

    Examples
    --------
    >>> fit = pmr.sample_martingale(50, model=model, random_seed=1, progressbar=False)
    >>> fit.posterior["b"].shape
    (1, 50, 2)
    """
    draws, rng = check_count(draws, "draws"), generator(random_seed)
    check_workers(cores, executor)
    if not isinstance(robust, bool | np.bool_):
        raise TypeError(f"`robust` must be True or False, but got {robust!r}.")
    if not robust and isinstance(design, Design) and not isinstance(design, Independent):
        raise Refusal(
            "With `robust=False` the rows are simulated from the model and believed, so a "
            f"`{type(design).__name__}` design has no effect. Leave `robust` out."
        )
    objective = PyMCObjective(model, likelihood)
    names, structure = stored_names(objective, var_names), structure_of(objective)
    _check(objective, structure.points[0])
    refuse_hierarchy(structure)
    units = read_units(structure, design if robust else design or Independent())
    with working("Finding the maximum", progressbar):
        optimum = find_optimum(objective, units, False, NO_PRIOR)
        fisher, flat = find_fisher(objective, optimum, rng), WithoutPrior(objective)
        fit = Fit.of_chains(flat, posterior_draws(flat, optimum)[None], names)
    if robust:
        reference = _reference(fit, design)
    else:
        reference = Adjusted.unmoved(fit, units, "believed")
        _warn_if_wrong(objective, units, fisher)
    job = Predictive.of(objective, fisher, reference)
    sizes = [min(DRAWS_PER_TASK, draws - done) for done in range(0, draws, DRAWS_PER_TASK)]
    tasks = list(zip(seeds(rng, len(sizes)), sizes, strict=True))
    with Workers(job, cores, executor, progressbar) as workers:
        theta = np.concatenate([*workers.map(tasks, "Predictive resampling", sizes).values()])
    finite = np.isfinite(theta).all(axis=1)
    if objective.hard_constraints:
        finite[finite] = np.isfinite(objective.logps(theta[finite]))
    faults = [None if ok else "θ left the region where the model is defined" for ok in finite]
    counts = count_failures(faults, [1] * len(theta), draws, "draws", ADVICE)
    theta = theta[finite]
    if result := reference.estimate:
        tails = Widening.of(result).shifts(theta - job.start, rng)
        theta = inside_support(objective, theta, result.leaned(theta + tails) - theta)
        if fault := reference.fault(theta):
            raise Refusal(
                f"The martingale fails its check: beside the adjusted posterior, {fault}. {ADVICE}"
            )
    attrs = stamp("sample_martingale", units.description, robust=int(robust), **counts)
    return reference.marked(as_tree(objective, theta[None], attrs, {}, rng, var_names))


def _reference(fit: Fit, design: Design | None) -> Adjusted:
    try:
        return stretch_if_normal(fit, design)
    except NoStretch as failure:
        raise Refusal(
            f"{failure.reason} A martingale from the maximum cannot describe it. {ADVICE}"
        ) from None


def _check(objective: PyMCObjective, theta: Floats) -> None:
    names, size = quoted(block.name for block in objective.rows.blocks), objective.size
    for block in objective.rows.blocks:
        if block.kind == "downweighted":
            raise Refusal(
                f"`{block.name}` is downweighted, so the model cannot simulate the data that "
                "its log density describes. Pass the original model, or use `pm.sample`."
            )
    try:
        objective.simulate(theta, np.random.default_rng(0))
    except NotImplementedError as error:
        raise Refusal(
            f"The model cannot simulate {names}, and predictive resampling needs new data. Use a "
            "distribution that can draw, or `sample_bootstrap`, which needs only the log density."
        ) from error
    if size > MAX_PARAMETERS:
        raise Refusal(
            f"The model has {size} parameters, and the limit is {MAX_PARAMETERS}. {ADVICE}"
        )
    if (count := objective.rows.count) < SAMPLES_PER_PARAMETER * size:
        raise Refusal(
            f"{count:.0f} rows are too few for {size} parameters. Predictive resampling uses no "
            f"prior, and needs {SAMPLES_PER_PARAMETER} rows for each parameter. {ADVICE}"
        )


def _warn_if_wrong(objective: PyMCObjective, units: Units, fisher: Fisher) -> None:
    """Warn if the variance of the observed scores clearly exceeds the Fisher information."""
    if (objective.factors != objective.rows.frequency).any():
        return
    variability = units.variability(objective.scores(fisher.center, fisher.basis))
    ratios = np.sqrt(quadratic(variability, normalised(fisher.basis).T))
    # A sandwich's log sd has a standard error of about 1 / √n under a right model.
    if (off := Departure(0 * ratios, 1 / ratios, objective.rows.count**-0.5).too_narrow).any():
        warn(
            "`robust=False` assumes that the model is right, but it looks wrong: intervals "
            f"of {quoted(objective.names[off])} are up to {ratios.max():.1f} times too "
            "narrow. Leave `robust` out."
        )
