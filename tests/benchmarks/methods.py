"""The methods of the coverage table. Each takes one sample's case, and gives a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import pymc_robust as pmr
from pymc_robust.backends import read_fit
from pymc_robust.methods.bagging.bags import Bag, Bags
from pymc_robust.methods.bagging.informed import Informed
from pymc_robust.methods.sandwich.reference import Reference
from pymc_robust.model.locals import Locals
from pymc_robust.refit.resampling import Resampling
from tests.benchmarks.scenarios import Scenario
from tests.exact import as_fit, linear_draws

METHODS = {}


@dataclass
class Case:
    """One data set of one scenario. Every method sees the same data and the same plain fit."""

    scenario: Scenario
    index: int

    def __post_init__(self):
        self.rng = np.random.default_rng([2026, self.index])
        self.sample = self.scenario.draw(self.rng)
        self.given = {"model": self.scenario.load(self.sample), "design": self.sample.design}
        self.refits = {"random_seed": self.index, "progressbar": False, "cores": 1}

    @cached_property
    def fit(self):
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


@method("plain", 2000)
def plain(case):
    return case.fit


@method("adjust", 2000)
def adjust(case):
    return pmr.adjust(case.fit, **case.given)


@method("learning_rate", 200)
def tempered(case):
    """The default rule, and then the posterior at its η."""
    rate = pmr.learning_rate(case.fit, **case.given)
    return case.scenario.fit(case.sample, case.rng, eta=rate.eta / rate.attrs["pilot_eta"])


@method("curvature", 200)
def curvature(case):
    """The priors are flat or nearly so, which makes its posterior a linear map of the plain one."""
    values = pmr.curvature_data(case.given["model"], case.fit, design=case.sample.design)
    posterior = case.fit.posterior
    labels = values["curvature_rows"].values.tolist()
    slopes = [f"b[{i}]" for i in range(posterior["b"].shape[-1])]
    known = {label: posterior["b"][..., i] for i, label in enumerate(slopes)}
    known |= {
        f"{name}_log__": np.log(draws) for name, draws in posterior.items() if draws.min() > 0
    }
    center = values["curvature_center"].values
    plain = np.column_stack([known[label].values.ravel() for label in labels])
    theta = center + np.linalg.solve(values["curvature_matrix"].values, (plain - center).T).T
    return as_fit({"b": theta[:, [labels.index(label) for label in slopes]]})


@method("sample_bootstrap", 200)
def bootstrap(case):
    return pmr.sample_bootstrap(100, **case.given, **case.refits)


@method("sample_bagged", 50)
def bagged(case):
    return pmr.sample_bagged(**case.given, **case.refits)


@method("bagged, emulated", 200)
def bagged_exactly(case, bags=50, each=20):
    """The package's resamples and small-sample rule, with exact draws of each bag's posterior."""
    sample, rng, design = case.sample, case.rng, case.sample.design
    if case.scenario.family != "linear" or sample.weights is not None:
        raise pmr.Refusal("Only unweighted linear models are emulated.")
    fit, X, y = read_fit(case.fit, case.given["model"], None), sample.X, sample.y
    objective, resampling = fit.objective, Resampling.of(fit.objective, design, fit.theta[0])
    own, found = Locals.none(objective), []
    informed = Informed.of(objective, resampling, own, fit.theta)
    for _ in range(bags):
        weights = resampling.by_term(informed.counts(rng, 1))
        draws = linear_draws(X, y, rng, each, weights).posterior
        theta = np.column_stack([np.vstack(draws["b"]), np.log(draws["sigma"].values.ravel())])
        found.append(Bag(theta, theta.mean(axis=0), *[None] * 6))
    job = Bags(objective, resampling, own, 1, None, informed)
    return as_fit(
        {"b": job.pool(found, Reference.of(fit, design, rng, 1, None, False), rng)[:, :-1]}
    )


@method("sample_martingale", 100)
def martingale(case):
    return pmr.sample_martingale(100, **case.given, **case.refits)
