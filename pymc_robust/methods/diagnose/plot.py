"""The plot of each unit's influence."""

from typing import TYPE_CHECKING

import numpy as np

from pymc_robust.methods.diagnose.diagnosis import Diagnosis
from pymc_robust.model.canvas import panels, plain_text

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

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
