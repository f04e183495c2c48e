"""What people report from a hierarchy: group means, contrasts and Deterministics, with statuses."""

import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from tests.exact import as_fit, linear_draws, linear_model, multilevel_draws, multilevel_model


def spread(values):
    return values.std(["chain", "draw"]).values


@pytest.mark.parametrize("centred", [True, False])
def test_a_right_models_group_means_stay_and_hold_on_average(centred):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(8), 60)
    X = np.column_stack([np.ones(480), rng.normal(size=480)])
    y = X @ [1, 0.5] + rng.normal(size=8)[group] + rng.normal(size=480)
    fit = multilevel_draws(X, y, group, rng, centred=centred)
    model = multilevel_model(X, y, group, centred)
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(group))
    assert robust.attrs["correction"] == "stretch"
    before, after = (spread(x.posterior["b"][..., 0] + x.posterior["u"]) for x in (fit, robust))
    # Sixty rows show a group's own noise to 9%, and it is moderated.
    np.testing.assert_allclose(after, before, rtol=0.15)
    assert np.mean(after / before) == pytest.approx(1, abs=0.03)
    assert spread(robust.posterior["tau"]) < 1.3 * spread(fit.posterior["tau"])
    assert (robust["status"]["b"] == "corrected").all()
    assert set(robust["status"]["u"].values) == {"corrected on average over groups"}


@pytest.mark.parametrize("centred", [True, False])
def test_pooled_conditions_get_the_standard_error_of_a_paired_difference(centred):
    rng = np.random.default_rng(0)
    subject, condition, _ = (a.ravel() for a in np.indices((30, 6, 8)))
    y = np.linspace(-2, 2, 6)[condition] + rng.normal(size=(30, 6))[subject, condition]
    X, y = np.ones((len(y), 1)), y + rng.normal(size=len(y))
    fit = multilevel_draws(X, y, condition, rng, centred=centred)
    model = multilevel_model(X, y, condition, centred)
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(subject))
    cells, u = y.reshape(30, 6, 8).mean(axis=2), robust.posterior["u"]
    paired = scipy.stats.sem(cells[:, 1:] - cells[:, :1])
    # A t with 29 degrees of freedom has 1.04 times the normal's sd.
    np.testing.assert_allclose(spread(u[..., 1:] - u[..., 0]), 1.04 * paired, rtol=0.1)


def test_a_large_deterministic_has_one_row_unless_it_is_named():
    rng = np.random.default_rng(0)
    x = np.linspace(-2, 2, 300)
    X, y = np.column_stack([x**0, x]), x + x**2 * rng.normal(size=300)
    with linear_model(X, y) as model:
        pm.Deterministic("line", X @ model["b"])
    fit = linear_draws(X, y, rng)
    draws = {name: own.values.reshape(-1, *own.shape[2:]) for name, own in fit.posterior.items()}
    fit = as_fit(draws | {"line": draws["b"] @ X.T})
    summary = pmr.diagnose(fit, model=model).summary
    assert summary.index.tolist() == ["b[0]", "b[1]", "sigma", "line (300 entries)"]
    assert summary["flagged"].iloc[-1]
    named = pmr.diagnose(fit, model=model, var_names="line").summary
    np.testing.assert_allclose(
        named["robust_sd"], spread(pmr.adjust(fit, model=model).posterior["line"]), rtol=1e-3
    )


def test_the_rates_and_the_sandwich_read_both_forms_alike():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    X = np.column_stack([np.ones(600), rng.normal(size=600)])
    level, slope = rng.normal(size=(2, 30))[:, group]
    y, found = level + slope * X[:, 1] + rng.normal(size=600), []
    for centred in (True, False):
        fit = multilevel_draws(X, y, group, rng, centred=centred)
        given = {"model": multilevel_model(X, y, group, centred), "design": pmr.Clustered(group)}
        variance = pmr.sandwich(fit, **given)["covariance"].values[1, 1]
        found.append([variance, pmr.learning_rate(fit, var_names="b", **given).eta])
    np.testing.assert_allclose(*found, rtol=0.1)


def test_a_named_deterministic_is_judged_whether_or_not_it_is_stored_or_continuous():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(8), 30)
    X = np.column_stack([np.ones(240), rng.normal(size=240)])
    y = rng.normal(size=8)[group] + rng.normal(size=240)
    fit = multilevel_draws(X, y, group, rng)
    with multilevel_model(X, y, group) as model:
        pm.Deterministic("first", model["b"][0] + model["u"][0])
        pm.Deterministic("rises", model["b"][1] > fit.posterior["b"][..., 1].mean().item())
        pm.Deterministic("never", model["sigma"] < 0)
        table = pmr.diagnose(fit, design=pmr.Clustered(group), var_names=["first", "rises"]).summary
        with pytest.raises(pmr.Refusal, match="`never` has one value in every draw"):
            pmr.diagnose(fit, design=pmr.Clustered(group), var_names="never")
    assert table.loc["first", "status"] == "corrected on average over groups"
    assert table.loc["rises", "sd"] == pytest.approx(0.5, abs=0.01)


def test_a_small_eta_that_has_moved_a_hierarchys_scales_is_refused():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 10)
    X = np.column_stack([np.ones(300), rng.normal(size=300)])
    y = 0.7 * rng.normal(size=30)[group] + rng.normal(size=300)
    fit, model = multilevel_draws(X, y, group, rng, eta=0.15), multilevel_model(X, y, group)
    given = {"model": pmr.temper(model, 0.15), "design": pmr.Clustered(group)}
    with pytest.raises(pmr.Refusal, match="`eta` is too small.*`tau`, `sigma`"):
        pmr.adjust(fit, **given)
    with pytest.warns(UserWarning, match="`sigma` .a small `eta` has moved its centre"):
        assert (pmr.adjust(fit, var_names="b", **given)["status"]["b"] == "corrected").all()
