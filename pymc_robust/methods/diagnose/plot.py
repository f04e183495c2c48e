"""The plots of a diagnosis: each unit's influence, and the evidence for each cause."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_robust.methods.diagnose.causes.findings import Kind
from pymc_robust.methods.diagnose.diagnosis import Diagnosis
from pymc_robust.model.canvas import panels, plain_text
from pymc_robust.refusal import Refusal, check_count

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_TICKS = 20
MOST_STEMS = 5000  # More could not be told apart, and are slow to draw.


def plot_influence(diagnosis: Diagnosis, *, top: int = 5) -> "PlotCollection":
    """Plot how far leaving out each unit moves the estimate, and label the largest.

    Parameters
    ----------
    diagnosis : Diagnosis
        The result of `diagnose`. Of more than 5000 units, the most influential 5000 are drawn.
    top : int
        How many units to label.

    Examples
    --------
    >>> plot = pmr.plot_influence(pmr.diagnose(idata, model=model))
    """
    if not isinstance(diagnosis, Diagnosis):
        raise TypeError("`plot_influence` takes the result of `pmr.diagnose`.")
    influence = diagnosis.influence
    sizes = influence.to_numpy()
    order = np.argsort(-sizes)[:MOST_STEMS]
    with plain_text():
        plot, [axes] = panels(["influence"])
        axes.vlines(order, 0, sizes[order], color="C0", linewidth=np.clip(150 / len(order), 0.5, 6))
        for place in order[:top]:
            label, tip = str(influence.index[place]), (place, sizes[place])
            axes.annotate(label, tip, (0, 2), textcoords="offset points", ha="center", va="bottom")
        axes.set(xlabel="unit, by position", ylabel="influence (posterior sds)")
        axes.set_ylim(0, 1.12 * sizes.max() or 1)
        axes.locator_params("x", integer=True)
    return plot


def plot_causes(diagnosis: Diagnosis, *, top: int = 4) -> "PlotCollection":
    """Plot the evidence for each cause: the rows' scores by group, along a column, or over time.

    Under a right model the mean scores lie about 0, mostly within their bars of two standard
    errors. For variation from row to row, the scores' quantiles lie along the model's.

    Parameters
    ----------
    diagnosis : Diagnosis
        The result of `diagnose`.
    top : int
        How many causes to show.

    Examples
    --------
    >>> plot = pmr.plot_causes(pmr.diagnose(idata, model=model))
    """
    if not isinstance(diagnosis, Diagnosis):
        raise TypeError("`plot_causes` takes the result of `pmr.diagnose`.")
    if (causes := diagnosis.causes[: check_count(top, "top")]).empty:
        raise Refusal("This diagnosis names no cause, so there is nothing to plot.")
    with plain_text():
        plot, every = panels([f"cause {number}" for number in causes.index], width=6)
        for number, axes in enumerate(every):
            parameter, kind, column = causes.loc[number, ["parameter", "kind", "column"]]
            _draw_cause(axes, diagnosis.dataset.isel(cause=number), kind, column)
            axes.set_title(f"{parameter} {kind} {column}".strip())
    return plot


def _draw_cause(axes: Any, cause: xr.Dataset, kind: str, column: str) -> None:
    shown = np.isfinite(cause["evidence_x"].values)
    x, y, error, labels = (
        cause[f"evidence_{key}"].values[shown] for key in ("x", "y", "error", "label")
    )
    if kind == Kind.BY_ROW:
        axes.plot(x, x, color="0.5", linewidth=0.8)
        axes.plot(x, y, "o", color="C0", markersize=4)
        axes.set(xlabel="the model's scores", ylabel="the rows' scores")
        return
    axes.axhline(0, color="0.5", linewidth=0.8)
    axes.errorbar(
        x, y, 2 * error, fmt="o-" if kind == Kind.DRIFTS else "o", markersize=4, linewidth=1
    )
    xlabel = "the score one time earlier" if kind == Kind.DRIFTS_WITHIN else column
    axes.set(xlabel=xlabel, ylabel="mean score")
    if any(labels):
        ticks = slice(None, None, -(-len(x) // MOST_TICKS))
        axes.set_xticks(x[ticks], [str(label)[:20] for label in labels[ticks]], rotation=90)
