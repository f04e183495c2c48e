"""Other ways to sample, one file a sampler, and a check of their coverage."""

from pymc_robust.sampling.bagged import sample_bagged
from pymc_robust.sampling.bootstrap import sample_bootstrap
from pymc_robust.sampling.calibrated import sample_calibrated
from pymc_robust.sampling.coarsening import coarsening_curve
from pymc_robust.sampling.coverage import check_coverage
from pymc_robust.sampling.martingale import sample_martingale
from pymc_robust.sampling.martingale_density import sample_martingale_density

__all__ = [
    "check_coverage",
    "coarsening_curve",
    "sample_bagged",
    "sample_bootstrap",
    "sample_calibrated",
    "sample_martingale",
    "sample_martingale_density",
]
