"""The sandwich as arrays. `sandwich`, `adjust` and `diagnose` are views of it."""

from pymc_robust.stats.estimate.kept import REASONS
from pymc_robust.stats.estimate.pipeline import estimate
from pymc_robust.stats.estimate.problem import Problem, pose
from pymc_robust.stats.estimate.result import Estimate

__all__ = ["REASONS", "Estimate", "Problem", "estimate", "pose"]
