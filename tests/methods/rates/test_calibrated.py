"""`sample_calibrated`, on one model and so one compile."""

import numpy as np
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating import compiled
from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.engine import NoStretch
from pymc_robust.methods.rates import calibrated as calibration
from pymc_robust.methods.rates.shrinkage import Untempered
from pymc_robust.refit.nuts import Refit
from tests import exact
from tests.exact import sd

QUIET = {"progressbar": False, "random_seed": 0, "cores": 1}
Y = np.random.default_rng(0).normal(2, 3, 400)
with pm.Model() as MODEL:
    mu = pm.Normal("mu", 0, 10)
    pm.Deterministic("double", 2 * mu)
    pmr.Fractional("y", pm.Normal.dist(mu), eta=pm.Data("eta", 2.0), observed=Y)


@pytest.fixture(scope="module")
def calibrated():
    return pmr.sample_calibrated(2000, model=MODEL, **QUIET)


def test_the_draws_are_at_the_recorded_eta(calibrated):
    eta = calibrated.attrs["eta"]
    assert eta == pytest.approx(1 / Y.var(), rel=0.02)
    assert sd(calibrated, "mu") == pytest.approx((eta * len(Y)) ** -0.5, rel=0.08)
    assert dict(calibrated.posterior.sizes) == {"chain": 4, "draw": 500}
    np.testing.assert_allclose(calibrated.posterior["double"], 2 * calibrated.posterior["mu"])
    np.testing.assert_allclose(calibrated["learning_rate"]["sampled"], [2, eta])
    assert MODEL["eta"].get_value() == 2


def test_only_what_is_as_wide_as_its_sandwich_is_corrected(calibrated):
    assert (pmr.summary(calibrated)["status"] == "corrected").all()
    with pytest.warns(pmr.RobustWarning, match="too narrow at this learning rate"):
        fit = pmr.sample_calibrated(rule=lambda _: 2 / Y.var(), model=MODEL, **QUIET)
    assert fit.attrs["uncorrected"] == "mu, double"


def test_the_other_functions_take_it_with_the_users_model(calibrated, tmp_path):
    calibrated.to_netcdf(tmp_path / "fit.nc")
    fit, eta = xr.load_datatree(tmp_path / "fit.nc"), calibrated.attrs["eta"]
    with MODEL:
        assert not pmr.diagnose(fit).miscalibrated
        robust = pmr.adjust(fit)
        assert pmr.learning_rate(robust).eta == pytest.approx(eta, rel=0.02)
        assert pmr.sandwich(fit)["sensitivity"].item() == pytest.approx(eta * len(Y), rel=0.01)
        elpd = pmr.loo(fit).elpd
    assert sd(robust, "mu") == pytest.approx(Y.std() / 20, rel=0.04)
    variance = 1 + 1 / (eta * 399)
    squares = ((Y - Y.mean()) * 400 / 399) ** 2
    assert elpd == pytest.approx(
        -(np.log(2 * np.pi * variance) + squares / variance).sum() / 2, abs=3
    )
    assert pmr.loo(fit, model=pmr.temper(MODEL, eta / 2)).elpd == pytest.approx(elpd)
    assert pmr.plot_learning_rate(fit).get_target("eta", {}).lines[-1].get_xdata()[0] == eta


def test_it_repeats_until_eta_settles_on_one_compile(calibrated, monkeypatch):
    monkeypatch.delattr(compiled, "_compile")
    fit = pmr.sample_calibrated(
        100, rule=lambda pilot: 0.5 * (pilot.eta / 0.5) ** 0.2, model=MODEL, **QUIET
    )
    assert fit["learning_rate"].sizes["round"] > 2
    assert fit.attrs["eta"] == pytest.approx(0.5, rel=0.07)
    assert fit.posterior["mu"].size == 100


def test_a_rule_that_needs_no_second_pilot_is_asked_once():
    fit = pmr.sample_calibrated(rule=pmr.rates.Coverage(tolerance=0.02), model=MODEL, **QUIET)
    assert fit["learning_rate"].sizes["round"] == 2
    assert fit.attrs["eta"] == fit["learning_rate"]["tried"][-1]
    assert fit.attrs["eta"] == pytest.approx(1 / Y.var(), rel=0.35)


def test_an_eta_that_does_not_settle_is_said_with_its_path():
    with pytest.warns(UserWarning, match="did not settle.*it went 2, 1, 0.5, 0.25"):
        fit = pmr.sample_calibrated(
            rule=lambda pilot: pilot.eta / 2, max_rounds=2, model=MODEL, **QUIET
        )
    assert (fit.attrs["eta"], fit.attrs["converged"]) == (0.5, 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"draws": 0}, "draws"),
        ({"tolerance": 5}, "tolerance"),
        ({"var_names": "nu"}, "`nu`"),
        ({"design": pmr.Clustered([1, 2])}, "400"),
        ({"model": pmr.temper(MODEL, 0)}, "`eta` is 0"),
    ],
)
def test_bad_input_is_refused_before_any_compile(given, message, monkeypatch):
    monkeypatch.delattr(compiled, "_compile")
    with pytest.raises(pmr.Refusal, match=message):
        pmr.sample_calibrated(**{"model": MODEL} | given)


def test_a_pilot_that_is_too_flat_is_made_again():
    y = np.random.default_rng(0).normal(0, 0.001, 300)
    with pm.Model():
        pmr.Gibbs("y", pmr.losses.quantile(0.9), pm.Normal("q", 0, 10), eta=1, observed=y)
        fit = pmr.sample_calibrated(random_seed=0, progressbar=False, cores=1)
    assert fit.attrs["eta"] == pytest.approx(scipy.stats.norm.pdf(1.2816) / 0.09e-3, rel=0.4)


def test_an_eta_with_no_proper_posterior_is_refused_before_it_is_sampled(monkeypatch):
    rng, group = np.random.default_rng(4), np.repeat(range(6), 30)
    x = rng.normal(size=180) + rng.normal(size=6)[group]
    y = 1 + x + rng.normal(size=180) + rng.normal(size=6)[group]
    X = np.column_stack([x**0, x])
    model, fit = exact.linear_fit(X, y)
    with pytest.raises(pmr.Refusal, match="`sigma` would then drift.*pmr.adjust"):
        pmr.learning_rate(fit, model=model, design=pmr.Clustered(group))
    # The posterior of the coefficients is a t with 180 η − 2 degrees of freedom.
    assert pmr.learning_rate(fit, model=model, rule=lambda _: 10 / 180).eta == 10 / 180
    asked = []

    def sampled(objective, draws, chains, task):
        asked.append(task[0])
        theta = read_pymc_fit(fit, model).theta.reshape(2, 1000, 3)
        return Refit(theta, theta[..., 0], np.zeros((2, 1000), bool))

    monkeypatch.setattr(calibration, "_refit", sampled)
    with pytest.raises(pmr.Refusal, match="count as 3 rows.*pmr.adjust"):
        pmr.sample_calibrated(model=model, rule=lambda _: 3 / 180, progressbar=False, cores=1)
    assert asked == [1]


def test_tempering_that_shrinks_group_effects_off_their_fit_is_refused():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    X = np.column_stack([np.ones(200), rng.normal(size=200)])
    y = 0.8 * rng.normal(size=40)[group] + rng.normal(size=200)
    model, design = exact.multilevel_model(X, y, group), pmr.Clustered(group)

    def pilot(eta, var_names=None):
        fit = exact.multilevel_draws(X, y, group, rng, eta=eta)
        return pmr.rates.Pilot(read_pymc_fit(fit, pmr.temper(model, eta)), design, var_names, rng)

    assert Untempered.of(pilot(1)).fault(pilot(0.95)) is None
    assert "`tau`, `sigma`" in Untempered.of(pilot(1)).fault(pilot(0.4))
    assert Untempered.of(pilot(1, "b")).fault(pilot(0.7, "b")) is None


def test_a_fit_that_is_a_funnel_is_followed_by_one_at_a_larger_eta():
    def rule(pilot):
        if pilot.eta < 0.15:
            raise NoStretch("The posterior is a funnel.")
        return 0.1 if pilot.eta > 1 else 0.2

    fit = pmr.sample_calibrated(rule=rule, model=MODEL, **QUIET)
    np.testing.assert_allclose(fit["learning_rate"]["sampled"], [2, 0.1, 0.2])
    with pytest.raises(pmr.Refusal, match=r"the fit at η = 0\.1\. The posterior is a funnel"):
        pmr.sample_calibrated(rule=rule, max_rounds=1, model=MODEL, **QUIET)
