"""How often `diagnose` names a cause in a right model, and the right cause in a wrong one."""

from functools import partial

import pymc_robust as pmr
from tests.benchmarks.study import Study, share
from tests.faults import FAULTS, RIGHT

LABELS = {
    "term": "A missing term",
    "curve": "A curve",
    "interaction": "An interaction",
    "intercepts": "Groups' intercepts",
    "slopes": "Groups' slopes",
    "noise": "Noise that changes with a column",
    "groups-noise": "Noise that differs by group",
    "drift": "Drift",
    "overdispersion": "Overdispersion",
    "tails": "Heavy tails",
    "too-fine": "Clusters that are too fine",
    "multilevel-slopes": "A multilevel model's missing slope",
}


def first_cause(sample, wanted, rng):
    first = tuple(pmr.diagnose(**sample(rng)).causes.to_numpy()[:1, :3].ravel())
    return [first == wanted if wanted else None, first not in ((), wanted)]


CASES = {LABELS[name]: partial(first_cause, own[0], tuple(own[1:])) for name, own in FAULTS.items()}
CASES |= {f"None: {name}": partial(first_cause, sample, ()) for name, sample in RIGHT.items()}
STUDIES = [Study("causes", "Fault", CASES, 100, {"Named first": share, "Another is": share})]
