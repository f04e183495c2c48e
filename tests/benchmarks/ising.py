"""Matched pseudo-posteriors against the exact posterior, on 4×4 Ising lattices."""

import numpy as np
import pymc as pm

import pymc_robust as pmr
from tests import ising
from tests.benchmarks.study import Study, span

MODEL = ising.model_of(np.ones(16, int))


def errors(rng):
    y = ising.simulate({"field": 0, "coupling": rng.choice([0, 0.2, 0.4])}, rng)
    pm.set_data({"spins": y}, MODEL)
    given = {"model": MODEL, "design": pmr.Simulator(ising.simulate, statistic=ising.statistic)}
    fit, truth = ising.pseudo_fit(y, rng), ising.exact(y)
    found = {
        "The pseudo-posterior": ising.of_draws(fit),
        "`adjust`": ising.of_draws(pmr.adjust(fit, random_seed=rng, **given)),
        "`curvature`": ising.of_curvature(
            y, pmr.curvature_data(idata=fit, random_seed=rng, **given)
        ),
    }
    return {method: list(ising.errors(own, truth)) for method, own in found.items()}


COLUMNS = {"Error of the mean, in sds": span, "Relative error of the sd": span}
STUDIES = [Study("ising", "", {"": errors}, 15, COLUMNS)]
