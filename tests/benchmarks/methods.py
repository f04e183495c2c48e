"""The methods of the coverage table. Each takes one sample's case, and gives a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import nutpie
import pymc as pm

import pymc_robust as pmr
from pymc_robust.backends import read_fit
from pymc_robust.engine import choose_route
from pymc_robust.methods.bagging.bags import Bag, Bags
from pymc_robust.methods.bagging.informed import Informed
from pymc_robust.model.structure.locals import Locals
from pymc_robust.refit.resampling import Resampling
from pymc_robust.refit.workers import WorkerOptions
from tests.benchmarks.scenarios import Scenario
from tests.exact import as_fit, linear_draws

METHODS = {}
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


@dataclass(frozen=True)
class Method:
    run: Callable
    samples: int


def method(name, samples):
    def register(run):
        METHODS[name] = Method(run, samples)
        return run

    return register


@method("plain", 500)
def plain(case):
    return case.fit


@method("adjust", 500)
def adjust(case):
    return pmr.adjust(case.fit, **case.given)


@method("learning_rate", 150)
def tempered(case):
    """The default rule, and then the posterior at its η."""
    rate = pmr.learning_rate(case.fit, **case.given)
    return case.scenario.fit(case.sample, case.rng, eta=rate.eta / rate.attrs["pilot_eta"])


@method("curvature", 100)
def curvature(case):
    """The curved model is made and compiled once, and then given each sample's data."""
    model, design = case.given["model"], case.sample.design
    if model not in CURVED:
        CURVED[model] = pmr.curvature(model, case.fit, design=design)
    values = pmr.curvature_data(model, case.fit, design=design)
    data = {variable.name: variable.get_value() for variable in model.data_vars}
    pm.set_data(data | dict(values), CURVED[model])
    return by_nuts(CURVED[model], case.index + 1)


@method("sample_bootstrap", 100)
def bootstrap(case):
    return pmr.sample_bootstrap(100, **case.given, **case.refits)


@method("sample_bagged", 100)
def bagged(case):
    return pmr.sample_bagged(**case.given, **case.refits)


@method("bagged, emulated", 100)
def bagged_exactly(case, bags=50, each=20):
    """The package's resamples and small-sample rule, with exact draws of each bag's posterior."""
    sample, rng, design = case.sample, case.rng, case.sample.design
    if case.scenario.family != "linear" or sample.weights is not None:
        raise pmr.Refusal("Only unweighted linear models are emulated.")
    fit, X, y = read_fit(case.fit, case.given["model"], None), sample.X, sample.y
    objective, resampling = fit.objective, Resampling.of(fit.structure, design)
    own, found = Locals.none(objective), []
    informed = Informed.of(objective, resampling, own, fit.theta)
    for _ in range(bags):
        weights = resampling.by_term(informed.counts(rng, 1))
        draws = linear_draws(X, y, rng, each, weights).posterior
        theta = np.column_stack([np.vstack(draws["b"]), np.log(draws["sigma"].values.ravel())])
        found.append(Bag(theta, theta.mean(axis=0), *[None] * 6))
    job = Bags(objective, resampling, own, 1, None, informed)
    return as_fit(
        {
            "b": job.pool(
                found,
                choose_route(fit, design, None, random_seed=rng).draw(rng, WorkerOptions()),
                rng,
            )[:, :-1]
        }
    )


@method("sample_martingale", 100)
def martingale(case):
    return pmr.sample_martingale(100, **case.given, **case.refits)
