"""Calibrated weights, against R's survey package."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import pymc_robust as pmr
from tests.exact import as_if_curved, linear_draws, linear_model, sd

STORED = json.loads((Path(__file__).parents[1] / "fixtures" / "calibrated.json").read_text())
DATA = pd.DataFrame(STORED["data"])
X, Y = np.column_stack([np.ones(len(DATA)), DATA.ell]), DATA.api00.to_numpy(float)
COLUMNS = {
    "poststratified": ["stype"],
    "raked": ["stype", "sch.wide"],
    "calibrated": ["api99"],
    "uneven": ["stype", "api99"],
}


def fitted(name, size=1):
    weights, rng = np.array(STORED["designs"][name]["weights"]), np.random.default_rng(0)
    model = pmr.weight(linear_model(X[:, :size], Y), sampling=weights)
    return linear_draws(X[:, :size], Y, rng, 4000, weights / weights.mean()), model


def design(columns, **options):
    return pmr.Survey(psu=DATA.dnum, population_psus=757, calibrated_on=columns, **options)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize(("size", "key"), [(1, "mean"), (2, "line")])
def test_the_textbook_sandwich_equals_r(name, size, key):
    (fit, model), base = fitted(name, size), DATA.uneven if name == "uneven" else DATA.pw
    given = {"model": model, "at": "mle", "jackknife": False}
    exact, usual = (
        pmr.sandwich(fit, design=design(DATA[COLUMNS[name]], base_weights=own), **given)
        for own in (base, None)
    )
    wanted = np.reshape(STORED["designs"][name][key], (size, size))
    np.testing.assert_allclose(exact["covariance"][:size, :size], wanted, rtol=1e-4)
    errors = np.sqrt(np.diag(usual["covariance"])[:size] / np.diag(wanted))
    np.testing.assert_allclose(errors, 1, rtol=1e-4 if name == "poststratified" else 0.08)


@pytest.mark.parametrize("way", ["stretch", "refit", "average"])
def test_the_adjusted_interval_is_near_rs(way):
    (fit, model), wanted = fitted("calibrated"), STORED["designs"]["calibrated"]["interval"]
    given = {"model": model, "design": design(DATA.api99)}
    if way == "average":
        rows = fit.posterior["b"].isel(b_dim_0=0, drop=True) + xr.DataArray(0 * Y, dims="row")
        robust = pmr.average(fit, rows.rename("b"), **given)
    else:
        robust = pmr.adjust(fit, method=way, cores=1, progressbar=False, **given)
    row = pmr.summary(robust, var_names="b", ci_prob=0.95).iloc[0]
    # One district has a fifth of the rows, so the jackknife is wider. With no calibration it is 8.
    assert 1 < (row.upper - row.lower) / np.ptp(wanted) < 1.6
    assert row["mean"] == pytest.approx(np.mean(wanted), abs=1)
    assert "calibrated" in robust.attrs["design"]


def test_a_curved_posterior_gains_from_calibration_too(monkeypatch):
    as_if_curved(monkeypatch)
    fit, model = fitted("calibrated")
    robust = pmr.adjust(fit, model=model, design=design(DATA.api99), cores=1, progressbar=False)
    assert sd(robust, "b") < 1.2 * sd(fit, "b")
    assert robust["status"]["b"].item() == "conservative"


def test_columns_in_any_form_give_one_answer():
    (fit, model), table = fitted("uneven"), DATA[["stype", "api99"]]
    dummies = pd.get_dummies(table).to_numpy(float)
    forms = table, pl.from_pandas(table), [DATA.stype.astype("category"), DATA.api99 * 1e6], dummies
    found = [pmr.sandwich(fit, model=model, design=design(x))["covariance"][0, 0] for x in forms]
    np.testing.assert_allclose(found, found[0], rtol=1e-6)


def test_bad_columns_are_named():
    fit, model = fitted("calibrated")
    for columns, message in [
        (DATA.api99.where(DATA.index != 4), r"`api99` has 1 missing.*rows 4"),
        (DATA[["api99"]][:50], r"`api99` has shape \(50,\)"),
        (DATA.api99.astype(str), "too many"),
        (DATA[[]], "at least one column"),
    ]:
        with pytest.raises(pmr.Refusal, match=message):
            pmr.adjust(fit, model=model, design=design(columns))
    with pytest.raises(pmr.Refusal, match="calibrated again"):
        pmr.sample_bootstrap(model=model, design=design(DATA.api99))
    with pytest.raises(pmr.Refusal, match="already describe"):
        pmr.Survey(replicates=X, scale=1, calibrated_on=DATA.api99)
    part = pmr.weight(linear_model(X, Y), sampling=DATA.stype == "E")
    with pytest.raises(pmr.Refusal, match="weight of every sampled row"):
        pmr.sample_bootstrap(model=part, design=design(DATA.api99, domain=True))
