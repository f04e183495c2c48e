"""The paragraph for a paper's methods section."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_robust.engine import Status
from pymc_robust.model.provenance import made_by
from pymc_robust.refusal import Refusal, listing

WAYS = {
    "stretch": (
        "The posterior draws were rescaled about their mean to a jackknife sandwich covariance "
        "(Müller, 2013; Shaby, 2014)"
    ),
    "refit": (
        "The model was refitted under random weights, which add the variance that the posterior "
        "lacks by a jackknife sandwich estimate (Müller, 2013; Giordano and Broderick, 2023)"
    ),
    "average": (
        "Averages over the rows were given a jackknife variance, which counts both the parameters' "
        "error and the sampling of the rows (Graubard and Korn, 1999)"
    ),
}
STAGES = (
    "They include the error of the earlier fit that gave {}, and its correlation with this fit's "
    "(Murphy and Topel, 1985)"
)
POOLED = (
    "The fits of {} imputations were then pooled by Rubin's rules (Barnard and Rubin, "
    "1999), which assume that {}"
)
CAVEATS = {
    "conservative": "are wider than they need be",
    Status.ON_AVERAGE: (
        "allow for each group's own noise (Smyth, 2004), assume that rows are independent given "
        "their group's effect, and cover on average over the groups"
    ),
    "borrowed": (
        "rest on too few units, so their width assumes that the model is no further off for those "
        "units than for the others"
    ),
}


def describe(robust: xr.DataTree) -> str:
    """Write the paragraph for a methods section: what was done, what was assumed, and any caveats.

    Parameters
    ----------
    robust : DataTree
        The result of `adjust`, `average` or `pool`, from this release or a saved one.

    Examples
    --------
    >>> "assuming independent rows" in pmr.describe(pmr.adjust(idata, model=model))
    True
    """
    if not isinstance(robust, xr.DataTree):
        raise TypeError(f"Pass the DataTree of `pmr.adjust`, not a {type(robust).__name__}.")
    attrs = robust["posterior"].attrs if "posterior" in robust.children else {}
    if (method := made_by(attrs)) not in ("adjust", "average", "pool"):
        raise Refusal("`describe` takes the result of `pmr.adjust`, `pmr.average` or `pmr.pool`.")
    way = WAYS["average" if method == "average" else attrs.get("correction", "stretch")]
    package = f"pymc-robust {attrs.get('library_version', '')}".strip()
    opening = f"Intervals were corrected for model misspecification with {package}"
    sentences = [f"{opening}, assuming {attrs['design']}", way]
    sentences += [
        *([POOLED.format(attrs["imputations"], attrs["assumes"])] if method == "pool" else []),
        *_dofs(robust),
    ]
    sentences += [STAGES.format(attrs["given"])] if attrs.get("given") else []
    sentences += [*_leans(robust), *_caveats(robust)]
    return ". ".join(sentences) + "."


def _variables(robust: xr.DataTree, group: str) -> dict[str, np.ndarray]:
    found = robust[group].data_vars if group in robust.children else {}
    return {
        str(name): x.values.ravel() for name, x in found.items() if not str(name).endswith("__")
    }


def _dofs(robust: xr.DataTree) -> Iterator[str]:
    statuses, known = _variables(robust, "status"), [np.empty(0)]
    for name, dofs in _variables(robust, "dof").items():
        known.append(dofs[np.isin(statuses[name], [Status.CORRECTED, Status.CONSERVATIVE])])
    if len(dofs := (every := np.concatenate(known))[np.isfinite(every)]):
        ends = dict.fromkeys(f"{x:,.{int(x < 10)}f}" for x in (dofs.min(), dofs.max()))
        yield f"The intervals allow for that estimate's {' to '.join(ends)} degrees of freedom"


def _leans(robust: xr.DataTree) -> Iterator[str]:
    if np.any(_variables(robust, "adjustment").get("lean", 0)):
        yield "Those of scales and rates were lengthened on one side, for the estimate's skewness"


def _caveats(robust: xr.DataTree) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    for name, statuses in _variables(robust, "status").items():
        for status, count in zip(*np.unique(statuses.astype(str), return_counts=True), strict=True):
            part = f" ({count} of {len(statuses)})" * bool(count < len(statuses))
            found.setdefault(str(status), []).append(name + part)
    for status, names in found.items():
        if status != Status.CORRECTED:
            what = CAVEATS.get(status, f"are not corrected ({status.partition(': ')[2]})")
            yield f"The intervals of {listing(names, len(names))} {what}"
