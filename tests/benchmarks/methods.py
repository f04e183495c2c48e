"""The methods of the coverage table. Each takes one sample's case, and gives a fit."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import nutpie
import pymc as pm

import pymc_robust as pmr
from tests.benchmarks.scenarios import Scenario

CURVED = {}
NUTS = {"chains": 2, "draws": 500, "tune": 300, "cores": 1, "save_warmup": False}
compiled = cache(nutpie.compile_pymc_model)


def by_nuts(model, seed):
    """A fit of a model on its present data, with its `logp`. Each model is compiled once."""
    used = compiled(model).shared_var_keys
    data = {variable.name: variable.get_value() for variable in model.data_vars if variable in used}
    try:
        return nutpie.sample(
            compiled(model).with_data(**data), seed=seed, progress_bar=False, **NUTS
        )
    except BaseException as error:
        # Rarely, nutpie panics at its start on a quantile loss. The same data get another seed.
        if type(error).__name__ != "PanicException" or seed > 5 * 10**6:
            raise
        return by_nuts(model, seed + 10**6)


@dataclass
class Case:
    """One data set of one scenario. Every method sees the same data and the same plain fit.

    That fit is nutpie's if `sampled`, and otherwise is drawn with NumPy.
    """

    scenario: Scenario
    index: int
    sampled: bool = False

    def __post_init__(self):
        self.rng = np.random.default_rng([2026, self.index])
        self.sample = self.scenario.draw(self.rng)
        self.given = {"model": self.scenario.load(self.sample), "design": self.sample.design}
        self.refits = {"random_seed": self.index, "progressbar": False, "cores": 1}

    @cached_property
    def fit(self):
        if self.sampled:
            return by_nuts(self.given["model"], self.index + 1)
        return self.scenario.fit(self.sample, self.rng)


def tempered(case):
    """The default rule, and then the posterior at its η."""
    rate = pmr.learning_rate(case.fit, **case.given)
    return case.scenario.fit(case.sample, case.rng, eta=rate.eta / rate.attrs["pilot_eta"])


def curvature(case):
    """The curved model is made and compiled once, and then given each sample's data."""
    model, design = case.given["model"], case.sample.design
    if model not in CURVED:
        CURVED[model] = pmr.curvature(model, case.fit, design=design)
    values = pmr.curvature_data(model, case.fit, design=design)
    data = {variable.name: variable.get_value() for variable in model.data_vars}
    pm.set_data(data | dict(values), CURVED[model])
    return by_nuts(CURVED[model], case.index + 1)


METHODS = {
    "adjust": lambda case: pmr.adjust(case.fit, **case.given, **case.refits),
    "curvature": curvature,
    "learning_rate": tempered,
    "sample_bootstrap": lambda case: pmr.sample_bootstrap(100, **case.given, **case.refits),
    "sample_bagged": lambda case: pmr.sample_bagged(bags=20, **case.given, **case.refits),
    "sample_martingale": lambda case: pmr.sample_martingale(100, **case.given, **case.refits),
}
