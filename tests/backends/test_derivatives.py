"""Gradients and scores of single operations and of loops, against finite differences."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.derivatives import (
    NoGradient,
    gradient_program,
    scores_program,
)
from pymc_robust.backends.pymc.interpreting.program import Program
from tests.backends.test_stacking import EXPRESSIONS, A

SPARSE = pytensor.sparse.as_sparse_variable(scipy.sparse.csr_matrix(A * (A > 0)))
UNARY = "neg sqr sqrt abs sign exp log log1p sigmoid softplus gammaln erfcx tanh floor expm1"


def unary(name):
    return lambda v, m: getattr(pt, name)(m * m + 0.1) * v


OTHERS = {name: unary(name) for name in UNARY.split()} | {
    "arithmetic": lambda v, m: pt.mul(v, m, v[0], A) - v / m + 2 / v[:, None] + m * [1, 2, 3, 4],
    "powers": lambda v, m: (
        (m * m) ** v + 2**v + v**2 + v**3 + np.arange(4, dtype="int8") ** pt.exp(v)
    ),
    "choices": lambda v, m: pt.switch(m > 0, v, m * v) + pt.maximum(v, m) + pt.clip(m, -0.5, v * v),
    "one value used twice": lambda v, m: (e := pt.exp(v)) * e.sum() + pt.log1p(e) * m + v * v,
    "several outputs": lambda v, m: (
        pt.mul(*pt.split(v, [2, 2], n_splits=2)) + pt.linalg.slogdet(m)[1]
    ),
    "a diagonal": lambda v, m: pt.diagonal(m) * m.T[[2, 0, 1, 3]].set(v)[0],
    "a sparse value": lambda v, m: pytensor.sparse.dense_from_sparse(SPARSE * v[0]) @ m,
}


def differences(function, values, directions, step=1e-6):
    ends = (
        [x + side * step * d for x, d in zip(values, directions, strict=True)] for side in (1, -1)
    )
    return np.subtract(*(function(*end) for end in ends)) / (2 * step)


@pytest.mark.parametrize("name", EXPRESSIONS | OTHERS)
def test_scores_and_gradients_equal_finite_differences(name):
    rng, inputs = np.random.default_rng(0), [pt.vector(), pt.matrix()]
    outputs = [(EXPRESSIONS | OTHERS)[name](*inputs)]
    program = Program([inputs], outputs)
    scores, gradient = (make([[], inputs], outputs) for make in (scores_program, gradient_program))
    values, directions = ([rng.normal(size=(4,) * n) for n in (2, 3)] for _ in range(2))
    points, steps = list(zip(*values, strict=True)), list(zip(*directions, strict=True))

    def function(*at):
        return program.finish(program.start(), at)[0]

    def run(own, stacked, at, last):
        state = own.advance(own.start(), 1, [])
        return own.stacked(*stacked).finish(own.stacked(*stacked).advance(state, 2, at), last)

    pairs = {(3,): [(points[0], step) for step in steps], (2, 3): zip(points, steps, strict=True)}
    for (stacked, own), at in zip(pairs.items(), (points[0], values), strict=True):
        wanted = np.array([differences(function, *pair) for pair in own])
        [found], weights = run(scores, stacked, at, directions), rng.normal(size=wanted.shape)
        np.testing.assert_allclose(np.broadcast_to(found, wanted.shape), wanted, 1e-5, 1e-6)
        slopes = zip(run(gradient, stacked, at, [weights])[1:], directions, strict=True)
        total = sum((slope * step).sum() for slope, step in slopes)
        np.testing.assert_allclose(total, (weights * wanted).sum(), 1e-5, 1e-6)


def test_what_is_not_used_has_no_derivative():
    """An unused branch, a dose of 0 under a power below 1, and an infinite term of weight 0."""
    x = np.array([-1.0, 0, 4])
    with pm.Model() as model:
        b = pm.Flat("b")
        roots = pt.switch(x > 0, pt.sqrt(b * x), b) + (b * np.abs(x)) ** 0.5
        terms = pm.Potential("terms", roots + pt.log(b - np.array([1, 0, 0])))
    objective, theta = PyMCObjective(model, terms.name), np.ones(1)
    np.testing.assert_allclose(objective.scores(theta)[:, 0], [np.inf, 2, 3])
    np.testing.assert_allclose(objective.gradient(theta, np.array([0.0, 1, 2]))[1], 8)


def test_a_missing_derivative_is_found_even_in_a_branch_that_is_not_taken():
    v = pt.vector()
    box = pytensor.wrap_py([pt.dvector], [pt.dvector])(np.exp)
    with pytest.raises(NoGradient):
        scores_program([[], [v]], [pt.switch(v > 1e9, box(v), v)])


def recursions(v, m):
    """Sequences that do and do not vary, two lags, a vector's state and an output with none."""

    def step(row, known, older, old, total, rate):
        return 0.3 * older + rate * old + row[0], pt.tanh(total * rate + row * known), row * old

    states = [{"initial": v[:2], "taps": [-2, -1]}, pt.zeros(4), None]
    found = pytensor.scan(step, [m, pt.as_tensor(A)], states, [v[3]], return_updates=False)
    return found[0] + found[1] + found[2]


def test_a_loop_has_its_derivatives_too(monkeypatch):
    monkeypatch.setitem(OTHERS, "loop", recursions)
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        test_scores_and_gradients_equal_finite_differences("loop")


@pytest.mark.parametrize("zeros", [1, 2])
def test_a_product_over_zeros_has_pymcs_gradient(zeros):
    x = np.random.default_rng(0).normal(size=(20, 3))
    x[::2, :zeros] = 0
    with pm.Model() as model:
        b = pm.Normal("b", shape=3)
        pm.Normal("y", pt.prod(x * b, axis=1) + pt.prod(b - 0.5), observed=np.arange(20.0))
    gradient = model.compile_dlogp(mode="FAST_COMPILE")
    for theta in np.array([[0.3, -1, 2], [0.5, -1, 2]]):
        scores = PyMCObjective(model).scores(theta)
        np.testing.assert_allclose(scores.sum(axis=0) - theta, gradient({"b": theta}))
