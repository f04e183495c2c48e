"""How far a model's density is from the truth, and where."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import scipy
import xarray as xr

from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.designs import Design, Independent
from pymc_robust.methods.discrepancy.dependence import spread_draws
from pymc_robust.methods.discrepancy.divergences import (
    STANDARD,
    Generators,
    check_generator,
    divergences,
    p_value,
    simulate_null,
)
from pymc_robust.methods.discrepancy.heavy_tails import with_tails
from pymc_robust.methods.discrepancy.logistic_process import SCORES, widths
from pymc_robust.methods.discrepancy.outcome import Outcome
from pymc_robust.methods.discrepancy.strata import Strata, read_strata
from pymc_robust.methods.discrepancy.update import Update, update
from pymc_robust.model.fit import SAMPLE_DIMS
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.model.units import read_units
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.budgets import MIN_DRAWS
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal, quoted, warn

LEVEL = 0.05  # The conventional level of the test that sets `flagged`.
MAX_FAR_SHARE = 0.01  # Warn if more of the data are in the outermost bins.
RESERVED_NAMES = {
    *STANDARD,
    *SAMPLE_DIMS,
    *("correction", "stratum_total_variation", "stratum_floor", "floor", "p_value", "flagged"),
    *("model_density", "corrected_density", "value"),
    *("divergence", "stratum", "share", "effective_size", "pit", "width"),
}


def discrepancy(
    idata: xr.DataTree,
    *,
    strata: Any = None,
    divergence: Callable[[Floats], Floats] | Generators | None = None,
    predictive: bool = False,
    draws: int = 400,
    design: Design | None = None,
    var_names: None = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.Dataset | xr.DataTree:
    """Estimate how far the model's density is from the truth, and in which part.

    The truth is written as the model's density times a correction, a function of the probability
    integral transform (PIT). The parameters come from their posterior, and the correction from its
    own posterior given them: De Blasi and Walker's cut update.

    Censored data are judged as they were recorded: the model must give each bound the right
    probability, and what lies beyond a bound adds nothing to the distance.

    Parameters
    ----------
    idata : DataTree
        A fit, as `pm.sample` gives it. Its observed variable must be univariate, with a `logcdf`.
    strata : array-like, str or int, optional
        Which rows share a correction: each row's label; a covariate of floats or dates, which is
        cut into equal parts; or the name of either in the model. By default, rows are cut by their
        fitted mean. A number says into how many parts, so 1 pools them.
    divergence : callable or dict of callables, optional
        More f-divergences. Each is a convex function g of the ratio of the true density to the
        model's, with g(1) = 0, and gives the model's expectation of g. A single function's
        result is named `custom`.
    predictive : bool
        Whether to draw new data too, from the model's density times the correction.
    draws : int
        How many of the posterior's draws to use, in all: 100 or more.
    design : Design, optional
        Which observations are independent. By default all are, given the parameters.
    var_names : None
        Refused, as a discrepancy belongs to the data and to no parameter.
    likelihood : str, optional
        The observed variable to study, if the model has several.
    model : pymc.Model or bambi.Model, optional
        The model that was fitted, on the same data. By default, that of the `with` block.
    random_seed : int or Generator, optional
        Seeds the corrections, the floor and the predictive draws.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    Dataset
        Draws of `total_variation`, `hellinger` (the distance, not its square) and `kl`; the `floor`
        that a right model would show for each; a `p_value`, and `flagged` if it is .05 or less;
        draws of the `correction` over (`stratum`, `pit`), and of `stratum_total_variation`, which
        has a `stratum_floor`. For identically distributed data, also `model_density` and
        `corrected_density` over `value`.
    DataTree
        Instead, with `predictive=True`: that Dataset as the group `discrepancy`, beside
        `posterior_predictive` and `observed_data` for ArviZ's predictive plots.

    References
    ----------
    De Blasi and Walker (2013). Bayesian estimation of the discrepancy with misspecified parametric
    models. Collegio Carlo Alberto working paper 313.

    Johnson (2007). Bayesian model assessment using pivotal quantities. Bayesian Analysis 2.

    Examples
    --------
    >>> result = pmr.discrepancy(idata, model=model)
    >>> bool(result["flagged"])
    True
    >>> floor = result["floor"].sel(divergence="total_variation")
    >>> bool(result["total_variation"].mean() > 3 * floor)
    True
    """
    if var_names is not None:
        raise Refusal(
            "`discrepancy` takes no `var_names`, as it belongs to the data and to no parameter. "
            "To pick an observed variable, pass `likelihood=`."
        )
    if not isinstance(draws, Integral) or draws < MIN_DRAWS:
        raise Refusal(f"`draws` must be a whole number, {MIN_DRAWS} or more, but is {draws!r}.")
    generators, rng = _generators(divergence), generator(random_seed)
    fit = read_pymc_fit(idata, model, likelihood)
    fit.refuse_dropped(design)
    outcome = Outcome(fit)
    cells = Independent(tuple(range(len(outcome.rows.blocks[0].shape))))
    design = cells if design is None else design
    units = read_units(fit.structure, design)

    chains, length = (fit.posterior.sizes[dim] for dim in SAMPLE_DIMS)
    thinned = np.linspace(0, length - 1, min(length, -(-draws // chains))).round().astype(int)
    with working("Measuring the discrepancy", progressbar):
        theta = spread_draws(fit, design, (length * np.arange(chains)[:, None] + thinned).ravel())
        groups = read_strata(outcome, strata, theta)
        found = update(outcome, groups, units, theta, rng)
    far = np.average(np.any(outcome.far(fit.theta.mean(axis=0)), axis=0), weights=outcome.mass)
    if far > MAX_FAR_SHARE:
        warn(
            f"{far:.0%} of `{outcome.name}` lies in the model's extreme tails, beyond a normal "
            "score of 7. The standard divergences hold, but any other is only a lower bound, "
            "and `corrected_density` cannot show the shape of those tails."
        )

    def by_chain(values: Floats) -> Floats:
        return values.reshape(chains, -1, *values.shape[1:])

    result = _summary(found, groups, generators, by_chain, rng)
    kl = with_tails(result["kl"].values.ravel(), found, outcome, groups, theta)
    result["kl"] = SAMPLE_DIMS, by_chain(kl)
    if len(groups) == 1:
        result.update(outcome.densities(by_chain(theta), by_chain(found.corrections[:, 0])))
    coords = {"chain": fit.posterior.chain.values, "draw": fit.posterior.draw.values[thinned]}
    attrs = stamp(
        "discrepancy",
        units.description,
        variable=outcome.name,
        discrete=int(outcome.discrete),
        strata=groups.by,
        far_share=float(far),
    )
    result = result.assign_coords(coords).assign_attrs(attrs)
    if not predictive:
        return result
    pairs = zip(theta, found.corrections, strict=True)
    new = np.array([outcome.predict(point, own, groups.of(point), rng) for point, own in pairs])
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attrs),
            "discrepancy": result,
            "posterior_predictive": outcome.labelled(by_chain(new)).assign_coords(coords),
            "observed_data": outcome.labelled(outcome.law.data),
        }
    )


def _generators(given: Any) -> Generators:
    own = {"custom": given} if callable(given) else {} if given is None else given
    if not isinstance(own, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in own.items()
    ):
        raise TypeError(
            "`divergence` must be a function of the density ratio, or `{name: function}`, but "
            f"got {given!r}. {quoted(STANDARD)} are always there."
        )
    if taken := [name for name in own if name in RESERVED_NAMES]:
        raise Refusal(f"The result already has {quoted(taken)}. Give the divergence a new name.")
    for name, function in own.items():
        check_generator(name, function)
    return {**STANDARD, **own}


def _summary(
    found: Update,
    groups: Strata,
    generators: Generators,
    by_chain: Callable[[Floats], Floats],
    rng: np.random.Generator,
) -> xr.Dataset:
    shares, sizes = found.shares.mean(axis=0), found.sizes.mean(axis=0)
    null, null_evidence = simulate_null(sizes, rng)
    floors = [values.mean() for values in divergences(null, shares, generators).values()]
    corrections, p = by_chain(found.corrections), p_value(found.evidence, null_evidence)
    drawn = divergences(corrections, by_chain(found.shares), generators)
    each, each_null = (STANDARD["total_variation"](own) @ widths() for own in (corrections, null))
    return xr.Dataset(
        {
            **{name: (SAMPLE_DIMS, values) for name, values in drawn.items()},
            "floor": ("divergence", floors),
            "p_value": p,
            "flagged": p <= LEVEL,
            "correction": ((*SAMPLE_DIMS, "stratum", "pit"), corrections),
            "stratum_total_variation": ((*SAMPLE_DIMS, "stratum"), each),
            "stratum_floor": ("stratum", each_null.mean(axis=0)),
        },
        coords={
            "divergence": list(generators),
            "stratum": groups.labels,
            "share": ("stratum", shares),
            "effective_size": ("stratum", sizes),
            "pit": scipy.special.ndtr(SCORES),
            "width": ("pit", widths().copy()),
        },
    )
