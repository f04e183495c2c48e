"""Variables that users write into a model."""

from pymc_robust.distributions import composite, losses
from pymc_robust.distributions.composite_likelihood import Composite
from pymc_robust.distributions.fractional import Fractional
from pymc_robust.distributions.gibbs import Gibbs
from pymc_robust.distributions.moments import Moments

__all__ = ["Composite", "Fractional", "Gibbs", "Moments", "composite", "losses"]
