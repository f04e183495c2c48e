"""The models' pointwise scores, lined up, and refused unless they measure the same thing."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.model.scored import Scored
from pymc_robust.refusal import Refusal, quoted

KINDS = {
    "density": "a log density",
    "loss": "a loss",
    "composite": "a composite likelihood",
    "downweighted": "a downweighted density",
}


def pointwise_scores(results: Mapping[str, Any]) -> dict[str, xr.DataArray]:
    """Each model's scores, with the rows in the order of the first model's."""
    if not isinstance(results, Mapping) or len(results) < 2:
        raise TypeError('Pass a dict of two or more results, as in `{"a": pmr.loo(fit), ...}`.')
    found: dict[str, xr.DataArray] = {}
    for name, result in results.items():
        if isinstance(result, xr.Dataset | xr.DataTree) and "elpd_i" in result:
            raise TypeError(
                f"`{name}` is a saved result. Open it with `pmr.TemperedLOO.from_netcdf`."
            )
        if not isinstance(own := getattr(result, "elpd_i", None), xr.DataArray):
            raise TypeError(
                f"`{name}` has no pointwise scores. Pass `pmr.loo(fit)` or "
                f"`az.loo(fit, pointwise=True)`, not a {type(result).__name__}."
            )
        if not np.isfinite(own).all():
            raise Refusal(f"Some of the scores of `{name}` are NaN or infinite.")
        totals = getattr(result, "dataset", {}).get("outcome_total")
        own = own if totals is None or not totals.any() else own.assign_coords(total=totals)
        if scored := Scored.read(result):
            own = own.assign_coords(weight=xr.Variable(own.dims, scored.weights))
        found[name] = _lined_up(own, found, name) if found else own
    _check_scales(results, found)
    return found


def _check_scales(results: Mapping[str, Any], scores: dict[str, xr.DataArray]) -> None:
    """Any result that does not say otherwise is taken to be an unweighted log density."""
    kinds, losses, weights = {}, {}, {}
    for name, result in results.items():
        blocks = scored.rows.blocks if (scored := Scored.read(result)) else ()
        kinds[name] = sorted({KINDS[block.kind] for block in blocks}) or [KINDS["density"]]
        losses[name] = sorted({f"`{block.loss}`" for block in blocks if block.loss})
        weights[name] = np.asarray(scores[name].coords.get("weight", 1)).ravel()
        if KINDS["downweighted"] in kinds[name]:
            raise Refusal(
                f"`{name}` is scored by a downweighted density, which is not normalised, so its "
                "score is too high. Compare the original models."
            )
    for first, name in combinations(results, 2):
        pair = f"`{first}` and `{name}`"
        for own, other in (kinds[first], kinds[name]), (losses[first], losses[name]):
            if own and other and own != other:
                raise Refusal(
                    f"{pair} are scored on different scales: by {' and '.join(own)}, and by "
                    f"{' and '.join(other)}. Compare fits that are all scored by a density, or all "
                    "by the same loss."
                )
        if not np.allclose(weights[name], weights[first], 1e-6, 0):
            raise Refusal(
                f"{pair} are scored on different scales: their rows have different sampling "
                "weights. Give every model the same weights, and score each with `pmr.loo`."
            )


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
