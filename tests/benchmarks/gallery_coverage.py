"""How often `adjust`'s 95% intervals hold the truth on the gallery's wrong models.

Each model is compiled once, and each sample is fitted by nutpie, as `pm.sample` would. Bambi's
default model is written out in PyMC for that, since Bambi would compile every sample again.
"""

from functools import cache, partial

import numpy as np
import nutpie
import pymc as pm

import pymc_robust as pmr
from tests.benchmarks.study import HELD, QUIET, Study, held
from tests.gallery.catalogue import Case, named
from tests.gallery.fitting import build
from tests.gallery.hierarchies import grouped


def like_bambi(groups, size):
    def case(seed):
        data, truth = grouped(np.random.default_rng(seed), True, groups, size)
        with pm.Model() as model:
            x, y = pm.Data("predictor", data.x), pm.Data("outcome", data.y)
            scale = pm.HalfNormal("tau", 2.5 * y.std())
            level = pm.Normal("Intercept", y.mean(), 2.5 * y.std())
            means = pm.Deterministic("group means", level + scale * pm.Normal("z", shape=groups))
            mean = means[data.g.values] + pm.Normal("x", 0, 2.5 * y.std() / x.std()) * x
            pm.Normal("y", mean, pm.HalfStudentT("sigma", 4, y.std()), observed=y)
        return Case(model, named("x", "group means"), pmr.Clustered(data.g), truth)

    return case


@cache
def compiled(case):
    model = case(0).model
    return model, nutpie.compile_pymc_model(model)


def quantities(make, rng):
    """A row for each reported quantity that has a truth."""
    (model, sampler), case = compiled(make), make(seed := int(rng.integers(10**6)))
    data = {variable.name: variable.get_value() for variable in case.model.data_vars}
    pm.set_data(data, model)
    options = {"seed": seed, "target_accept": case.target_accept, "progress_bar": False}
    idata = nutpie.sample(sampler.with_data(**data), chains=2, cores=1, **options)
    robust = pmr.adjust(idata, model=model, design=case.design, **QUIET)
    plain, ours = case.draws(idata.posterior), case.draws(robust.posterior)
    return {name: held(plain[name], ours[name], truth) for name, truth in case.truth.items()}


BUILDERS = {
    "Horseshoe, 50 clusters": partial(build, "regularised horseshoe, 50 clusters", True, ""),
    "Saturating channels": partial(build, "saturating channels", True, ""),
    "Sports league": partial(build, "sports league", True, "non-centred"),
    "Penalised spline": partial(build, "penalised spline", True, "non-centred"),
    "Pooled conditions": partial(build, "pooled conditions", True, "non-centred"),
    "Bambi's default, 8 groups": like_bambi(8, 60),
}
CASES = {name: partial(quantities, own) for name, own in BUILDERS.items()}
STUDIES = [Study("gallery-coverage", "Model and quantity", CASES, 25, HELD)]
