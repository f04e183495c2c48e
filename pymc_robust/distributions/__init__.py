"""Variables that users write into a model."""

from pymc_robust.distributions.fractional import Fractional

__all__ = ["Fractional"]
