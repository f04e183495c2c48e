"""How often each method's 95% interval holds a slope, in each scenario."""

from functools import partial

from tests.benchmarks.methods import METHODS, Case
from tests.benchmarks.scenarios import SCENARIOS as LIKELIHOODS
from tests.benchmarks.scenarios import SLOPE
from tests.benchmarks.study import HELD, Study, draws_of, held, median
from tests.loss_models import LOSS_SCENARIOS

SCENARIOS = LIKELIHOODS | LOSS_SCENARIOS
LABELS = {
    "right": "A right line, 100 rows",
    "right counts": "Right Poisson counts, 300 rows",
    "heteroskedastic": "Noise in proportion to the size of x",
    "lognormal x": "The same, with lognormal x",
    "overdispersed": "Overdispersed counts",
    "20 coefficients": "20 coefficients, 200 heteroskedastic rows",
    "informative prior": "A slope drawn from its informative prior",
    "10 clusters": "10 clusters",
    "40 unequal clusters": "40 clusters of 1 to 113 rows",
    "clustered logit": "A logit in 40 clusters",
    "4 treated of 30": "4 treated clusters of 30, and noisier",
    "1 treated of 30": "1 treated cluster of 30",
    "two-way clusters": "30 firms by 20 years",
    "stratified survey": "A stratified survey",
    "dyads": "All pairs of 30 nodes",
    "AR(1)": "AR(.7) in x and the noise, 400 times",
    "trend, AR(.5)": "A trend with AR(.5) noise, 120 times",
    "last 14 of 365 days": "The last 14 of 365 days, white noise",
    "last 24 of 120 months": "The last 24 of 120 months, white noise",
    "last 24 of 120 months, AR(.5)": "The same, with AR(.5) noise",
    "panel with gaps": "A panel with gaps and common shocks",
    "spatial field": "A field of range .05, 500 places",
    "field of range .1": "A field of range .1",
    "treated disc": "A treated disc, white noise",
    "median regression": "Median regression",
    "quantile .9": "Quantile regression at .9",
    "asymmetric Laplace .9": "The same, by `AsymmetricLaplace`",
    "spatial median": "A spatial median",
    "right multilevel": "A right multilevel model, 30 groups",
    "missing random slope": "A missing random slope",
    "400 groups": "The same, with 400 groups of 5",
}
OTHERS = ("overdispersed", "10 clusters", "4 treated of 30", "AR(1)")


def slope(scenario, method, sampled, rng):
    case = Case(SCENARIOS[scenario], int(rng.integers(10**6)), sampled)
    fit = METHODS[method](case)
    found = held(*(draws_of(own.posterior, "b", -1) for own in (case.fit, fit)), SLOPE)
    return [*found, fit["dof"]["b"][-1].item()] if method == "adjust" else found


STUDIES = [
    Study(
        "coverage",
        "Data",
        {label: partial(slope, name, "adjust", True) for name, label in LABELS.items()},
        300,
        HELD | {"ν": median},
    ),
    Study(
        "methods",
        "Method and data",
        {
            f"`{method}`, {name}": partial(slope, name, method, False)
            for method in list(METHODS)[1:]
            for name in OTHERS
        },
        50,
        HELD,
    ),
]
