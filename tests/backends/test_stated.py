"""Fits with no model: weights, counts, and the ways in which other samplers store their draws."""

import numpy as np
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from tests.backends.test_draws import (
    GROUP,
    POSITIVE,
    data,
    normal_terms,
    quietly,
    width,
    with_terms,
)
from tests.designs import test_replicates as survey
from tests.exact import (
    as_fit,
    linear_draws,
    linear_model,
    logit_draws,
    logit_model,
    multilevel_draws,
    sd,
)

X, Y, RNG = data()
WEIGHTS = np.exp(Y / 6) / np.exp(Y / 6).mean()
WEIGHTED = linear_draws(X, Y, RNG, weights=WEIGHTS)
TERMS = normal_terms(WEIGHTED, X, Y)


def with_lp(fit, lp):
    fit = fit.copy()
    fit["sample_stats"] = xr.Dataset({"lp": (("chain", "draw"), lp)}, fit.posterior["sigma"].coords)
    return fit


def flat(fit, name):
    return fit.posterior[name].values.reshape(-1, *fit.posterior[name].shape[2:])


def scored(draws, terms):
    return with_terms(as_fit(draws), terms.reshape(2, -1, terms.shape[-1]))


def test_counts_give_the_intervals_of_the_repeated_rows():
    counts = np.random.default_rng(1).integers(1, 20, 300)
    fit = linear_draws(X, Y, RNG, weights=counts)
    found = pmr.adjust(
        with_terms(fit, normal_terms(fit, X, Y) * counts), frequency=counts, bounds=POSITIVE
    )
    wanted = pmr.adjust(fit, model=linear_model(X.repeat(counts, axis=0), Y.repeat(counts)))
    for name in ("b", "sigma"):
        np.testing.assert_allclose(width(found, name), width(wanted, name), rtol=0.02)


def test_an_average_needs_the_weights_and_then_agrees_with_the_model():
    fit, model = (
        with_terms(WEIGHTED, TERMS * WEIGHTS),
        pmr.weight(linear_model(X, Y), sampling=WEIGHTS),
    )
    mean = (WEIGHTED.posterior["b"] @ xr.DataArray(X, dims=("row", "b_dim_0"))).rename("mean")
    with pytest.raises(pmr.Refusal, match="`weights=1` if there were none"):
        pmr.average(fit, mean, bounds=POSITIVE)
    found = pmr.average(fit, mean, weights=WEIGHTS, bounds=POSITIVE)
    assert found.posterior["mean"].mean() == pytest.approx(np.mean(WEIGHTS * Y), abs=0.02)
    assert sd(found, "mean") == pytest.approx(sd(pmr.average(fit, mean, model=model), "mean"), 0.02)


def test_weights_average_aggregated_rows_and_are_checked():
    fit, model, sizes = linear_draws(X, Y, RNG), linear_model(X, Y), np.where(X[:, 1] > 0, 9, 1)
    mean = (fit.posterior["b"] @ xr.DataArray(X, dims=("row", "b_dim_0"))).rename("mean")
    found = pmr.average(fit, mean, weights=sizes, model=model)["unadjusted"]["mean"]
    np.testing.assert_allclose(found, np.average(mean, axis=-1, weights=sizes))
    with pytest.raises(pmr.Refusal, match="weights of `y` .* are negative"):
        pmr.average(fit, mean, weights=sizes - 2, model=model)


@pytest.mark.parametrize("mean", [1, 1.15, 3])
def test_terms_that_lack_their_weights_disagree_with_the_sampler(mean):
    fit = linear_draws(X, Y, RNG, weights=(weights := WEIGHTS * mean))
    terms = normal_terms(fit, X, Y)
    energy = (fit.posterior["b"].values ** 2).sum(axis=-1) / 8 - terms @ weights
    bare, whole = (with_lp(with_terms(fit, x), energy) for x in (terms, terms * weights))
    with pytest.raises(pmr.Refusal, match="`lp` disagrees|little or none"):
        pmr.adjust(bare, bounds=POSITIVE)
    with pytest.raises(pmr.Refusal, match="lacks its weights|little or none"):
        pmr.adjust(bare, weights=weights, bounds=POSITIVE)
    found = pmr.adjust(whole, weights=weights, bounds=POSITIVE)
    wanted = pmr.adjust(WEIGHTED, model=pmr.weight(linear_model(X, Y), sampling=WEIGHTS))
    np.testing.assert_allclose(width(found, "b"), width(wanted, "b"), rtol=0.08)


def test_a_strong_joint_prior_is_not_taken_for_weights():
    prior, rng = 40 * np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]]), np.random.default_rng(0)
    center, sigma, draws = np.linalg.lstsq(X, Y)[0] + 0.1, 1.0, []
    for _ in range(2000):
        spread = np.linalg.inv(X.T @ X / sigma**2 + prior)
        b = rng.multivariate_normal(spread @ (X.T @ Y / sigma**2 + prior @ center), spread)
        draws.append([*b, sigma := np.sqrt(np.sum((Y - X @ b) ** 2) / rng.chisquare(300))])
    fit = as_fit({"b": np.array(draws)[:, :3], "sigma": np.array(draws)[:, 3]})
    away, terms = fit.posterior["b"].values - center, normal_terms(fit, X, Y)
    fit = with_lp(with_terms(fit, terms), terms.sum(axis=-1) - (away @ prior * away).sum(-1) / 2)
    assert (pmr.adjust(fit, bounds=POSITIVE)["status"]["b"] == "corrected").all()


@pytest.mark.parametrize("stated", [None, survey.DATA.weight, survey.DATA.weight / 1000])
def test_replicate_weights_are_taken_as_published(stated):
    weights, design = survey.DATA.weight.values, pmr.Survey(replicates=survey.FAY, scale=0.25)
    terms = normal_terms(survey.FIT, survey.X, survey.Y) * weights / weights.mean()
    found = pmr.adjust(
        with_terms(survey.FIT, terms), design=design, weights=stated, bounds=POSITIVE
    )
    wanted = pmr.adjust(survey.FIT, design=design, model=survey.MODEL)
    np.testing.assert_allclose(width(found, "b"), width(wanted, "b"), rtol=0.03)


@pytest.mark.parametrize("form", ["r_g[{},Intercept]", "u.{}", "{}th school"])
def test_effects_in_columns_are_treated_as_their_array_is(form):
    fit = multilevel_draws(X, Y, GROUP // 3, np.random.default_rng(0))
    terms = normal_terms(fit, X, Y, fit.posterior["u"].values[..., GROUP // 3])
    columns = {form.format(g): own for g, own in enumerate(flat(fit, "u").T)}
    apart = scored({name: flat(fit, name) for name in ("b", "sigma")} | columns, terms)
    with pytest.raises(pmr.Refusal, match="conditional on .*too narrow"):
        pmr.adjust(apart, design=pmr.Clustered(GROUP // 3), bounds=POSITIVE)
    with pytest.raises(pmr.Refusal, match="looks like group effects"):
        pmr.adjust(apart, bounds=POSITIVE)
    options = {"design": pmr.Independent(), "bounds": POSITIVE}
    whole = scored({name: flat(fit, name) for name in ("b", "sigma", "u")}, terms)
    found, wanted = (width(quietly(own, **options), "b") for own in (apart, whole))
    np.testing.assert_allclose(found, wanted, rtol=0.02)


def test_six_digits_near_5000_do_not_make_parameters_of_fitted_values():
    six = np.vectorize(lambda value: float(f"{value:.6g}"))
    fit = linear_draws(X, y := 5000 + 3 * Y, RNG, 1400)
    draws, terms = {name: flat(fit, name) for name in ("b", "sigma")}, normal_terms(fit, X, y)
    stored = {name: six(x) for name, x in (draws | {"mu": draws["b"] @ X.T}).items()}
    found = pmr.adjust(scored(stored, six(terms)), bounds=POSITIVE)
    assert found["adjustment"]["source"].values.tolist() == ["b", "b", "b", "sigma"]
    wanted = pmr.adjust(fit, model=linear_model(X, y))
    np.testing.assert_allclose(width(found, "b"), width(wanted, "b"), rtol=0.02)
    assert (found["status"]["mu"] == "corrected").all()


def test_r_squared_is_no_parameter_beside_random_slopes():
    rng, x, dummies = np.random.default_rng(0), X[:, 1], np.eye(15)[GROUP // 2]
    design = np.column_stack([x**0, x, dummies, dummies * x[:, None]])
    y = design @ np.r_[1, 2, rng.normal(0, 0.5, 30)] + rng.normal(size=300)
    spread = np.linalg.inv(design.T @ design + np.diag(np.r_[0, 0, [4] * 30]))
    b = rng.multivariate_normal(spread @ design.T @ y, spread, 2000)
    mean = b @ design.T
    draws = {
        "R2": mean.var(axis=1) / (mean.var(axis=1) + 1),
        "a": b[:, 0],
        "b": b[:, 1],
        "r": b[:, 2:],
    }
    fit, design = scored(draws, -((y - mean) ** 2) / 2), pmr.Independent()
    found = quietly(fit, design=design)
    assert {*found["adjustment"]["source"].values} == {"a", "b", "r"}
    named = quietly(fit, design=design, parameters=["a", "b", "r"])
    np.testing.assert_allclose(named.posterior["b"], found.posterior["b"])
    with pytest.raises(pmr.Refusal, match="`parameters` has `c`, but"):
        pmr.adjust(fit, parameters=["a", "c"])


@pytest.mark.parametrize("intercept", [-0.7, 1.2, 2])
def test_a_logits_coefficients_are_not_taken_to_be_bounded(intercept):
    for rng in np.random.default_rng(0).spawn(6):
        x = np.column_stack([np.ones(300), rng.normal(1, 1, 300)])
        chance = scipy.special.expit(
            intercept + 0.6 * (x[:, 1] - 1) + rng.normal(size=15)[GROUP // 2]
        )
        b = flat(logit_draws(x, y := 1 * (rng.random(300) < chance), rng), "b")
        draws = {"b_Intercept": b[:, 0], "b_x": b[:, 1], "Intercept": b @ x.mean(axis=0)}
        fit = scored(draws, y * (b @ x.T) - np.logaddexp(0, b @ x.T))
        design = pmr.Clustered(GROUP // 2)
        found = width(pmr.adjust(fit, design=design), "b_x")
        wanted = pmr.adjust(as_fit({"b": b}), design=design, model=logit_model(x, y))
        assert found == pytest.approx(width(wanted, "b")[1], rel=0.1)


def test_a_model_has_its_own_weights():
    with pytest.raises(pmr.Refusal, match="`frequency` is for a fit with no model"):
        pmr.adjust(WEIGHTED, model=linear_model(X, Y), frequency=2)
