"""Effects that few units inform, in `adjust` and in every method that shares its rule."""

import warnings

import numpy as np
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm

import pymc_robust as pmr
from tests import exact
from tests.exact import as_fit, linear_fit, sd, standard_errors

T = scipy.stats.t
CLUSTER = np.repeat(np.arange(30), 10)
BY_CLUSTER = pmr.Clustered(CLUSTER)
RNG = np.random.default_rng(0)
Y = RNG.normal(size=30)[CLUSTER] + RNG.normal(size=300)
QUIET = {"random_seed": 0, "progressbar": False, "cores": 1}


def half_width(fit, name="b"):
    ends = np.quantile(fit.posterior[name], [0.025, 0.975], axis=(0, 1))
    return (ends[1] - ends[0]) / 2


def treated(count):
    X = np.column_stack([np.ones(300), count > CLUSTER])
    return X, *linear_fit(X, Y, draws=8000)


def jackknife_interval(X, dof, bias):
    best = np.linalg.lstsq(X, Y)[0][1]
    steps = [np.linalg.lstsq(X[g != CLUSTER], Y[g != CLUSTER])[0][1] - best for g in range(30)]
    return T.ppf(0.975, dof) * np.linalg.norm(steps) / bias


def test_four_treated_clusters_get_the_interval_of_the_rule():
    X, model, fit = treated(4)
    with warnings.catch_warnings(action="error", category=UserWarning):
        robust = pmr.adjust(fit, model=model, design=BY_CLUSTER)
    found = robust["adjustment"]
    assert found["dof"][1] == pytest.approx(3.757, abs=0.01)
    assert not found["borrowed"].any()
    assert half_width(robust)[1] == pytest.approx(jackknife_interval(X, 3.757, 1.138), rel=0.04)
    error = jackknife_interval(X, np.inf, 1.138) / 1.96
    assert standard_errors(found)[1] == pytest.approx(error, rel=0.02)


def lent_width(X):
    """The model's own interval, times the ratio that the controls' mean shows, at t with 4 dof."""
    ols, means = sm.OLS(Y, X).fit(), Y.reshape(30, 10).mean(axis=1)[1:]
    return T.ppf(0.975, 4) * ols.bse[1] * scipy.stats.sem(means) / ols.bse[0]


def test_one_treated_cluster_borrows_and_warns_once():
    X, model, fit = treated(1)
    with pytest.warns(UserWarning, match=r"`b\[1\]` for the data.*is borrowed") as caught:
        robust = pmr.adjust(fit, model=model, design=BY_CLUSTER)
    assert len(caught) == 1
    assert robust["adjustment"]["borrowed"].values.tolist() == [False, True, False]
    assert robust.attrs["borrowed"] == "b[1]"
    assert half_width(robust)[1] == pytest.approx(lent_width(X), rel=0.05)
    diagnosis = pmr.diagnose(fit, model=model, design=BY_CLUSTER)
    assert diagnosis.summary["coverage"].isna().tolist() == [False, True, False]
    assert diagnosis.summary["borrowed"].tolist() == [False, True, False]
    assert "unknown" in repr(diagnosis)
    assert "nan" not in repr(diagnosis)


def test_the_borrowed_width_is_the_same_for_cell_means():
    X = treated(1)[0]
    model, fit = linear_fit(np.column_stack([1 - X[:, 1], X[:, 1]]), Y, draws=8000)
    with pytest.warns(UserWarning, match="is borrowed"):
        b = pmr.adjust(fit, model=model, design=BY_CLUSTER).posterior["b"].values
    effect = np.ptp(np.quantile(b[..., 1] - b[..., 0], [0.025, 0.975])) / 2
    assert effect == pytest.approx(lent_width(X), rel=0.05)


def test_a_short_window_is_never_narrower_than_the_model():
    X = np.column_stack([np.ones(365), np.arange(365) >= 351])
    for seed in range(3):
        model, fit = linear_fit(X, np.random.default_rng(seed).normal(size=365))
        with pytest.warns(UserWarning, match="is borrowed"):
            robust = pmr.adjust(fit, model=model, design=pmr.Serial(np.arange(365)))
        assert half_width(robust)[1] > 1.3 * half_width(fit)[1]


@pytest.mark.parametrize("exposure", [0, 0.1], ids=["tied", "nearly tied"])
def test_equal_counts_in_a_small_group_do_not_narrow_it(exposure):
    rng, small = np.random.default_rng(0), np.arange(208) < 8
    x = rng.normal(size=208)
    X = np.column_stack([x**0, x, small])
    y = np.where(small, 1, rng.poisson(np.exp(0.8 + exposure * x)))
    X = X if exposure else X[:, ::2]
    fit = exact.poisson_draws(X, y, rng)
    robust = pmr.adjust(fit, model=exact.poisson_model(X, y))
    assert half_width(robust)[-1] / half_width(fit)[-1] == pytest.approx(1, abs=0.15)


def test_five_clusters_leave_a_scale_a_sensible_mean_and_sd():
    group = np.repeat(np.arange(5), 40)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x, noise = 2 * rng.normal(size=(2, 5))[:, group] + rng.normal(size=(2, 200))
        model, fit = linear_fit(np.column_stack([x**0, x]), x + noise, draws=4000)
        with warnings.catch_warnings(action="ignore"):
            sigma = pmr.adjust(fit, model=model, design=pmr.Clustered(group)).posterior["sigma"]
        low, high = np.quantile(sigma, [0.025, 0.975])
        assert sigma.mean() < np.quantile(sigma, 0.85)
        assert sigma.std() < high - low


def test_diagnose_flags_a_difference_in_differences_with_state_effects():
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(50 * 12), 12)
    noise = scipy.signal.lfilter([1], [1, -0.7], rng.normal(size=(50, 40)))[:, -12:].ravel()
    columns = np.column_stack(
        [(state < 25) & (year >= 6), np.eye(12)[year][:, 1:], np.eye(50)[state]]
    )
    given = linear_fit(columns, noise)[1].posterior
    b, sigma = given["b"].values.reshape(-1, 62), given["sigma"].values.ravel()
    with pm.Model():
        mean = columns[:, :12] @ pm.Flat("b", shape=12) + pm.Flat("state", shape=50)[state]
        pm.Normal("y", mean, pm.LogNormal("sigma", 0, 1000, initval=1), observed=noise)
        fit = as_fit({"b": b[:, :12], "state": b[:, 12:], "sigma": sigma})
        row = pmr.diagnose(fit, design=pmr.Clustered(state)).summary.loc["b[0]"]
    # The estimate is a difference between two groups' mean changes, with 48 degrees of freedom.
    changes = np.diff(noise.reshape(2, 25, 2, 6).mean(axis=3))[..., 0]
    error = np.sqrt(changes.var(axis=1, ddof=1).sum() / 25) * scipy.stats.t.std(48)
    assert row["ratio"] == pytest.approx(error / b[:, 0].std(), rel=0.04)
    assert row["flagged"]


@pytest.mark.filterwarnings("ignore:Too few units")
@pytest.mark.parametrize("count", [1, 4])
def test_the_bootstrap_and_curvature_have_the_width_of_adjust(count):
    X, model, fit = treated(count)
    given = {"model": model, "design": BY_CLUSTER}
    expected = lent_width(X) if count == 1 else jackknife_interval(X, 3.757, 1.138)
    boot = pmr.sample_bootstrap(2000, **given, **QUIET)
    assert half_width(boot)[1] == pytest.approx(expected, rel=0.12)
    assert boot.attrs["borrowed"] == ("b[1]" if count == 1 else "")
    inverse = np.linalg.inv(pmr.curvature_data(idata=fit, **given)["curvature_matrix"].values)
    plain = np.dstack([fit.posterior["b"], np.log(fit.posterior["sigma"])]).reshape(-1, 3)
    assert 1.96 * (plain @ inverse[1]).std() == pytest.approx(expected, rel=0.05)


def test_the_default_learning_rate_gives_the_width_of_the_rule():
    X, model, fit = treated(4)
    eta = pmr.learning_rate(fit, model=model, design=BY_CLUSTER, var_names="b").eta
    tempered = 1.96 * sd(fit, "b")[1] / np.sqrt(eta)
    assert tempered > jackknife_interval(X, 3.757, 1.138)
    # One η must serve whichever of the two arms' means is further off.
    arms, sigma = np.split(Y.reshape(30, 10).mean(axis=1), [4]), sm.OLS(Y, X).fit().scale ** 0.5
    ratios = [T.ppf(0.975, len(m) - 1) / 1.96 * m.std(ddof=1) * 10**0.5 / sigma for m in arms]
    assert eta**-0.5 == pytest.approx(max(ratios), rel=0.05)


def test_a_short_window_has_its_exact_dof_whatever_the_draws():
    time = np.arange(200)
    X = np.column_stack([time**0, np.exp(-time / 40), (time >= 120) & (time < 128)])
    y = np.random.default_rng(0).normal(size=200)
    cosines = np.cos(np.pi * np.arange(1, 14)[:, None] * (time + 0.5) / 200)
    residual = np.eye(200) - X @ np.linalg.pinv(X)
    root = (cosines * np.linalg.pinv(X)[2] / np.diag(residual)) @ residual
    dof = np.trace(root @ root.T) ** 2 / np.square(root @ root.T).sum()
    for seed in range(4):
        model, fit = linear_fit(X, y, seed, draws=500)
        result = pmr.sandwich(fit, model=model, design=pmr.Serial(time))
        assert result["dof"][2] == pytest.approx(dof, rel=0.05)


def test_a_learning_rate_that_leaves_the_data_no_say_is_refused_or_noted():
    _, model, fit = treated(4)
    with pytest.raises(pmr.Refusal, match="count as 1.5 rows, for 3 parameters"):
        pmr.learning_rate(fit, model=model, rule=lambda _: 0.005)
    choices = pmr.rates.Choice(0.005, final=True), 0.1
    notes = [pmr.learning_rate(fit, model=model, rule=lambda _, x=x: x).notes for x in choices]
    assert "count as 1.5 rows, for 3 parameters" in notes[0][0]
    assert not any("improper" in note for note in notes[1])
