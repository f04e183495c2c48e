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
    controls: tuple = ()

    @property
    def X(self):
        return np.column_stack([np.ones(len(self.x)), *self.controls, self.x])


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


def fields(rng, reach, n=500):
    places = rng.random((n, 2))
    root = np.linalg.cholesky(np.exp(-scipy.spatial.distance.cdist(places, places) / reach))
    x, noise = rng.normal(size=(2, n)) @ root.T
    return Sample(x, SLOPE * x + noise, pmr.Spatial(places, metric="euclidean"))


@scenario("spatial field")
def spatial(rng):
    return fields(rng, 0.05)


@scenario("stratified survey")
def survey(rng):
    """The strata are the quartiles of the noise, sampled at rates that differ sevenfold."""
    counts = np.array([20, 50, 90, 140])
    stratum = np.repeat(np.arange(4), counts)
    x = rng.normal(size=len(stratum))
    noise = scipy.special.ndtri((stratum + rng.random(len(x))) / 4) * (1 + 0.3 * x.clip(-3, 3))
    return Sample(x, SLOPE * x + noise, pmr.Survey(strata=stratum), weights=1 / counts[stratum])


def grouped(rng, slopes, groups=30, rows=20):
    group = np.repeat(np.arange(groups), rows)
    x, u = rng.normal(size=len(group)), rng.normal(size=groups)
    y = (SLOPE + slopes * rng.normal(size=groups)[group]) * x + u[group] + rng.normal(size=len(x))
    return Sample(x, y, pmr.Clustered(group), group, truth={"tau": 1.0, "u": u})


@scenario("right multilevel", "multilevel")
def right_multilevel(rng):
    return grouped(rng, 0)


@scenario("missing random slope", "multilevel")
def missing_slope(rng):
    return grouped(rng, 0.8)


@scenario("400 groups", "multilevel")
def many_groups(rng):
    return grouped(rng, 0.8, 400, 5)


@scenario("lognormal x")
def lognormal(rng, n=100):
    x = rng.lognormal(size=n)
    return Sample(x, SLOPE * x + x * rng.normal(size=n))


@scenario("1 treated of 30")
def one_treated(rng):
    group = np.repeat(np.arange(30), rng.permutation(np.linspace(5, 40, 30).astype(int)))
    x, noise = 1.0 * (group == 0), 0.5 * rng.normal(size=30)[group] + rng.normal(size=len(group))
    return Sample(x, SLOPE * x + noise, pmr.Clustered(group), group)


def in_time(rng, x, rho=0.0):
    noise = scipy.signal.lfilter([1], [1, -rho], rng.normal(size=len(x) + 50))[50:]
    return Sample(x, SLOPE * x + noise, pmr.Serial(np.arange(len(x))))


@scenario("last 14 of 365 days")
def window(rng):
    return in_time(rng, 1.0 * (np.arange(365) >= 351))


@scenario("last 24 of 120 months")
def level_change(rng):
    return in_time(rng, 1.0 * (np.arange(120) >= 96))


@scenario("last 24 of 120 months, AR(.5)")
def correlated_level_change(rng):
    return in_time(rng, 1.0 * (np.arange(120) >= 96), 0.5)


@scenario("trend, AR(.5)")
def trend(rng):
    return in_time(rng, np.linspace(0, 1, 120), 0.5)


@scenario("field of range .1")
def wide_field(rng):
    return fields(rng, 0.1)


@scenario("treated disc")
def disc(rng, n=500):
    places = rng.random((n, 2))
    x = 1.0 * (np.linalg.norm(places - 0.5, axis=1) < 0.1)
    return Sample(x, SLOPE * x + rng.normal(size=n), pmr.Spatial(places, metric="euclidean"))


@scenario("dyads")
def dyads(rng):
    """Both x and the noise have a part from each node of the pair, and one of their own."""
    first, second = np.triu_indices(30, 1)
    nodes = rng.normal(size=(2, 30))
    x, noise = nodes[:, first] + nodes[:, second] + rng.normal(size=(2, len(first)))
    return Sample(x, SLOPE * x + noise, pmr.Dyadic(first, second))


@scenario("clustered logit", "logit")
def logit(rng):
    """Half the variance of x, and of the noise's normal scores, is that of one of 40 clusters."""
    group = np.repeat(np.arange(40), 15)
    x, score = (rng.normal(size=(2, 40))[:, group] + rng.normal(size=(2, 600))) / np.sqrt(2)
    y = scipy.special.ndtr(score) < scipy.special.expit(SLOPE * x - 0.5)
    return Sample(x, y.astype(int), pmr.Clustered(group), group)


@scenario("20 coefficients")
def many(rng, n=200):
    x, *controls = rng.normal(size=(19, n))
    return Sample(x, SLOPE * x + np.abs(x) * rng.normal(size=n), controls=tuple(controls))


@scenario("informative prior", "informed")
def informed(rng, n=100):
    """The noise fans out, and the true slope is drawn from its prior."""
    x, slope = rng.normal(size=n), rng.normal(*exact.SLOPE_PRIOR)
    return Sample(x, slope * x + np.abs(x) * rng.normal(size=n), truth={"slope": slope})


@scenario("panel with gaps")
def panel(rng):
    """20 firms enter and leave over 150 months, and share AR(.5) shocks in x and in the noise."""
    firm, month = np.divmod(np.arange(20 * 150), 150)
    enters, leaves = rng.integers(-50, 75, 20), rng.integers(75, 200, 20)
    present = (enters[firm] <= month) & (month <= leaves[firm]) & (rng.random(len(firm)) < 0.4)
    month = month[present & (rng.random(150) < 0.9)[month]]
    shocks = scipy.signal.lfilter([1], [1, -0.5], rng.normal(size=(2, 200)))[:, 50:]
    x, noise = shocks[:, month] + rng.normal(size=(2, len(month)))
    return Sample(x, SLOPE * x + noise, pmr.Serial(month))
