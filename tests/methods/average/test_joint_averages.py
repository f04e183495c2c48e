"""Several averages at once."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
import xarray as xr

import pymc_robust as pmr
from tests.exact import linear_fit, sd
from tests.methods.average.test_average import FIRM, trial


def arms(clustered=False):
    x, X, y = trial(clustered=clustered)
    model, fit = linear_fit(X, y)
    b = [fit.posterior["b"].isel(b_dim_0=k, drop=True) for k in range(4)]
    control = (b[0] + b[1] * (x := xr.DataArray(x, dims="row"))).rename("y0")
    return fit, model, (control + b[2] + b[3] * x).rename("y1"), control


@pytest.mark.parametrize("design", [None, pmr.Clustered(FIRM)])
def test_the_difference_of_joint_averages_is_the_average_difference(design):
    fit, model, treated, control = arms(bool(design))
    given, derived = {"model": model, "design": design}, {"gap": lambda p: p["y1"] - p["y0"]}
    joint = pmr.average(fit, [treated, control], derived=derived, **given)
    direct = pmr.average(fit, (treated - control).rename("gap"), **given)
    assert sd(joint, "gap") == pytest.approx(sd(direct, "gap"), rel=0.05)
    table = pmr.summary(joint)
    assert table.index.tolist() == ["y1", "y0", "gap"]
    assert table.loc["gap", "status"] == "corrected"
    assert table.loc["gap", "plain_lower"] == pytest.approx(
        pmr.summary(direct)["plain_lower"].item()
    )


def test_further_dims_are_kept_in_any_order():
    fit, model, treated, control = arms()
    both = xr.concat([treated, control], pd.Index([24, 12], name="month")).rename("y")
    given = {"model": model, "by": pd.Series(FIRM % 3, name="site")}
    wanted = pmr.average(fit, [treated, control], **given)
    for own in (both, both.transpose("row", "month", ...)):
        found = pmr.average(fit, own, **given).posterior["y"]
        assert found.dims == ("chain", "draw", "site", "month")
        for month, name in [(24, "y1"), (12, "y0")]:
            one = found.sel(month=month)
            np.testing.assert_allclose(one.std(["chain", "draw"]), sd(wanted, name), rtol=0.05)
            np.testing.assert_allclose(
                one.mean("draw"), wanted.posterior[name].mean("draw"), atol=0.05
            )


def test_subgroups_keep_their_order_and_types(tmp_path):
    (fit, model, treated, _), levels = arms(), ["low", "middle", "high"]
    table = pl.DataFrame({"dose": [levels[k % 3] for k in FIRM], "year": FIRM % 2 + 2020})
    table = table.with_columns(pl.col("dose").cast(pl.Enum(levels)), old=pl.col("year") == 2020)
    assert (
        pmr.average(fit, treated, by=table["dose"], model=model).posterior["dose"].values.tolist()
        == levels
    )
    old = pmr.average(fit, treated, by=table["old"], model=model).posterior["y1"]
    assert old.sel(old=True).shape == (2, 1000)
    table = table.drop("old")
    for by in (table, table.to_pandas(), pyarrow.table(table.to_pandas())):
        result = pmr.average(fit, treated, by=by, model=model)
        assert result.posterior["dose"].values.tolist() == np.repeat(levels, 2).tolist()
        assert result.posterior["year"].values.tolist() == [2020, 2021] * 3
        last = treated[..., (FIRM % 3 == 2) & (FIRM % 2 == 1)].mean()
        assert result.unadjusted["y1"].sel(subgroup="high, 2021").mean() == pytest.approx(last)
    result.to_netcdf(tmp_path / "result.nc")
    assert pmr.summary(xr.load_datatree(tmp_path / "result.nc")).equals(pmr.summary(result))


def test_bad_lists_are_named():
    fit, model, treated, _ = arms()
    for given in ([], [treated, treated]):
        with pytest.raises(pmr.Refusal, match="a name of its own"):
            pmr.average(fit, given, model=model)
    square = treated.expand_dims(other=400, axis=-1).rename("square")
    with pytest.raises(pmr.Refusal, match="either axis"):
        pmr.average(fit, square, model=model)
