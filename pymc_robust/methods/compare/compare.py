"""The public function."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.backends.draws.log_likelihood import named_dims
from pymc_robust.designs import Design, Independent
from pymc_robust.designs.means import MeanSteps, floored_covariance
from pymc_robust.designs.rows import Block, Rows
from pymc_robust.designs.small_sample import check_dof
from pymc_robust.methods.compare.scores import pointwise_scores
from pymc_robust.model.scored import Scored
from pymc_robust.model.units import check_design
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.linalg import apply
from pymc_robust.refusal import Refusal

RESAMPLES = 20_000  # They leave under 0.004 of error in a weight.


def compare(
    results: Mapping[str, Any], *, design: Design | None = None, random_seed: Seed = 0
) -> pd.DataFrame:
    """Rank models as `az.compare` does, with errors from the design and with bagged weights.

    Parameters
    ----------
    results : dict
        For each model's name, its `pmr.loo` or `az.loo(..., pointwise=True)`, on the same rows.
    design : Design, optional
        Which of those rows are independent, as for `adjust`. By default, the units that were left
        out are. Its units must hold those whole.
    random_seed : int or Generator, optional
        For the weights.

    Returns
    -------
    DataFrame
        ArviZ's table, best model first. `se`, `dse` and `p_worse` hold under the design, and `dof`
        has the degrees of freedom of `dse`. `weight` is the model's mean pseudo-BMA weight over
        resampled data. The attrs have the `design`.

    References
    ----------
    Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive
    distributions. Bayesian Analysis 13.

    Huggins and Miller (2023). Reproducible model selection using bagged posteriors. Bayesian
    Analysis 18.

    Examples
    --------
    >>> scores = pmr.loo(idata, model=model, progressbar=False)
    >>> pmr.compare({"one": scores, "the same": scores})["weight"].round(2).tolist()
    [0.5, 0.5]
    """
    import arviz_stats

    check_design(design)
    pointwise = pointwise_scores(results)
    flat = {
        n: replace(results[n], elpd_i=xr.DataArray(x.values.ravel())) for n, x in pointwise.items()
    }
    table = arviz_stats.compare(flat, method="pseudo-bma", round_to="none")
    scores = np.column_stack([flat[name].elpd_i for name in table.index])
    count, values = len(table), np.hstack([scores, scores - scores[:, :1]])
    mean = _errors(results, next(iter(pointwise.values())), values, design)
    check_dof((units := mean.units).dof, units.description)
    covariance, dof = floored_covariance(mean.units, mean.unbiased), mean.dof[count:]
    se, dse = np.split(np.sqrt(np.diag(covariance)), 2)
    gaps = values[:, count:].sum(axis=0)
    # Resampled totals are near normal. Drawing them so serves every design, with t's tails.
    rng, root = (
        generator(random_seed),
        apply(covariance[count:, count:], lambda x: x.clip(0) ** 0.5),
    )
    least = float(dof[dse > 0].min(initial=units.dof))
    noise = rng.normal(size=(RESAMPLES, count)) / np.sqrt(
        rng.chisquare(least, (RESAMPLES, 1)) / least
    )
    weight = scipy.special.softmax(gaps + noise @ root, axis=1).mean(axis=0)
    worse = scipy.special.stdtr(dof, -gaps / np.where(dse > 0, dse, np.nan))
    table = table.assign(
        se=se, dse=dse, p_worse=worse, weight=weight, dof=np.where(dse > 0, dof, np.nan)
    )
    table.attrs["design"] = units.description
    return table


def _errors(
    results: Mapping[str, Any], first: xr.DataArray, values: Floats, design: Design | None
) -> MeanSteps:
    """The steps in the sums of some columns, which have a row for each of the `first` scores."""
    scored = Scored.read(next(iter(results.values())))
    weights = scored.weights if scored else np.ones(len(values))
    shares = np.broadcast_to(weights[:, None] / weights.sum(), values.shape)
    deviations = values - shares * values.sum(axis=0)
    ones = np.ones(first.size)
    block = Block("elpd_i", first.shape, named_dims(first), np.arange(first.size))
    indexes = dict(first.indexes)
    scores = Rows((block,), ones, ones, indexes, indexes=indexes, weight_unit=None)
    stored = (getattr(result, "dataset", xr.Dataset()).attrs for result in results.values())
    clusters = [own["design"] for own in stored if not own.get("independent_rows", 1)]
    if design is None:
        units = Independent().units(scores)
        units = replace(units, description=clusters[0]) if clusters else units
        return MeanSteps.of(units, shares, deviations)
    try:
        units = design.units(scored.rows if scored else scores)
    except Refusal as refusal:
        # The design may have a label for each score, and not for each row.
        with suppress(Refusal):
            return MeanSteps.of(design.units(scores), shares, deviations)
        raise refusal
    if not scored:
        return MeanSteps.of(units, shares, deviations)
    if not all(map(scored.is_within, [units.pieces] if units.pieces else units.groupings)):
        raise Refusal(
            f"`loo` left out {len(scored.copies)} units, and some lie in several of the design's "
            f"({units.description}). Pass a design whose units hold those whole, or none."
        )
    return MeanSteps.of(units, scored.sharing @ shares, scored.sharing @ deviations)
