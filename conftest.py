import gc
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_robust as pmr
from tests.exact import linear_fit

plt.switch_backend("agg")
# The workers inherit this. Each has a core, so further BLAS threads would only compete.
os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(100_000)  # Building and compiling graphs would set off many full collections.


@pytest.fixture(scope="session")
def fan():
    """A regression whose noise fans out, so that its slope's interval is too narrow."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return linear_fit(np.column_stack([x**0, x]), 1 + x + x**2 * rng.normal(size=200))


@pytest.fixture(scope="session", autouse=True)
def _names_for_examples(doctest_namespace, fan):
    doctest_namespace.update(np=np, pd=pd, pm=pm, pmr=pmr, model=fan[0], idata=fan[1])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
