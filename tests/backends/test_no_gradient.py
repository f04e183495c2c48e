"""PyMC models with discrete parameters, or with an operation that has no derivative."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy
import statsmodels.api as sm
from pytensor.compile.ops import wrap_py
from pytensor.graph import Op

import pymc_robust as pmr
from tests.backends.test_draws import quietly, width, with_terms
from tests.exact import as_fit, metropolis_fit, sd
from tests.gallery.catalogue import counts, fanning


def test_a_switchpoint_is_marked_and_the_rates_get_their_standard_errors():
    rng, year = np.random.default_rng(0), np.arange(200)
    y = counts(rng, np.where(year < 80, 40, 8), True, 8)  # The switch is all but known.
    with pm.Model() as model:
        switch, rates = pm.DiscreteUniform("switch", 1, 199), pm.Exponential("rates", 0.1, shape=2)
        pm.Poisson("y", pt.switch(year < switch, rates[0], rates[1]), observed=y)
    shapes = 1 + np.column_stack([y.cumsum(), y.sum() - y.cumsum()])[:-1]
    sizes = 0.1 + np.column_stack([year + 1, 199 - year])[:-1]
    evidence = (scipy.special.gammaln(shapes) - shapes * np.log(sizes)).sum(axis=1)
    at = rng.choice(199, 2000, p=scipy.special.softmax(evidence))
    fit = as_fit({"switch": at + 1, "rates": rng.gamma(shapes[at], 1 / sizes[at])})
    drawn = fit.posterior["rates"].values
    means = np.where(
        year < fit.posterior["switch"].values[..., None], drawn[..., :1], drawn[..., 1:]
    )
    alone = with_terms(fit, scipy.stats.poisson.logpmf(y, means))
    wanted = [scipy.stats.sem(part) for part in (y[:80], y[80:])]
    for robust in (pmr.adjust(fit, model=model), pmr.adjust(alone, bounds={"rates": (0, None)})):
        np.testing.assert_allclose(sd(robust, "rates"), wanted, rtol=0.1)
        assert robust.posterior["switch"].identical(fit.posterior["switch"])
        assert "discrete" in robust["status"]["switch"].item()
    assert "`switch` (it is discrete" in str(pmr.diagnose(fit, model=model).notes)


def test_an_imputed_binary_predictor_gives_what_summing_it_out_gives():
    rng = np.random.default_rng(0)
    x, smoker, gone = rng.normal(size=200), rng.binomial(1, 0.4, 200), rng.random(200) < 0.25
    y = 0.5 * x + 1.5 * smoker + fanning(rng, x, True)
    with pm.Model(coords={"row": range(200)}) as summed:
        b, share = pm.Normal("b", 0, 5, shape=2), pm.Beta("share", 1, 1)
        each = pm.logp(pm.Bernoulli.dist(share), [0, 1])
        each += pm.logp(pm.Normal.dist(b[0] * x[:, None] + b[1] * np.arange(2)), y[:, None])
        terms = pt.switch(gone, pt.logsumexp(each, axis=1), each[np.arange(200), smoker])
        pm.Potential("y", terms, dims="row")
    fit = metropolis_fit(summed, likelihood="y")
    wanted = pmr.adjust(fit, model=summed, likelihood="y")
    b, share = (
        fit.posterior["b"].values.reshape(-1, 2),
        fit.posterior["share"].values.reshape(-1, 1),
    )
    odds = scipy.special.logit(share) + b[:, 1:] * (y - b[:, :1] * x - b[:, 1:] / 2)[:, gone]
    drawn = {
        "b": b,
        "share": share[:, 0],
        "smoker_unobserved": rng.binomial(1, scipy.special.expit(odds)),
    }
    with pm.Model(coords={"row": range(200)}), warnings.catch_warnings(action="ignore"):
        b, seen = pm.Normal("b", 0, 5, shape=2), np.ma.masked_array(smoker, gone)
        filled = pm.Bernoulli("smoker", pm.Beta("share", 1, 1), observed=seen, dims="row")
        pm.Normal("y", b[0] * x + b[1] * filled, observed=y, dims="row")
        robust = pmr.adjust(as_fit(drawn))
    for name in ("b", "share"):
        np.testing.assert_allclose(width(robust, name), width(wanted, name), rtol=0.07)
    assert (robust["status"]["smoker_unobserved"] != "corrected").all()


def test_a_black_box_gives_what_the_same_model_with_a_gradient_gives():
    t, models = np.linspace(-2, 2, 150), []
    y = counts(np.random.default_rng(0), 12 * np.exp(-0.5 * t), True, 5)

    def decay(start, rate):
        return start * np.exp(-rate * t)

    for curve in (decay, wrap_py([pt.dscalar, pt.dscalar], [pt.dvector])(decay)):
        with pm.Model() as model:
            start, rate = pm.LogNormal("start", 2, 1), pm.LogNormal("rate", -1, 1)
            pm.Deterministic("half_life", np.log(2) / rate)
            pm.Poisson("y", curve(start, rate), observed=y)
        models.append(model)
    fit = metropolis_fit(models[0], draws=1000)
    for design in (None, pmr.Serial(np.arange(150))):
        wanted, found = (quietly(fit, model=model, design=design) for model in models)
        for name in ("start", "rate", "half_life"):
            assert width(found, name) == pytest.approx(width(wanted, name), rel=0.03)
    glm = sm.GLM(y, sm.add_constant(t), sm.families.Poisson()).fit(cov_type="HC0")
    assert sd(pmr.adjust(fit, model=model), "rate") == pytest.approx(glm.bse[1], rel=0.1)
    assert pmr.diagnose(fit, model=model).miscalibrated
    with pytest.raises(pmr.Refusal, match="no derivative.*`pmr.adjust`"):
        pmr.sample_bootstrap(10, model=model, cores=1, progressbar=False)


def test_an_operation_that_gives_a_gradient_but_no_scores_is_a_black_box():
    """Its pullback is outside code too, as that of a wrapped solver is."""
    t = np.linspace(-2, 2, 150)
    y = counts(np.random.default_rng(0), 12 * np.exp(-0.5 * t), True, 5)
    back = wrap_py([pt.dvector, pt.dvector], [pt.dvector])(lambda x, g: g * np.exp(x))

    class Exp(Op):
        itypes, otypes = [pt.dvector], [pt.dvector]

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.exp(inputs[0])

        def pullback(self, inputs, outputs, cotangents):
            return [back(*inputs, *cotangents)]

    models = []
    for link in (pt.exp, Exp()):
        with pm.Model() as model:
            pm.Poisson("y", link(pm.Normal("a", 2) + pm.Normal("b") * t), observed=y)
        models.append(model)
    fit = metropolis_fit(models[0], draws=1000)
    wanted, found = (width(quietly(fit, model=model), "b") for model in models)
    assert found == pytest.approx(wanted, rel=0.03)


def test_an_uncertain_inclusion_indicator_is_refused():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = 0.15 * x + rng.normal(size=200)
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("k", 0.5) * pm.Normal("b") * x, observed=y)
    precision = x @ x + 1
    k = rng.binomial(
        1, scipy.special.expit(((x @ y) ** 2 / precision - np.log(precision)) / 2), 2000
    )
    b = np.where(k, rng.normal(x @ y / precision, precision**-0.5, 2000), rng.normal(size=2000))
    for function in (pmr.adjust, pmr.sandwich):
        with pytest.raises(pmr.Refusal, match="depend strongly on `k`.*Sum it out"):
            function(as_fit({"k": k, "b": b}), model=model)


def test_the_states_of_a_hidden_chain_are_refused():
    rng = np.random.default_rng(0)
    z = np.cumsum(rng.random(60) < 0.2) % 2
    y = rng.normal(20 * z)
    with pm.Model() as model:
        states = pm.Bernoulli("z", 0.5, shape=60)
        pm.Potential("chain", pt.log(pt.switch(pt.eq(states[1:], states[:-1]), 0.8, 0.2)))
        pm.Normal("y", pm.Flat("gap") * states, observed=y)
    drawn = {"z": np.tile(z, (400, 1)), "gap": rng.normal(y[z > 0].mean(), z.sum() ** -0.5, 400)}
    with pytest.raises(pmr.Refusal, match="`z` ties.*forward algorithm"):
        pmr.adjust(as_fit(drawn), model=model, likelihood="y")
