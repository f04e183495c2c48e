"""Small models of the kinds that people write, each with data that it does not quite fit."""

import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt

FAMILIES = {}


def family(build):
    def make(n=60):
        rng = np.random.default_rng(len(build.__name__))
        x = rng.normal(size=n)
        coords = {"row": range(n), "three": list("abc")}
        with pm.Model(coords=coords) as model, warnings.catch_warnings(action="ignore"):
            build(rng, x, 0.3 + 0.5 * x + rng.normal(size=n))
        return model

    FAMILIES[build.__name__] = make
    return build


def line(x):
    b = pm.Normal("b", 0, 3, shape=2)
    return b[0] + b[1] * x


def scale(name="sigma"):
    return pm.HalfNormal(name, 3)


def counts(rng, y):
    return rng.poisson(np.exp(0.7 * y))


@family
def normal(rng, x, y):
    pm.Normal("y", line(pm.Data("x", x)), scale(), observed=pm.Data("data", y))


@family
def logit(rng, x, y):
    pm.Bernoulli("y", logit_p=line(x), observed=y > 0)


@family
def probit(rng, x, y):
    pm.Bernoulli("y", p=pm.math.invprobit(line(x)), observed=y > 0)


@family
def binomial(rng, x, y):
    pm.Binomial("y", n=9, logit_p=line(x), observed=rng.binomial(9, 1 / (1 + np.exp(-y))))


@family
def poisson(rng, x, y):
    pm.Poisson("y", pt.exp(line(x)), observed=counts(rng, y))


@family
def negative_binomial(rng, x, y):
    pm.NegativeBinomial("y", mu=pt.exp(line(x)), alpha=scale(), observed=counts(rng, y))


@family
def gamma(rng, x, y):
    shape = scale()
    pm.Gamma("y", shape, shape / pt.exp(line(x)), observed=np.exp(y))


@family
def beta(rng, x, y):
    pm.Beta("y", mu=pt.sigmoid(line(x)), nu=scale(), observed=1 / (1 + np.exp(-y)))


@family
def student_t(rng, x, y):
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=line(x), sigma=scale(), observed=y)


@family
def von_mises(rng, x, y):
    pm.VonMises("y", 0.3 * line(x), scale(), observed=np.clip(y / 2, -3, 3))


@family
def censored_normal(rng, x, y):
    base = pm.Normal.dist(line(x), scale())
    pm.Censored("y", base, lower=0, upper=None, observed=np.maximum(y, 0))


@family
def censored_weibull(rng, x, y):
    base = pm.Weibull.dist(scale(), pt.exp(line(x)))
    pm.Censored("y", base, lower=None, upper=3, observed=np.minimum(np.exp(y), 3))


@family
def censored_gamma(rng, x, y):
    base = pm.Gamma.dist(scale(), pt.exp(-line(x)))
    pm.Censored("y", base, lower=None, upper=3, observed=np.minimum(np.exp(y), 3))


@family
def truncated(rng, x, y):
    pm.Truncated("y", pm.Normal.dist(line(x), scale()), lower=0, observed=np.abs(y + 1))


@family
def zero_inflated(rng, x, y):
    observed = counts(rng, y + 1) * (rng.random(len(x)) < 0.7)
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), pt.exp(line(x)), observed=observed)


@family
def hurdle_poisson(rng, x, y):
    pm.HurdlePoisson("y", pm.Beta("psi", 2, 2), pt.exp(line(x)), observed=counts(rng, y))


@family
def hurdle_lognormal(rng, x, y):
    observed = np.exp(y) * (rng.random(len(x)) < 0.7)
    pm.HurdleLogNormal("y", pm.Beta("psi", 2, 2), line(x), scale(), observed=observed)


@family
def ordinal(rng, x, y):
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", 0, 3, shape=2, transform=ordered, initval=[-1, 1])
    observed = np.digitize(y, [-0.3, 0.8])
    pm.OrderedLogistic("y", pm.Normal("b") * x, cuts, compute_p=False, observed=observed)


@family
def categorical(rng, x, y):
    a, b = pm.ZeroSumNormal("a", dims="three"), pm.ZeroSumNormal("b", dims="three")
    pm.Categorical("y", logit_p=a + b * x[:, None], observed=np.digitize(y, [-0.3, 0.8]))


@family
def simplex(rng, x, y):
    observed = [rng.multinomial(12, p) for p in rng.dirichlet([2, 3, 4], len(x))]
    pm.Multinomial("y", 12, pm.Dirichlet("p", np.ones(3), dims="three"), observed=observed)


@family
def mixture(rng, x, y):
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", [-3, 3], 2, transform=ordered, initval=[-3, 3])
    observed = y + rng.choice([-3, 3], len(x))
    pm.NormalMixture("y", pm.Dirichlet("w", [2, 2]), mu, scale(), observed=observed)


@family
def lkj(rng, x, y):
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    observed = np.column_stack([x, y, rng.standard_t(5, len(x))])
    pm.MvNormal("y", pm.Normal("mu", dims="three"), chol=chol, observed=observed)


@family
def dependent_bounds(rng, x, y):
    low = pm.Normal("low", -1, 0.5)
    pm.Normal("y", pm.Uniform("mu", low, low + 4) + pm.Normal("b") * x, 1, observed=y)


@family
def custom_logp(rng, x, y):
    def logp(value, mu, sigma):
        return -pt.log(pt.cosh((value - mu) / sigma)) - pt.log(sigma)

    pm.CustomDist("y", line(x), scale(), logp=logp, observed=y)


@family
def custom_dist(rng, x, y):
    def dist(mu, sigma, size):
        return pt.exp(pm.Normal.dist(mu, sigma, size=size))

    pm.CustomDist("y", line(x), scale(), dist=dist, observed=np.exp(y))


@family
def potential(rng, x, y):
    pm.Potential("y", pm.logp(pm.Logistic.dist(line(x), scale()), y))


@family
def two_outcomes(rng, x, y):
    mu = line(x)
    pm.Normal("y", mu, scale(), observed=y, dims="row")
    pm.Poisson("z", pt.exp(mu), observed=counts(rng, y), dims="row")


@family
def missing_counts(rng, x, y):
    observed = np.where(np.arange(len(x)) % 9 == 2, np.nan, counts(rng, y))
    pm.Poisson("y", pt.exp(line(x)), observed=observed, dims="row")


@family
def missing_censored(rng, x, y):
    observed = np.where(np.arange(len(x)) % 9 == 2, np.nan, np.minimum(y, 9))
    pm.Censored("y", pm.Normal.dist(line(x), scale()), lower=None, upper=9, observed=observed)


@family
def named_dims(rng, x, y):
    design = pmd.Data("x", np.column_stack([x**0, x, x**2]), dims=("row", "three"))
    mu = pmd.Deterministic("mu", design.dot(pmd.Normal("b", 0, 3, dims="three")))
    sigma = pmd.HalfNormal("sigma", 3)
    pmd.Normal("y", mu, sigma, observed=pmd.as_xtensor(y, dims=("row",)))


@family
def autoregression(rng, x, y):
    rho = pm.Normal("rho", 0, 0.5, shape=3)
    pm.AR("y", rho, scale(), constant=True, init_dist=pm.Normal.dist(0, 3), observed=y)


@family
def recursion(rng, x, y):
    level = pytensor.scan(
        lambda value, last, rate: last + rate * (value - last),
        sequences=[pt.as_tensor(x)],
        outputs_info=[pt.zeros((), dtype="float64")],
        non_sequences=[pm.Beta("rate", 2, 2)],
        return_updates=False,
    )
    pm.Normal("y", level, scale(), observed=y)
