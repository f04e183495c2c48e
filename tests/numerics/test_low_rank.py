"""Stacks of matrices held by their eigenvectors, against the whole matrices."""

import numpy as np
import pytest

from pymc_robust.numerics import low_rank
from pymc_robust.numerics.low_rank import LowRank


def stack(rng, size, rank, count=300):
    """Indefinite matrices of every rank up to this one, whose sizes span six powers of ten."""
    values = rng.normal(size=(count, rank)) * 10 ** rng.uniform(-6, 0, (count, 1))
    values *= np.arange(rank) < rng.integers(rank + 1, size=(count, 1))
    return LowRank(values, rng.normal(size=(count, rank, size)))


@pytest.mark.parametrize(
    ("size", "rank", "passes"), [(1, 1, 1), (3, 3, 3), (60, 2, 4), (60, 5, 8), (9, 9, 9), (9, 7, 9)]
)
def test_a_few_products_give_the_matrices(size, rank, passes):
    whole, asked = stack(np.random.default_rng(size), size, rank).dense, []
    found = LowRank.probed(lambda probe: asked.append(probe) or whole @ probe, size)
    errors = np.linalg.norm(found.dense - whole, axis=(1, 2))
    assert (errors <= 2e-3 * np.linalg.norm(whole, axis=(1, 2))).all()
    assert len(asked) == passes


def test_the_last_matrices_give_way_to_the_memory_limit(monkeypatch):
    monkeypatch.setattr(low_rank, "WORKING_CELLS", 8 * 20 * 50)
    whole = stack(np.random.default_rng(0), 20, 4).dense
    found = LowRank.probed(lambda probe: whole @ probe, 20)
    np.testing.assert_allclose(found.dense, whole[:50], atol=1e-4)


@pytest.mark.parametrize("rank", [1, 3, 8])
def test_the_algebra_is_that_of_the_whole_matrices(rank):
    rng = np.random.default_rng(rank)
    own, blocks = stack(rng, 8, rank), np.array([2, 0, 0, 1, 0, 2, 0, 0])
    other, weights = np.cov(rng.normal(size=(8, 20))), rng.uniform(size=len(own))
    found = own.within(blocks).between(other).diagonalised()
    whole = other @ (own.dense * (blocks[:, None] == blocks)) @ other
    np.testing.assert_allclose(found.dense, whole, atol=1e-10)
    largest = np.abs(found.values).max(axis=1)
    np.testing.assert_allclose(largest, np.linalg.norm(whole, 2, (1, 2)), atol=1e-10)
    np.testing.assert_allclose(found.total(weights), np.tensordot(weights, whole, 1))
