"""A unit's score from a real fit without it, where importance sampling fails."""

from dataclasses import dataclass

import numpy as np

from pymc_robust.backends.pymc.objective import PyMCObjective
from pymc_robust.designs import Grouping
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refit.nuts import refit
from pymc_robust.refit.warm import Warm

DRAWS = 1000  # For each of two chains. A unit that mattered is scored in the refit's tail.


@dataclass(frozen=True)
class LeftOut:
    """The job that turns a unit and a seed into that unit's term at each draw, or None."""

    objective: PyMCObjective
    grouping: Grouping
    warm: Warm

    def __call__(self, task: tuple[int, int]) -> Floats | None:
        """Leave out one copy of the unit."""
        share = self.grouping.sums[[task[0]]].toarray()[0]
        run = refit(self.objective, task[1], weights=1 - share, warm=self.warm, draws=DRAWS)
        if run.fault:
            return None
        own = share > 0
        return np.array([share[own] @ self.objective.terms(point)[0][own] for point in run.theta])
