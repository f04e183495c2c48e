"""Ways for a model to be wrong, and right, each with a true slope of 0.5."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import scipy

import pymc_robust as pmr
from tests import exact

SLOPE = 0.5
SCENARIOS = {}


@dataclass(frozen=True)
class Sample:
    """One data set. `truth` has any true values besides the slope's."""

    x: np.ndarray
    y: np.ndarray
    design: pmr.Design | None = None
    group: np.ndarray | None = None
    weights: np.ndarray | None = None
    truth: dict = field(default_factory=dict)

    @property
    def X(self):
        return np.column_stack([np.ones(len(self.x)), self.x])


@dataclass
class Scenario:
    """A source of data, and the family of model that is fitted to them."""

    draw: Callable
    family: str
    model: pm.Model | None = None

    def load(self, sample):
        """The model on a sample. It is built once, and then only its data change."""
        data = {"X": sample.X, "outcome": sample.y}
        if self.family == "multilevel":
            data["group"] = sample.group
        if self.model is None:
            self.model = getattr(exact, f"{self.family}_model")(*data.values())
            if sample.weights is not None:
                pm.Data("w", sample.weights, model=self.model)
                self.model = pmr.weight(self.model, sampling="w")
        pm.set_data(data if sample.weights is None else data | {"w": sample.weights}, self.model)
        return self.model

    def fit(self, sample, rng, draws=1000, eta=1.0):
        """Draws from the posterior, made with NumPy so that a thousand fits are affordable."""
        if self.family == "multilevel":
            return exact.multilevel_draws(sample.X, sample.y, sample.group, rng, draws, eta=eta)
        weights = 1.0 if sample.weights is None else sample.weights / sample.weights.mean()
        sampler = getattr(exact, f"{self.family}_draws")
        return sampler(sample.X, sample.y, rng, draws, eta * weights)


def scenario(name, family="linear"):
    def register(draw):
        SCENARIOS[name] = Scenario(draw, family)
        return draw

    return register


@scenario("right")
def right(rng, n=100):
    x = rng.normal(size=n)
    return Sample(x, SLOPE * x + rng.normal(size=n))


@scenario("right counts", "poisson")
def right_counts(rng, n=300):
    x = rng.normal(size=n)
    return Sample(x, rng.poisson(np.exp(1 + SLOPE * x)))


@scenario("heteroskedastic")
def heteroskedastic(rng, n=100):
    x = rng.normal(size=n)
    return Sample(x, SLOPE * x + np.abs(x) * rng.normal(size=n))


@scenario("overdispersed", "poisson")
def overdispersed(rng, n=300):
    x = rng.normal(size=n)
    return Sample(x, rng.poisson(np.exp(1 + SLOPE * x) * rng.gamma(1.5, 1 / 1.5, n)))


def clustered(rng, sizes):
    group = np.repeat(np.arange(len(sizes)), sizes)
    x, noise = rng.normal(size=(2, len(sizes)))[:, group] + rng.normal(size=(2, len(group)))
    return Sample(x, SLOPE * x + noise, pmr.Clustered(group), group)


@scenario("10 clusters")
def ten_clusters(rng):
    return clustered(rng, [40] * 10)


@scenario("40 unequal clusters")
def unequal_clusters(rng):
    """Sizes from 1 to 113."""
    return clustered(
        rng, np.rint(12 * np.exp(scipy.special.ndtri(np.arange(0.5, 40) / 40))).astype(int)
    )


@scenario("4 treated of 30")
def few_treated(rng):
    """The clusters are unequal, and the treated ones are 1.5 times as noisy."""
    group = np.repeat(np.arange(30), rng.permutation(np.linspace(5, 40, 30).astype(int)))
    x = 1.0 * (group < 4)
    noise = (1 + 0.5 * x) * (0.5 * rng.normal(size=30)[group] + rng.normal(size=len(x)))
    return Sample(x, SLOPE * x + noise, pmr.Clustered(group), group)


@scenario("two-way clusters")
def two_way(rng):
    firm, year = np.divmod(np.arange(30 * 20), 20)
    shared = rng.normal(size=(2, 30))[:, firm] + rng.normal(size=(2, 20))[:, year]
    x, noise = shared + rng.normal(size=(2, 600))
    return Sample(x, SLOPE * x + noise, pmr.Clustered(firm, year))


@scenario("AR(1)")
def autocorrelated(rng, n=400):
    x, noise = scipy.signal.lfilter([1], [1, -0.7], rng.normal(size=(2, n + 50)))[:, 50:]
    return Sample(x, SLOPE * x + noise, pmr.Serial(np.arange(n)))


@scenario("spatial field")
def spatial(rng, n=500):
    places = rng.random((n, 2))
    root = np.linalg.cholesky(np.exp(-scipy.spatial.distance.cdist(places, places) / 0.05))
    x, noise = rng.normal(size=(2, n)) @ root.T
    return Sample(x, SLOPE * x + noise, pmr.Spatial(places, radius=0.3, metric="euclidean"))


@scenario("stratified survey")
def survey(rng):
    """The strata are the quartiles of the noise, sampled at rates that differ sevenfold."""
    counts = np.array([20, 50, 90, 140])
    stratum = np.repeat(np.arange(4), counts)
    x = rng.normal(size=len(stratum))
    noise = scipy.special.ndtri((stratum + rng.random(len(x))) / 4) * (1 + 0.3 * x.clip(-3, 3))
    return Sample(x, SLOPE * x + noise, pmr.Survey(strata=stratum), weights=1 / counts[stratum])


def grouped(rng, slopes):
    group = np.repeat(np.arange(30), 20)
    x, u = rng.normal(size=len(group)), rng.normal(size=30)
    y = (SLOPE + slopes * rng.normal(size=30)[group]) * x + u[group] + rng.normal(size=len(x))
    return Sample(x, y, pmr.Clustered(group), group, truth={"tau": 1.0, "u": u})


@scenario("right multilevel", "multilevel")
def right_multilevel(rng):
    return grouped(rng, 0)


@scenario("missing random slope", "multilevel")
def missing_slope(rng):
    return grouped(rng, 0.8)
