"""Other ways to sample, one file a sampler, and a check of their coverage."""

from pymc_robust.sampling.bagged import sample_bagged
from pymc_robust.sampling.bootstrap import sample_bootstrap
from pymc_robust.sampling.coverage import check_coverage

__all__ = ["check_coverage", "sample_bagged", "sample_bootstrap"]
