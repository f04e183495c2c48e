"""Variables that users write into a model."""

from pymc_robust.distributions.fractional import Fractional
from pymc_robust.distributions.moments import Moments

__all__ = ["Fractional", "Moments"]
