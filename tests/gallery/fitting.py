"""One of the gallery's cases, built and sampled."""

import time

import numpy as np
import pymc as pm

from tests.gallery.catalogue import KINDS

CHAINS, DRAWS = 4, 1000


def build(name, wrong, form, seed=0):
    return KINDS[name].build(np.random.default_rng(seed), wrong, form)


def sample(case):
    """The fit, and the seconds that it took with its compile."""
    started = time.perf_counter()
    options = {"draws": DRAWS, "chains": CHAINS, "cores": 1, "random_seed": 1, "progressbar": False}
    options |= {"compute_convergence_checks": False} | case.sampling
    options |= {"target_accept": case.target_accept} if case.target_accept else {}
    if isinstance(case.model, pm.Model):
        idata = pm.sample(model=case.model, **options)
    else:
        idata = case.model.fit(**options)
    return idata, time.perf_counter() - started
