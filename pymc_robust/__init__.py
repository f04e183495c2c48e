"""Honest posterior intervals for misspecified PyMC models."""

from pymc_robust.designs import Clustered, Design, Independent, Serial, Spatial, Survey
from pymc_robust.distributions import Fractional, Moments
from pymc_robust.plots import plot_adjustment, plot_influence
from pymc_robust.sampling import sample_martingale
from pymc_robust.stats import Diagnosis, adjust, diagnose, sandwich
from pymc_robust.transforms import coarsen, downweight_outliers, temper, weight

__version__ = "0.1.0"

__all__ = [
    "Clustered",
    "Design",
    "Diagnosis",
    "Fractional",
    "Independent",
    "Moments",
    "Serial",
    "Spatial",
    "Survey",
    "adjust",
    "coarsen",
    "diagnose",
    "downweight_outliers",
    "plot_adjustment",
    "plot_influence",
    "sample_martingale",
    "sandwich",
    "temper",
    "weight",
]
