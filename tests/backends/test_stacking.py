"""Many points in one pass give what each gives alone."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_robust.backends.draws.black_box import BlackBox
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.program import Program

RNG = np.random.default_rng(0)
# Every length is 4, the number of points too, so that no mistaken axis can raise an error.
A, INDEX = RNG.normal(size=(4, 4)), np.array([2, 0, 2, -1])
EXPRESSIONS = {
    "products": lambda v, m: A @ v + v @ A + m @ v + (m @ A + A @ m.T).sum(axis=0) + v @ v,
    "batched product": lambda v, m: pt.matmul(m[:, None, :] * A, m) + pt.matmul(A[:, None] * A, m),
    "reductions": lambda v, m: (
        m.max(axis=1) + m.sum() + v.prod() + (m > 0).any(0) + (m > -1).all(1)
    ),
    "indices": lambda v, m: v[INDEX] + m[INDEX, INDEX] + m[:, INDEX][1] + m[::-1, 2] + v[A[0] < 9],
    "writes": lambda v, m: (
        pt.zeros(4)[INDEX].inc(v) + m[1:, 0].set(v[0])[2].inc(v) + m[1].set(A[0])
    ),
    "joins": lambda v, m: pt.concatenate([m, A], axis=1).cumsum(axis=1) * pt.stack([v[0], 1])[0],
    "splits": lambda v, m: pt.mul(*pt.split(m, [2, 2], n_splits=2, axis=1)) + pt.alloc(v[:2], 4, 2),
    "fills": lambda v, m: pt.alloc(v[:, None], 4, 4) + m[:, INDEX].inc(v) + m[A > 0].inc(v[0]),
    "shapes": lambda v, m: m.reshape((-1,))[: v.shape[0]] + pt.ones_like(v) + pt.full((4,), v[1]),
    "algebra": lambda v, m: pt.linalg.solve(m @ m.T + np.eye(4), v),
    "a length that varies": lambda v, m: m[m > 0].mean() + v[pt.argmax(v)] * v,
    "constant": lambda v, m: pt.zeros_like(v) + A[0],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression(name):
    inputs = [pt.vector(), pt.matrix()]
    output, values = EXPRESSIONS[name](*inputs), [RNG.normal(size=(4,) * n) for n in (2, 3)]
    alone = pytensor.function(inputs, output, mode="FAST_COMPILE", on_unused_input="ignore")
    wanted, program = np.array(list(map(alone, *values))), Program([inputs], [output])
    [found] = program.stacked(1).finish(program.start(), values)
    np.testing.assert_allclose(np.broadcast_to(found, wanted.shape), wanted, rtol=1e-10)


def test_an_objective_at_rows_of_theta():
    group, x = RNG.integers(6, size=30), RNG.normal(size=(30, 2))
    with pm.Model() as model:
        u = pm.ZeroSumNormal("u", sigma=pm.HalfNormal("tau"), shape=6)
        mean, sigma = x @ pm.Normal("b", shape=2) + u[group], pm.HalfNormal("sigma")
        pm.Normal("y", mean, sigma, observed=RNG.normal(size=30))
    objective = PyMCObjective(model)
    points, directions = RNG.normal(size=(3, objective.size)), RNG.normal(size=(objective.size, 2))
    for method in objective.terms, objective.gradient, objective.prior_gradient:
        for found, wanted in zip(
            method(points), zip(*map(method, points), strict=True), strict=True
        ):
            np.testing.assert_allclose(found, wanted)
    for method in objective.scores, objective.prior_scores:
        wanted = [method(point, directions) for point in points]
        np.testing.assert_allclose(method(points, directions), wanted, atol=1e-12)
    values = objective.constrain(points)
    given = np.column_stack([values["b"] @ x.T + values["u"][:, group], values["sigma"]])
    whole, some = (objective.likelihood_inputs(points, most)["y"] for most in (99, 9))
    np.testing.assert_allclose(np.sort(whole), np.sort(given))
    assert some.shape == (3, 9)
    assert np.isclose(some[:, :, None], whole[:, None]).all(axis=0).any(axis=1).all()


def test_a_black_box_keeps_the_models_own_support():
    with pm.Model() as model:
        pm.Normal("y", mean := pm.Normal("mean"), observed=np.zeros(5))
        pm.Potential("wall", pt.switch(mean > 0, 0, -np.inf))
    box = BlackBox(PyMCObjective(model, "y"), None)
    assert np.isfinite(box.logps(np.array([[1.0], [-1.0]]))).tolist() == [True, False]
