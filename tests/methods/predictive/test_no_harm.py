"""Rows unlike the fitted ones, under right models and wrong ones."""

import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust.methods.predictive import evidence
from tests import situations
from tests.exact import as_fit, metropolis_fit, poisson_draws
from tests.gallery.catalogue import counts
from tests.regressions import FAMILIES, TRUTH
from tests.situations import Situation, covers, flat


@pytest.mark.parametrize("name", FAMILIES)
def test_a_right_model_keeps_its_mean_and_width_inside_and_outside_the_data(name):
    rng, family, new = np.random.default_rng(0), FAMILIES[name], np.repeat([0.5, 3], 20)
    y = family.simulate(TRUTH, x := rng.uniform(-1, 1, 200), rng)
    fit = family.fit(x, y, rng, 500)
    result = Situation(fit, {"model": family.model(x, y), "data": {"x": new}}, y, y).predicted()
    ours, plain = (
        own.reshape(-1, 2, 20).swapaxes(1, 2).reshape(-1, 2)
        for own in (
            flat(result.predictions["y"]),
            family.simulate(flat(fit.posterior["b"]), new, rng),
        )
    )
    assert not result.attrs["corrected"]
    np.testing.assert_allclose(ours.mean(axis=0), plain.mean(axis=0), rtol=0.05)
    np.testing.assert_allclose(covers(ours, 0)[1], covers(plain, 0)[1], rtol=0.1, atol=1e-9)


@pytest.mark.parametrize("wrong", [False, True])
def test_a_day_from_yearly_rates_has_the_models_own_mean(wrong):
    rng = np.random.default_rng(0)
    X, days = np.column_stack([np.ones(300), rng.normal(size=300)]), np.full(300, 365.0)
    y = counts(rng, np.exp(X @ [2, 0.5]), wrong)
    with pm.Model() as model:
        rate = pm.math.exp(pm.Data("X", X) @ pm.Normal("b", 0, 100, shape=2))
        pm.Poisson("y", rate * pm.Data("days", days) / 365, observed=y)
    fit = poisson_draws(X, y, rng)
    result = Situation(
        fit, {"model": model, "data": {"X": X, "days": days / 365}}, y, y
    ).predicted()
    assert bool(result.attrs["corrected"]) == wrong
    wanted = np.exp(flat(fit.posterior["b"]) @ X.T).mean() / 365
    assert result.predictions["y"].mean() == pytest.approx(wanted, rel=0.05)


@pytest.mark.parametrize("inflated", [False, True])
def test_zero_inflated_counts_keep_their_zeros_at_a_high_mean(inflated):
    rng, family = np.random.default_rng(0), FAMILIES["zero-inflated Poisson"]
    y = family.simulate(np.array([1.5, 0.8, 0]), x := rng.normal(size=1000), rng)
    family = family if inflated else FAMILIES["Poisson"]
    options = {"model": (model := family.model(x, y)), "data": {"x": [2.0]}}
    drawn = Situation(metropolis_fit(model, draws=1000), options, y, y).drawn()
    assert np.mean(drawn == 0) == pytest.approx(0.5, abs=0.08)


def test_a_false_alarm_does_little_harm(monkeypatch):
    monkeypatch.setattr(evidence.Tests, "weight", lambda *_: 1.0)
    sample = situations.rows(np.random.default_rng(0), "right Poisson, small counts")
    drawn = sample.drawn()
    assert drawn.mean() == pytest.approx(sample.plain.mean(), rel=0.02)
    assert drawn.std(axis=0).mean() == pytest.approx(sample.plain.std(axis=0).mean(), rel=0.1)


def test_a_small_noisy_arm_gets_its_own_noise():
    sample = situations.small_arm(np.random.default_rng(0))
    assert covers(sample.plain, sample.outcome)[0].mean() < 0.65
    assert sample.drawn().std(axis=0).mean() == pytest.approx(4, rel=0.25)


def test_a_gaussian_process_gets_the_noise_of_its_new_inputs():
    sample = situations.process(np.random.default_rng(0))
    wanted = 0.2 * np.exp(sample.options["data"]["x"][:, 0] / 2)
    assert np.mean(sample.plain.std(axis=0) / wanted) < 0.7
    assert np.mean(sample.drawn().std(axis=0) / wanted) == pytest.approx(1.05, abs=0.25)


def test_a_right_gaussian_process_keeps_its_conditional_distribution():
    sample = situations.process(np.random.default_rng(0), uneven=False)
    drawn = sample.drawn()
    np.testing.assert_allclose(drawn.mean(axis=0), sample.plain.mean(axis=0), atol=0.06)
    assert drawn.std(axis=0).mean() == pytest.approx(sample.plain.std(axis=0).mean(), rel=0.05)
    with pytest.raises(pmr.Refusal, match="own dependence"):
        sample.drawn(design=pmr.Clustered(np.arange(120) // 2))


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_an_ordinal_outcome_gets_its_categories(link):
    rng = np.random.default_rng(0)
    x, cuts, new = rng.normal(size=600), np.array([-1, 0, 1.5]), np.array([-2.0, 0, 2])
    noise = scipy.stats.logistic if link == "logistic" else scipy.stats.norm
    y = np.searchsorted(cuts, x + noise.rvs(size=600, random_state=rng))
    with pm.Model() as model:
        order = pm.distributions.transforms.ordered
        points = pm.Normal("cuts", cuts, 2, transform=order, initval=cuts)
        family = pm.OrderedLogistic if link == "logistic" else pm.OrderedProbit
        family("y", pm.Normal("b") * pm.Data("x", x), points, observed=y, compute_p=False)
    fit = as_fit({"b": rng.normal(1, 0.01, 2000), "cuts": rng.normal(cuts, 0.01, (2000, 3))})
    drawn = Situation(fit, {"model": model, "data": {"x": new}}, y, y).drawn()
    found = (drawn[..., None] <= np.arange(3)).mean(axis=0)
    np.testing.assert_allclose(found, noise.cdf(cuts - new[:, None]), atol=0.04)
