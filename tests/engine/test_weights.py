import numpy as np
import pytest
import scipy

from pymc_robust.engine.draws.weights import balanced_normals, gamma_weights
from pymc_robust.numerics.ranks import Ranks


@pytest.mark.parametrize("seed", range(3))
def test_weights_are_positive_with_the_mean_and_variance_asked_for(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(5, 3)) * rng.uniform(0, 0.6, (5, 1))
    weights = gamma_weights(root, rng.normal(size=(40_000, 3)))
    assert (weights > 0).all()
    np.testing.assert_allclose(weights.mean(axis=0), 1, atol=0.02)
    np.testing.assert_allclose(weights.var(axis=0), (root**2).sum(axis=1), rtol=0.06)


def test_balanced_normals_have_no_error_in_their_first_two_moments():
    normals = balanced_normals(40, 50, np.random.default_rng(0))
    np.testing.assert_allclose(normals.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(normals[:, :20].T @ normals[:, :20] / 40, np.eye(20), atol=1e-12)
    np.testing.assert_allclose(normals.var(axis=0), 1)


def test_normal_scores_undo_any_increasing_transform():
    z = np.random.default_rng(0).normal(size=(20_000, 2))
    ranks, wanted, both = Ranks(np.exp(3 * z)), np.array([[-1, 0], [0.5, 1.5]]), np.arange(2)
    np.testing.assert_allclose(ranks.scores_of(np.exp(3 * wanted), both), wanted, atol=0.04)
    np.testing.assert_allclose(np.log(ranks.values_at(wanted, both)) / 3, wanted, atol=0.04)
    tied = z.round(1)
    levels = (scipy.stats.rankdata(tied, axis=0) - 0.5) / len(z)
    np.testing.assert_allclose(Ranks(tied).scores, scipy.stats.norm.ppf(levels), atol=1e-9)
