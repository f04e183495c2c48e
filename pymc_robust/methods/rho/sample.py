"""The public function."""

from typing import Any

import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.prior import prior_draws
from pymc_robust.backends.pymc.reading.likelihood import improper_priors
from pymc_robust.backends.pymc.tree import as_tree, stored_names
from pymc_robust.engine import Statuses
from pymc_robust.methods.rho.contest import Contest
from pymc_robust.methods.rho.population import sample, search
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.budgets import SOME_DRAWS
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal, check_count, quoted

# The supremum is over a few hundred points, which cover no more dimensions than this. At this many
# rows a fit takes minutes.
MAX_PARAMETERS, MAX_ROWS = 5, 20_000


def sample_rho(
    draws: int = 1000,
    *,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from Baraud and Birgé's ρ-posterior, which a few impossible rows cannot move far.

    It suits a support that moves with the parameters, where one stray row decides the ordinary
    posterior. On clean data the two agree. Its spread is the model's own, and is not corrected.

    Parameters
    ----------
    draws : int
        How many draws to make.
    var_names, likelihood, random_seed, progressbar
        As for `sample_martingale`.
    model : pymc.Model or bambi.Model, optional
        A model with a density, proper priors and at most 5 continuous parameters. By default, that
        of the `with` block. It needs no gradient, and no start of finite density.

    Returns
    -------
    DataTree
        As `pm.sample` gives, with one chain. Its `status` group has every entry as uncorrected.

    References
    ----------
    Baraud and Birgé (2020). Robust Bayes-like estimation.

    Examples
    --------
    >>> with pm.Model():
    ...     y = pm.Uniform("y", 0, pm.LogNormal("top"), observed=[*np.arange(1, 50) / 49, 100])
    ...     fit = pmr.sample_rho(200, random_seed=1, progressbar=False)
    >>> round(fit.posterior["top"].median().item(), 1)
    1.0
    """
    draws, rng = check_count(draws, "draws"), generator(random_seed)
    objective = PyMCObjective(model, likelihood)
    stored_names(objective, var_names)
    _check(objective)
    contest = Contest(objective)
    with working("Searching", progressbar):
        found = search(contest, _starts(objective, rng), rng)
    theta = sample(contest, found, draws, rng, progressbar)
    attrs = stamp("sample_rho", "independent rows")
    tree = as_tree(objective, theta[None], attrs, {}, rng, var_names)
    tree["status"] = Statuses.uniform_group(tree["posterior"].to_dataset(), "believed")
    return tree


def _check(objective: PyMCObjective) -> None:
    rows = objective.rows
    if objective.size > MAX_PARAMETERS:
        raise Refusal(
            f"The model has {objective.size} parameters, and the ρ-posterior takes at most "
            f"{MAX_PARAMETERS}. For outliers, use `pmr.downweight_outliers` or a bounded loss."
        )
    if len(rows) > MAX_ROWS:
        raise Refusal(f"There are {len(rows):,} rows, and the limit is {MAX_ROWS:,}.")
    if other := [b.name for b in rows.blocks if b.kind != "density" or b.linked or b.joint]:
        raise Refusal(
            f"The ρ-posterior compares the densities of independent rows, and {quoted(other)} has "
            "none: it is a loss, a composite or joint likelihood, or downweighted."
        )
    if improper := improper_priors(objective.graph.free):
        raise Refusal(
            f"{quoted(improper)} has an improper prior. The ρ-posterior's comparisons are bounded, "
            "so it would be improper too. Give a proper prior, however wide."
        )


def _starts(objective: PyMCObjective, random_seed: Seed) -> Floats:
    """Draws of the prior. Where it cannot be drawn, points at all scales about PyMC's start."""
    if (found := prior_draws(objective, SOME_DRAWS, random_seed)) is not None:
        return found
    rng = generator(random_seed)
    return objective.start + rng.standard_cauchy((SOME_DRAWS, objective.size))
