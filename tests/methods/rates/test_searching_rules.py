"""SafeBayes and Coverage, against conjugate closed forms."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.rates import Coverage, SafeBayes
from tests import inconsistent
from tests.exact import as_fit, linear_fit
from tests.families import FAMILIES

QUIET = {"progressbar": False, "random_seed": 0, "cores": 1}
ETAS = [1, 0.25, 1 / 16]


def location(y, eta=1.0, prior=2.0, counts=None):
    """A normal mean with unit noise, and exact draws."""
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, prior) if prior < np.inf else pm.Flat("mu")
        pmr.Fractional("y", pm.Normal.dist(mu), eta=eta, observed=y)
    repeated = y if counts is None else np.repeat(y, counts)
    precision = eta * len(repeated) + prior**-2
    draws = np.random.default_rng(1).normal(eta * repeated.sum() / precision, precision**-0.5, 1000)
    return {
        "idata": as_fit({"mu": draws}),
        "model": model if counts is None else pmr.weight(model, frequency=counts),
    }


def location_criterion(units, eta, prior=2.0, skip=0):
    total = 0.0
    for i in range(skip, len(units)):
        past = np.concatenate([[], *map(np.ravel, units[:i])])
        variance = 1 / (eta * len(past) + prior**-2)
        squares = (units[i] - variance * eta * past.sum()) ** 2
        total += np.sum(np.log(2 * np.pi) + squares + variance) / 2
    return total


def assert_within_error(rate, exact):
    path = rate.path
    assert (np.abs(path["criterion"] - exact) < 4.5 * path["criterion_mcse"]).all()
    # An inflated error would excuse anything, even a criterion that ignores η.
    assert (4.5 * path["criterion_mcse"] < np.ptp(exact)).all()


@pytest.mark.filterwarnings("ignore:SafeBayes stopped")
@pytest.mark.parametrize("loss", ["expected", "at_mean"])
def test_grunwald_and_van_ommen(loss):
    X, y = inconsistent.simulate(0, n=40, p=15)
    fit, grid = inconsistent.ridge_draws(X, y, 1, np.random.default_rng(0), 500), [1, 0.25, 0.02]
    model = inconsistent.ridge_model(X, y)
    rate = pmr.learning_rate(fit, rule=SafeBayes(grid, loss=loss), model=model, **QUIET)
    exact = np.array([inconsistent.criterion(X, y, eta, loss) for eta in grid])
    assert_within_error(rate, exact)
    assert rate.eta == grid[exact.argmin()]
    assert (rate.path["criterion_mcse"] < np.ptp(exact) / 8).all()


@pytest.mark.filterwarnings("ignore:SafeBayes stopped")
@pytest.mark.parametrize(("prior", "pilot", "skip"), [(2, 1, 0), (100, 0.1, 12), (np.inf, 30, 12)])
def test_a_vague_prior_skips_the_first_units_whatever_the_pilot(prior, pilot, skip):
    y = np.random.default_rng(0).normal(1, 3, 60)
    rate = pmr.learning_rate(**location(y, pilot, prior), rule=SafeBayes(ETAS), **QUIET)
    assert rate.dataset["criterion"].attrs["skipped"] == skip
    assert_within_error(rate, [location_criterion(y, eta, prior, skip) for eta in ETAS])


@pytest.mark.filterwarnings("ignore:SafeBayes stopped")
def test_clusters_times_and_frequencies_set_the_sequence():
    rng = np.random.default_rng(0)
    y, time, counts = rng.normal(1, 3, 36), rng.permutation(36), rng.integers(3, size=36)
    cases = [
        (location(y) | {"design": pmr.Clustered(-(np.arange(36) // 3))}, y.reshape(12, 3)),
        (location(y) | {"design": pmr.Survey(psu=-(np.arange(36) // 3))}, y.reshape(12, 3)),
        (location(y) | {"design": pmr.Serial(time)}, y[np.argsort(time)]),
        (location(y, counts=counts), np.repeat(y, counts)),
    ]
    for given, units in cases:
        rate = pmr.learning_rate(**given, rule=SafeBayes(ETAS, particles=2000), **QUIET)
        assert_within_error(rate, [location_criterion(units, eta) for eta in ETAS])


def test_the_lower_end_of_the_grid_warns_and_shows_the_path(tmp_path):
    given = location(np.tile([-9.0, 9.0], 15))
    with pytest.warns(UserWarning, match=r"(?s)lower end of its grid.*criterion.*0\.5"):
        rate = pmr.learning_rate(**given, rule=SafeBayes([1, 0.5], particles=2000), **QUIET)
    assert not rate.converged
    assert "did not converge" in repr(rate)
    rate.to_netcdf(tmp_path / "rate.nc")
    loaded = pmr.rates.LearningRate.from_netcdf(tmp_path / "rate.nc")
    assert repr(loaded) == repr(rate)
    line = pmr.plot_learning_rate(loaded).get_target("eta", {}).lines[0]
    np.testing.assert_allclose(
        line.get_ydata().astype(float), rate.path["criterion"][::-1], equal_nan=False
    )


def test_an_improper_posterior_is_never_chosen():
    rng = np.random.default_rng(0)
    model, fit = linear_fit(np.ones((40, 1)), rng.normal(size=40))
    rate = pmr.learning_rate(fit, rule=SafeBayes([1, 0.5, 0.01]), model=model, **QUIET)
    assert rate.eta == 1
    assert rate.path["criterion"].iloc[-1] > rate.path["criterion"].iloc[0] + 20


@pytest.mark.parametrize("rule", [SafeBayes([4, 1, 1e-3], shuffle=True), Coverage(tolerance=0.03)])
def test_workers_do_not_change_the_answer(rule):
    given = location(np.random.default_rng(0).normal(3, 1, 30), 0.5) | {"rule": rule}
    here = pmr.learning_rate(**given, **QUIET)
    with ThreadPoolExecutor(1) as executor:
        there = pmr.learning_rate(**given, **QUIET | {"cores": None}, executor=executor)
    assert here.dataset.identical(there.dataset)


@pytest.mark.parametrize("pilot", [0.01, 20])
def test_coverage_finds_the_inverse_variance(pilot):
    y = np.random.default_rng(0).normal(0, 3, 100)
    rule = Coverage(resamples=1000, tolerance=0.003, draws=60)
    rate = pmr.learning_rate(**location(y, pilot, 100), rule=rule, **QUIET)
    # The 95% point of 1000 resamples has an error of 3%, and η goes as its square.
    assert rate.eta == pytest.approx(0.95 / y.var(), rel=0.2)
    assert rate.converged
    assert rate.path["criterion"].iloc[-1] == pytest.approx(0.95, abs=0.0031)


def test_coverage_resamples_the_designs_units():
    y = np.repeat(np.random.default_rng(0).normal(size=50), 4)
    design = pmr.Clustered(np.arange(200) // 4)
    rate = pmr.learning_rate(**location(y), rule=Coverage(), design=design, **QUIET)
    assert rate.eta == pytest.approx(0.9 / (4 * y.var()), rel=0.35)


def test_coverage_says_when_it_does_not_converge():
    given = location(np.random.default_rng(0).normal(size=30))
    rule = Coverage(resamples=41, tolerance=1e-4, max_steps=2)
    with pytest.warns(UserWarning, match=r"(?s)did not come within.*criterion"):
        rate = pmr.learning_rate(**given, rule=rule, **QUIET)
    assert not rate.converged
    assert len(rate.path) == 2


@pytest.mark.parametrize("rule", [SafeBayes(), Coverage()])
def test_designs_and_sizes_that_cannot_be_served(rule):
    rng = np.random.default_rng(0)
    crossed = pmr.Clustered(np.arange(100) // 10, np.arange(100) % 10)
    with pytest.raises(pmr.Refusal, match="Clustered"):
        pmr.learning_rate(**location(rng.normal(size=100)), rule=rule, design=crossed)
    with pytest.raises(pmr.Refusal, match="at most 20,000"):
        pmr.learning_rate(**location(rng.normal(size=20_001)), rule=rule)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SafeBayes([1]), "two or more"),
        (lambda: SafeBayes([1, 0]), "above 0"),
        (lambda: SafeBayes(loss="mean"), "at_mean"),
        (lambda: SafeBayes(skip=-1), "skip"),
        (lambda: SafeBayes(skip=30), "only 30 units"),
        (lambda: SafeBayes(skip=0), "cannot be drawn"),
        (lambda: Coverage(prob=95), "between 0 and 1"),
        (lambda: Coverage(resamples=10), "at least 40"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.learning_rate(**location(np.arange(30.0), prior=np.inf), rule=make())


@pytest.mark.parametrize(
    "name",
    ["zero_inflated", "mixture", "ordinal", "two_outcomes", "missing_censored", "named_dims"],
)
def test_a_batch_is_its_points_one_by_one(name):
    objective, rng = PyMCObjective(FAMILIES[name]()), np.random.default_rng(0)
    theta = objective.start + 0.2 * rng.normal(size=(3, objective.size))
    weights = rng.integers(3, size=(3, len(objective.rows))).astype(float)
    found = zip(
        objective.terms_at(theta), *objective.interpreted_density(theta, weights), strict=True
    )
    for point, own, (terms, value, gradient) in zip(theta, weights, found, strict=True):
        expected, prior = objective.terms(point)
        np.testing.assert_allclose(terms, expected, equal_nan=False)
        assert value == pytest.approx(own @ expected + prior)
        slope = objective.gradient(point, own)[1] + objective.prior_gradient(point)[1]
        np.testing.assert_allclose(gradient, slope, equal_nan=False)
