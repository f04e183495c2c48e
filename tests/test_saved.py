"""Results that any release saved still open, whole, and the functions still take them."""

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.methods.loo.result import TemperedLOO
from pymc_robust.model.provenance import FORMAT_VERSION
from tests.exact import linear_model, sd, standard_errors
from tests.fixtures.make_saved import FOLDER, X, Y

MODEL = linear_model(X, Y)
HC3 = sm.OLS(Y, X).fit(cov_type="HC3").bse


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def saved(request):
    return lambda method: FOLDER / str(request.param) / f"{method}.nc"


def test_fits_can_be_adjusted_again(saved):
    for method in ("adjust", "sample_calibrated"):
        robust = pmr.adjust(xr.load_datatree(saved(method)), model=MODEL)
        np.testing.assert_allclose(sd(robust, "b"), HC3, rtol=0.2)


@pytest.mark.parametrize("method", ["sample_bagged", "sample_bootstrap"])
def test_corrected_draws_are_still_known_as_such(saved, method):
    with pytest.raises(pmr.Refusal, match=method):
        pmr.adjust(xr.load_datatree(saved(method)), model=MODEL)


def test_summary_has_what_each_version_stored(saved):
    table = pmr.summary(xr.load_datatree(saved("adjust")))
    np.testing.assert_allclose(table["sd"][:2], HC3, rtol=0.2)
    assert table["ratio"].notna().all()
    assert pmr.summary(xr.load_datatree(saved("sample_bootstrap")))["plain_lower"].isna().all()


@pytest.mark.parametrize("version", range(4, FORMAT_VERSION + 1))
def test_averages_and_predictions(version):
    table = pmr.summary(xr.load_datatree(FOLDER / str(version) / "average.nc"))
    assert table.index.tolist() == ["gain[False]", "gain[True]"]
    assert table.notna().all(axis=None)
    drawn = xr.load_datatree(FOLDER / str(version) / "sample_predictive.nc").predictions["y"]
    np.testing.assert_allclose(drawn.mean(["chain", "draw"]), 1 + X[:3, 1], atol=0.3)


@pytest.mark.parametrize("version", range(4, FORMAT_VERSION + 1))
def test_variational_and_rho_draws(version):
    folder = FOLDER / str(version)
    robust = pmr.adjust(xr.load_datatree(folder / "sample_variational.nc"), model=MODEL)
    np.testing.assert_allclose(sd(robust, "b"), HC3, rtol=0.2)
    with pytest.raises(pmr.Refusal, match="sample_rho"):
        pmr.adjust(xr.load_datatree(folder / "sample_rho.nc"), model=MODEL)


def test_views(saved):
    diagnosis = pmr.Diagnosis.from_netcdf(saved("diagnose"))
    np.testing.assert_allclose(diagnosis.summary["robust_sd"][:2], HC3, rtol=0.2)
    assert "independent rows" in repr(diagnosis)
    rate = pmr.rates.LearningRate.from_netcdf(saved("learning_rate"))
    assert f"η = {rate.eta:.3g}" in repr(rate)
    assert TemperedLOO.from_netcdf(saved("loo")).n_data_points == len(Y)
    errors = standard_errors(xr.load_dataset(saved("sandwich")))
    np.testing.assert_allclose(errors[:2], HC3, rtol=0.05)


@pytest.mark.parametrize(
    ("method", "load", "plot"),
    [
        ("adjust", xr.load_datatree, pmr.plot_adjustment),
        ("diagnose", pmr.Diagnosis.from_netcdf, pmr.plot_influence),
        ("sample_calibrated", xr.load_datatree, pmr.plot_learning_rate),
        ("discrepancy", xr.load_dataset, pmr.plot_correction),
        ("check_coverage", xr.load_dataset, pmr.plot_coverage),
        ("coarsening_curve", xr.load_dataset, pmr.plot_coarsening),
    ],
)
def test_plots(saved, method, load, plot):
    figure = plot(load(saved(method))).viz["figure"].item()
    assert figure.axes[0].has_data()


def test_a_later_format_asks_for_an_upgrade(saved):
    result = xr.load_datatree(saved("adjust"))
    result["posterior"].attrs["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(pmr.Refusal, match="Upgrade"):
        pmr.adjust(result, model=MODEL)


def test_causes_and_pooled_fits(saved):
    diagnosis = pmr.Diagnosis.from_netcdf(saved("diagnose"))
    if diagnosis.attrs["format_version"] < 8:
        assert diagnosis.causes.empty
        return
    assert diagnosis.skipped == {"outcome": "the outcome"}
    assert diagnosis.causes.loc[0, ["parameter", "column"]].tolist() == ["sigma", "size"]
    assert pmr.plot_causes(diagnosis).viz["figure"].item().axes[0].has_data()
    table = pmr.summary(xr.load_datatree(saved("pool")))
    np.testing.assert_allclose(table["sd"][:2], HC3, rtol=0.25)
