"""The public function."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import xarray as xr

from pymc_robust.engine import Status, Statuses
from pymc_robust.methods.pool.rubin import pooled
from pymc_robust.model.fit import SAMPLE_DIMS
from pymc_robust.model.provenance import made_by, stamp
from pymc_robust.model.quantities import is_continuous
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Seed, generator
from pymc_robust.refusal import Refusal, quoted

ASSUMES = "the imputer allows for the rows' dependence, and for all that the analysis uses"
LARGE_DOF = 1e6  # It stands for infinitely many.


def pool(fits: Iterable[xr.DataTree], *, random_seed: Seed = 0) -> xr.DataTree:
    """Combine the adjusted fits of several imputations, by Rubin's rules.

    Joining their draws gives too little spread, since a few imputations are only a sample of those
    that are possible. This trusts the imputer: if it ignores the clusters, so does the result in
    part. An imputer that was fitted in PyMC can be a `Stage` instead, which does not trust it.

    Parameters
    ----------
    fits : list of DataTree
        Two or more results of `adjust`, or of `average`, for one model under one design.
    random_seed : int or Generator, optional
        For the part that the imputations add.

    Returns
    -------
    DataTree
        `posterior` has the pooled draws, with each fit's chains in turn, and `unadjusted` the
        joined plain ones. `status` has each entry's worst, `dof` its degrees of freedom, and
        `missing_information` the share of its variance that the missing data cause.

    References
    ----------
    Barnard and Rubin (1999). Small-sample degrees of freedom with multiple imputation. Biometrika
    86.

    Examples
    --------
    >>> halves = [idata.isel(draw=slice(start, None, 2)) for start in (0, 1)]
    >>> pooled = pmr.pool([pmr.adjust(fit, model=model) for fit in halves])
    >>> bool(pooled["missing_information"]["sigma"] < 0.1)
    True
    """
    fits = _checked(fits)
    posterior = _joined(fits, "posterior")
    names = [str(x) for x, own in posterior.items() if set(SAMPLE_DIMS) <= set(own.dims)]
    sizes = [posterior[name][0, 0].size for name in names]

    def columns(group: str) -> np.ndarray:
        """All the variables' entries side by side, for each fit."""
        parts = (_alike(fit[group].to_dataset(), posterior, names) for fit in fits)
        return np.array([np.concatenate(own, axis=-1) for own in parts])

    draws, statuses = columns("posterior").astype(float), columns("status")[:, 0]
    floats = np.repeat([posterior[name].dtype.kind == "f" for name in names], sizes)
    smooth = floats & np.all([is_continuous(own) for own in draws], axis=0)
    complete = np.nan_to_num(columns("dof")[:, 0], nan=LARGE_DOF, posinf=LARGE_DOF).mean(axis=0)
    labels = [
        x
        for fit in fits
        if "adjustment" in fit.children
        for x in fit["adjustment"].dataset["rows"].values
    ]
    bounded = np.repeat(
        [any(x.startswith(f"{name}_log__") for x in labels) for name in names], sizes
    )
    found = pooled(draws[..., smooth], complete[smooth], bounded[smooth], generator(random_seed))

    flat, (dof, missing) = draws.reshape(-1, len(smooth)), np.full((2, len(smooth)), np.nan)
    status = np.array([Status.worst(own) for own in statuses.T], object)
    status[~smooth & (np.ptp(flat, axis=0) != 0)] = Status.uncorrected("joined")
    flat[:, smooth], dof[smooth], missing[smooth] = found
    groups = {"posterior": posterior, "unadjusted": _joined(fits, "unadjusted")}
    like = posterior[names].isel(chain=0, draw=0, drop=True).drop_attrs()
    for key, values in {"status": status, "dof": dof, "missing_information": missing}.items():
        parts = zip(names, np.split(values, np.cumsum(sizes)[:-1]), strict=True)
        groups[key] = like.copy(data={name: x.reshape(like[name].shape) for name, x in parts})
    for name, own in zip(names, np.split(flat, np.cumsum(sizes)[:-1], axis=1), strict=True):
        posterior[name] = _in_place_of(posterior[name], own)
    if all("sample_stats" in fit.children for fit in fits):
        groups["sample_stats"] = _joined(fits, "sample_stats")

    first = fits[0]["posterior"].attrs
    marked = Statuses({name: groups["status"][name].values.ravel() for name in names})
    attrs = stamp("pool", first["design"], imputations=len(fits), assumes=ASSUMES)
    attrs |= {"independent_rows": first["independent_rows"], "uncorrected": marked.uncorrected}
    attrs |= {"correction": first.get("correction", "average"), "given": first.get("given", "")}
    tree = xr.DataTree.from_dict(groups)
    tree.attrs, tree["posterior"].attrs = attrs, dict(attrs)
    return tree


def _checked(given: Iterable[xr.DataTree]) -> list[xr.DataTree]:
    if isinstance(given, xr.DataTree) or not isinstance(given, Iterable):
        raise TypeError("`pool` takes a list of adjusted fits, one for each imputation.")
    if len(fits := list(given)) < 2:
        raise Refusal(f"Pooling needs the fits of at least two imputations, and got {len(fits)}.")
    for number, fit in enumerate(fits):
        if not isinstance(fit, xr.DataTree):
            raise TypeError(f"Fit {number} must be a DataTree, not a {type(fit).__name__}.")
        attrs = fit["posterior"].attrs if "posterior" in fit.children else {}
        if made_by(attrs) not in ("adjust", "average") or "dof" not in fit.children:
            raise Refusal(
                f"Fit {number} is not a whole result of `pmr.adjust` or `pmr.average`. Adjust each "
                "imputation's fit, and pool those."
            )
        if (own := attrs["design"]) != (first := fits[0]["posterior"].attrs["design"]):
            raise Refusal(f"The designs differ: fit 0 assumes {first}, and fit {number} {own}.")
        if fault := _difference(fits[0], fit):
            raise Refusal(f"Fits 0 and {number} {fault}.")
    for (first, one), (second, other) in combinations(enumerate(fits), 2):
        if one["unadjusted"].to_dataset().equals(other["unadjusted"].to_dataset()):
            raise Refusal(f"Fits {first} and {second} are the same. Fit each imputation by itself.")
    return fits


def _difference(first: xr.DataTree, second: xr.DataTree) -> str | None:
    one, other = (fit["posterior"].to_dataset() for fit in (first, second))
    if lone := {*one} ^ {*other}:
        return f"are of different models: only one has {quoted(sorted(map(str, lone)))}"
    if any(one.sizes[dim] != other.sizes[dim] for dim in SAMPLE_DIMS):
        return "differ in their chains or draws. Give each imputation as many, to weigh them alike"
    for name, own in one.items():
        dims = [dim for dim in own.dims if dim not in SAMPLE_DIMS]
        if own.dims != other[name].dims or not all(
            one.get_index(dim).equals(other.get_index(dim)) for dim in dims
        ):
            return f"are of different models: `{name}` has other dims or labels"
    outcomes = (
        {name: x.shape for name, x in fit["observed_data"].data_vars.items()}
        for fit in (first, second)
        if "observed_data" in fit.children
    )
    if len({str(own) for own in outcomes}) > 1:
        return "are of different models: their observed variables differ in name or length"
    return None


def _joined(fits: Sequence[xr.DataTree], group: str) -> xr.Dataset:
    """What all the fits have of a group, with their chains one after another."""
    parts = [fit[group].to_dataset() for fit in fits]
    parts = [own[[name for name in own if all(name in x for x in parts)]] for own in parts]
    found = xr.concat(parts, "chain", "minimal", "minimal", "override", join="override")
    return found.assign_coords(chain=np.arange(found.sizes["chain"])).transpose(*SAMPLE_DIMS, ...)


def _alike(group: xr.Dataset, posterior: xr.Dataset, names: list[str]) -> list[np.ndarray]:
    """Each variable with one column an entry, in the order that the posterior has."""
    ordered = ((group[x].transpose(*posterior[x].dims, missing_dims="ignore"), x) for x in names)
    return [own.values.reshape(-1, posterior[name][0, 0].size) for own, name in ordered]


def _in_place_of(old: xr.DataArray, values: np.ndarray) -> xr.DataArray:
    """A variable's new draws. If the old ones were a simplex, so are these."""
    values = values.reshape(old.shape)
    if old.ndim > 2 and np.allclose(old.values.sum(axis=-1), 1, rtol=10 * SINGLE_ROUNDING):
        values = values / values.sum(axis=-1, keepdims=True)
    return old.copy(data=values.astype(old.dtype))
