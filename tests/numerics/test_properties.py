import numpy as np
import scipy
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_robust.designs.small_sample import Curvatures
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.numerics.degenerate import lone_directions, may_be_one_signed, one_signed
from pymc_robust.numerics.derivatives import has_jump, regress
from pymc_robust.numerics.draws import rhat
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import normalised, power
from pymc_robust.numerics.low_rank import LowRank
from pymc_robust.numerics.maximise import maximise_together, search
from pymc_robust.numerics.ranks import normal_scores
from pymc_robust.numerics.tails import student_tails
from pymc_robust.numerics.whitened_maximum import maximise_by_curvature

quick = settings(max_examples=20, derandomize=True, deadline=None)
generators = st.integers(0, 10_000).map(np.random.default_rng)
sizes = st.integers(1, 5)


@quick
@given(generators, sizes)
def test_a_frame_whitens_draws_in_any_units(rng, size):
    theta = rng.normal(size=(200, size)) @ rng.normal(size=(size, size))
    rescaled = theta * 10.0 ** rng.integers(-8, 8, size)
    z, again = (Frame.whitening(x, np.arange(size)).coordinates(x) for x in (theta, rescaled))
    np.testing.assert_allclose(np.atleast_2d(np.cov(z.T)), np.eye(size), atol=1e-8)
    np.testing.assert_allclose(again, z, atol=1e-6)


@quick
@given(generators, sizes)
def test_regression_recovers_a_quadratic(rng, size):
    root, intercept, z = (rng.normal(size=shape) for shape in ((size, size), size, (30, size)))
    line = regress(z, intercept - z @ root @ root.T)
    np.testing.assert_allclose(line.hessian(), root @ root.T, atol=1e-9)
    np.testing.assert_allclose(line.intercept, intercept, atol=1e-9)


@quick
@given(generators, sizes)
def test_one_step_is_the_exact_jackknife_for_least_squares(rng, size):
    X, y = rng.normal(size=(40, size)), rng.normal(size=40)
    X = X @ power(X.T @ X, -0.5)
    best = X.T @ y
    each = LowRank(np.ones((40, 1)), X[:, None]).diagonalised()
    curvatures = Curvatures.of(np.arange(40), each, X**2, np.zeros(40))
    steps = UnitScores(X * (y - X @ best)[:, None], curvatures).steps
    left_out = [np.linalg.lstsq(np.delete(X, i, 0), np.delete(y, i))[0] for i in range(40)]
    np.testing.assert_allclose(steps, best - left_out, atol=1e-9)


@quick
@given(st.integers(4, 100))
def test_tails_are_students_out_to_99_percent_and_normal_beyond(dof):
    levels = (np.arange(20_000) + 0.5) / 20_000
    z, t = scipy.special.ndtri(levels), scipy.stats.t(dof)
    tailed = student_tails(z[:, None], np.array([dof]))[:, 0] * t.ppf(0.975) / 1.96
    inside = np.abs(levels - 0.5) < 0.495
    np.testing.assert_allclose(tailed[inside], t.ppf(levels[inside]), rtol=0.01, atol=1e-5)
    np.testing.assert_allclose((tailed / z)[~inside], t.ppf(0.995) / 2.576, rtol=0.01)


@quick
@given(generators)
def test_separation_is_found_in_any_basis(rng):
    scores = rng.normal(size=(60, 3))
    assert not may_be_one_signed(scores - scores.mean(axis=0))
    scores[:, 0] = np.abs(scores[:, 0]) * (np.arange(60) < 7)
    mixed = scores @ rng.normal(size=(3, 3))
    assert may_be_one_signed(mixed)
    assert one_signed(normalised(mixed))[0].tolist() == (np.arange(60) < 7).tolist()


@quick
@given(generators)
def test_a_direction_that_one_unit_informs_is_found(rng):
    scores, unit = rng.normal(size=(60, 3)), np.arange(60) // 6
    members = scipy.sparse.csr_array(1.0 * (unit == np.arange(10)[:, None]))
    assert not lone_directions(scores, members)
    scores[unit != 4, 2] = 0
    [lone] = lone_directions(scores, members).values()
    np.testing.assert_allclose(np.abs(lone.T) / np.linalg.norm(lone), [[0, 0, 1]], atol=1e-7)


@quick
@given(generators)
def test_only_a_kink_is_a_jump(rng):
    y, ends = rng.uniform(-1, 1, 9), np.array([[[2.0], [-1]], [[3], [1]]])
    assert has_jump(lambda x: np.sign(y - x).sum(axis=1, keepdims=True), *ends)
    assert not has_jump(lambda x: np.tanh(y - x).sum(axis=1, keepdims=True), *ends)


@quick
@given(generators, sizes)
def test_a_maximum_is_found_whatever_the_units(rng, size):
    """The function is −Σ log cosh of a linear map, which is far from quadratic at the start."""
    matrix = (np.eye(size) + rng.normal(size=(size, size)) / 4) * 10.0 ** rng.integers(-4, 4, size)
    top = np.linalg.solve(matrix, 3 * rng.normal(size=size))

    def surface(center, basis):
        def at(z):
            x = matrix @ (center + basis @ z - top)
            return -np.logaddexp(x, -x).sum(), -np.tanh(x) @ matrix @ basis

        return at

    def curvature(center, basis):
        rows = matrix @ basis * np.sqrt(1 - np.tanh(matrix @ (center - top)) ** 2)[:, None]
        return rows.T @ rows

    found, basis = maximise_by_curvature(surface, curvature, np.zeros(size), np.eye(size))
    assert found.converged
    np.testing.assert_allclose(matrix @ (found.point - top), 0, atol=0.01)
    np.testing.assert_allclose(curvature(top, basis), np.eye(size), atol=0.3)


@quick
@given(generators, sizes)
def test_searches_in_step_each_find_their_own_maximum(rng, size):
    tops, calls = rng.normal(size=(6, size)) * np.arange(6)[:, None], []

    def surfaces(some, points):
        calls.append(some)
        gaps = points - tops[some]
        return -np.logaddexp(gaps, -gaps).sum(axis=1), -np.tanh(gaps)

    found = maximise_together(surfaces, [search(np.zeros(size), tolerance=1e-5) for _ in tops])
    np.testing.assert_allclose([own.point for own in found], tops, atol=1e-4)
    assert [0 in some for some in calls[:2]] == [True, False]


def test_rhat_is_arvizs_split_rhat():
    chains = np.random.default_rng(0).normal(size=(3, 101, 4)).cumsum(axis=1)
    wanted = [array_stats.rhat(own, method="split") for own in chains.transpose(2, 0, 1)]
    np.testing.assert_allclose(rhat(chains), wanted)


def test_normal_scores_give_ties_their_middle_rank():
    draws = np.random.default_rng(0).normal(size=(200, 3))
    draws[:, 0], draws[:5, 1] = draws[:, 0].round(), draws[:, 1].max()
    wanted = scipy.special.ndtri((scipy.stats.rankdata(draws, axis=0) - 0.5) / 200)
    np.testing.assert_allclose(normal_scores(draws), wanted)
