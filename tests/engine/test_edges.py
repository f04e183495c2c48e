"""A parameter that is the edge of the support."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_robust as pmr
from tests.exact import as_fit, sd

RNG = np.random.default_rng(0)
Y = 5 + RNG.exponential(1 / 0.3, 100)
LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def shifted(value, edge):
    return pt.switch(value >= edge, edge - value, -np.inf)


def edge_model(y, form="custom"):
    """The density exp(−(y − edge)), which is 1 at the edge, written in several ways."""
    with pm.Model() as model:
        if form == "bounded prior":
            edge = pm.Uniform("edge", -50, y.min())
        elif form == "gap":
            edge = pm.Deterministic("edge", y.min() - pm.HalfNormal("gap", 100))
        else:
            edge = pm.Normal("edge", 0, 100, initval=y.min() - 1)
        pm.Deterministic("twice", 2 * edge)
        if form == "Potential":
            pm.Potential("y", shifted(y, edge))
        else:
            pm.CustomDist("y", edge, logp=shifted, observed=pm.Data("outcome", y))
    return model


def edge_draws(y, rng, draws=2000):
    edge = y.min() - rng.exponential(1 / len(y), draws)
    return as_fit({"edge": edge, "twice": 2 * edge})


def by_spacings(y):
    first, last = np.sort(y)[[0, 10]]
    return first - (last - first) * (LEVELS ** (-1 / 10) - 1)


@pytest.mark.parametrize("form", ["custom", "Potential", "bounded prior", "gap"])
def test_a_lower_edge_has_the_quantiles_of_its_spacings(form):
    model, fit = edge_model(Y, form), edge_draws(Y, RNG)
    if form == "gap":
        fit["posterior"]["gap"] = Y.min() - fit.posterior["edge"]
    robust = pmr.adjust(fit, model=model)
    np.testing.assert_allclose(robust.posterior["edge"].quantile(LEVELS), by_spacings(Y), atol=1e-3)
    np.testing.assert_allclose(robust.posterior["twice"], 2 * robust.posterior["edge"])
    table = pmr.summary(robust)
    assert (table["status"] == "corrected").all()
    assert (table["dof"] == 20).all()
    assert pmr.diagnose(fit, model=model).miscalibrated


def test_both_edges_of_a_uniform():
    y = RNG.uniform(2, 3, 100) + (RNG.random(100) < 0.5) * RNG.uniform(0, 1, 100)
    with pm.Model() as model:
        low, high = pm.Flat("low", initval=0), pm.Flat("high", initval=9)
        pm.Uniform("y", low, high, observed=y)
    gaps = np.ptp(y) * RNG.exponential(size=(2, 2000)) / RNG.gamma(98, size=2000)
    robust = pmr.adjust(as_fit({"low": y.min() - gaps[0], "high": y.max() + gaps[1]}), model=model)
    np.testing.assert_allclose(robust.posterior["low"].quantile(LEVELS), by_spacings(y), atol=1e-3)
    np.testing.assert_allclose(
        (-robust.posterior["high"]).quantile(LEVELS), by_spacings(-y), atol=1e-3
    )


def test_a_pareto_keeps_its_scale_positive_and_corrects_its_shape():
    y = np.exp(RNG.gamma(1, RNG.choice([0.2, 2], 300)))
    with pm.Model() as model:
        pm.Pareto("y", pm.HalfFlat("shape"), pm.HalfFlat("least", initval=0.5), observed=y)
    shape = RNG.gamma(300, 1 / np.log(y / y.min()).sum(), 2000)
    fit = as_fit({"shape": shape, "least": y.min() * RNG.random(2000) ** (1 / (300 * shape + 1))})
    table = pmr.summary(pmr.adjust(fit, model=model))
    assert (table["status"] == "corrected").all()
    logs = np.log(y)
    assert table.loc["shape", "sd"] == pytest.approx(
        logs.std() / logs.mean() ** 2 / 300**0.5, rel=0.15
    )
    assert 0.2 < table.loc["least", "ratio"] < 0.6  # The density there is three times the model's.


@pytest.mark.parametrize("fault", ["clusters", "ties"])
def test_dependence_and_ties_are_marked(fault):
    y, design = (
        (Y, pmr.Clustered(np.arange(100) // 5)) if fault == "clusters" else (Y.round(1), None)
    )
    fit = edge_draws(y, RNG)
    with pytest.warns(UserWarning, match=r"Not corrected.*`edge`, `twice` \(it is an edge"):
        robust = pmr.adjust(fit, model=edge_model(y), design=design)
    assert sd(robust, "edge") == pytest.approx(sd(fit, "edge"), rel=0.1)


def test_an_edge_with_a_covariate_is_marked():
    x = RNG.normal(size=100)
    y = Y + x
    with pm.Model() as model:
        b = pm.Normal("b", 0, 100, shape=2, initval=[-20, 0])
        pm.CustomDist("y", b[0] + b[1] * x, logp=shifted, observed=y)
    slopes = np.linspace(0.5, 1.5, 20_001)
    tops = (y - slopes[:, None] * x).min(axis=1)
    weights = np.exp(100 * (tops - tops.max()) + x.sum() * (slopes - 1))
    at = RNG.choice(len(slopes), 2000, p=weights / weights.sum())
    fit = as_fit({"b": np.column_stack([tops[at] - RNG.exponential(0.01, 2000), slopes[at]])})
    with pytest.warns(UserWarning, match=r"Not corrected.*`b` \(it is an edge"):
        robust = pmr.adjust(fit, model=model, cores=1, progressbar=False)
    assert (robust["status"]["b"] != "corrected").all()


@pytest.mark.parametrize("covariate", [False, True])
def test_edges_at_which_each_groups_prior_ends(covariate):
    group, x = np.arange(200) // 100, RNG.uniform(1, 2, 200) if covariate else np.ones(200)
    y = x * (1 + group + RNG.uniform(size=200))
    least = (y / x).reshape(2, 100).min(axis=1)
    with pm.Model() as model:
        pm.Pareto("y", 3, pm.Uniform("edge", 0, least)[group] * x, observed=y)
    fit = as_fit({"edge": least * RNG.random((2000, 2)) ** (1 / 301)})
    if covariate:
        with pytest.warns(UserWarning, match=r"Not corrected.*`edge` \(it is an edge"):
            pmr.adjust(fit, model=model, cores=1, progressbar=False)
        return
    found = pmr.adjust(fit, model=model).posterior["edge"].quantile(LEVELS, ["chain", "draw"])
    np.testing.assert_allclose(found.T, [by_spacings(own) for own in y.reshape(2, 100)], atol=1e-3)


@pytest.mark.parametrize("scale", ["natural", "log"])
@pytest.mark.parametrize("shape", [1, 3])
def test_an_edge_where_the_density_fades_is_marked(shape, scale):
    rng = np.random.default_rng(0)
    y = rng.beta(1, shape, 200)
    top = y.max() * (1 + rng.pareto(200, 2000))
    with pm.Model() as model:
        own = pm.Flat("own", initval=2)
        pm.Uniform("y", 0, pt.exp(own) if scale == "log" else own, observed=y)
    status = pmr.diagnose(as_fit({"own": np.log(top) if scale == "log" else top}), model=model)
    assert ("fall to 0" in status.summary["status"]["own"]) == (shape == 3)
