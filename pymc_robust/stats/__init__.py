"""A fit in, a labelled result out."""

from pymc_robust.stats.adjust import adjust
from pymc_robust.stats.diagnose import diagnose
from pymc_robust.stats.diagnosis import Diagnosis
from pymc_robust.stats.discrepancy import discrepancy
from pymc_robust.stats.loo import loo
from pymc_robust.stats.sandwich import sandwich

__all__ = ["Diagnosis", "adjust", "diagnose", "discrepancy", "loo", "sandwich"]
