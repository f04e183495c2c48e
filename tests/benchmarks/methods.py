"""The methods of the coverage table. Each takes one sample's case, and gives a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.scenarios import Scenario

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


@method("plain", 1000)
def plain(case):
    return case.fit


@method("adjust", 1000)
def adjust(case):
    return pmr.adjust(case.fit, **case.given)
