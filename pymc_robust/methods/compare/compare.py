"""The public function."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.backends.draws.log_likelihood import named_dims
from pymc_robust.designs import Clustered, Design, Independent, Units
from pymc_robust.designs.means import MeanSteps
from pymc_robust.designs.rows import Block, Rows
from pymc_robust.designs.small_sample import check_dof
from pymc_robust.model.units import check_design
from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.numerics.linalg import apply
from pymc_robust.refusal import Refusal, quoted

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
        Which of those rows are independent. By default, all. Results that leave out whole
        clusters need none.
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
    pointwise = _pointwise(results)
    units = _units(results, next(iter(pointwise.values())), design)
    check_dof(units.dof, units.description)
    flat = {
        n: replace(results[n], elpd_i=xr.DataArray(x.values.ravel())) for n, x in pointwise.items()
    }
    table = arviz_stats.compare(flat, method="pseudo-bma", round_to="none")
    scores = np.column_stack([flat[name].elpd_i for name in table.index])
    count, values = len(table), np.hstack([scores, scores - scores[:, :1]])
    mean = MeanSteps.of(units, np.full(values.shape, 1 / len(values)), values - values.mean(axis=0))
    covariance, dof = mean.covariance(mean.unbiased), mean.dof[count:]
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


def _pointwise(results: Mapping[str, Any]) -> dict[str, xr.DataArray]:
    """Each model's scores, with the rows in the order of the first model's."""
    if not isinstance(results, Mapping) or len(results) < 2:
        raise TypeError('Pass a dict of two or more results, as in `{"a": pmr.loo(fit), ...}`.')
    found: dict[str, xr.DataArray] = {}
    for name, result in results.items():
        if not isinstance(own := getattr(result, "elpd_i", None), xr.DataArray):
            raise TypeError(
                f"`{name}` has no pointwise scores. Pass `pmr.loo(fit)` or "
                f"`az.loo(fit, pointwise=True)`, not a {type(result).__name__}."
            )
        if not np.isfinite(own).all():
            raise Refusal(f"Some of the scores of `{name}` are NaN or infinite.")
        totals = getattr(result, "dataset", {}).get("outcome_total")
        own = own if totals is None or not totals.any() else own.assign_coords(total=totals)
        found[name] = _lined_up(own, found, name) if found else own
    return found


def _lined_up(own: xr.DataArray, earlier: dict[str, xr.DataArray], name: str) -> xr.DataArray:
    other, first = next(iter(earlier.items()))
    own = own.transpose(*first.dims) if set(own.dims) == set(first.dims) else own
    different = f"`{other}` and `{name}` are scored on different rows"
    if own.shape != first.shape:
        raise Refusal(
            f"{different}: {first.shape} and {own.shape}. Fit both to the same rows, and leave out "
            "the same units."
        )
    for dim, wanted in zip(own.dims, map(first.get_index, first.dims), strict=True):
        labels, plain = own.get_index(dim), pd.RangeIndex(len(wanted))
        if labels.equals(wanted):
            continue
        if labels.is_unique and wanted.is_unique and wanted.isin(labels).all():
            own = own.isel({dim: labels.get_indexer(wanted)})
        elif not (labels.equals(plain) or wanted.equals(plain)):
            raise Refusal(f"{different}: only the second has {quoted(labels.difference(wanted))}.")
    for other, first in earlier.items():
        known = "total" in own.coords and "total" in first.coords
        if known and not np.allclose(own["total"].values, first["total"].values, 1e-6, 0):
            raise Refusal(
                f"`{other}` and `{name}` are scored on different rows: their units have other "
                "outcomes. Fit both to one outcome, in one order, and leave out the same clusters."
            )
    return own


def _units(results: Mapping[str, Any], scores: xr.DataArray, design: Design | None) -> Units:
    ones, name = np.ones(scores.size), "elpd_i"
    block = Block(name, scores.shape, named_dims(scores), np.arange(scores.size))
    rows = Rows((block,), ones, ones, dict(scores.indexes), indexes=dict(scores.indexes))
    stored = (getattr(result, "dataset", xr.Dataset()).attrs for result in results.values())
    clusters = [own["design"] for own in stored if not own.get("independent_rows", 1)]
    if not clusters:
        return (design or Independent()).units(rows)
    if design is None or _names_the_same_clusters(design, scores.size):
        return replace(Independent().units(rows), description=clusters[0])
    return design.units(rows)


def _names_the_same_clusters(design: Design, count: int) -> bool:
    """Whether this may be the design that `loo` was given, with a label for each of its rows."""
    if not isinstance(design, Clustered) or len(design.labels) > 1:
        return False
    [labels] = design.labels
    return isinstance(labels, str) or len(pd.unique(np.asarray(labels).ravel())) == count
