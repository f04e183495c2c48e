"""The plot of a posterior before and after `adjust`."""

from typing import TYPE_CHECKING, Any

import xarray as xr

from pymc_robust.model.canvas import NOTEBOOK_WIDTH, plain_text
from pymc_robust.model.provenance import made_by
from pymc_robust.refusal import check_level

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

PANEL_HEIGHT = 2  # In inches.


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
        The result of `adjust` or `pool`.
    var_names, coords : optional
        What to show, as in ArviZ. By default, the variables that were corrected.
    **kwargs
        Passed to `arviz.plot_dist`.

    Examples
    --------
    >>> plot = pmr.plot_adjustment(pmr.adjust(idata, model=model), var_names="b")
    """
    from arviz_plots import plot_dist

    if not isinstance(robust, xr.DataTree) or made_by(robust.attrs) not in ("adjust", "pool"):
        raise TypeError("`plot_adjustment` takes the result of `pmr.adjust` or `pmr.pool`.")
    if var_names is None and "adjustment" in robust.children:
        corrected = dict.fromkeys(robust.children["adjustment"].dataset["source"].values)
        var_names = [str(name) for name in corrected if name in robust["posterior"].data_vars]
    groups = {"unadjusted": robust["unadjusted"], "adjusted": robust["posterior"]}
    fits = {
        name: xr.DataTree.from_dict({"posterior": g.to_dataset()}) for name, g in groups.items()
    }
    visuals = {"point_estimate_text": False, **kwargs.pop("visuals", {})}
    shown = _panel_count(fits["adjusted"], var_names, coords, kwargs.get("filter_vars"))
    across = kwargs.setdefault("col_wrap", 2 if shown == 4 else min(shown, 3))
    size = (min(3 + 2 * across, NOTEBOOK_WIDTH), 1 + PANEL_HEIGHT * -(-shown // across))
    figure = {"layout": "constrained", "figsize": size}
    kwargs["figure_kwargs"] = figure | kwargs.get("figure_kwargs", {})
    level = check_level(kwargs.get("ci_prob"))
    with plain_text():
        plot = plot_dist(fits, var_names=var_names, coords=coords, visuals=visuals, **kwargs)
        plot.add_legend(
            "model", title=f"Bars are {level:.0%} intervals", loc="outside upper center", ncols=2
        )
    return plot


def _panel_count(fit: xr.DataTree, var_names: Any, coords: Any, filter_vars: Any) -> int:
    from arviz_base import extract

    draws: Any = extract(fit, var_names=var_names, filter_vars=filter_vars, keep_dataset=True)
    return sum(entry.size for entry in draws.sel(coords or {}).isel(sample=0).values())
