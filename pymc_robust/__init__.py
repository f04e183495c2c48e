"""Honest posterior intervals for misspecified PyMC models."""

from pymc_robust.designs import Clustered, Design, Independent, Serial, Spatial, Survey
from pymc_robust.distributions import Fractional
from pymc_robust.plots import plot_adjustment, plot_correction, plot_influence
from pymc_robust.stats import Diagnosis, adjust, diagnose, discrepancy, sandwich
from pymc_robust.transforms import temper, weight

__version__ = "0.1.0"

__all__ = [
    "Clustered",
    "Design",
    "Diagnosis",
    "Fractional",
    "Independent",
    "Serial",
    "Spatial",
    "Survey",
    "adjust",
    "diagnose",
    "discrepancy",
    "plot_adjustment",
    "plot_correction",
    "plot_influence",
    "sandwich",
    "temper",
    "weight",
]
