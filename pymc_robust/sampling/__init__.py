"""Other ways to sample, one file a sampler, and a check of their coverage."""

from pymc_robust.sampling.martingale import sample_martingale

__all__ = ["sample_martingale"]
