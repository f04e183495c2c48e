"""Honest posterior intervals for misspecified PyMC models."""

from pymc_robust.designs import Clustered, Design, Independent, Serial, Spatial, Survey
from pymc_robust.distributions import Composite, Fractional, Gibbs, composite, losses
from pymc_robust.plots import plot_adjustment, plot_influence
from pymc_robust.stats import Diagnosis, adjust, diagnose, sandwich
from pymc_robust.transforms import curvature, temper, weight

__version__ = "0.1.0"

__all__ = [
    "Clustered",
    "Composite",
    "Design",
    "Diagnosis",
    "Fractional",
    "Gibbs",
    "Independent",
    "Serial",
    "Spatial",
    "Survey",
    "adjust",
    "composite",
    "curvature",
    "diagnose",
    "losses",
    "plot_adjustment",
    "plot_influence",
    "sandwich",
    "temper",
    "weight",
]
