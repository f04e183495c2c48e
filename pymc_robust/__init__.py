"""Honest posterior intervals for misspecified PyMC models."""

from pymc_robust.designs import Clustered, Design, Independent, Serial, Spatial, Survey
from pymc_robust.distributions import Fractional
from pymc_robust.plots import plot_adjustment, plot_coverage, plot_influence
from pymc_robust.sampling import check_coverage, sample_bagged, sample_bootstrap
from pymc_robust.stats import Diagnosis, adjust, diagnose, sandwich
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
    "check_coverage",
    "diagnose",
    "plot_adjustment",
    "plot_coverage",
    "plot_influence",
    "sample_bagged",
    "sample_bootstrap",
    "sandwich",
    "temper",
    "weight",
]
