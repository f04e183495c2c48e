"""The learning rate η, chosen from the data: `learning_rate`, and one file a kind of rule."""

from pymc_robust.rates.coverage import Coverage
from pymc_robust.rates.learning_rate import learning_rate
from pymc_robust.rates.matching import Conservative, MeanEigenvalue, Spectral, Trace
from pymc_robust.rates.pilot import Choice, Pilot
from pymc_robust.rates.result import LearningRate
from pymc_robust.rates.safe_bayes import SafeBayes

__all__ = [
    "Choice",
    "Conservative",
    "Coverage",
    "LearningRate",
    "MeanEigenvalue",
    "Pilot",
    "SafeBayes",
    "Spectral",
    "Trace",
    "learning_rate",
]
