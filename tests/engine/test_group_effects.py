import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine.influence import control_variates, regression
from pymc_robust.model.structure import Structure
from tests.exact import as_fit, linear_fit, multilevel_draws, multilevel_model, sd, standard_errors
from tests.families import FAMILIES

RNG = np.random.default_rng(0)
GROUP = RNG.permutation(np.repeat(np.arange(40), 15))
X = np.column_stack([np.ones(600), RNG.normal(size=600)])
Y = RNG.normal(0.5, 0.8, 40)[GROUP] * X[:, 1] + RNG.normal(size=40)[GROUP] + RNG.normal(size=600)
BY_GROUP = pmr.Clustered(GROUP)


def fitted(y=Y, centred=True):
    draws = multilevel_draws(X, y, GROUP, np.random.default_rng(1), centred=centred)
    return multilevel_model(X, y, GROUP, centred), draws


@pytest.fixture(scope="module")
def centred():
    model, fit = fitted()
    return model, fit, pmr.adjust(fit, model=model, design=BY_GROUP)


def test_a_missing_random_slope_matches_refitting_without_each_group(centred):
    _, fit, robust = centred
    share = 15 / (15 + float((fit.posterior["sigma"] ** 2 / fit.posterior["tau"] ** 2).mean()))
    both = np.column_stack([X, Y])
    means = np.array([both[g == GROUP].mean(axis=0) for g in range(40)])
    whitened = both - (1 - np.sqrt(1 - share)) * means[GROUP]
    estimates = [np.linalg.lstsq(*np.hsplit(whitened[g != GROUP], [2]))[0][:, 0] for g in range(40)]
    jackknife = np.std(estimates, axis=0) * 40**0.5
    np.testing.assert_allclose(sd(robust, "b"), jackknife, rtol=0.1)
    assert sd(robust, "b")[1] > 2 * sd(fit, "b")[1]
    assert robust.attrs["uncorrected"] == ""
    assert "effects integrated out" in robust.attrs["repairs"].split(", ")


def test_centred_and_not_give_the_same_answer(centred):
    model, fit = fitted(centred=False)
    robust = pmr.adjust(fit, model=model, design=BY_GROUP)
    for name in ("b", "tau", "sigma", "u"):
        np.testing.assert_allclose(
            sd(robust, name), sd(centred[2], name), rtol=0.05, equal_nan=False
        )


def test_a_scale_that_may_be_zero_is_not_narrowed():
    model, fit = fitted(X[:, 1] + np.random.default_rng(3).normal(size=600))
    robust = pmr.adjust(fit, model=model, design=BY_GROUP)
    before, after = (np.log(d.posterior["tau"].values).std() for d in (fit, robust))
    assert 0.99 < after / before < 1.5
    assert "tau_log__" in robust.attrs["kept"]


def test_cluster_fixed_effects():
    columns = np.column_stack([X[:, 1], np.eye(40)[GROUP]])
    model, fit = linear_fit(columns, Y)
    robust = pmr.adjust(fit, model=model, design=BY_GROUP)
    expected = sm.OLS(Y, columns).fit(cov_type="cluster", cov_kwds={"groups": GROUP}).bse[0]
    assert sd(robust, "b")[0] == pytest.approx(expected, rel=0.1)
    ratios = sd(robust, "b")[1:] / sd(fit, "b")[1:]
    assert 0.99 < ratios.min() <= ratios.max() < 1.5


def test_crossed_effects_are_not_inflated_by_monte_carlo_error():
    """With 200 effects and 400 draws, the plain estimate's variance would be half too large."""
    rng = np.random.default_rng(0)
    subject, item = rng.integers(100, size=(2, 4000))
    x = rng.normal(size=4000)
    y = x + rng.normal(size=100)[subject] + rng.normal(size=100)[item] + rng.normal(size=4000)
    with pm.Model() as model:
        effects = pm.Normal("s", shape=100)[subject] + pm.Normal("i", shape=100)[item]
        pm.Normal("y", pm.Normal("b") * x + effects, 1, observed=y)
    columns = np.column_stack([x, np.eye(100)[subject], np.eye(100)[item]])
    covariance = np.linalg.inv(columns.T @ columns + np.eye(201))
    ratios = []
    for _ in range(4):
        draws = rng.multivariate_normal(covariance @ columns.T @ y, covariance, 400)
        fit = as_fit({"b": draws[:, 0], "s": draws[:, 1:101], "i": draws[:, 101:]})
        result = pmr.sandwich(fit, model=model, design=pmr.Independent(), var_names="b")
        ratios.append(result["covariance"].item() / covariance[0, 0])
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


def crossed(items, rows, draws):
    """A right model with subjects' and items' effects: it, its fit, and the slope's variance."""
    rng = np.random.default_rng(0)
    subject, item = rng.integers(60, size=items * rows), np.arange(items * rows) // rows
    x, noise = rng.normal(size=(2, items * rows))
    y = x + rng.normal(size=60)[subject] + rng.normal(0, 3, items)[item] + noise
    with pm.Model() as model:
        effects = pm.Normal("s", shape=60)[subject] + pm.Normal("i", 0, 3, shape=items)[item]
        pm.Normal("y", pm.Normal("b") * x + effects, 1, observed=y)
    columns = np.column_stack([x, np.eye(60)[subject], np.eye(items)[item]])
    covariance = np.linalg.inv(columns.T @ columns + np.diag([1] * 61 + [1 / 9] * items))
    theta = rng.multivariate_normal(covariance @ columns.T @ y, covariance, draws)
    fit = as_fit({"b": theta[:, 0], "s": theta[:, 1:61], "i": theta[:, 61:]})
    return model, fit, covariance[0, 0]


def test_crossed_effects_that_absorb_half_of_each_residual_are_allowed_for():
    model, fit, variance = crossed(500, 2, 2000)
    result = pmr.sandwich(fit, model=model, design=pmr.Independent(), var_names="b")
    assert result["covariance"].item() == pytest.approx(variance, rel=0.25)
    assert "crossed effects" in result.attrs["repairs"]


def test_a_few_more_draws_do_not_change_the_method():
    """32 coefficients are one for every 20 of 640 draws."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 32))
    model, fit = linear_fit(X, X[:, 0] * rng.normal(size=150), draws=700)
    results = [
        pmr.sandwich(fit.isel(draw=slice(n)), model=model, var_names="sigma") for n in (300, 350)
    ]
    assert results[0].attrs["repairs"] == results[1].attrs["repairs"]
    np.testing.assert_allclose(*(result["covariance"] for result in results), rtol=0.1)


def test_messages_name_a_correlation_as_the_user_sees_it():
    names = PyMCObjective(FAMILIES["lkj"]()).names.tolist()
    assert {"chol_stds[0]", "chol_corr[0, 1]", "chol_corr[1, 2]"} <= set(names)
    assert not any("packed" in name for name in names)


@pytest.mark.parametrize("centred", [True, False])
def test_group_effects_need_a_design(centred):
    model, fit = fitted(centred=centred)
    with pytest.raises(
        ValueError, match=r"`[uz]` looks like group effects.*Clustered.*Independent"
    ):
        pmr.adjust(fit, model=model)
    robust = pmr.adjust(fit, model=model, design=pmr.Independent())
    assert 1 < sd(robust, "b")[1] / sd(fit, "b")[1] < 1.6
    assert sd(robust, "tau") == pytest.approx(sd(fit, "tau"), rel=0.15)


def test_zero_sum_effects_are_group_effects_and_categories_are_not():
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("u", shape=40)[GROUP], observed=Y)
        pm.Categorical("z", pm.Dirichlet("p", np.ones(8)), observed=GROUP % 8)
        pm.Normal("w", np.vander(X[:, 1], 6) @ pm.Normal("b", shape=6), observed=Y)
    objective = PyMCObjective(model)
    assert [p.name for p in Structure(objective, objective.start[None] + 0.1).effects] == ["u"]
    lkj = PyMCObjective(FAMILIES["lkj"]())
    assert not Structure(lkj, lkj.start[None] + 0.1).effects


def test_nested_effects_and_empty_groups_are_local():
    with pm.Model() as model:
        school = pm.Normal("school", pm.Normal("mu"), pm.HalfNormal("tau"), shape=11)
        classes = pm.Normal("class", school[np.arange(40) // 4], shape=40)
        pm.Normal("y", classes[GROUP], observed=Y)
    objective = PyMCObjective(model)
    [grouping] = pmr.Clustered(GROUP // 4).units(objective.rows).groupings
    found = Structure(objective, RNG.normal(size=(1, objective.size))).locals(grouping)
    assert np.array(objective.labels)[~found.entries].tolist() == ["mu", "tau_log__"]
    assert np.bincount(found.prior_unit[found.prior_unit >= 0]).tolist() == [5] * 10


def test_pooled_effects_are_told_from_fixed_ones():
    with pm.Model() as model:
        centred = pm.Normal("centred", 0, pm.HalfNormal("tau"), shape=40)
        scaled = pm.HalfNormal("scale") * pm.ZeroSumNormal("scaled", shape=8)
        fixed = pm.Normal("fixed", shape=6)
        mean = centred[GROUP] + scaled[np.arange(600) % 8] + fixed[np.arange(600) // 100]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y)
    objective = PyMCObjective(model)
    theta = RNG.normal(size=objective.size)
    structure = Structure(objective, theta[None])
    found = {p.name: p in structure.pooled for p in structure.effects}
    assert found == {"centred": True, "scaled": True, "fixed": False}


def test_naming_a_parameter_keeps_the_fixed_effects_leverage():
    state, month = np.divmod(np.arange(600), 50)[0], np.arange(600) % 20
    columns = np.column_stack([X[:, 1], np.eye(12)[state], np.eye(20)[month][:, 1:]])
    with pm.Model():
        effects = pm.Flat("s", shape=12)[state] + columns[:, 13:] @ pm.Flat("m", shape=19)
        pm.Normal("y", pm.Flat("b") * X[:, 1] + effects, 1, observed=Y)
        spread = np.linalg.inv(columns.T @ columns)
        draws = np.random.default_rng(0).multivariate_normal(spread @ columns.T @ Y, spread, 2000)
        fit = as_fit({"b": draws[:, 0], "s": draws[:, 1:13], "m": draws[:, 13:]})
        result = pmr.sandwich(fit, design=pmr.Clustered(state), var_names="b")
    left_out = [np.linalg.lstsq(columns[state != s], Y[state != s])[0][0] for s in range(12)]
    assert result["covariance"].item() ** 0.5 == pytest.approx(np.std(left_out) * 11**0.5, rel=0.05)


@pytest.mark.parametrize("ways", [[0], [1], [0, 1]])
def test_crossed_scales_near_zero_do_not_blow_up(ways):
    rng = np.random.default_rng(0)
    labels = np.array(np.divmod(np.arange(20 * 12), 12))
    dummies = np.hstack([np.eye(20)[labels[0]], np.eye(12)[labels[1]]])
    kind = np.repeat([0, 1], [20, 12])
    y = dummies @ (0.3 * rng.normal(size=32)) + rng.normal(size=240)
    # A covariate that is orthogonal to the effects has a slope that is independent of them.
    other, within = np.random.default_rng(1), np.eye(240) - dummies @ np.linalg.pinv(dummies)
    x = within @ other.normal(size=240)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", 1, shape=2)
        effects = tau[0] * pm.Normal("s", shape=20)[labels[0]]
        effects += tau[1] * pm.Normal("i", shape=12)[labels[1]]
        pm.Normal("y", effects + pm.Flat("b") * x, 1, observed=pm.Data("outcome", y))

    def given(columns):
        root = np.linalg.inv(np.linalg.cholesky(columns.T @ columns + np.eye(columns.shape[1]))).T
        return root @ (root.T @ columns.T @ y + rng.normal(size=len(root)))

    scales, draws = np.ones(2), []
    for _ in range(6000):
        z = given(dummies * scales[kind])
        scales = given(dummies * z @ np.eye(2)[kind])
        draws.append([*np.abs(scales), *z * np.sign(scales)[kind]])
    parts = np.hsplit(np.array(draws[::3]), [2, 22])
    draws, noise = dict(zip(["tau", "s", "i"], parts, strict=True)), other.normal(size=2000)

    def adjusted(y):
        pm.set_data({"outcome": y}, model)
        fit = as_fit(draws | {"b": x @ y / (x @ x) + noise / np.sqrt(x @ x)})
        return fit, pmr.adjust(fit, model=model, design=pmr.Clustered(*labels[ways]))

    fit, robust = adjusted(y)
    before, after = (d.posterior["tau"].quantile(0.95, ["chain", "draw"]) for d in (fit, robust))
    assert (after < 3 * before).all()
    assert (after > 0.9 * before).all()
    # A unit's own effect holds on average at best, unlike one that many units inform.
    for name, way in (("s", 0), ("i", 1)):
        status = robust["status"][name].values[0]
        assert ("on average" in status or "single unit" in status) == (way in ways)

    # Leaving every width alone is no answer: a slope that varies both ways must be widened.
    y = y + within @ (x * (dummies @ other.normal(size=32)))
    fit, robust = adjusted(y)
    groups = {"groups": labels[ways].T.squeeze()}
    clustered = sm.OLS(within @ y, x).fit(cov_type="cluster", cov_kwds=groups).bse[0]
    assert clustered > 2 * sd(fit, "b")
    # With 12 clusters, the jackknife and Student's tails add a sixth, or more if they are unequal.
    assert 0.9 < sd(robust, "b") / clustered < 1.5


@pytest.mark.parametrize(("noise", "factor"), [(3, 3), (1, 1), (0.5, 1)])
def test_effects_are_widened_by_the_noise_of_their_rows_and_never_narrowed(noise, factor):
    rng, columns = np.random.default_rng(0), np.column_stack([X[:, 1], np.eye(40)[GROUP]])
    y, spread = noise * rng.normal(size=600), np.linalg.inv(columns.T @ columns)
    draws = rng.multivariate_normal(spread @ columns.T @ y, spread, 2000)
    with pm.Model():
        pm.Normal("y", pm.Flat("b") * X[:, 1] + pm.Flat("u", shape=40)[GROUP], 1, observed=y)
        robust = pmr.adjust(as_fit({"b": draws[:, 0], "u": draws[:, 1:]}), design=BY_GROUP)
    np.testing.assert_allclose(sd(robust, "u"), factor / 15**0.5, rtol=0.1)


def test_a_design_is_not_dropped_by_adjusting_again():
    model, fit = linear_fit(X, Y)
    robust = pmr.adjust(fit, model=model, design=BY_GROUP)
    for again in (pmr.adjust, pmr.diagnose, pmr.sandwich, pmr.learning_rate, pmr.discrepancy):
        with pytest.raises(pmr.Refusal, match="made assuming 40 independent clusters"):
            again(robust, model=model)
    dropped = pmr.adjust(robust, model=model, design=pmr.Independent())
    assert sd(dropped, "b") == pytest.approx(sd(pmr.adjust(fit, model=model), "b"), rel=1e-7)
    assert sd(dropped, "b") == pytest.approx(sm.OLS(Y, X).fit().HC3_se, rel=0.05)


@pytest.mark.parametrize("centred", [True, False])
def test_random_effects_have_no_textbook_sandwich(centred):
    model, fit = fitted(centred=centred)
    with pytest.raises(pmr.Refusal, match="group effects `[uz]` leave"):
        pmr.sandwich(fit, model=model, design=BY_GROUP, at="mle")


def random_slopes(groups, seed, centred=True):
    """Exact draws of a model that lacks the slopes, and the arguments that go with them."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), 8)
    x = np.column_stack([group**0, rng.normal(size=len(group))])
    y = (x * rng.normal(size=(groups, 2))[group]).sum(axis=1) + rng.normal(size=len(group))
    given = {"model": multilevel_model(x, y, group, centred), "design": pmr.Clustered(group)}
    return multilevel_draws(x, y, group, rng, 4000, centred), given


@pytest.mark.parametrize(("groups", "points"), [(8, [200, 200]), (400, [50, 50])])
def test_only_many_groups_are_integrated_on_few_draws(groups, points, monkeypatch):
    (fit, given), inner, calls = random_slopes(groups, 0), regression._regressed, []
    monkeypatch.setattr(regression, "_regressed", lambda *a: calls.append(len(a[2])) or inner(*a))
    found = standard_errors(pmr.sandwich(fit, **given))
    assert calls == points
    monkeypatch.setattr(control_variates, "SOME_DRAWS", 1600)
    monkeypatch.setattr(regression, "MANY_UNITS", np.inf)
    np.testing.assert_allclose(found, standard_errors(pmr.sandwich(fit, **given)), rtol=0.03)


def test_draws_in_a_funnels_neck_do_not_decide_a_width():
    """The non-centred form has no neck. Equal weights make this intercept twice as wide."""
    fits = [random_slopes(8, 0, centred) for centred in (True, False)]
    assert fits[0][0].posterior["tau"].min() < 0.01
    found, wanted = (standard_errors(pmr.sandwich(fit, **given)) for fit, given in fits)
    np.testing.assert_allclose(found, wanted, rtol=0.1)


def test_many_effects_add_little_noise_to_the_curvature():
    """Without control variates, 800 draws of 400 effects leave about 7% of error in each."""
    fit, given = random_slopes(400, 0)
    parts = [fit.isel(draw=slice(start, start + 400)) for start in range(0, 2000, 400)]
    errors = np.array([standard_errors(pmr.sandwich(part, **given)) for part in parts])
    assert (errors.std(axis=0, ddof=1) < 0.025 * errors.mean(axis=0)).all()
