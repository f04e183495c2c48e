"""The rule for bias and degrees of freedom, against closed forms and against whole matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_robust as pmr
from pymc_robust.designs.small_sample import Curvatures, SmallSample
from pymc_robust.numerics.linalg import power
from pymc_robust.numerics.low_rank import LowRank
from tests.designs.test_designs import DESIGNS, PLACES, N, block, rows


def rule(X, design, contrast, steps=None, layout=None, matrices=True):
    """The rule for least squares, with the units' curvatures and the contrast where H = I."""
    whiten = power(X.T @ X, -0.5)
    units = design.units(layout or rows(block(shape=(len(X),))))
    grouping, white, contrast = units.groupings[0], X @ whiten, whiten @ contrast
    each = np.einsum("gi,ij,ik->gjk", grouping.sums.toarray(), white, white)
    heavy, diagonals = np.arange(len(each) * matrices), np.einsum("gjj->gj", each)
    curvatures = Curvatures.of(heavy, LowRank.of(each[heavy]), diagonals, diagonals.sum(axis=1))
    steps = np.ones(diagonals.shape) if steps is None else steps
    contrast /= np.linalg.norm(contrast)
    return SmallSample(units, [curvatures], [steps]).precision(contrast[:, None]), each, contrast


@pytest.mark.parametrize("count", [5, 12, 50])
def test_a_mean_of_equal_clusters(count):
    found = rule(np.ones((3 * count, 1)), pmr.Clustered(np.arange(3 * count) // 3), [1])[0]
    assert (found.dof, found.bias) == pytest.approx((count - 1, count / (count - 1)))


@pytest.mark.parametrize(("treated", "dof", "root"), [(4, 3.757, 1.138), (2, 1.075, 1.391)])
def test_a_few_treated_of_thirty(treated, dof, root):
    cluster = np.arange(60) // 2
    X = np.column_stack([np.ones(60), cluster < treated])
    found = rule(X, pmr.Clustered(cluster), [0, 1])[0]
    assert (found.dof, found.bias**0.5) == pytest.approx((dof, root), abs=6e-4)


ONE_WAY = [make(np.arange(N)) for make in DESIGNS[:1] + DESIGNS[2:]]
ONE_WAY += [pmr.Independent(), pmr.Spatial(PLACES, metric="euclidean")]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(ONE_WAY), st.integers(0, 1000).map(np.random.default_rng))
def test_the_traces_are_those_of_the_whole_matrices(design, rng):
    X = np.column_stack([np.ones(N), rng.normal(size=(N, 2))])
    found, each, contrast = rule(X, design, rng.normal(size=3))
    grouping = design.units(rows()).groupings[0]
    K, u = grouping.covariance(np.eye(len(each))), np.linalg.solve(np.eye(3) - each, contrast)
    v = np.einsum("gjk,gk->gj", each, u)
    KM = K @ (np.diag((u * v).sum(axis=1)) - v @ v.T)
    unsampled = 0.75 if isinstance(design, pmr.Survey) else 1
    assert found.bias == pytest.approx(np.trace(KM) / unsampled)
    assert found.working_dof == pytest.approx(np.trace(KM) ** 2 / np.trace(KM @ KM))


def test_steps_with_heavy_tails_cap_the_degrees_of_freedom():
    steps = np.random.default_rng(0).standard_t(2, (N, 1))
    found = rule(np.ones((N, 1)), pmr.Independent(), [1], steps)[0]
    second, fourth = (steps**2).sum(), (steps**4).sum()
    assert found.dof == pytest.approx(2 * second**2 / (fourth - second**2 / N))
    assert found.dof < found.working_dof / 3


@pytest.mark.parametrize("design", [pmr.Independent(), pmr.Serial(np.arange(2000))])
def test_diagonals_stand_in_for_matrices_on_large_data(design):
    X = np.column_stack([np.ones(2000), np.arange(2000) >= 1900])
    whole, rough = (rule(X, design, [0, 1], matrices=own)[0] for own in (True, False))
    assert [*rough.bias, *rough.dof] == pytest.approx([*whole.bias, *whole.dof], rel=0.1)


@pytest.mark.parametrize("kind", ["dense", "rare levels"])
def test_many_parameters_keep_the_bias_and_nearly_the_dof_of_the_whole_matrices(kind):
    """With 80 parameters in 400 rows, only 50 units keep their whole products."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 80))
    if kind == "rare levels":
        dummies = np.eye(40)[np.r_[np.arange(120) // 3, rng.integers(20, 40, 280)]]
        X = np.hstack([dummies, dummies * X[:, :1]])
    for contrast in (np.eye(80)[41], np.eye(80)[0] - np.eye(80)[1], np.ones(80)):
        found, each, contrast = rule(X, pmr.Independent(), contrast)
        values, vectors = np.linalg.eigh(each)
        inner = vectors[..., -1] @ contrast / (1 - (leverage := values[:, -1].clip(max=0.9)))
        v = vectors[..., -1] * (leverage * inner)[:, None]
        M = np.diag(leverage * inner**2) - v @ v.T
        assert found.bias == pytest.approx(np.trace(M) / (leverage @ ((1 - leverage) * inner) ** 2))
        assert found.working_dof == pytest.approx(np.trace(M) ** 2 / (M**2).sum(), rel=0.1)
