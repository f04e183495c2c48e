"""What a NUTS refit says when it has no draws."""

import itertools

import numpy as np

from pymc_robust.refit import nuts


def test_the_samplers_own_error_is_reported():
    calls = itertools.count()

    def broken(theta):
        if next(calls):  # The first call is a trial, before the sampler starts.
            raise KeyError("no such table")
        return 0.0, theta

    warm = nuts.Warm(np.random.default_rng(0).normal(size=(100, 1)), np.zeros(1, bool))
    found = nuts._run(broken, warm, np.random.default_rng(0), 1, 10, *nuts.COLD_SETTINGS)
    assert "no such table" in found.fault
