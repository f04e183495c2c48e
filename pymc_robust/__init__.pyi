from . import rates
from .backends.stage import Stage
from .designs import Clustered, Design, Dyadic, Independent, Serial, Simulator, Spatial, Survey
from .likelihoods import composite, losses
from .likelihoods.composite_likelihood import Composite
from .likelihoods.fractional import Fractional
from .likelihoods.gibbs import Gibbs
from .likelihoods.moments.variable import Moments
from .likelihoods.temper import temper
from .likelihoods.weight import weight
from .methods.adjust.adjust import adjust
from .methods.adjust.plot import plot_adjustment
from .methods.average.average import average
from .methods.bagging.sample import sample_bagged
from .methods.bootstrap.sample import sample_bootstrap
from .methods.coarsening.coarsen import coarsen
from .methods.coarsening.curve import coarsening_curve
from .methods.coarsening.plot import plot_coarsening
from .methods.compare.compare import compare
from .methods.coverage.check import check_coverage
from .methods.coverage.plot import plot_coverage
from .methods.curvature.calibrate import curvature, curvature_data
from .methods.diagnose.diagnose import diagnose
from .methods.diagnose.diagnosis import Diagnosis
from .methods.diagnose.plot import plot_causes, plot_influence
from .methods.discrepancy.discrepancy import discrepancy
from .methods.discrepancy.plot import plot_correction
from .methods.loo.loo import loo
from .methods.loo.result import TemperedLOO
from .methods.martingale.density import sample_martingale_density
from .methods.martingale.parametric import sample_martingale
from .methods.outliers.downweight import downweight_outliers
from .methods.pool.pool import pool
from .methods.predictive.sample import sample_predictive
from .methods.rates.calibrated import sample_calibrated
from .methods.rates.learning_rate import learning_rate
from .methods.rates.plot import plot_learning_rate
from .methods.rho.sample import sample_rho
from .methods.sandwich.sandwich import sandwich
from .methods.summary.describe import describe
from .methods.summary.plot import plot_intervals
from .methods.summary.summary import summary
from .methods.variational.sample import sample_variational
from .refusal import Refusal, RobustWarning

__version__: str

__all__ = [
    "Clustered",
    "Composite",
    "Design",
    "Diagnosis",
    "Dyadic",
    "Fractional",
    "Gibbs",
    "Independent",
    "Moments",
    "Refusal",
    "RobustWarning",
    "Serial",
    "Simulator",
    "Spatial",
    "Stage",
    "Survey",
    "TemperedLOO",
    "adjust",
    "average",
    "check_coverage",
    "coarsen",
    "coarsening_curve",
    "compare",
    "composite",
    "curvature",
    "curvature_data",
    "describe",
    "diagnose",
    "discrepancy",
    "downweight_outliers",
    "learning_rate",
    "loo",
    "losses",
    "plot_adjustment",
    "plot_causes",
    "plot_coarsening",
    "plot_correction",
    "plot_coverage",
    "plot_influence",
    "plot_intervals",
    "plot_learning_rate",
    "pool",
    "rates",
    "sample_bagged",
    "sample_bootstrap",
    "sample_calibrated",
    "sample_martingale",
    "sample_martingale_density",
    "sample_predictive",
    "sample_rho",
    "sample_variational",
    "sandwich",
    "summary",
    "temper",
    "weight",
]
