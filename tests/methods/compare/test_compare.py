"""Model choice under a design."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from tests.backends.test_draws import normal_terms, with_terms
from tests.exact import linear_fit

FIRM = np.repeat(np.arange(30), 10)
BY_FIRM = pmr.Clustered(FIRM)


@pytest.fixture(scope="module")
def rivals():
    """Two regressions, each of which has one of the two predictors."""
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 300)) + rng.normal(size=(3, 30))[:, FIRM]
    y, found = first + second + noise, {}
    for name, x in {"first": first, "second": second}.items():
        X = np.column_stack([x**0, x])
        model, fit = linear_fit(X, y, draws=1000)
        found[name] = model, with_terms(fit, normal_terms(fit, X, y))
    return found


@pytest.fixture(scope="module")
def scores(rivals):
    return {name: az.loo(fit, pointwise=True) for name, (_, fit) in rivals.items()}


def test_independent_rows_give_the_table_of_arviz(scores):
    table, wanted = pmr.compare(scores), az.compare(scores, round_to="none")
    assert table.columns.tolist() == [*wanted.columns, "dof"]
    numbers = ["rank", "elpd", "elpd_diff", "p", "se", "dse", "p_worse"]
    np.testing.assert_allclose(table[numbers], wanted[numbers], rtol=0.01)
    assert table["weight"].sum() == pytest.approx(1)


def test_clusters_give_the_errors_of_statsmodels_and_the_weights_of_a_bootstrap(scores):
    table = pmr.compare(scores, design=BY_FIRM)
    best, other = (scores[name].elpd_i.values for name in table.index)
    peer = sm.OLS(other - best, np.ones(300)).fit(cov_type="cluster", cov_kwds={"groups": FIRM})
    assert table["dse"].iloc[1] == pytest.approx(300 * peer.bse[0])
    sums = (
        np.random.default_rng(0).choice(np.bincount(FIRM, best - other), (20_000, 30)).sum(axis=1)
    )
    assert table["weight"].iloc[0] == pytest.approx(scipy.special.expit(sums).mean(), abs=0.03)
    assert table.attrs["design"] == "30 independent clusters"


def test_results_that_leave_out_clusters_need_no_design(rivals, scores):
    options = {"design": BY_FIRM, "refit": False}
    whole = {name: pmr.loo(fit, model=model, **options) for name, (model, fit) in rivals.items()}
    table = pmr.compare(whole)
    pd.testing.assert_frame_equal(table, pmr.compare(whole, design=BY_FIRM), rtol=1e-6)
    assert table.attrs["design"] == "30 independent clusters"
    gaps = whole["first"].elpd_i - whole["second"].elpd_i
    assert table["dse"].iloc[1] == pytest.approx(30 * scipy.stats.sem(gaps))
    model, fit = rivals["second"]
    other = pmr.loo(fit, model=model, design=pmr.Clustered(np.arange(300) % 30), refit=False)
    with pytest.raises(pmr.Refusal, match="other outcomes"):
        pmr.compare(whole | {"second": other})
    with pytest.raises(pmr.Refusal, match=r"different rows: \(30,\) and \(300,\)"):
        pmr.compare({"first": whole["first"], "second": scores["second"]})


def test_rows_are_matched_by_their_labels(scores):
    def labelled(name, labels, order=slice(None)):
        own = xr.DataArray(scores[name].elpd_i.values, {"id": labels})
        return replace(scores[name], elpd_i=own[order])

    ids, backwards = np.arange(300) + 1000, slice(None, None, -1)
    shuffled = {"first": labelled("first", ids), "second": labelled("second", ids, backwards)}
    assert pmr.compare(shuffled, design=BY_FIRM).equals(pmr.compare(scores, design=BY_FIRM))
    with pytest.raises(pmr.Refusal, match="different rows: only the second has `1300`"):
        pmr.compare(shuffled | {"second": labelled("second", ids + 1)})


def test_bad_input_is_named(rivals, scores):
    with pytest.raises(TypeError, match="two or more"):
        pmr.compare({"first": scores["first"]})
    with pytest.raises(TypeError, match="`fit` has no pointwise scores"):
        pmr.compare(scores | {"fit": rivals["first"][1]})
    with pytest.raises(pmr.Refusal, match="length 10"):
        pmr.compare(scores, design=pmr.Clustered(np.arange(10)))
