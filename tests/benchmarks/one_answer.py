"""Coverage of a difference in differences, and of `method="refit"`."""

from functools import partial

import numpy as np
import scipy

import pymc_robust as pmr
from tests.benchmarks.coverage import LABELS
from tests.benchmarks.scenarios import SCENARIOS, SLOPE, Sample, Scenario
from tests.benchmarks.study import HELD, QUIET, Study, held_by

STATES, YEARS = 50, 20


def panel(treated):
    """State and year effects, a law from the middle year on, and AR(.8) noise in each state."""
    state, year = np.divmod(np.arange(STATES * YEARS), YEARS)
    law = 1.0 * ((state < treated) & (year >= YEARS // 2))
    dummies = (*np.eye(STATES)[state].T[1:], *np.eye(YEARS)[year].T[1:])

    def draw(rng):
        shocks = rng.normal(size=(STATES, 50 + YEARS))
        noise = scipy.signal.lfilter([1], [1, -0.8], shocks)[:, -YEARS:].ravel()
        y = SLOPE * law + rng.normal(size=STATES)[state] + rng.normal(size=YEARS)[year] + noise
        return Sample(law, y, pmr.Clustered(state), controls=dummies)

    return Scenario(draw, "linear")


def law(scenario, method, rng):
    sample = scenario.draw(rng)
    given = {"model": scenario.load(sample), "design": sample.design, "random_seed": rng}
    robust = pmr.adjust(scenario.fit(sample, rng), method=method, **QUIET, **given)
    return held_by(robust, SLOPE, entry=-1)


PANELS = {f"{count} of 50": partial(law, panel(count), "auto") for count in (25, 3, 1)}
REFITS = {
    LABELS[name]: partial(law, SCENARIOS[name], "refit")
    for name in ("10 clusters", "overdispersed", "trend, AR(.5)")
}
STUDIES = [
    Study("panels", "Treated states", PANELS, 200, HELD),
    Study("refits", "Data", REFITS, 100, HELD),
]
