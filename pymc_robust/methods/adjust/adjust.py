"""A posterior whose intervals hold when the model is wrong."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends import read_fit
from pymc_robust.backends.draws.stated import Stated
from pymc_robust.backends.draws.supports import Bounds
from pymc_robust.backends.stage import Given
from pymc_robust.designs.simulator import DesignOrSimulator
from pymc_robust.engine import Estimate, Method, choose_route
from pymc_robust.methods.adjust.dofs import dof_group
from pymc_robust.model.derived import Functions, with_derived
from pymc_robust.model.parameters import Names
from pymc_robust.model.posterior import rewritten_posterior
from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.progress import working
from pymc_robust.refit.workers import WorkerOptions, check_workers
from pymc_robust.refusal import quoted, warn

STALE_GROUPS = {
    "log_likelihood",
    "log_prior",
    "posterior_predictive",
    "predictions",
    "predictions_constant_data",
    "unconstrained_posterior",
}
STALE_STATS = ["lp", "logp", "energy"]


def adjust(
    idata: xr.DataTree,
    *,
    design: DesignOrSimulator = None,
    var_names: Names = None,
    derived: Functions = None,
    given: Given = None,
    likelihood: Names = None,
    model: Any = None,
    bounds: Bounds = None,
    parameters: Names = None,
    weights: Any = None,
    frequency: Any = None,
    method: Method = "auto",
    variational: bool = False,
    random_seed: Seed = 0,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Give a posterior the spread that its centre really has from sample to sample.

    The draws are stretched about their mean to the sandwich covariance, and given Student-t tails.
    The result is then checked. If the posterior is too curved for a stretch, the model is refitted
    under random weights that add only the missing variance. The centre stays where it is, but for
    the part of it that a small learning rate caused.

    Parameters
    ----------
    idata : DataTree
        A fit, as `pm.sample` gives it. An adjusted fit starts again from its `unadjusted` group.
    design : Design, Simulator or callable, optional
        Which observations are independent, such as `Clustered(df.firm)`. By default, rows are.
        Where none are, a simulator of the true model: see `Simulator`.
    var_names : str or list of str, optional
        The parameters that matter; a Deterministic stands for those that it uses. It has an effect
        only past 200 parameters, where it saves time by leaving the others uncorrected.
    derived : dict, optional
        Further quantities, by name. Each function takes a `posterior` Dataset, and gives a
        DataArray with `chain` and `draw`. It is then treated as a Deterministic is.
    given : Stage or list of Stage, optional
        Earlier fits whose estimates this model holds in `pm.Data`, such as propensity weights.
    likelihood : str or list of str, optional
        The observed variables and Potentials that count as data. The rest count as prior. By
        default, the observed variables.
    model : pymc.Model or bambi.Model, optional
        The model that was fitted, on the same data. By default, that of the `with` block. With
        neither, the fit's `log_likelihood` group stands in for it, so any sampler's fit will do.
    bounds : dict, optional
        With no model, the supports of bounded variables, as in `{"sigma": (0, None), "p": (0, 1),
        "cutpoints": "ordered"}`. Simplexes and Deterministics need none.
    parameters : str or list of str, optional
        With no model, the variables that the likelihood uses. By default they are found.
    weights, frequency : array-like, str or dict, optional
        With no model, the sampling weights and the counts that the stored terms were multiplied by.
        `weights=1` says that the terms are as they were fitted, and have no weights.
    method : {"auto", "stretch", "refit"}
        "auto" stretches, and refits if that fails its check. "stretch" refuses there instead.
        The intervals' target is the same whichever is used.
    variational : bool
        True for draws from `pm.fit`. Their lost correlations are repaired too, and so is the small
        error that the optimiser left in their centre.
    random_seed : int or Generator, optional
        Used by refits, by a simulator, and to draw missing observations again.
    progressbar, cores, executor : optional
        As in `sample_bootstrap`. Only refits use other processes. The draws do not depend on them.

    Returns
    -------
    DataTree
        `posterior` has the adjusted draws, and `unadjusted` the originals. `status` says of every
        entry of every variable whether it is "corrected", "conservative", "corrected on average
        over groups", "borrowed" or "uncorrected", and why. `dof` has its degrees of freedom.
        `attrs["correction"]` is "stretch" or "refit". After a stretch, `adjustment` has the
        `sandwich`, with the stretch as `matrix`. Groups that were computed from the original draws,
        such as `log_likelihood` and `posterior_predictive`, are left out.

    References
    ----------
    Müller (2013). Risk of Bayesian inference in misspecified models, and the sandwich covariance
    matrix. Econometrica 81.

    Shaby (2014). The open-faced sandwich adjustment for MCMC using estimating functions. Journal of
    Computational and Graphical Statistics 23.

    Giordano and Broderick (2023). The Bayesian infinitesimal jackknife for variance.
    arXiv:2305.06466.

    Examples
    --------
    >>> robust = pmr.adjust(idata, model=model)
    >>> bool(robust.posterior["b"][..., 1].std() > 1.5 * idata.posterior["b"][..., 1].std())
    True
    """
    check_workers(cores, executor)
    with working("Adjusting", progressbar):
        stated = Stated(bounds, parameters, weights, frequency)
        fit, rng = read_fit(idata, model, likelihood, design, stated), generator(random_seed)
        fit = with_derived(fit, derived)
        route = choose_route(fit, design, var_names, method, variational, rng, given)
    adjusted = route.draw(rng, WorkerOptions(cores, executor, progressbar))
    _warn_if_no_sandwich(adjusted.estimate)
    posterior = rewritten_posterior(fit, adjusted.draws, rng)
    statuses, marks = adjusted.report(posterior)
    adjustment = route.record().assign_attrs(marks)
    attrs = adjustment.attrs
    if fit.logp is not None:
        adjustment["unadjusted_logp"] = fit.logp
    groups: dict[str, Any] = {
        "posterior": posterior.assign_attrs(attrs),
        "unadjusted": fit.posterior.copy(),
        "adjustment": adjustment,
        "status": statuses,
        "dof": dof_group(route, posterior),
    }
    for name, group in idata.children.items():
        if name == "sample_stats":
            groups[name] = group.to_dataset().drop_vars(STALE_STATS, errors="ignore").copy()
        elif name not in groups and name not in STALE_GROUPS:
            groups[name] = group.copy()
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {**idata.attrs, **attrs}
    return tree


def _warn_if_no_sandwich(estimate: Estimate | None) -> None:
    if estimate is None:
        return
    caveats = estimate.caveats
    if (~np.isin(caveats.reasons, ["", "long tail"]) & ~caveats.borrowed).all():
        warn(
            f"No parameter has a sandwich, so {quoted(estimate.names)} keep the model's own "
            "spread. Check `likelihood` and `design`; `pmr.diagnose` gives the reasons."
        )
