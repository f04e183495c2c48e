"""Many fits of one model: read or compiled once, then run on other weights or data."""

from pymc_robust.objective.refit.nuts import Refit, refit
from pymc_robust.objective.refit.tally import check_count, seeds, tally
from pymc_robust.objective.refit.tree import as_tree, stored_names
from pymc_robust.objective.refit.units import Resampling, typical_point
from pymc_robust.objective.refit.warm import Warm
from pymc_robust.objective.refit.workers import Workers, check_workers

__all__ = [
    "Refit",
    "Resampling",
    "Warm",
    "Workers",
    "as_tree",
    "check_count",
    "check_workers",
    "refit",
    "seeds",
    "stored_names",
    "tally",
    "typical_point",
]
