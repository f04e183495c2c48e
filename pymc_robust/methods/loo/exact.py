"""A unit's score from real fits without it, where importance sampling fails.

Such a unit lies in the tail of the posterior without it, where few draws fall. So its density is
brought back in stages, each small enough for importance sampling (Xie and others' stepping stones).
"""

from dataclasses import dataclass

import numpy as np

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Grouping
from pymc_robust.numerics.importance import largest_step
from pymc_robust.refit.nuts import refit
from pymc_robust.refit.warm import Warm

# Two chains of this many draws, of which this share are effective, leave 0.1 nats of error a stage.
DRAWS, LEAST_EFFECTIVE = 500, 0.2
MOST_STAGES = 30


@dataclass(frozen=True)
class SteppingStones:
    """The job that turns a unit, the factor on its terms and a seed into its score, or NaN."""

    objective: PyMCObjective
    grouping: Grouping
    warm: Warm

    def __call__(self, task: tuple[int, float, int]) -> float:
        """Leave out one copy of the unit."""
        unit, factor, rng = task[0], task[1], np.random.default_rng(task[2])
        objective, share = self.objective, self.grouping.sums[[unit]].toarray()[0]
        own, warm, left, total = share > 0, self.warm, 1.0, 0.0
        for _ in range(MOST_STAGES):
            weights = 1 - share + (1 - left) * share / factor
            run = refit(objective, rng, weights=weights, warm=warm, draws=DRAWS)
            if run.fault:
                break
            scores = objective.terms_at(run.theta)[:, own] @ share[own] / factor
            if objective.rows.has("loss"):
                return float(scores.mean())
            step = left * largest_step(scores * left, LEAST_EFFECTIVE)
            total += np.logaddexp.reduce(step * scores) - np.log(len(scores))
            if not (left := left - step):
                return float(total)
            warm = run.warm
        return np.nan
