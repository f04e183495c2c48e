"""Honest posterior intervals for misspecified PyMC models."""

from pymc_robust import rates
from pymc_robust.designs import Clustered, Design, Independent, Serial, Simulator, Spatial, Survey
from pymc_robust.distributions import Composite, Fractional, Gibbs, Moments, composite, losses
from pymc_robust.plots import (
    plot_adjustment,
    plot_coarsening,
    plot_correction,
    plot_coverage,
    plot_influence,
    plot_learning_rate,
)
from pymc_robust.rates import learning_rate
from pymc_robust.sampling import (
    check_coverage,
    coarsening_curve,
    sample_bagged,
    sample_bootstrap,
    sample_calibrated,
    sample_martingale,
    sample_martingale_density,
)
from pymc_robust.stats import Diagnosis, adjust, diagnose, discrepancy, loo, sandwich
from pymc_robust.transforms import (
    coarsen,
    curvature,
    curvature_data,
    downweight_outliers,
    temper,
    weight,
)

__version__ = "0.1.0"

__all__ = [
    "Clustered",
    "Composite",
    "Design",
    "Diagnosis",
    "Fractional",
    "Gibbs",
    "Independent",
    "Moments",
    "Serial",
    "Simulator",
    "Spatial",
    "Survey",
    "adjust",
    "check_coverage",
    "coarsen",
    "coarsening_curve",
    "composite",
    "curvature",
    "curvature_data",
    "diagnose",
    "discrepancy",
    "downweight_outliers",
    "learning_rate",
    "loo",
    "losses",
    "plot_adjustment",
    "plot_coarsening",
    "plot_correction",
    "plot_coverage",
    "plot_influence",
    "plot_learning_rate",
    "rates",
    "sample_bagged",
    "sample_bootstrap",
    "sample_calibrated",
    "sample_martingale",
    "sample_martingale_density",
    "sandwich",
    "temper",
    "weight",
]
