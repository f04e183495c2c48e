"""One model gives one answer, in whichever way it is written or stored."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import pymc_robust as pmr
from tests.exact import as_fit, linear_fit, multilevel_draws, multilevel_model, sd

RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(10), 30)
X = np.column_stack([np.ones(300), RNG.normal(2, 1, 10)[GROUP] + RNG.normal(size=300)])
Y = RNG.normal(3, 0.5, 10)[GROUP] * X[:, 1] + RNG.normal(size=10)[GROUP] + RNG.normal(size=300)
BY_GROUP = pmr.Clustered(GROUP)
FIT = multilevel_draws(X, Y, GROUP, RNG)
DRAWS = {name: x.values.reshape(-1, *x.shape[2:]) for name, x in FIT.posterior.items()}


def half_normal_by_its_log(name):
    log = pm.CustomDist(f"log_{name}", logp=lambda x: x - pm.math.exp(2 * x) / 18)
    return pm.math.exp(log)


@pytest.mark.parametrize(
    ("slope", "scale"),
    [
        (lambda: pm.Uniform("slope", -1000, 1000), lambda name: pm.HalfNormal(name, 3)),
        (lambda: pm.HalfFlat("slope"), lambda name: pm.HalfNormal(name, 3)),
        (lambda: pm.Flat("slope"), half_normal_by_its_log),
    ],
    ids=["bounded slope", "positive slope", "unconstrained scales"],
)
def test_a_transform_does_not_decide_what_is_a_scale(slope, scale):
    with pm.Model() as model:
        mean = pm.Flat("a") + slope() * X[:, 1] + pm.Normal("u", 0, scale("tau"), shape=10)[GROUP]
        pm.Normal("y", mean, scale("sigma"), observed=Y)
    draws = DRAWS | {"a": DRAWS["b"][:, 0], "slope": DRAWS["b"][:, 1]}
    draws |= {f"log_{name}": np.log(draws[name]) for name in ("tau", "sigma")}
    fit = as_fit({rv.name: draws[rv.name] for rv in model.free_RVs})
    robust = pmr.adjust(fit, model=model, design=BY_GROUP)
    expected = pmr.adjust(FIT, model=multilevel_model(X, Y, GROUP), design=BY_GROUP)
    np.testing.assert_allclose(
        [sd(robust, "a"), sd(robust, "slope")], sd(expected, "b"), rtol=0.03, equal_nan=False
    )


@pytest.mark.parametrize("centred", [True, False])
def test_group_effects_are_seen_in_single_precision(centred):
    draws = DRAWS if centred else DRAWS | {"z": DRAWS["u"] / DRAWS["tau"][:, None]}
    double = pmr.adjust(
        as_fit(draws), model=multilevel_model(X, Y, GROUP, centred), design=BY_GROUP
    )
    fit = as_fit({name: x.astype("float32") for name, x in draws.items()})
    with pytensor.config.change_flags(floatX="float32"):
        model = multilevel_model(X, Y, GROUP, centred)
        single = pmr.adjust(fit, model=model, design=BY_GROUP)
        with pytest.raises(pmr.Refusal, match="looks like group effects"):
            pmr.adjust(fit, model=model)
    for name in ("b", "tau", "u"):
        np.testing.assert_allclose(sd(single, name), sd(double, name), rtol=0.01, equal_nan=False)


def test_a_scalar_observation_is_one_row():
    rng = np.random.default_rng(0)
    y = 3 * rng.normal(size=50)
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Normal("y", mu, 1, observed=y)
        pm.Normal("one", mu, 1, observed=0)
        pm.Normal("another", mu, 1, observed=9)
    every = np.r_[y, 0, 9]
    fit = as_fit({"mu": rng.normal(every.mean(), 52**-0.5, 1000)})
    labels = {"y": np.arange(50), "one": 50, "another": 51}
    for design in (None, pmr.Clustered(labels)):
        result = pmr.sandwich(fit, model=model, design=design, at="mle", jackknife=False)
        assert result["covariance"].item() == pytest.approx(every.var() / 52)
    weighted = pmr.weight(model, frequency={"y": np.ones(50), "one": 1, "another": 3})
    gain = weighted.compile_logp(mode="FAST_COMPILE")({"mu": 9.0}) - model.compile_logp(
        mode="FAST_COMPILE"
    )({"mu": 9.0})
    assert gain == pytest.approx(-np.log(2 * np.pi))


def arm_with_no_events():
    """The model, its draws and the first arm's error. The second's log rate has an sd over 100."""
    rng, arm = np.random.default_rng(0), np.arange(200) // 150
    y = rng.negative_binomial(2, 0.4, 200) * (1 - arm)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.007, 0.007, shape=2)[arm], observed=y)
    rate = rng.gamma(0.007 + np.bincount(arm, y), 1 / (0.007 + np.bincount(arm)), (2000, 2))
    return model, rate, y[:150].std() / 150**0.5


def test_no_seed_lets_a_long_tail_crowd_out_the_other_directions():
    model, rate, wanted = arm_with_no_events()
    for seed in range(6):
        found = pmr.diagnose(as_fit({"rate": rate}), model=model, random_seed=seed)
        assert found.summary["robust_sd"].iloc[0] == pytest.approx(wanted, rel=0.1)


def test_draws_that_round_onto_the_edge_of_their_support_are_taken():
    model, rate, wanted = arm_with_no_events()
    assert (rate == 0).sum() > 3
    robust = pmr.adjust(as_fit({"rate": rate}), model=model)
    assert sd(robust, "rate")[0] == pytest.approx(wanted, rel=0.05)
    after = robust.posterior["rate"].values[..., 1]
    assert 0.1 < after.max() / rate[:, 1].max() < 10


@pytest.mark.parametrize("family", [pm.Poisson, lambda *a, **k: pm.NegativeBinomial(*a, 3, **k)])
def test_fractions_that_pymc_would_cut_off_are_refused(family):
    with pm.Model() as model:
        family("y", pm.HalfNormal("rate"), observed=pm.Data("counts", np.arange(20.0)))
    assert pmr.sample_bootstrap(5, model=model, progressbar=False).posterior["rate"].min() > 3
    pm.set_data({"counts": np.arange(20) + 0.5 * (np.arange(20) == 3)}, model)
    with pytest.raises(pmr.Refusal, match=r"not whole numbers \(rows 3\).*pm.Potential"):
        pmr.sample_bootstrap(5, model=model)


def test_a_deterministic_of_other_data_is_dropped_and_named():
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Deterministic("forecast", mu * pm.Data("ahead", [1.0, 2.0]))
        pm.Normal("y", mu, 1, observed=Y)
    mu = np.random.default_rng(0).normal(Y.mean(), 300**-0.5, 400)
    fit = as_fit({"mu": mu, "forecast": mu[:, None] * [1, 2]})
    assert "forecast" in pmr.adjust(fit, model=model).posterior
    pm.set_data({"ahead": [3.0, 4.0]}, model)
    with pytest.warns(UserWarning, match="`forecast` was computed for other rows"):
        robust = pmr.adjust(fit, model=model)
    assert "forecast" not in robust.posterior
    assert "forecast" in robust["unadjusted"]


def test_a_downweighted_model_refuses_new_data_in_every_copy():
    model = pmr.downweight_outliers(linear_fit(X, Y)[0])
    tempered = pmr.temper(model, 0.5)
    for own in (model, tempered):
        pm.set_data({"outcome": 100 * Y}, own)
        for use in (
            lambda own: pmr.temper(own, 0.5),
            lambda own: pmr.sample_bootstrap(5, model=own),
            lambda own: own.logp(),
        ):
            with pytest.raises(pmr.Refusal, match="`outcome` was changed after `downweight"):
                use(own)


def test_a_random_state_is_a_seed(fan):
    model, fit = fan
    for method in (pmr.diagnose, pmr.discrepancy):
        first, second = (
            method(fit, model=model, random_seed=np.random.RandomState(1)) for _ in range(2)
        )
        assert getattr(first, "dataset", first).identical(getattr(second, "dataset", second))
