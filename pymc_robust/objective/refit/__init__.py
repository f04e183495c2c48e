"""Many fits of one model: read or compiled once, then run on other weights or data."""

from pymc_robust.objective.refit.nuts import Refit, Warm, refit
from pymc_robust.objective.refit.tally import check_count, seeds, tally
from pymc_robust.objective.refit.tree import as_tree
from pymc_robust.objective.refit.units import Resampling, read_units, typical_point
from pymc_robust.objective.refit.workers import Workers

__all__ = [
    "Refit",
    "Resampling",
    "Warm",
    "Workers",
    "as_tree",
    "check_count",
    "read_units",
    "refit",
    "seeds",
    "tally",
    "typical_point",
]
