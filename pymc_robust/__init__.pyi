from . import rates
from .designs import Clustered, Design, Independent, Serial, Simulator, Spatial, Survey
from .distributions import Composite, Fractional, Gibbs, Moments, composite, losses
from .plots import (
    plot_adjustment,
    plot_coarsening,
    plot_correction,
    plot_coverage,
    plot_influence,
    plot_learning_rate,
)
from .rates import learning_rate
from .sampling import (
    check_coverage,
    coarsening_curve,
    sample_bagged,
    sample_bootstrap,
    sample_calibrated,
    sample_martingale,
    sample_martingale_density,
)
from .stats import Diagnosis, adjust, diagnose, discrepancy, loo, sandwich
from .transforms import (
    coarsen,
    curvature,
    curvature_data,
    downweight_outliers,
    temper,
    weight,
)

__version__: str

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
