"""Draws that are not the model's plain posterior are refused."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_robust as pmr
from pymc_robust.model.provenance import stamp
from tests import exact
from tests.exact import as_fit, linear_fit


def edited(fit, edit):
    return xr.DataTree.from_dict({"posterior": edit(fit.posterior.to_dataset().copy(deep=True))})


def wider(d):
    mean = d["b"].mean(["chain", "draw"])
    return d.assign(b=(d["b"] - mean) * 2 + mean)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.drop_vars("sigma"), "no draws of `sigma`"),
        (lambda d: d.isel(b_dim_0=[0]), r"`b` has shape \(1,\)"),
        (lambda d: d.assign(sigma=-d["sigma"]), "`sigma` are NaN or outside"),
        (lambda d: d.assign(b=d["b"] + d["chain"]), r"not mixed.*`b\[0\]`"),
        (lambda d: d.assign(sigma=d["sigma"] * 0 + 1), "never move, for `sigma`"),
        (lambda d: d.isel(draw=slice(20)), "40 draws are too few"),
        (lambda d: d.isel(chain=0), "`chain` and `draw`"),
        (lambda d: d.assign(b=d["b"] + [0, 0.4]), r"`b\[1\]`.* do not have the centre"),
        (wider, r"`b\[0\]`.* do not have the spread"),
        (lambda d: d.assign_attrs(stamp("sample_bagged", "rows")), "come from `sample_bagged`"),
        (lambda d: d.assign_attrs(stamp("adjust", "rows")), "`unadjusted` group is gone"),
        (lambda d: d.assign_attrs(stamp("adjust", "", format_version=99)), "Upgrade"),
    ],
)
def test_bad_draws_are_named(fan, edit, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.adjust(edited(fan[1], edit), model=fan[0])


def test_draws_at_another_eta_are_refused(fan):
    with pytest.raises(pmr.Refusal, match="do not have the spread"):
        pmr.adjust(fan[1], model=pmr.temper(fan[0], 0.25))


@pytest.mark.parametrize(
    ("group", "name", "source"), [("observed_data", "y", "outcome"), ("constant_data", "X", "X")]
)
def test_other_data_are_named(fan, group, name, source):
    values = fan[0][source].get_value()
    values[3] += 0.01
    fit = fan[1].copy()
    fit[group] = xr.DataTree(xr.Dataset({name: xr.DataArray(values)}))
    with pytest.raises(pmr.Refusal, match=f"`{name}` differs"):
        pmr.adjust(fit, model=fan[0])


def test_one_chain_is_enough(fan):
    one = pmr.sandwich(edited(fan[1], lambda d: d.isel(chain=[0])), model=fan[0])
    both = pmr.sandwich(fan[1], model=fan[0])
    np.testing.assert_allclose(
        exact.standard_errors(one), exact.standard_errors(both), rtol=0.04, equal_nan=False
    )


def test_too_few_draws_for_the_parameters():
    rng = np.random.default_rng(0)
    model, fit = linear_fit(rng.normal(size=(400, 60)), rng.normal(size=400), draws=200)
    with pytest.raises(
        pmr.Refusal, match=r"200 draws are too few for a sandwich of 61 parameters.*at least 305"
    ):
        pmr.adjust(fit, model=model, method="stretch")


def test_too_many_parameters_point_to_var_names():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("idle", shape=600)
        pm.Normal("y", pm.Flat("mu"), 1, observed=np.tile([-2, 2], 50))
    fit = as_fit({"idle": rng.normal(size=(2000, 600)), "mu": rng.normal(0, 0.1, 2000)})
    with pytest.raises(pmr.Refusal, match=r"limit is 500.*var_names"):
        pmr.adjust(fit, model=model, method="stretch")
    assert exact.sd(pmr.adjust(fit, model=model), "mu") == pytest.approx(0.2, rel=0.1)
    assert exact.sd(pmr.adjust(fit, model=model, var_names="mu"), "mu") == pytest.approx(
        0.2, rel=0.1
    )


def test_scores_that_are_not_finite_name_their_rows():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("a"), observed=np.r_[np.ones(7), 1e200, np.ones(42)])
    fit = as_fit({"a": np.random.default_rng(0).normal(1, 0.1, 200)})
    with pytest.raises(pmr.Refusal, match=r"`y` \(rows 7\) are not finite"):
        pmr.adjust(fit, model=model)


def test_wrong_arguments(fan):
    model, fit = fan
    with pytest.raises(TypeError, match="DataTree"):
        pmr.adjust(fit.posterior.to_dataset(), model=model)
    with pytest.raises(TypeError, match=r"pmr\.Clustered"):
        pmr.adjust(fit, model=model, design=np.arange(200))
    with pytest.raises(pmr.Refusal, match="`var_names` has `c`"):
        pmr.adjust(fit, model=model, var_names="c")
    with pytest.raises(pmr.Refusal, match="`at` must be"):
        pmr.sandwich(fit, model=model, at="map")
