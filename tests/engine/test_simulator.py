import numpy as np
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from tests import exact, ising

N = 60
X = np.column_stack([np.ones(N), np.linspace(-1, 1, N)])
NOISE = 0.7 ** np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
ROOT = np.linalg.cholesky(NOISE)


def simulate(params, rng):
    return X @ params["b"] + ROOT @ rng.normal(size=N)


Y = simulate({"b": np.array([1, 2])}, np.random.default_rng(0))


def regression(y=Y):
    """A line with independent noise of sd 1, and its exact draws."""
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Flat("b", shape=2), 1, observed=y)
    seen = np.isfinite(y)
    bread = np.linalg.inv(X[seen].T @ X[seen])
    b = np.random.default_rng(1).multivariate_normal(bread @ X[seen].T @ y[seen], bread, 2000)
    solver = bread @ X[seen].T
    return model, exact.as_fit({"b": b}), np.sqrt(np.diag(solver @ NOISE[seen][:, seen] @ solver.T))


@pytest.fixture(scope="module")
def line():
    return regression()


@pytest.mark.parametrize("at", ["posterior", "mle"])
def test_the_sandwich_is_the_true_covariance_of_least_squares(line, at):
    model, fit, truth = line
    found = pmr.sandwich(fit, model=model, design=simulate, at=at)
    np.testing.assert_allclose(exact.standard_errors(found), truth, 0.07)
    np.testing.assert_allclose(np.diag(found["sensitivity"]), np.diag(X.T @ X), 1e-3)


def test_adjust_is_seeded_and_records_its_design(line, tmp_path):
    model, fit, truth = line
    robust = pmr.adjust(fit, model=model, design=simulate)
    np.testing.assert_allclose(exact.sd(robust, "b"), truth, 0.07)
    again = pmr.adjust(fit, model=model, design=lambda p, rng: {"y": simulate(p, rng)})
    xr.testing.assert_equal(robust.posterior, again.posterior)
    robust.to_netcdf(tmp_path / "robust.nc")
    assert "simulator" in xr.open_datatree(tmp_path / "robust.nc").attrs["design"]


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_rows_stay_missing():
    model, fit, truth = regression(np.where(np.arange(N) < 20, np.nan, Y))
    found = pmr.sandwich(fit, model=model, design=simulate)
    np.testing.assert_allclose(exact.standard_errors(found), truth, 0.07)


def test_one_unit_of_equicorrelated_margins_has_the_known_eigenvalue():
    def draw(params, rng):
        return params["mu"] + 0.6**0.5 * rng.normal() + 0.4**0.5 * rng.normal(size=(1, 8))

    def margins(value, mu):
        return pm.logp(pm.Normal.dist(mu, 1), value)

    y = draw({"mu": 0}, rng := np.random.default_rng(0))
    with pm.Model():
        pmr.Composite("y", margins, pm.Flat("mu"), observed=y)
        fit = exact.as_fit({"mu": rng.normal(y.mean(), 8**-0.5, 2000)})
        found = pmr.sandwich(fit, design=pmr.Simulator(draw, draws=4000))
    assert (found["variability"] / found["sensitivity"]).item() == pytest.approx(5.2, rel=0.07)


def test_a_kinked_loss_has_the_known_variance_of_a_median():
    def draw(params, rng):
        return rng.normal(params["mid"], 1, 2000)

    y = scipy.special.ndtri((np.arange(2000) + 0.5) / 2000)
    with pm.Model() as model:
        pmr.Gibbs("y", pmr.losses.absolute, pm.Flat("mid"), eta=200, observed=y)
    grid = np.linspace(-0.02, 0.02, 2001)
    chances = scipy.special.softmax(-200 * np.abs(y - grid[:, None]).sum(axis=1))
    fit = exact.as_fit({"mid": np.random.default_rng(0).choice(grid, 2000, p=chances)})
    found = exact.standard_errors(pmr.sandwich(fit, model=model, design=draw))
    np.testing.assert_allclose(found, np.sqrt(np.pi / 2 / 2000), 0.07)


@pytest.fixture(scope="module")
def lattice():
    y = ising.simulate({"field": 0, "coupling": 0.3}, rng := np.random.default_rng(3))
    return y, ising.model_of(y), ising.pseudo_fit(y, rng)


def test_neighbours_in_data_are_simulated_too(lattice):
    y, model, fit = lattice
    with pm.Model() as by_hand:
        field, coupling = (pm.Normal(name, 0, ising.PRIOR_SD) for name in ("field", "coupling"))
        up = pm.Data("up", (y + 1) // 2)
        pm.Bernoulli(
            "y", logit_p=2 * (field + coupling * (ising.GRAPH @ (2 * up - 1))), observed=up
        )
    binary = pmr.Simulator(lambda p, rng: (ising.simulate(p, rng) + 1) // 2, draws=100)
    found = pmr.sandwich(fit, model=by_hand, design=binary)
    wanted = pmr.sandwich(fit, model=model, design=pmr.Simulator(ising.simulate, draws=100))
    np.testing.assert_allclose(found["covariance"], wanted["covariance"], 1e-6, equal_nan=False)
    np.testing.assert_array_equal(up.get_value(), (y + 1) // 2)


def test_the_matched_pseudo_posterior_is_the_exact_one(lattice):
    y, model, fit = lattice
    design, truth = pmr.Simulator(ising.simulate, statistic=ising.statistic), ising.exact(y)
    robust = pmr.adjust(fit, model=model, design=design)
    values = pmr.curvature_data(model, fit, design=design)
    assert ising.errors(ising.of_draws(fit), truth)[0] > 0.25
    for found in (ising.of_draws(robust), ising.of_curvature(y, values)):
        np.testing.assert_array_less(ising.errors(found, truth), (0.15, 0.1))
    shift = ising.of_draws(robust)[0] - ising.of_draws(fit)[0]
    np.testing.assert_allclose(robust["adjustment"]["shift"], shift, atol=1e-10)


@pytest.mark.parametrize("eta", [0.01, 50])
def test_a_far_start_and_a_natural_parameter_that_is_a_deterministic(eta):
    """A squared loss for Poisson counts, whose true posterior is a Gamma."""
    y = np.random.default_rng(0).poisson(4, 200)
    with pm.Model() as model:
        rate = pm.Gamma("rate", 300, 100)
        pm.Deterministic("log_rate", pm.math.log(rate))
        pmr.Gibbs("y", pmr.losses.squared, rate, eta=eta, observed=y)
    design = pmr.Simulator(
        lambda p, rng: rng.poisson(p["rate"], 200), statistic=lambda y: {"log_rate": y.sum()}
    )
    robust = pmr.adjust(exact.metropolis_fit(model, draws=600), model=model, design=design)
    truth = scipy.stats.gamma(300 + y.sum(), scale=1 / 300)
    assert robust.posterior["rate"].mean() == pytest.approx(truth.mean(), abs=0.15 * truth.std())
    assert exact.sd(robust, "rate") == pytest.approx(truth.std(), rel=0.1)


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (lambda p, rng: simulate(p, rng)[1:], r"simulator gave `y` the shape \(59,\).*\(60,\)"),
        (lambda p, rng: simulate(p, rng)[:, None], r"the shape \(60, 1\)"),
        (lambda p, rng: {"z": Y}, "keys among `y`, but gave `z`"),
        (lambda p, rng: None, "must give `y` numbers"),
        (lambda p, rng: Y * np.nan, "NaN or infinite"),
        (lambda p, rng: Y, "same data every time"),
        (lambda p, rng: simulate(p, rng) + 9, r"`b\[0\]`.* over 4 standard errors"),
        (lambda rng: Y, r"`simulate\(params, rng\)`"),
    ],
)
def test_a_bad_simulator_is_named(line, simulator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pmr.adjust(line[1], model=line[0], design=simulator)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s | {"coupling": 2 * s["coupling"]}, "not have a density.*`coupling`"),
        (lambda s: s | {"field": -s["field"]}, "not have a density.*`field`"),
        (lambda s: {"field": s["field"]}, "no entry for `coupling`"),
        (lambda s: s | {"field": np.ones(2)}, r"`field` the shape \(2,\)"),
        (lambda s: list(s.values()), "must return a dict"),
    ],
)
def test_a_bad_statistic_is_named(lattice, change, message):
    design = pmr.Simulator(ising.simulate, statistic=lambda y: change(ising.statistic(y)))
    with pytest.raises(pmr.Refusal, match=message):
        pmr.adjust(lattice[2], model=lattice[1], design=design)


def test_methods_that_need_units_refuse_a_simulator(line):
    with pytest.raises(TypeError, match="needs independent units"):
        pmr.diagnose(line[1], model=line[0], design=simulate)
    with pytest.raises(TypeError, match="needs independent units"):
        pmr.sample_bootstrap(model=line[0], design=pmr.Simulator(simulate))
    with pytest.raises(pmr.Refusal, match="`draws` must be"):
        pmr.Simulator(simulate, draws=10)


def test_frequency_weights_are_refused(line):
    model, fit, _ = line
    halves = pmr.temper(pmr.weight(model, frequency=np.full(N, 2)), 0.5)
    with pytest.raises(pmr.Refusal, match="frequency weights"):
        pmr.adjust(fit, model=halves, design=simulate)


def test_a_potential_is_simulated_through_its_data(line):
    with pm.Model() as model:
        pm.Potential("fit", -((pm.Data("y", Y) - X @ pm.Flat("b", shape=2)) ** 2) / 2)
    named = pmr.Simulator(lambda p, rng: {"y": simulate(p, rng)}, draws=100)
    found, wanted = (pmr.sandwich(line[1], model=m, design=named) for m in (model, line[0]))
    np.testing.assert_allclose(found["covariance"], wanted["covariance"], equal_nan=False)
