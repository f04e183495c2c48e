"""Bambi models, read as the PyMC models that they are."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr

import pymc_robust as pmr
from tests.exact import as_fit, linear_draws, linear_model, metropolis_fit, sd
from tests.test_samplers import CODES, DATA, QUIET

VAGUE = {"Intercept": bmb.Prior("Flat"), "x": bmb.Prior("Flat")}
VAGUE["sigma"] = bmb.Prior("LogNormal", mu=0, sigma=1000, initval=1)


def regression_fit(data, weights=None):
    """Exact draws under `VAGUE`, by Bambi's names and by those of `linear_model`."""
    X = np.column_stack([data.x**0, data.x])
    fit = linear_draws(X, data.y.to_numpy(), np.random.default_rng(0), weights=weights)
    b, sigma = fit.posterior["b"].values.reshape(-1, 2), fit.posterior["sigma"].values.ravel()
    return as_fit({"Intercept": b[:, 0], "x": b[:, 1], "sigma": sigma}), fit, X


def test_a_multilevel_fit():
    data = pd.concat([DATA.head(3).assign(x=np.nan), DATA], ignore_index=True)
    model = bmb.Model("y ~ x + (1 | firm)", data, dropna=True)
    fit = model.fit(**QUIET | {"draws": 1000})
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(data.firm))
    xr.testing.assert_identical(pmr.adjust(fit, model=model, design=pmr.Clustered("firm")), robust)
    assert set(robust.posterior) == set(fit.posterior)
    within = smf.ols("y ~ x + firm", DATA).fit(cov_type="cluster", cov_kwds={"groups": CODES})
    assert 0.95 < sd(robust, "x") / within.bse["x"] < 1.3
    assert robust.posterior["Intercept"].mean().item() == pytest.approx(
        fit.posterior["Intercept"].mean().item()
    )
    predicted = model.predict(robust, data=DATA.head(5), inplace=False)
    assert any("mu" in group for group in predicted.children.values())
    with pytest.raises(pmr.Refusal, match="looks like group effects"):
        pmr.adjust(fit, model=model)
    with pytest.raises(pmr.Refusal, match=r"another model|no draws of"):
        pmr.adjust(fit, model=model.backend.model, design=pmr.Clustered(DATA.firm))


def test_a_right_negative_binomial_keeps_its_width():
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, 500)
    data = pd.DataFrame({"x": x, "y": rng.negative_binomial(3, 3 / (3 + np.exp(0.3 * x)))})
    model = bmb.Model("y ~ x", data, family="negativebinomial")
    model.build()
    draws = metropolis_fit(model.backend.model, draws=1000).posterior.to_dataset()
    draws = draws.drop_dims("__obs__").assign(Intercept=draws.Intercept - x.mean() * draws.x)
    fit = xr.DataTree.from_dict({"posterior": draws})
    assert sd(pmr.adjust(fit, model=model), "x") / sd(fit, "x") == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("scale", [1, 0.05, 300])
@pytest.mark.slow
def test_weights_are_sampling_weights_at_any_scale(scale):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=400), "w": rng.lognormal(size=400)})
    data = data.assign(y=data.x + rng.normal(size=400), w=scale * data.w / data.w.mean())
    fit, plain_fit, X = regression_fit(data, data.w.to_numpy())
    model = bmb.Model("weighted(y, w) ~ x", data, priors=VAGUE)
    plain = pmr.temper(pmr.weight(linear_model(X, data.y.to_numpy()), sampling=data.w), scale)
    given = {"model": model}, {"model": plain}
    ours, theirs = pmr.diagnose(fit, **given[0]), pmr.diagnose(plain_fit, **given[1])
    assert ours.miscalibrated
    np.testing.assert_allclose(
        ours.summary.loc["x", "ratio"], theirs.summary["ratio"]["b[1]"], 0.02, equal_nan=False
    )
    for measure in (
        lambda *fit, **given: pmr.loo(*fit, **given).elpd,
        lambda *fit, **given: pmr.learning_rate(*fit, **given).eta,
        lambda *fit, **given: pmr.discrepancy(*fit, **given, strata=1)["effective_size"].item(),
    ):
        expected = measure(plain_fit, **given[1])
        assert measure(fit, **given[0]) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("rows", [5, len(DATA)])
def test_predictions_for_other_rows_are_dropped_and_named(rows):
    model, fit = bmb.Model("y ~ x", DATA, priors=VAGUE), regression_fit(DATA)[0]
    model.build()
    model.predict(fit)
    robust = pmr.adjust(fit, model=model).posterior
    xr.testing.assert_allclose(
        robust["mu"][..., 0].drop_vars("__obs__"), robust["Intercept"] + DATA.x[0] * robust["x"]
    )
    model.predict(fit, data=DATA.head(rows).assign(x=lambda d: d.x + 1))
    with pytest.warns(UserWarning, match="`mu` was computed for other rows"):
        robust = pmr.adjust(fit, model=model)
    assert "mu" not in robust.posterior
    assert robust["unadjusted"]["mu"].shape[-1] == rows


def test_labels_are_compared_with_the_index_of_the_table():
    data = DATA.sample(frac=1, random_state=0)
    model, fit = bmb.Model("y ~ x", data, priors=VAGUE), regression_fit(data)[0]
    by_series, by_name = (
        pmr.sandwich(fit, model=model, design=pmr.Clustered(x)) for x in (data.firm, "firm")
    )
    xr.testing.assert_identical(by_series, by_name)
    with pytest.raises(pmr.Refusal, match="in another order"):
        pmr.sandwich(fit, model=model, design=pmr.Clustered(DATA.firm))


def test_psus_that_dropna_empties_still_count():
    data = DATA.assign(y=DATA.y.mask(CODES < 5))
    model, fit = (
        bmb.Model("y ~ x", data, priors=VAGUE, dropna=True),
        regression_fit(data.dropna())[0],
    )
    given = {"model": model, "at": "mle", "jackknife": False}
    sampled, deleted = (
        pmr.sandwich(fit, design=pmr.Survey(psu="firm", domain=domain), **given)["covariance"]
        for domain in (None, False)
    )
    np.testing.assert_allclose(sampled / deleted, (20 / 19) / (15 / 14))


def test_fractions_in_a_count_are_refused():
    model = bmb.Model("y ~ x", DATA.assign(y=DATA.y.abs()), family="poisson")
    with pytest.raises(pmr.Refusal, match="not whole numbers"):
        pmr.sample_bootstrap(5, model=model)
