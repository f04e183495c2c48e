"""The posterior bootstrap against closed forms, statsmodels and linear programs."""

import tracemalloc

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine.draws.resamples import Widening
from pymc_robust.methods.bootstrap import maxima
from pymc_robust.numerics.maximise import Maximum, search
from tests import exact
from tests.exact import sd
from tests.loss_models import QuantileRegression

RNG = np.random.default_rng(0)
N = 400
x = RNG.normal(size=N)
X, GROUP = np.column_stack([x**0, x]), np.arange(N) % 40
Y = 1 + x + (0.5 + np.abs(x)) * RNG.normal(size=N)
LINEAR = exact.linear_model(X, Y)


def boot(model, draws=500, **options):
    options = {"random_seed": 1, "progressbar": False, "cores": 1} | options
    return pmr.sample_bootstrap(draws, model=model, **options)


def built(define):
    with pm.Model() as model:
        define()
    return model


def near(expected, draws=500):
    """Three Monte Carlo errors of a standard deviation."""
    return pytest.approx(expected, rel=3 / np.sqrt(2 * draws))


def linear(y):
    pm.set_data({"outcome": y}, LINEAR)
    return LINEAR


def test_a_mean_has_the_closed_form_and_by_default_students():
    y = Y[:10]
    model = built(lambda: pm.Normal("y", pm.Flat("m"), 7, observed=y))
    published = boot(model, 3000, prior=False)
    assert sd(published, "m") == near(y.std() / np.sqrt(11), 3000)
    assert published.posterior["m"].mean() == pytest.approx(y.mean(), abs=0.06 * y.std() / 3)
    # The unbiased variance, times that of t with 9 degrees of freedom.
    assert sd(boot(model, 3000), "m") == near(y.std() / 3 * np.sqrt(9 / 7), 1500)


def test_the_sandwich_whatever_the_learning_rate():
    hc0 = sm.OLS(Y, X).fit(cov_type="HC0").bse
    assert sd(plain := boot(linear(Y), prior=False), "b") == near(hc0)
    tempered = boot(pmr.temper(LINEAR, 0.01), prior=False)
    np.testing.assert_allclose(
        tempered.posterior["b"], plain.posterior["b"], atol=0.1 * hc0[0], equal_nan=False
    )


def test_the_prior_keeps_its_share():
    y = 5 + 3 * scipy.stats.zscore(Y)
    with pm.Model() as model:
        pm.Normal("unseen", 3, 2)
        pm.Normal("y", pm.Normal("m", 0, N**-0.5), 1, observed=y)
    result = boot(model, 1000)
    # D = P = n and V = 9n, so the variance is (V + P) / (D + P)².
    assert sd(result, "m") == near(np.sqrt(10 / (4 * N)), 1000)
    assert result.posterior["m"].mean() == pytest.approx(2.5, abs=0.01)
    assert sd(result, "unseen") == near(2, 1000)


def test_concentration_leads_from_the_data_to_the_model():
    y = 3 * scipy.stats.zscore(Y[:60])
    model = built(lambda: pm.Normal("y", pm.Flat("m"), 1, observed=y))
    # A Dirichlet process's mean, about a base of variance 1 whose centre has variance 1 / n.
    variance = (9 + 1) / 2 / 121 + 0.25 / 60
    assert sd(boot(model, prior=False, concentration=60), "m") == near(np.sqrt(variance))
    assert sd(boot(model, 60, prior=False, concentration=3000), "m") == near(60**-0.5, 60)


def test_an_interval_that_concentration_narrows_by_a_fifth_is_not_called_corrected():
    y = 3 * scipy.stats.zscore(Y[:60])
    model = built(lambda: pm.Normal("y", pm.Flat("m"), 1, observed=y))
    slight, strong = (boot(model, 1000, concentration=own) for own in (1, 15))
    assert 0.75 < sd(strong, "m") / (3 / 60**0.5) < 0.87
    assert slight["status"]["m"].item() == "corrected"
    assert strong["status"]["m"].item() == "uncorrected: assumes that the model is right"


def test_clusters_whatever_their_names():
    y = Y + RNG.normal(size=40)[GROUP] * (2 + x)
    result = boot(linear(y), design=pmr.Clustered(GROUP))
    leave_out = np.array([sm.OLS(y[g != GROUP], X[g != GROUP]).fit().params for g in range(40)])
    assert sd(result, "b") == near(leave_out.std(axis=0) * np.sqrt(40 * 39 / 37))
    named = pmr.Clustered(pd.Series(GROUP).map("firm {:02}".format).astype("category"))
    xr.testing.assert_equal(boot(LINEAR, design=named), result)


def test_blocks_in_time_in_any_row_order():
    time = RNG.permutation(N)
    y = scipy.signal.lfilter([1], [1, -0.7], RNG.normal(size=N))[time]
    order = np.argsort(time)
    newey_west = sm.OLS(y[order], X[order]).fit(cov_type="HAC", cov_kwds={"maxlags": 7}).bse
    assert sd(boot(linear(y), design=pmr.Serial(time, lags=7)), "b") == near(1.04 * newey_west)


def test_psus_within_strata():
    y, strata = Y + 5 * (GROUP % 4) + RNG.normal(size=40)[GROUP], GROUP % 4
    model = built(lambda: pm.Normal("y", pm.Flat("m"), 1, observed=y))
    means = y.reshape(10, 10, 4).mean(axis=0)
    textbook = np.sqrt(0.5 * means.var(axis=0, ddof=1).sum() / 10) / 4
    design = pmr.Survey(psu=GROUP, strata=strata, population_psus=20)
    assert sd(boot(model, design=design), "m") == near(1.07 * textbook)


def test_a_count_is_repeated_rows_and_a_sampling_weight_is_not():
    counts = RNG.integers(0, 6, N)
    repeated = sm.OLS(Y.repeat(counts), X.repeat(counts, axis=0)).fit(cov_type="HC0").bse
    weighted = sm.WLS(Y, X, counts).fit(cov_type="HC0").bse
    assert sd(boot(pmr.weight(linear(Y), frequency=counts), prior=False), "b") == near(repeated)
    assert sd(boot(pmr.weight(LINEAR, sampling=counts), prior=False), "b") == near(weighted)


@pytest.mark.parametrize(("tau", "eta"), [(0.5, 0.01), (0.9, 100)])
def test_each_draw_of_a_kinked_loss_solves_its_linear_program(tau, eta):
    with pm.Model() as model:
        pmr.Gibbs("y", pmr.losses.quantile(tau), X @ pm.Flat("b", shape=2), eta=eta, observed=Y)
    draws = boot(model, 25, prior=False).posterior["b"].values[0]
    for seed, draw in zip(np.random.default_rng(1).integers(2**63, size=25), draws, strict=True):
        w = -np.log(np.random.default_rng(seed).random(N, np.float32), dtype=float)
        dual = scipy.optimize.linprog(
            -Y, A_eq=X.T, b_eq=[0, 0], bounds=np.c_[tau - 1, tau] * w[:, None]
        )
        assert (np.abs(draw + dual.eqlin.marginals) < 0.2 * draws.std(axis=0)).all()


def test_a_lasso_whose_maximum_is_at_its_kinks():
    Z = RNG.normal(size=(N, 5))
    y = Y - Z @ np.linalg.lstsq(Z, Y)[0]
    model = built(lambda: pm.Normal("y", Z @ pm.Laplace("b", 0, 0.01, shape=5), 2, observed=y))
    assert sd(boot(model, 50), "b").mean() == pytest.approx(0.01 * np.sqrt(2), rel=0.25)


def test_a_simplex_is_dirichlet_and_a_scale_stays_positive():
    counts = np.array([4, 16, 40])
    y = np.repeat(range(3), counts)
    model = built(lambda: pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=y))
    p = boot(model, prior=False).posterior["p"].values[0]
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert scipy.stats.kstest(p[:, 0], scipy.stats.beta(4, 56).cdf).pvalue > 0.01
    # With rows enough to resample, a draw's square is a Dirichlet-weighted mean of the squares.
    model = built(lambda: pm.Normal("y", 0, pm.Flat("s", initval=1), observed=Y))
    squares, error = (
        boot(model, prior=False).posterior["s"].values ** 2,
        (Y**2).std() / (N + 1) ** 0.5,
    )
    assert squares.mean() == pytest.approx((Y**2).mean(), abs=3 * error / np.sqrt(500))
    assert squares.std() == near(error)


def test_separation_keeps_the_models_spread():
    y = (RNG.random(N) < 0.4) & (GROUP > 0)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 3, shape=2)
        pm.Bernoulli("y", logit_p=b[0] + b[1] * (GROUP == 0), observed=y)
    with pytest.warns(UserWarning, match=r"`b\[1\]` is skewed.*NUTS"):
        result = boot(model, 200)
    assert result["status"]["b"].values[1].startswith("uncorrected: the data push it one way")
    assert sd(result, "b")[1] == pytest.approx(sd(exact.metropolis_fit(model), "b")[1], rel=0.25)
    with pytest.raises(pmr.Refusal, match="no clear maximum"):
        boot(model, prior=False)


def test_bambi_and_netcdf(tmp_path):
    data = pd.DataFrame({"x": x + 3, "y": Y})
    result, ols = boot(bmb.Model("y ~ x", data)), sm.OLS(Y, X + [0, 3]).fit(cov_type="HC3")
    assert [sd(result, "Intercept"), sd(result, "x")] == near(ols.bse)
    assert result.posterior["Intercept"].mean() == pytest.approx(ols.params[0], abs=ols.bse[0] / 4)
    result.to_netcdf(tmp_path / "boot.nc")
    loaded = xr.load_datatree(tmp_path / "boot.nc")
    xr.testing.assert_equal(loaded, result)
    with pytest.raises(pmr.Refusal, match="come from `sample_bootstrap`"):
        pmr.adjust(loaded, model=LINEAR)


def test_randhie_in_memory_that_does_not_grow_with_the_draws():
    data = sm.datasets.randhie.load_pandas()
    design, y = sm.add_constant(data.exog).to_numpy(), data.endog.to_numpy(int)
    model, peaks = exact.poisson_model(design, y), []
    for draws in (50, 1500):
        tracemalloc.start()
        result = boot(model, draws)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    hc0 = sm.GLM(y, design, sm.families.Poisson()).fit(cov_type="HC0").bse
    assert sd(result, "b") == pytest.approx(hc0, rel=0.07)
    assert peaks[1] < 1.2 * peaks[0]


def failing(monkeypatch, calls, outcome):
    """Make some searches fail. A task's 50 draws have one each, and then come any retries."""
    count = iter(range(10**6))

    def failed(start):
        yield start
        return outcome(start)

    monkeypatch.setattr(maxima.Taylor, "of", lambda *_: None)
    monkeypatch.setattr(
        maxima, "search", lambda *a, **k: failed(a[0]) if next(count) in calls else search(*a, **k)
    )


def test_a_failed_draw_is_retried_and_then_counted(monkeypatch):
    failing(monkeypatch, {3, 10, 51}, lambda start: Maximum(start, 0, False))
    with pytest.warns(UserWarning, match="1 of 50 draws failed, even when retried"):
        result = boot(linear(Y), 50)
    assert (result.attrs["refits_retried"], result.attrs["refits_failed"]) == (2, 1)
    assert result.posterior.sizes["draw"] == 49
    failing(monkeypatch, [*range(10), *range(50, 60)], lambda start: Maximum(start, 0, False))
    with pytest.raises(pmr.Refusal, match="10 of 50 draws failed"):
        boot(LINEAR, 50)


def test_ctrl_c_gives_the_draws_so_far(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    failing(monkeypatch, {60}, interrupt)
    with pytest.warns(UserWarning, match="holds the 50 of 200 draws"):
        cut = boot(linear(Y), 200)
    xr.testing.assert_equal(cut.posterior["b"], boot(LINEAR, 50).posterior["b"])


@pytest.mark.parametrize("centred", [True, False])
def test_a_multilevel_model_is_sent_to_bagging(centred):
    with pytest.raises(pmr.Refusal, match=r"`tau`.*sample_bagged"):
        boot(exact.multilevel_model(X, Y, GROUP, centred), design=pmr.Clustered(GROUP))


@pytest.mark.parametrize(
    ("prior", "message"), [(pm.Normal, "single unit"), (pm.ZeroSumNormal, "ties the units")]
)
def test_effects_of_the_resampled_units_are_refused(prior, message):
    model = built(lambda: pm.Normal("y", pm.Flat("m") + prior("u", shape=40)[GROUP], observed=Y))
    with pytest.raises(pmr.Refusal, match=message):
        boot(model, design=pmr.Clustered(GROUP))
    with pytest.raises(pmr.Refusal, match="looks like group effects"):
        boot(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": pmr.Clustered(GROUP, np.arange(N) // 40)}, "crossed.*pmr.adjust"),
        ({"design": pmr.Spatial(X, radius=0.05, metric="euclidean")}, "pmr.adjust"),
        ({"design": pmr.Serial(np.arange(N), lags=250)}, "degrees of freedom"),
        ({"design": pmr.Serial(np.arange(N)), "concentration": 1}, "independent rows or clusters"),
        ({"design": GROUP}, "pmr.Clustered"),
        ({"concentration": -1}, "0 or more"),
        ({"prior": "no"}, "True or False"),
        ({"draws": 0}, "at least 1"),
        ({"var_names": "c"}, "`c`"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        boot(LINEAR, **options)


@pytest.mark.parametrize("sample", [pmr.sample_bootstrap, pmr.sample_bagged, pmr.sample_calibrated])
def test_the_sites_of_one_field_are_not_taken_for_independent_rows(sample):
    ising = pmr.composite.autologistic(pmr.composite.lattice(8, 8))
    spins = np.random.default_rng(0).integers(2, size=64)
    with pm.Model():
        pmr.Composite("y", ising, pm.Normal("field"), pm.Normal("coupling"), observed=spins)
        with pytest.raises(pmr.Refusal, match="read one another's values"):
            sample()


def test_a_parameter_that_may_be_at_its_bound_takes_the_other_route():
    y = scipy.stats.zscore(np.random.default_rng(0).normal(size=100))
    model = built(lambda: pm.Normal("y", pm.HalfNormal("mean", 10), 1, observed=y))
    with pytest.warns(UserWarning, match="`mean` is skewed.*NUTS"):
        result = boot(model, 2000)
    assert result.attrs["correction"] != "bootstrap"
    # The posterior is half-normal. Maxima on the log scale would stop at about 0.04.
    levels = scipy.stats.halfnorm(0, 0.1).cdf(result.posterior["mean"].quantile([0.025, 0.5]))
    assert levels == pytest.approx([0.025, 0.5], rel=0.1, abs=0.025)
    with pytest.raises(pmr.Refusal, match="Leave out `prior` and `concentration`"):
        boot(model, concentration=5)


def test_a_scale_is_centred_where_its_posterior_is():
    rng = np.random.default_rng(0)
    wide = np.column_stack([np.ones(100), rng.normal(size=(100, 19))])
    result = boot(exact.linear_model(wide, y := rng.normal(size=100)), 300)
    assert result.attrs["correction"] == "bootstrap"
    assert (result["status"]["sigma"] == "corrected").all()
    # The weighted maxima are 18% below this.
    median = np.sqrt(sm.OLS(y, wide).fit().ssr / scipy.stats.chi2.median(80))
    assert result.posterior["sigma"].median() == pytest.approx(median, rel=0.025)


def test_draws_that_disagree_with_the_adjusted_posterior_are_not_returned(monkeypatch):
    monkeypatch.setattr(Widening, "shifts", lambda _, departures, rng: -departures / 2)
    with pytest.warns(UserWarning, match="too narrow in `b`, `sigma`"):
        result = boot(linear(Y))
    assert sd(result, "b") == near(sm.OLS(Y, X).fit(cov_type="HC3").bse)


@pytest.mark.parametrize("seed", [64, 84, 88, 92])
def test_a_median_regression_whose_maximum_is_not_unique(seed):
    x, y = np.arange(60) % 2, np.random.default_rng(seed).normal(size=60)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 10, shape=2)
        pmr.Gibbs("y", pmr.losses.quantile(0.5), b[0] + b[1] * x, eta=30, observed=1 + x + y)
    result, gap = boot(model, 30), 1 + np.median(y[1::2]) - np.median(y[::2])
    assert result.posterior["b"][..., 1].mean() == pytest.approx(gap, abs=0.25)
    assert 0.5 < sd(result, "b")[1] / (1.2533 * np.sqrt(2 / 30)) < 2


def test_a_kink_whose_curvature_never_settles_is_still_a_maximum():
    scenario = QuantileRegression(0.9, 15)
    sample = scenario.draw(np.random.default_rng([2026, 23]))
    boot = pmr.sample_bootstrap(30, model=scenario.load(sample), random_seed=0, progressbar=False)
    best = sm.QuantReg(sample.y, sample.X).fit(0.9).params
    assert (abs(boot.posterior["b"].mean(["chain", "draw"]) - best) < sd(boot, "b")).all()


def test_a_model_whose_own_start_has_no_density():
    y = np.minimum(2 * np.random.default_rng(0).weibull(1.5, 200), 3)
    with pm.Model() as model:
        k, scale = pm.HalfNormal("k", 5), pm.HalfNormal("scale", 0.5)
        pm.Censored("y", pm.Weibull.dist(k, scale), lower=None, upper=3, observed=y)
    assert (objective := PyMCObjective(model)).logp(objective.start) == -np.inf
    best = scipy.stats.weibull_min.fit(scipy.stats.CensoredData.right_censored(y, y == 3), floc=0)
    assert boot(model, 100).posterior["k"].mean() == pytest.approx(best[0], abs=0.07)
