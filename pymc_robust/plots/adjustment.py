"""A posterior before and after `adjust`."""

from typing import TYPE_CHECKING, Any

import xarray as xr

from pymc_robust.core.provenance import made_by
from pymc_robust.plots.canvas import plain_text

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def plot_adjustment(
    robust: xr.DataTree,
    *,
    var_names: str | list[str] | None = None,
    coords: dict[str, Any] | None = None,
    **kwargs: Any,
) -> "PlotCollection":
    """Plot each parameter's density and interval, before and after the adjustment.

    Parameters
    ----------
    robust : DataTree
        The result of `adjust`.
    var_names, coords : optional
        What to show, as in ArviZ. By default, the variables that were corrected.
    **kwargs
        Passed to `arviz.plot_dist`.

    Examples
    --------
    >>> plot = pmr.plot_adjustment(pmr.adjust(idata, model=model), var_names="b")
    """
    from arviz_plots import plot_dist

    if not isinstance(robust, xr.DataTree) or made_by(robust.attrs) != "adjust":
        raise TypeError("`plot_adjustment` takes the result of `pmr.adjust`.")
    if var_names is None:
        corrected = dict.fromkeys(robust.children["adjustment"].dataset["source"].values)
        var_names = [str(name) for name in corrected if name in robust["posterior"].data_vars]
    groups = {"unadjusted": robust["unadjusted"], "adjusted": robust["posterior"]}
    fits = {
        name: xr.DataTree.from_dict({"posterior": g.to_dataset()}) for name, g in groups.items()
    }
    visuals = {"point_estimate_text": False, **kwargs.pop("visuals", {})}
    kwargs["figure_kwargs"] = {"layout": "constrained", **kwargs.get("figure_kwargs", {})}
    with plain_text():
        plot = plot_dist(fits, var_names=var_names, coords=coords, visuals=visuals, **kwargs)
        plot.add_legend("model", title="", loc="outside upper center", ncols=2)
    return plot
