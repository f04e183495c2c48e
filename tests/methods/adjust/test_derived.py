"""The user's own functions of a posterior."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
import xarray as xr

import pymc_robust as pmr
from tests.backends.test_draws import POSITIVE, normal_terms, with_terms
from tests.exact import as_fit, as_if_curved, linear_draws, linear_model, sd

RNG = np.random.default_rng(0)
FIRM, Z = np.arange(400) // 10, RNG.normal(size=400)
X = np.column_stack([Z**0, Z, Z**2])
Y = X @ [1, 1, -1] + RNG.normal(size=40)[FIRM] * Z + RNG.normal(size=400)
PLAIN, TERMS = linear_draws(X, Y, RNG), ["level", "slope", "bend"]
GIVEN = {"design": pmr.Clustered(FIRM), "cores": 1, "progressbar": False}
DERIVED = {
    "peak": lambda p: -p["b"].sel(term="slope") / (2 * p["b"].sel(term="bend")),
    "scaled": lambda p: p["b"].sel(term=["bend", "slope"]) / p["sigma"],
}


def fitted(deterministics):
    with pm.Model(coords={"term": TERMS, "scaled_term": ["bend", "slope"]}) as model:
        b, sigma = pm.Flat("b", dims="term"), pm.LogNormal("sigma", 0, 1000, initval=1)
        pm.Normal("y", X @ b, sigma, observed=Y)
        if deterministics:
            pm.Deterministic("peak", -b[1] / (2 * b[2]))
            pm.Deterministic("scaled", b[[2, 1]] / sigma, dims="scaled_term")
    b, sigma = PLAIN.posterior["b"].values.reshape(-1, 3), PLAIN.posterior["sigma"].values.ravel()
    own = {"peak": -b[:, 1] / (2 * b[:, 2]), "scaled": b[:, [2, 1]] / sigma[:, None]}
    return as_fit({"b": b, "sigma": sigma} | (own if deterministics else {}), model), model


@pytest.mark.parametrize("way", ["auto", "refit", "curved"])
def test_a_derived_quantity_equals_the_same_deterministic(way, monkeypatch):
    if way == "curved":
        as_if_curved(monkeypatch)
    given = GIVEN | {"method": way.replace("curved", "auto")}
    (fit, model), (whole, other) = fitted(False), fitted(True)
    found = pmr.summary(pmr.adjust(fit, model=model, derived=DERIVED, **given))
    wanted = pmr.summary(pmr.adjust(whole, model=other, **given))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-3)
    assert found.loc["peak", "ratio"] > 1.5
    assert "peak" not in fit.posterior


def test_diagnose_has_its_rows():
    (fit, model), (whole, other) = fitted(False), fitted(True)
    found = pmr.diagnose(fit, model=model, design=GIVEN["design"], derived=DERIVED).summary
    wanted = pmr.diagnose(whole, model=other, design=GIVEN["design"]).summary
    pd.testing.assert_frame_equal(found, wanted)


def test_a_rank_is_whole_and_an_adjusted_fit_can_be_adjusted_again(tmp_path):
    fit, model = fitted(False)
    derived = {"rank": lambda p: (p["b"] > p["b"].rename(term="other")).sum("other")}
    robust = pmr.adjust(fit, model=model, derived=derived, **GIVEN)
    wanted = robust.posterior["b"].values.argsort().argsort()
    np.testing.assert_array_equal(robust.posterior["rank"], wanted, strict=True)
    robust.to_netcdf(tmp_path / "robust.nc")
    again = pmr.adjust(
        xr.load_datatree(tmp_path / "robust.nc"), model=model, derived=derived, **GIVEN
    )
    assert again.posterior["rank"].equals(robust.posterior["rank"])


def test_a_fit_with_no_model_takes_one():
    derived = {"sum": lambda p: p["b"].sum("b_dim_0")}
    draws = with_terms(PLAIN, normal_terms(PLAIN, X, Y))
    found = pmr.adjust(draws, derived=derived, bounds=POSITIVE, **GIVEN)
    wanted = pmr.adjust(PLAIN, derived=derived, model=linear_model(X, Y), **GIVEN)
    assert sd(found, "sum") == pytest.approx(sd(wanted, "sum"), rel=0.05)
    assert found["status"]["sum"].item() == "corrected"
    np.testing.assert_allclose(found.posterior["sum"], derived["sum"](found.posterior))


def test_a_bambi_prediction_has_statsmodels_clustered_error():
    """Ours is larger by the jackknife and the t factor, since few firms reach that far."""
    table = pd.DataFrame({"y": Y, "z": Z + 3})
    model = bmb.Model("y ~ z + I(z**2)", table)
    fit = model.fit(500, 300, chains=2, cores=1, random_seed=0, progressbar=False)
    derived = {"at four": lambda p: p["Intercept"] + 4 * p["z"] + 16 * p["I(z ** 2)"]}
    robust = pmr.adjust(fit, model=model, derived=derived, **GIVEN)
    peer = smf.ols("y ~ z + I(z**2)", table).fit(cov_type="cluster", cov_kwds={"groups": FIRM})
    assert 1 < sd(robust, "at four") / peer.t_test([1, 4, 16]).sd.item() < 1.35


def in_place(posterior):
    posterior["sigma"] *= 2
    return posterior["sigma"]


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("f", lambda p: p["b"].mean("draw"), "every `chain` and `draw`"),
        ("f", lambda p: p["b"].values, "must give a DataArray"),
        ("f", lambda p: p["beta"], "failed, with KeyError"),
        ("f", lambda p: p["sigma"] + RNG.normal(), "not repeatable"),
        ("f", lambda p: p["sigma"] - p["sigma"].mean(), "not repeatable"),
        ("f", lambda p: p["added"], "does not compute"),
        ("f", in_place, "read-only"),
        ("sigma", lambda p: 2 * p["sigma"], "`sigma` is taken"),
        ("term", lambda p: 2 * p["sigma"], "`term` is taken"),
    ],
)
def test_an_unfit_function_is_named(name, function, message):
    fit, model = fitted(False)
    fit.posterior["added"] = fit.posterior["sigma"] + 1
    with pytest.raises(pmr.Refusal, match=message):
        pmr.adjust(fit, model=model, derived={name: function})
