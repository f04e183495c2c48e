"""The table that goes in a paper: plain and adjusted intervals, side by side."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.methods.summary.intervals import band, pointwise
from pymc_robust.model.fit import SAMPLE_DIMS
from pymc_robust.model.parameters import Names, as_names, entry_labels
from pymc_robust.model.provenance import made_by, recorded_statuses
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, check_kind, check_level, listing, quoted

CURVATURE_ATTRS = {"method": "curvature", "design": "the design that `curvature` was given"}


def summary(
    robust: xr.DataTree,
    *,
    var_names: Names = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    ci_kind: Literal["eti", "hdi"] | None = None,
    simultaneous: bool = False,
) -> pd.DataFrame:
    """Tabulate a corrected fit beside the plain one.

    Parameters
    ----------
    robust : DataTree
        The result of `adjust`, `average` or `pool`. That of a sampler, or a fit of a `curvature`
        model, has no plain draws or degrees of freedom, so those columns are NaN.
    var_names : str or list of str, optional
        The variables to show, in order. By default, all the parameters and Deterministics. As in
        ArviZ, names that start with `~` ask for every variable but those.
    filter_vars : {None, "like", "regex"}
        As in ArviZ, whether `var_names` are whole names, parts of names or regular expressions.
    coords : dict, optional
        As in ArviZ, the labels to show along some dims.
    ci_prob, ci_kind : optional
        The intervals' level, and whether they are equal-tailed or of highest density. By default,
        as ArviZ's `rcParams` say.
    simultaneous : bool
        Whether each variable's intervals should hold for all its entries that are shown at once.

    Returns
    -------
    DataFrame
        One row an entry. `mean`, `sd`, `lower` and `upper` are the adjusted draws', and
        `plain_lower` and `plain_upper` the original ones'. `ratio` is the first interval's width
        over the second's. `dof` and `status` are as in `diagnose`. The index is named for the
        interval, as in "89% ETI". The attrs have the `design`, the `method`, `ci_prob`,
        `ci_kind` and `simultaneous`.

    Examples
    --------
    >>> table = pmr.summary(pmr.adjust(idata, model=model), ci_prob=0.95)
    >>> table.loc["b[1]", "status"], table.attrs["design"]
    ('corrected', 'independent rows')
    """
    if not isinstance(robust, xr.DataTree):
        raise TypeError(
            f"Pass the DataTree that `pmr.adjust` returns, not a {type(robust).__name__}."
        )
    if "posterior" not in robust.children:
        raise Refusal("This result has no `posterior` group. For another group, use `az.summary`.")
    posterior, recorded = robust["posterior"].to_dataset(), recorded_statuses(robust)
    attrs = CURVATURE_ATTRS if recorded is not None else posterior.attrs
    if recorded is None and not made_by(attrs):
        raise Refusal(
            "These draws are not corrected, or have no record of it. Pass the result of "
            "`pmr.adjust(idata)`, or a `curvature` model's fit with its `constant_data`."
        )
    level, kind = check_level(ci_prob), check_kind(ci_kind)
    names, parts = _names(posterior, var_names, filter_vars), []
    interval = partial(band if simultaneous else pointwise, level=level, kind=kind)
    posterior = _selected(posterior, coords or {})
    for name in names:
        part = _rows(robust, posterior[name], interval)
        if recorded is not None:  # A Deterministic has one status for all its entries.
            part["status"] = [recorded.get(label, recorded.get(name)) for label in part.index]
        parts.append(part)
    table = pd.concat(parts).rename_axis(
        f"{100 * level:g}% {kind.upper()}{', simultaneous' * simultaneous}"
    )
    table.attrs = {key: attrs[key] for key in ("design", "method")}
    table.attrs |= {"ci_prob": level, "ci_kind": kind, "simultaneous": simultaneous}
    return table


def _names(posterior: xr.Dataset, var_names: Names, filter_vars: Any) -> list[str]:
    from arviz_base import extract

    drawn = [str(name) for name, x in posterior.items() if set(SAMPLE_DIMS) <= set(x.dims)]
    if filter_vars not in (None, "like", "regex"):
        raise Refusal(f'`filter_vars` must be None, "like" or "regex", but got {filter_vars!r}.')
    asked = [] if var_names is None else as_names(var_names, "var_names")
    unknown = [name for name in asked if name not in drawn and name.removeprefix("~") not in drawn]
    if unknown and not filter_vars:
        raise Refusal(f"`var_names` has {quoted(unknown)}, but the fit has {quoted(drawn, 10)}.")
    options = {"filter_vars": filter_vars, "combined": False, "keep_dataset": True}
    tree = xr.DataTree.from_dict({"posterior": posterior[drawn]})
    found = extract(tree, var_names=asked or None, **options)
    # An unconstrained value, such as `sigma_log__`, is shown only if it is named in full.
    if not (names := [x for x in map(str, found.data_vars) if x in asked or not x.endswith("__")]):
        raise Refusal(f"`var_names` selects nothing. The fit has {quoted(drawn, 10)}.")
    return names


def _selected(posterior: xr.Dataset, coords: Mapping[str, Any]) -> xr.Dataset:
    """The entries with these labels. A single label keeps its dim, so that its row is named."""
    dims = sorted(posterior.dims, key=SAMPLE_DIMS.__contains__)
    if not isinstance(coords, Mapping):
        raise TypeError(f"`coords` must be a dict from dims to labels, but got {coords!r}.")
    if unknown := [dim for dim in coords if dim not in dims]:
        raise Refusal(f"`coords` has {quoted(unknown)}, but the dims are {quoted(dims, 10)}.")
    for dim, labels in coords.items():
        index = posterior.get_index(dim)
        posterior = posterior if dim in posterior.indexes else posterior.assign_coords({dim: index})
        try:
            wanted = list(labels) if pd.api.types.is_list_like(labels) else [labels]
            posterior = posterior.sel({dim: labels if isinstance(labels, slice) else wanted})
        except KeyError:
            raise Refusal(
                f"`coords` gives `{dim}` {labels!r}, but it has {listing(map(repr, index))}."
            ) from None
        if not posterior.sizes[dim]:
            raise Refusal(f"`coords` selects nothing along `{dim}`.")
    return posterior


def _rows(
    robust: xr.DataTree, draws: xr.DataArray, interval: Callable[[Floats], Floats]
) -> pd.DataFrame:
    """One variable's part of the table."""
    name, draws = str(draws.name), draws.transpose(*SAMPLE_DIMS, ...)
    dims = [str(dim) for dim in draws.dims[2:]]
    labels = entry_labels(name, draws.shape[2:], dims, draws.indexes)

    def beside(group: str) -> np.ndarray | None:
        """The variable in another group, with one column an entry, if the result has that."""
        if group not in robust.children or name not in robust[group].data_vars:
            return None
        own = robust[group].to_dataset()[name].transpose(..., *dims)
        for dim in set(own.dims) & set(draws.indexes):
            own = (
                own if own.get_index(dim).equals(draws.indexes[dim]) else own.sel({dim: draws[dim]})
            )
        return own.values.reshape(-1, len(labels))

    values, plain = draws.values.reshape(-1, len(labels)).astype(float), beside("unadjusted")
    dof, status = (np.nan if own is None else own[0] for own in map(beside, ("dof", "status")))
    lower, upper = interval(values)
    low, high = np.full((2, 1), np.nan) if plain is None else interval(plain.astype(float))
    columns = {"mean": values.mean(axis=0), "sd": values.std(axis=0, ddof=1)}
    columns |= {"lower": lower, "upper": upper, "plain_lower": low, "plain_upper": high}
    columns["ratio"] = (upper - lower) / np.where(high > low, high - low, np.nan)
    numbers = {key: np.broadcast_to(x, len(labels)) for key, x in columns.items()}
    return pd.DataFrame(numbers, labels).assign(dof=dof, status=status)
