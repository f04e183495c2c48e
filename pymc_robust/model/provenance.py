"""What a result says about itself, so that it is never corrected twice or misread."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from pymc_robust import __version__
from pymc_robust.refusal import Refusal

# Version 2 added `dof` and `borrowed`, and the attrs `independent_rows` and `repairs`.
# Version 3 added the group `status` to the samplers' results, with the attrs that sum it up, and
# the attrs `refitted` (`loo`), `robust` (martingales), `lower` and `upper` (their densities).
# Version 4 added the group `dof`, `outcome_total` and `independent_rows` of `loo`, and the results
# of `average`, `sample_predictive`, `sample_rho` and `sample_variational`.
# Version 5 added the attr `library_version`, the group `status` of the other four samplers, and the
# statuses that a fit of a `curvature` model holds. It words the statuses' reasons differently.
# Version 6 added the status "conservative", three reasons, and the attr `structure` (`diagnose`).
# Version 7 added `lean` to a sandwich, four reasons, the rows' layout to `loo`, the attrs
# `corrected` and `new_groups` (`sample_predictive`), and the subgroups' coords (`average`).
# Version 8 added the status "corrected on average over groups", three reasons, the attr `given`,
# the causes and the attr `table` (`diagnose`), and the result of `pool`.
FORMAT_VERSION = 8
LIBRARY = "pymc-robust"
CALIBRATED, VARIATIONAL = "sample_calibrated", "sample_variational"
CURVATURE_MATRIX = "curvature_matrix"  # The `pm.Data` that marks a model from `curvature`.
# Its `pm.Data` with a row for each quantity and a column for each status, and a 1 where they meet.
CURVATURE_STATUS = "curvature_status"


def stamp(method: str, design: str, **details: Any) -> dict[str, Any]:
    """The attrs of a result. Details must be numbers or text, which netCDF can hold."""
    marks = {"library": LIBRARY, "library_version": __version__, "format_version": FORMAT_VERSION}
    return {**marks, "method": method, "design": design, **details}


def made_by(attrs: Mapping[Any, Any]) -> str | None:
    """The method of this package that made a result, if one did."""
    if attrs.get("library") != LIBRARY:
        return None
    if attrs["format_version"] > FORMAT_VERSION:
        raise Refusal(
            f"This result has format version {attrs['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade pymc-robust."
        )
    return str(attrs["method"])


def assumed_rows(attrs: Mapping[Any, Any]) -> bool:
    """Whether an adjusted or calibrated fit assumed no more than independent rows."""
    if attrs["format_version"] == 1:  # It has the design only in words, which are fixed for good.
        return str(attrs["design"]).startswith("independent rows")
    return bool(attrs["independent_rows"])


def recorded_statuses(fit: xr.DataTree) -> dict[str, str] | None:
    """For a fit of a `curvature` model, each quantity's status. For any other fit, None."""
    if "constant_data" not in fit.children or CURVATURE_STATUS not in fit["constant_data"]:
        return None
    table = fit["constant_data"].to_dataset()[CURVATURE_STATUS]
    return {str(name): str(row.idxmax()) for name, row in table.to_pandas().iterrows()}
