"""The public function."""

from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.reading.likelihood import improper_priors
from pymc_robust.backends.pymc.tree import as_tree, stored_names
from pymc_robust.engine import Statuses
from pymc_robust.methods.variational.optimise import PAIRS, best_normal
from pymc_robust.methods.variational.renyi import Loss
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import VARIATIONAL, stamp
from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.numerics.budgets import MAX_PARAMETERS, WORKING_CELLS
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal, check_count, quoted

# The optimiser holds a matrix over all of q's parameters, of which there are then about 1000.
MOST_FULL_RANK = 40


def sample_variational(
    draws: int = 1000,
    *,
    alpha: float = 1.0,
    full_rank: bool = True,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from the normal that best trades the data's loss against a divergence from the prior.

    Parameters
    ----------
    draws : int
        How many independent draws to make.
    alpha : float
        The order of Rényi's divergence. 1 is ordinary variational inference. Under a vague prior
        the variance is about 1 / `alpha` times that. Any other value needs proper priors.
    full_rank : bool
        False leaves out the correlations, as ADVI does by default, and takes up to 500 parameters
        in place of 40.
    var_names, likelihood, random_seed, progressbar
        As for `sample_martingale`.
    model : pymc.Model or bambi.Model, optional
        Any model with a gradient, `Gibbs` losses included. By default, that of the `with` block.

    Returns
    -------
    DataTree
        As `pm.sample` gives, with one chain. Its `status` group has every entry as uncorrected.
        At an `alpha` of 1, `adjust` takes it.

    References
    ----------
    Knoblauch, Jewson and Damoulas (2022). An optimization-centric view on Bayes' rule: reviewing
    and generalizing variational inference. Journal of Machine Learning Research 23.

    Examples
    --------
    >>> fit = pmr.sample_variational(model=model, random_seed=1)
    >>> pmr.adjust(fit, model=model, variational=True).attrs["correction"]
    'stretch'
    """
    draws, rng = check_count(draws, "draws"), generator(random_seed)
    if not isinstance(alpha, Real) or not 0 < float(alpha) < np.inf:
        raise Refusal(f"`alpha` must be a finite number above 0, but is {alpha!r}.")
    objective = PyMCObjective(model, likelihood)
    stored_names(objective, var_names)
    _check(objective, float(alpha), full_rank)
    with working("Optimising", progressbar):
        mean, root = best_normal(Loss(objective, float(alpha), full_rank), rng)
    theta = mean + rng.normal(size=(draws, objective.size)) @ root.T
    details = {"alpha": float(alpha), "full_rank": int(full_rank), "variational": 1}
    attrs = stamp(VARIATIONAL, "independent rows", independent_rows=1, **details)
    tree = as_tree(objective, theta[None], attrs, {}, rng, var_names)
    tree["status"] = Statuses.uniform_group(tree["posterior"].to_dataset(), "believed")
    return tree


def _check(objective: PyMCObjective, alpha: float, full_rank: bool) -> None:
    if objective.size > (MOST_FULL_RANK if full_rank else MAX_PARAMETERS):
        raise Refusal(
            f"The model has {objective.size} parameters. The limit is {MOST_FULL_RANK}, or "
            f"{MAX_PARAMETERS} with `full_rank=False`."
        )
    # The terms and their gradients are held at all of the first draws at once.
    if len(objective.rows) > (most := WORKING_CELLS // (4 * (objective.size + PAIRS))):
        raise Refusal(
            f"There are {len(objective.rows):,} rows, and the limit at {objective.size} parameters "
            f"is {most:,}. Use `pm.fit` on minibatches."
        )
    if alpha != 1 and (improper := improper_priors(objective.graph.free)):
        raise Refusal(
            f"{quoted(improper)} has an improper prior, to which there is no Rényi divergence. "
            "Give it a proper one, or use `alpha=1`."
        )
