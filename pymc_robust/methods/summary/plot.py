"""The forest plot of plain and adjusted intervals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_robust.methods.summary.summary import summary
from pymc_robust.model.canvas import panels, plain_text
from pymc_robust.model.parameters import Names
from pymc_robust.refusal import Refusal

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_ROWS, ROW_HEIGHT = 200, 0.28  # The height is in inches.
MARKS = {
    "corrected": ("C0", "o"),
    "conservative": ("C2", "s"),
    "corrected on average over groups": ("C4", "^"),
    "borrowed": ("C1", "D"),
    "uncorrected": ("C3", "X"),
    "adjusted": ("C0", "o"),  # For a result that was saved with no statuses.
}


def plot_intervals(robust: xr.DataTree, var_names: Names = None, **kwargs: Any) -> "PlotCollection":
    """Plot each entry's adjusted interval and mean beside the plain interval, with its status.

    Parameters
    ----------
    robust, var_names
        As for `summary`.
    **kwargs
        Passed to `summary`: `coords`, `filter_vars`, `ci_prob`, `ci_kind` and `simultaneous`.

    Examples
    --------
    >>> plot = pmr.plot_intervals(pmr.adjust(idata, model=model), "b", ci_prob=0.95)
    """
    table = summary(robust, var_names=var_names, **kwargs)
    if len(table) > MOST_ROWS:
        raise Refusal(
            f"There are {len(table):,} intervals, and a plot holds {MOST_ROWS}. Pick some with "
            "`var_names` or `coords`."
        )
    places = np.arange(len(table))
    kinds = np.array([x.split(":")[0] if isinstance(x, str) else "adjusted" for x in table.status])
    with plain_text():
        plot, [axes] = panels(["intervals"], height=1.3 + ROW_HEIGHT * len(table))
        if table["plain_lower"].notna().any():
            ends = table["plain_lower"], table["plain_upper"]
            axes.hlines(places + 0.25, *ends, color="0.65", linewidth=2, label="plain")
        for kind in (kind for kind in MARKS if kind in kinds):
            (colour, marker), at = MARKS[kind], kinds == kind
            axes.hlines(places[at], table["lower"][at], table["upper"][at], colour, linewidth=2)
            axes.plot(table["mean"][at], places[at], marker, color=colour, label=kind)
        if table["lower"].min() < 0 < table["upper"].max():
            axes.axvline(0, color="0.3", linewidth=0.8, zorder=0)
        axes.set_yticks(places, table.index)
        axes.set(ylim=(len(table) - 0.3, -0.7), xlabel=table.index.name)
        axes.figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return plot
