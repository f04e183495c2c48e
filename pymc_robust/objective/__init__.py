"""A model read as prior plus terms, and a fit read as draws of θ."""

from pymc_robust.objective.fit import Fit, read_fit
from pymc_robust.objective.objective import Objective

__all__ = ["Fit", "Objective", "read_fit"]
