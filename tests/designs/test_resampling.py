"""Each resampler's weighted sums vary as its design says that the data's do."""

import numpy as np
import pytest

from pymc_robust.designs.resampling import Blocks, Exchangeable, Stratified

RNG = np.random.default_rng(0)
DRAWS = 4000


def variance(draw, values, mean=1):
    rng = np.random.default_rng(1)
    weights = np.array([draw(rng) for _ in range(DRAWS)])
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.mean(axis=0), mean, atol=0.12 * mean)
    # Three Monte Carlo errors.
    return pytest.approx((weights @ values).var(), rel=0.08)


def test_a_unit_with_copies_is_so_many_units():
    copies, values = RNG.integers(1, 5, 12).astype(float), RNG.normal(size=12)
    repeated = np.repeat(values, copies.astype(int))
    count, resampler = len(repeated), Exchangeable(copies, len(repeated) - 1)
    assert count * repeated.var() == variance(resampler.counts, copies * values)
    assert count**2 / (count + 1) * repeated.var() == variance(resampler.dirichlet, copies * values)
    assert 2 * count * repeated.var() == variance(
        lambda rng: resampler.counts(rng, 2), copies * values, 2
    )


@pytest.mark.parametrize("method", ["counts", "dirichlet"])
@pytest.mark.parametrize("unsampled", [1, 0.4])
def test_strata_give_the_survey_variance(method, unsampled):
    sizes = np.array([2, 2, 3, 5, 12])
    stratum = RNG.permutation(np.repeat(np.arange(5), sizes))
    values = RNG.normal(size=len(stratum)) + 10 * stratum
    resampler = Stratified(np.ones(len(stratum)), 19, stratum, unsampled * sizes / (sizes - 1))
    textbook = sum(unsampled * n * values[stratum == h].var(ddof=1) for h, n in enumerate(sizes))
    assert textbook == variance(getattr(resampler, method), values)


@pytest.mark.parametrize("method", ["counts", "dirichlet"])
def test_blocks_give_newey_and_wests_variance(method):
    values = np.convolve(RNG.normal(size=303), np.ones(4), "valid")
    values -= values.mean()
    bartlett = sum((1 - abs(lag) / 5) * values @ np.roll(values, lag) for lag in range(-4, 5))
    assert bartlett == variance(getattr(Blocks(np.arange(300), 5), method), values)
