"""Simultaneous bands, the forest plot and the methods paragraph."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.methods.summary.intervals import band
from tests.exact import as_fit, linear_draws

LABELS = ["level", "$5 to $10", "<b>one firm</b>"]


@pytest.fixture(scope="module")
def robust():
    rng, firm = np.random.default_rng(0), np.arange(300) // 10
    X = np.column_stack([np.ones(300), rng.normal(size=300), (firm == 0) * rng.normal(size=300)])
    y = rng.normal(size=30)[firm] + rng.normal(size=300)
    with pm.Model(coords={"term": LABELS}) as model:
        sigma = pm.LogNormal("sigma", 0, 1000, initval=1)
        pm.Normal("y", X @ pm.Flat("b", dims="term"), sigma, observed=y)
    drawn = linear_draws(X, y, rng).posterior
    fit = as_fit({name: x.values.reshape(-1, *x.shape[2:]) for name, x in drawn.items()}, model)
    with pytest.warns(pmr.RobustWarning):
        return pmr.adjust(fit, model=model, design=pmr.Clustered(firm))


def test_a_band_of_independent_normals_is_sidaks():
    draws = np.random.default_rng(0).normal(size=(40_000, 14)) * np.arange(1, 15)
    wanted = scipy.stats.norm.ppf((1 + 0.95 ** (1 / 14)) / 2) * np.arange(1, 15)
    np.testing.assert_allclose(band(draws, 0.95, "eti"), [-wanted, wanted], rtol=0.03)


def test_a_band_of_copies_is_pointwise_and_stays_in_the_support():
    draws = np.random.default_rng(0).exponential(size=(4000, 50))
    copies = band(np.tile(draws[:, :1], 5), 0.9, "eti")
    np.testing.assert_allclose(copies[:, 0], np.quantile(draws[:, 0], [0.05, 0.95]), rtol=0.01)
    lower, upper = band(draws, 0.9, "eti")
    assert lower.min() > 0
    assert ((lower <= draws) & (draws <= upper)).all(axis=1).mean() == pytest.approx(0.9, abs=0.01)


def test_an_odds_ratios_band_is_that_of_its_logarithm():
    logs = np.random.default_rng(0).normal([1, 2, 0], [0.9, 1, 0.5], (1000, 3))
    np.testing.assert_allclose(
        np.log(band(np.exp(logs), 0.95, "eti")), band(logs, 0.95, "eti"), atol=1e-3
    )


def test_a_band_is_over_the_entries_of_one_variable_that_are_shown(robust):
    each, whole = (pmr.summary(robust, ci_prob=0.95, simultaneous=x) for x in (False, True))
    assert (whole["upper"][:3] > each["upper"][:3]).all()
    assert whole.loc["sigma"].equals(each.loc["sigma"])
    assert whole.index.name == "95% ETI, simultaneous"
    one = pmr.summary(robust, coords={"term": "level"}, ci_prob=0.95, simultaneous=True)
    assert one["upper"].iloc[0] == each["upper"].iloc[0]


def test_the_plot_has_the_tables_intervals_labels_and_statuses(robust):
    table = pmr.summary(robust, var_names="b", ci_prob=0.95)
    figure = pmr.plot_intervals(robust, "b", ci_prob=0.95).viz["figure"].item()
    [axes] = figure.axes
    plain, *rest = (np.array(own.get_segments())[..., 0] for own in axes.collections)
    np.testing.assert_allclose(plain, table[["plain_lower", "plain_upper"]])
    np.testing.assert_allclose(np.vstack(rest), table[["lower", "upper"]])
    figure.canvas.draw()
    assert [text.get_text() for text in axes.get_yticklabels()] == table.index.tolist()
    assert not any(text.get_parse_math() for text in axes.get_yticklabels())
    assert [x.get_text() for x in figure.legends[0].texts] == ["plain", "corrected", "borrowed"]


def test_the_paragraph_has_the_design_and_the_caveats(robust):
    text = pmr.describe(robust)
    assert f"pymc-robust {pmr.__version__}, assuming 30 independent clusters" in text
    assert "The intervals of b (1 of 3) rest on too few units" in text
    with pytest.raises(pmr.Refusal, match="takes the result of"):
        pmr.describe(as_fit({"b": np.zeros(10)}))


@pytest.mark.parametrize("path", sorted(Path("tests/fixtures/saved").glob("*/adjust*.nc")), ids=str)
def test_a_saved_result_is_described_and_plotted(path):
    saved = xr.load_datatree(path)
    assert saved.attrs["design"] in pmr.describe(saved)
    assert pmr.plot_intervals(saved).viz["figure"].item().axes[0].has_data()
