"""`adjust` from `log_likelihood` alone, against `adjust` with the model."""

from functools import partial

import numpy as np
import pymc as pm

import pymc_robust as pmr
from tests.backends.test_draws import POSITIVE, width
from tests.benchmarks.study import QUIET, Study, span, text
from tests.gallery.catalogue import persistent

ROWS, CLUSTERS = 1000, 50
FAMILIES = {
    "normal": lambda m, e, rng: pm.Normal("y", m, pm.HalfNormal("sigma", 3), observed=e),
    "Student t": lambda m, e, rng: pm.StudentT(
        "y", 5, mu=m, sigma=pm.HalfNormal("sigma", 3), observed=e
    ),
    "Poisson": lambda m, e, rng: pm.Poisson("y", np.exp(m), observed=rng.poisson(np.exp(e / 2))),
    "negative binomial": lambda m, e, rng: pm.NegativeBinomial(
        "y", np.exp(m), pm.HalfNormal("sigma", 5), observed=rng.poisson(np.exp(e / 2))
    ),
    "logit": lambda m, e, rng: pm.Bernoulli("y", logit_p=m, observed=e > 1),
}


def agreement(family, rng):
    """Under each design, the least and the largest ratio of 95% widths on a `pm.sample` fit."""
    X = np.column_stack([np.ones(ROWS), *(persistent(rng, ROWS, 0.7) for _ in range(18))])
    latent = 1 + 0.5 * X[:, 1] + persistent(rng, ROWS, 0.8) + X[:, 1] * rng.normal(size=ROWS)
    with pm.Model() as model:
        family(X @ pm.Normal("b", 0, 3, shape=19), latent, rng)
        fit = pm.sample(chains=4, random_seed=0, **QUIET)
        pm.compute_log_likelihood(fit, progressbar=False)
    names, times, cells = [rv.name for rv in model.free_RVs], np.arange(ROWS), []
    for design in (None, pmr.Clustered(times * CLUSTERS // ROWS), pmr.Serial(times)):
        own = pmr.adjust(fit, design=design, bounds=POSITIVE if names[1:] else None)
        wanted = pmr.adjust(fit, design=design, model=model)
        cells.append(span(np.hstack([width(own, n) / width(wanted, n) for n in names])))
    return cells


CASES = {name[0].upper() + name[1:]: partial(agreement, own) for name, own in FAMILIES.items()}
STUDIES = [Study("no-model", "Family", CASES, 1, dict.fromkeys(["Rows", "Clusters", "Time"], text))]
