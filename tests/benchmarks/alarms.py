"""How often `diagnose` flags a right model, and one whose slope's width is off by 1.5 times."""

from functools import partial

import numpy as np

import pymc_robust as pmr
from tests.benchmarks.scenarios import SCENARIOS, SLOPE, Sample, Scenario, right
from tests.benchmarks.study import Study, share


def right_clusters(rng):
    sample = right(rng, 300)
    return Sample(sample.x, sample.y, pmr.Clustered(np.arange(300) % 30))


def right_series(rng):
    sample = right(rng, 300)
    return Sample(sample.x, sample.y, pmr.Serial(np.arange(300)))


def fanned(rng):
    """A noise variance of 3/8 + 5/8 x² makes the slope's variance 2.25 times the model's."""
    x = rng.normal(size=300)
    return Sample(x, SLOPE * x + np.sqrt(3 / 8 + 5 / 8 * x**2) * rng.normal(size=300))


def dispersed(rng):
    """Counts whose variance is 2.25 times their mean."""
    x = rng.normal(size=300)
    mean = np.exp(1 + SLOPE * x)
    return Sample(x, rng.negative_binomial(mean / 1.25, 1 / 2.25))


def many_right(rng):
    x, *controls = rng.normal(size=(19, 200))
    return Sample(x, SLOPE * x + rng.normal(size=200), controls=tuple(controls))


def right_logit(rng):
    x = rng.normal(size=200)
    return Sample(x, rng.binomial(1, 1 / (1 + np.exp(1 - SLOPE * x))))


def rare_counts(rng):
    x = rng.normal(size=200)
    return Sample(x, rng.poisson(np.exp(-1.5 + SLOPE * x)))


CASES = {
    "right, n = 100": SCENARIOS["right"],
    "right, n = 300": Scenario(lambda rng: right(rng, 300), "linear"),
    "right counts, n = 300": SCENARIOS["right counts"],
    "right, rare counts": Scenario(rare_counts, "poisson"),
    "right logit": Scenario(right_logit, "logit"),
    "right, 20 coefficients": Scenario(many_right, "linear"),
    "right, 30 clusters": Scenario(right_clusters, "linear"),
    "right, in time": Scenario(right_series, "linear"),
    "right multilevel": SCENARIOS["right multilevel"],
    "noise that fans out": Scenario(fanned, "linear"),
    "overdispersed counts": Scenario(dispersed, "poisson"),
}


def flagged(scenario, rng):
    sample = scenario.draw(rng)
    fit, model = scenario.fit(sample, rng), scenario.load(sample)
    return [pmr.diagnose(fit, model=model, design=sample.design).miscalibrated]


EACH = {name.capitalize(): partial(flagged, own) for name, own in CASES.items()}
STUDIES = [Study("alarms", "Model", EACH, 200, {"Flagged": share})]
