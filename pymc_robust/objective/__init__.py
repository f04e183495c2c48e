"""A model read as prior plus terms, and a fit read as draws of θ."""

from pymc_robust.objective.objective import Objective

__all__ = ["Objective"]
