"""A result in, a PlotCollection out. ArviZ and Matplotlib are imported only when a plot is made."""

from pymc_robust.plots.adjustment import plot_adjustment
from pymc_robust.plots.coarsening import plot_coarsening
from pymc_robust.plots.correction import plot_correction
from pymc_robust.plots.coverage import plot_coverage
from pymc_robust.plots.influence import plot_influence
from pymc_robust.plots.learning_rate import plot_learning_rate

__all__ = [
    "plot_adjustment",
    "plot_coarsening",
    "plot_correction",
    "plot_coverage",
    "plot_influence",
    "plot_learning_rate",
]
