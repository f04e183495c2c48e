"""New rows that depend on one another: groups, clusters and paths."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from tests import situations
from tests.exact import metropolis_fit, multilevel_draws, multilevel_model
from tests.situations import Situation, flat, regression


@pytest.mark.parametrize("bambi", [False, True])
def test_each_new_group_has_its_own_effect(bambi):
    sample = situations.new_groups(np.random.default_rng(0), bambi)
    result, posterior = sample.predicted(), sample.fit.posterior
    drawn = flat(result.predictions["y"])
    assert result.attrs["new_groups"] == 100
    assert result.attrs["corrected"] == "y"
    assert drawn.std(axis=0).mean() == pytest.approx(sample.plain.std(axis=0).mean(), rel=0.1)
    within, between = (np.diag(np.cov(drawn.T), 1)[first::2].mean() for first in (0, 1))
    tau = flat(posterior["1|g_sigma" if bambi else "tau"])
    assert within - between == pytest.approx(np.mean(tau**2), rel=0.15)
    assert between < 0.1


def test_a_non_centred_model_with_groups_of_one_row_takes_old_and_new_groups():
    rng = np.random.default_rng(0)
    group = np.r_[np.arange(200) // 10, 20, 21]
    X, y = np.ones((202, 1)), 3 * rng.normal(size=22)[group] + rng.normal(size=202)
    fit = multilevel_draws(X, y, group, rng, centred=False)
    options = {"model": multilevel_model(X, y, group, False), "data": {"X": X[:3]}}
    options["data"]["group"] = [99, 0, 99]
    drawn = Situation(fit, options, y, y).drawn()
    tau, sigma = (flat(fit.posterior[name] ** 2).mean() for name in ("tau", "sigma"))
    assert drawn[:, 1].mean() == pytest.approx(y[:10].mean(), abs=0.2)
    assert drawn[:, 0].var() == pytest.approx(tau + sigma, rel=0.15)
    assert (drawn[:, 0] - drawn[:, 2]).var() == pytest.approx(2 * sigma, rel=0.15)


def test_a_new_group_of_fixed_effects_is_refused():
    rng, group = np.random.default_rng(0), np.arange(100) // 10
    with pm.Model() as model:
        levels = pm.Normal("levels", 0, 10, shape=10)
        pm.Normal("y", levels[pm.Data("group", group)], observed=(y := rng.normal(size=100)))
    options = {"model": model, "data": {"group": [10]}}
    with pytest.raises(pmr.Refusal, match="`levels` is not pooled"):
        Situation(metropolis_fit(model, draws=500), options, y, y).drawn()


@pytest.mark.parametrize("whole", [False, True])
def test_the_rows_of_a_new_cluster_share_a_shock(whole):
    rng, firm = np.random.default_rng(0), np.arange(3000) // 10
    errors = (rng.normal(size=300)[firm] + rng.normal(size=3000)) / np.sqrt(2)
    y = rng.poisson(np.exp(1 + errors / 2)) if whole else errors
    design = pmr.Clustered(pd.Series(firm[:2980], name="firm"))
    sample = regression(rng, np.ones((3000, 1)), y, 2980, design=design)
    drawn = sample.drawn(data=sample.options["data"] | {"firm": firm[2980:]})
    means = drawn.reshape(-1, 2, 10).mean(axis=2)
    np.testing.assert_allclose(means.std(axis=0), y.reshape(-1, 10).mean(axis=1).std(), rtol=0.12)
    assert abs(np.corrcoef(means.T)[0, 1]) < 0.12
    assert sample.drawn().mean(axis=1).std() < means.std() / 2


def long_series(rho, count=1, times=3000):
    """Unit variance. Several series share half of it, as white noise."""
    rng = np.random.default_rng(0)
    own = scipy.signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(count, times)))
    y = own if count == 1 else (own + rng.normal(size=times)) / np.sqrt(2)
    time, unit = np.divmod(np.arange(times * count), count)
    X = np.column_stack([time**0, np.eye(count)[unit, 1:]])
    old, new = np.split(time, [-20 * count])
    return regression(rng, X, y.T.ravel(), len(old), design=pmr.Serial(old), times=new)


@pytest.mark.parametrize("rho", [0, 0.6])
def test_a_sum_of_steps_has_the_variance_of_the_true_autoregression(rho):
    drawn, truth = long_series(rho).drawn(), scipy.linalg.toeplitz(rho ** np.arange(20))
    for steps in (1, 5, 20):
        wanted = np.sqrt(truth[:steps, :steps].sum())
        assert drawn[:, :steps].sum(axis=1).std() == pytest.approx(wanted, rel=0.15)


def test_a_panel_has_shared_noise_and_each_series_own():
    """The total's sd is estimated to a tenth. Independent series would give it 0.7 of its size."""
    drawn = long_series(0.6, 6, 1500).drawn().reshape(-1, 20, 6).sum(axis=1)
    own = scipy.linalg.toeplitz(0.6 ** np.arange(20)).sum()
    assert drawn.std(axis=0).mean() == pytest.approx(np.sqrt((own + 20) / 2), rel=0.15)
    assert drawn.sum(axis=1).std() == pytest.approx(np.sqrt((6 * own + 720) / 2), rel=0.2)


def test_each_series_of_a_panel_has_its_own_persistence():
    rng, rho = np.random.default_rng(0), 0.8
    y = rng.normal(size=(1020, 6))
    y[:, 0] = scipy.signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], y[:, 0])
    time, unit = np.divmod(np.arange(y.size), 6)
    design = pmr.Serial(time[:6000])
    drawn = regression(rng, np.eye(6)[unit], y.ravel(), 6000, design=design).drawn()
    first, *rest = drawn.reshape(-1, 20, 6).sum(axis=1).std(axis=0)
    assert first == pytest.approx(scipy.linalg.toeplitz(rho ** np.arange(20)).sum() ** 0.5, rel=0.2)
    assert np.mean(rest) == pytest.approx(np.sqrt(20), rel=0.2)


def test_paths_of_counts_are_counts_that_persist():
    sample = situations.series(np.random.default_rng(0), "AR(.6)", whole=True)
    drawn = sample.drawn()
    assert drawn.dtype.kind == "i"
    assert drawn.min() >= 0
    assert drawn.sum(axis=1).std() > 1.3 * np.sqrt(drawn.var(axis=0).sum())


def test_dates_in_any_order_give_the_same_paths():
    sample = situations.series(rng := np.random.default_rng(0), "AR(.6)")
    months, order = pd.date_range("2001", periods=120, freq="MS"), rng.permutation(20)
    data = {"X": sample.options["data"]["X"][order]}
    dated = sample.predicted(design=pmr.Serial(months[:100]), times=months[100:][order], data=data)
    drawn = dated.predictions["y"].sortby("y_dim_0")
    assert (drawn["y_dim_0"] == months[100:]).all()
    wanted = np.corrcoef(sample.drawn(times=None).T)
    np.testing.assert_allclose(np.corrcoef(flat(drawn).T), wanted, atol=0.18)
    assert np.diag(wanted, 1).mean() > 0.4


def test_bad_series_are_named():
    sample = situations.series(rng := np.random.default_rng(0), "white")
    for changes, message in [
        ({"times": np.arange(95, 115)}, "must follow the last fitted one, 99"),
        ({"times": np.arange(100, 110)}, "`times` has 10 values"),
        ({"times": pd.date_range("2001", periods=20)}, "cannot be put in order"),
        ({"times": np.full(20, 100)}, "same time"),
        ({"times": 100 + np.arange(20) / 7}, "not on the fitted times' grid"),
        ({"times": "month"}, "no column `month`"),
        ({"design": None}, "`times` needs"),
        ({"clusters": np.arange(20)}, "`clusters` needs"),
        ({"times": None, "data": None}, "A forecast needs"),
    ]:
        with pytest.raises(pmr.Refusal, match=message):
            sample.drawn(**changes)
    for y, message in [
        (rng.normal(size=25), "20 times is too short"),
        (rng.normal(size=405).cumsum(), "near a unit root"),
    ]:
        design = pmr.Serial(np.arange(len(y) - 5))
        with pytest.raises(pmr.Refusal, match=message):
            regression(rng, np.ones((len(y), 1)), y, len(y) - 5, design=design).drawn()


def test_a_model_with_its_own_dynamics_is_told_why_not():
    y = np.random.default_rng(0).normal(size=100)
    with pm.Model() as model:
        pm.AR("y", pm.Normal("rho", shape=1), init_dist=pm.Normal.dist(), observed=y)
    options = {"model": model, "design": pmr.Serial(np.arange(100)), "times": [100]}
    with pytest.raises(pmr.Refusal, match="dynamics of its own"):
        Situation(metropolis_fit(model, draws=400), options, y, y).drawn()
