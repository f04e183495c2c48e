"""How much fit each degree of coarsening gives up, and the α that a tolerance allows."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.fit import positive_eta
from pymc_robust.designs import Design, Independent
from pymc_robust.methods.coarsening.coarsen import check_alpha_value, count_units
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import Floats, Seed
from pymc_robust.refit.failures import seeds
from pymc_robust.refit.nuts import Refit, refit
from pymc_robust.refit.warm import Warm
from pymc_robust.refit.workers import Workers, check_workers
from pymc_robust.refusal import Refusal, check_count

POINTS = 8  # Default values of α. Each costs one fit.
DRAWS_TO_JUDGE = 200  # Fewer are too few to judge convergence or to estimate the Monte Carlo error.


def coarsening_curve(
    alphas: Any = None,
    *,
    tolerance: float = 0.05,
    draws: int = 1000,
    design: Design | None = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.Dataset:
    """Sample the coarsened posterior at several α, and find the smallest that still fits.

    The fit is the posterior mean of the untempered log-likelihood, per row or other unit. It rises
    with α and levels off. The model is compiled once.

    Parameters
    ----------
    alphas : array-like, optional
        By default 8 values, evenly spaced in their logarithm. Infinity, which is the ordinary
        posterior, is always added.
    tolerance : float
        How much fit may be given up, in nats a row. The default is about the distance from a
        Student-t with 5 degrees of freedom to the nearest normal.
    draws : int
        At each α.
    design, likelihood
        As for `coarsen`.
    model : pymc.Model or bambi.Model, optional
        The model, not coarsened. By default, that of the `with` block.
    random_seed, progressbar, cores, executor
        As for `sample_bootstrap`.

    Returns
    -------
    Dataset
        Along `alpha`: `eta`, `fit`, its Monte Carlo error `fit_mcse`, and `fault`, which says why
        a fit is NaN. `chosen` is the α at which the fit is `tolerance` below the ordinary one,
        or the smallest α if no fit is that low.

    References
    ----------
    Miller and Dunson (2019). Robust Bayesian inference via coarsening. Journal of the American
    Statistical Association 114.

    Examples
    --------
    >>> curve = pmr.coarsening_curve(model=model)  # doctest: +SKIP
    >>> coarse = pmr.coarsen(model, curve["chosen"].item())  # doctest: +SKIP
    """
    if hasattr(alphas, "named_vars"):
        raise TypeError("The first argument is `alphas`. Pass the model as `model=`.")
    draws = check_count(draws, "draws", DRAWS_TO_JUDGE)
    check_workers(cores, executor)
    if not 0 < tolerance < np.inf:
        raise Refusal(f"`tolerance` must be above 0 and finite, but is {tolerance}.")
    objective = PyMCObjective(model, likelihood)
    count = count_units(objective, design)
    positive_eta(objective)
    if alphas is None:
        # A regular model with p parameters loses p / 2α of fit, so bracket the α that implies.
        regular = objective.size / (2 * tolerance)
        alphas = np.geomspace(regular / 4, max(10 * count, 4 * regular), POINTS)
    alphas = np.unique([*map(check_alpha_value, np.ravel(alphas)), np.inf])
    etas = 1 / (1 + count / alphas)
    first, *others = seeds(random_seed, len(alphas))
    ordinary = refit(objective, first, draws=draws // 2)
    job = _Fit(objective, ordinary.warm, draws)
    if fault := (last := job.measure(ordinary))[2]:
        raise Refusal(
            f"The ordinary posterior could not be sampled: {fault}. Reparametrise the model "
            "until `pm.sample` has no warnings."
        )
    with Workers(job, cores, executor, progressbar) as workers:
        found = workers.map(list(zip(etas[:-1], others, strict=True)), "Coarsening")
    rows = [found.get(place, (np.nan, np.nan, "interrupted")) for place in range(len(others))]
    totals, errors, faults = zip(*rows, last, strict=True)
    fit = np.array(totals) / count
    variables = {"eta": etas, "fit": fit, "fit_mcse": np.array(errors) / count}
    variables["fault"] = np.array(faults, dtype=str)
    assumed = (design or Independent()).units(objective.rows).description
    return xr.Dataset(
        {name: ("alpha", values) for name, values in variables.items()}
        | {"chosen": _crossing(alphas, fit[-1] - fit, tolerance)},
        {"alpha": alphas},
        stamp("coarsening_curve", assumed, tolerance=float(tolerance), units=count),
    )


@dataclass(frozen=True)
class _Fit:
    """A worker's task: refit at one η, for the mean log-likelihood, its error and any fault."""

    objective: PyMCObjective
    warm: Warm
    draws: int

    def __call__(self, task: tuple[float, int]) -> tuple[float, float, str]:
        eta, seed = task
        weights = np.full(len(self.objective.rows), eta)
        result = refit(self.objective, seed, weights=weights, warm=self.warm, draws=self.draws // 2)
        return self.measure(result)

    def measure(self, result: Refit) -> tuple[float, float, str]:
        from arviz_stats import mcse

        totals = self.objective.log_likelihoods(result.theta).reshape(result.logp.shape)
        # Only the fit has to mix: a mixture's chains may well label its components differently.
        if fault := replace(result, chains=totals[..., None]).fault:
            return np.nan, np.nan, fault
        totals /= self.objective.eta
        return float(totals.mean()), float(mcse(totals)), ""


def _crossing(alphas: Floats, loss: Floats, tolerance: float) -> float:
    """The α above which the loss stays in tolerance. A regular model's is linear in 1 / α."""
    known = np.isfinite(loss)
    alphas, loss = alphas[known], loss[known]
    if not len(over := np.flatnonzero(loss > tolerance)):
        return float(alphas[0])
    pair = [over[-1] + 1, over[-1]]
    return float(1 / np.interp(tolerance, loss[pair], 1 / alphas[pair]))
