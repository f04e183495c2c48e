import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from tests.exact import as_fit, linear_fit, sd, standard_errors

RNG = np.random.default_rng(0)
FIRST, SECOND = np.nonzero((RNG.random((14, 14)) < 0.8) & ~np.eye(14, dtype=bool))
NODES = RNG.normal(size=(2, 14))
X1, NOISE = NODES[:, FIRST] * NODES[:, SECOND] + NODES[:, FIRST] + RNG.normal(size=(2, len(FIRST)))
X, Y = np.column_stack([X1**0, X1]), X1 * (NODES[1, FIRST] + NODES[1, SECOND]) + NOISE
MODEL, FIT = linear_fit(X, Y)
ENDS = np.eye(14)[FIRST] + np.eye(14)[SECOND]


def test_it_sums_over_the_pairs_of_rows_that_share_a_node():
    names = np.array(list("abcdefghijklmn"))
    design = pmr.Dyadic(pd.Categorical(names[FIRST]), names[SECOND].tolist())
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("b") * X1, 1, observed=Y)
    slope = X1 @ Y / (X1 @ X1)
    fit = as_fit({"b": np.random.default_rng(0).normal(slope, (X1 @ X1) ** -0.5, 1000)})
    result = pmr.sandwich(fit, model=model, design=design, at="mle", jackknife=False)
    steps = X1 * (Y - slope * X1) / (X1 @ X1)
    assert result["covariance"].item() == pytest.approx(steps @ (ENDS @ ENDS.T > 0) @ steps, 1e-4)


def left_out(X, Y, groups):
    best = np.linalg.lstsq(X, Y)[0][-1]
    return sum((np.linalg.lstsq(X[~own], Y[~own])[0][-1] - best) ** 2 for own in groups)


@pytest.mark.parametrize("effects", [False, True])
def test_the_jackknife_leaves_out_each_node_less_each_pair(effects):
    columns = np.column_stack([ENDS, X1]) if effects else X
    model, fit = linear_fit(columns, Y)
    pair = np.unique(ENDS, axis=0, return_inverse=True)[1]
    # The nodes' own effects are partialled out first.
    within = np.eye(len(Y)) - ENDS @ np.linalg.pinv(ENDS)
    data = (within @ X1[:, None], within @ Y) if effects else (X, Y)
    nodes, pairs = left_out(*data, ENDS.T > 0), left_out(*data, pair == np.unique(pair)[:, None])
    result = pmr.sandwich(fit, model=model, design=pmr.Dyadic(FIRST, SECOND), at="mle")
    assert standard_errors(result)[-2] == pytest.approx(np.sqrt(nodes - pairs), rel=0.03)


def test_the_order_within_a_pair_does_not_matter():
    swap = RNG.random(len(FIRST)) < 0.5
    designs = (
        pmr.Dyadic(FIRST, SECOND),
        pmr.Dyadic(*np.where(swap, [SECOND, FIRST], [FIRST, SECOND])),
    )
    widths = [sd(pmr.adjust(FIT, model=MODEL, design=design), "b") for design in designs]
    np.testing.assert_allclose(*widths)
    assert widths[0][0] > 1.5 * sd(FIT, "b")[0]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (FIRST, np.where(np.arange(len(FIRST)) == 3, FIRST, SECOND), r"with itself.*\(rows 3\)"),
        (FIRST % 2, 2 + SECOND % 2, "only 4 nodes"),
        (FIRST, SECOND.astype(str), "differ only in type"),
        (FIRST, SECOND[1:], "Give one value a row"),
    ],
)
def test_bad_pairs_are_named(first, second, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.adjust(FIT, model=MODEL, design=pmr.Dyadic(first, second))


def test_columns_that_share_no_node_are_refused():
    with pytest.raises(pmr.Refusal, match="in both columns"):
        pmr.adjust(FIT, model=MODEL, design=pmr.Dyadic(FIRST, SECOND + 14))


def test_a_mean_of_node_effects_has_its_unbiased_variance():
    """The mean over all pairs of a_i + a_j is twice the nodes' mean."""
    first, second = np.triu_indices(14, 1)
    model, fit = linear_fit(np.ones((len(first), 1)), NODES[0, first] + NODES[0, second])
    result = pmr.sandwich(fit, model=model, design=pmr.Dyadic(first, second))
    assert result["covariance"].item(0) == pytest.approx(4 * NODES[0].var(ddof=1) / 14, rel=0.02)


@pytest.mark.slow
def test_a_right_model_on_few_nodes_pays_about_the_t_factor():
    rng, (first, second), ratios = np.random.default_rng(1), np.triu_indices(8, 1), []
    for _ in range(40):
        model, fit = linear_fit(np.ones((28, 1)), rng.normal(size=28), draws=500)
        found = pmr.sandwich(fit, model=model, design=pmr.Dyadic(first, second))
        assert found["dof"][0] <= 7.01
        ratios.append(standard_errors(found)[0] / sd(fit, "b")[0])
    assert 0.85 < scipy.stats.gmean(ratios) < 1.15


def test_three_hubs_are_three_units():
    pairs = np.array(np.triu_indices(103, 1))
    first, second = pairs[:, pairs[0] < 3]
    y = np.array([-1, 0, 1])[first] + np.random.default_rng(0).normal(size=len(first))
    model, fit = linear_fit(np.ones((len(y), 1)), y)
    found = pmr.sandwich(fit, model=model, design=pmr.Dyadic(first, second))
    assert found["dof"][0] == pytest.approx(2, abs=0.25)
    assert standard_errors(found)[0] > 0.9 * scipy.stats.sem(np.bincount(first, y) / 101)
