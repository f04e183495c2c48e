"""Predictive draws from left-out residuals."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.designs import Independent
from pymc_robust.methods.predictive import left_out
from pymc_robust.refit.workers import WorkerOptions
from tests.exact import (
    as_fit,
    linear_draws,
    linear_fit,
    linear_model,
    metropolis_fit,
    multilevel_draws,
    multilevel_model,
    poisson_draws,
    poisson_model,
)
from tests.gallery.catalogue import counts

GRID = np.column_stack([np.ones(3), [-1.2, 0, 1.5]])


def line(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    return rng, x, np.column_stack([x**0, x])


def predict(fit, model, data, **options):
    return pmr.sample_predictive(fit, model=model, data=data, random_seed=0, **options)


def ends(result, name="y"):
    return result.predictions[name].quantile([0.05, 0.95], ["chain", "draw"]).values


@pytest.fixture(scope="module")
def right():
    rng, x, X = line(1000)
    y = 1 + x + rng.normal(size=1000)
    return *linear_fit(X, y), X, y


def test_counts_get_the_quantiles_of_their_true_distribution():
    rng, x, X = line(3000)
    y = counts(rng, np.exp(2 + 0.6 * x), True)
    result = predict(poisson_draws(X, y, rng), poisson_model(X, y), {"X": GRID})
    drawn = result.predictions["y"]
    assert drawn.dtype.kind == "i"
    assert drawn.min() == 0
    truth = scipy.stats.nbinom(2, 2 / (2 + np.exp(GRID @ [2, 0.6])))
    np.testing.assert_allclose(ends(result), truth.ppf([[0.05], [0.95]]), rtol=0.12, atol=1)


def test_skewed_noise_that_fans_out_gets_its_quantiles():
    rng, x, X = line(3000)
    model, fit = linear_fit(X, 2 * x + np.exp(x / 2) * (rng.exponential(size=3000) - 1))
    errors = (ends(predict(fit, model, {"X": GRID})) - 2 * GRID[:, 1]) / np.exp(GRID[:, 1] / 2)
    wanted = scipy.stats.expon.ppf([[0.05], [0.95]]) - 1
    np.testing.assert_allclose(errors, np.tile(wanted, 3), rtol=0.15)


def test_a_right_model_keeps_its_own_intervals_far_from_the_data_and_for_a_sum(right):
    model, fit, X, y = right
    new = np.vstack([GRID, [1, 60], X])
    drawn = predict(fit, model, {"X": new}).predictions["y"]
    variance = np.linalg.lstsq(X, y)[1][0] / 998
    shared = new @ np.linalg.inv(X.T @ X) @ new.T
    wanted = np.sqrt(variance * (1 + np.diag(shared)))
    np.testing.assert_allclose(drawn.std(["chain", "draw"])[:4], wanted[:4], rtol=0.1)
    assert drawn[..., 4:].sum("y_dim_0").std() == pytest.approx(np.sqrt(2000 * variance), rel=0.07)
    assert model["X"].get_value().shape == (1000, 2)


@pytest.mark.parametrize("size", [1, 10])
def test_the_left_out_means_are_those_of_real_fits(size):
    rng, x, X = line(200)
    cluster = np.arange(200) // size
    y = x + 3 * rng.standard_t(2, 200)[cluster] + rng.normal(size=200) / 3
    model, idata = linear_fit(X, y, draws=4000)
    fit = read_pymc_fit(idata, model)
    design = pmr.Clustered(cluster) if size > 1 else Independent()
    given = fit, design.units(fit.objective.rows).groupings[0], rng, WorkerOptions(cores=1)
    # One run's short chains leave 0.025 sds of y as noise at the furthest row.
    runs = [left_out.LeftOut.of(*given) for _ in range(9)]
    means = np.mean([run.means(run.draws[:, :2] @ X.T, np.arange(200)) for run in runs], axis=0)
    wanted = [
        X[i] @ np.linalg.lstsq(X[cluster != g], y[cluster != g])[0] for i, g in enumerate(cluster)
    ]
    assert runs[0].refits
    np.testing.assert_allclose(means, wanted, atol=0.03 * y.std())
    plain = X @ np.linalg.lstsq(X, y)[0]
    assert np.std(means - wanted) < np.std(plain - wanted) / 2


def test_units_that_are_not_refitted_are_named(monkeypatch):
    rng, x, X = line(100)
    model, fit = linear_fit(X, x + 50 * (np.arange(100) == 17) + rng.normal(size=100))
    assert predict(fit, model, None).attrs["refitted"] == 1
    monkeypatch.setattr(left_out, "MAX_REFITS", 0)
    with pytest.warns(UserWarning, match=r"Pareto k.*\(17\)"):
        assert predict(fit, model, None).attrs["unreliable"] == "17"


SUPPORTS = {
    "positive": (lambda m, s: pm.Gamma.dist(mu=np.exp(m), sigma=s), np.exp, (1e-300, np.inf)),
    "share": (
        lambda m, s: pm.Beta.dist(mu=pm.math.invlogit(m), nu=5 * s),
        scipy.special.expit,
        (1e-300, 1 - 1e-16),
    ),
    "successes": (
        lambda m, s: pm.Binomial.dist(12, logit_p=m),
        lambda v: np.rint(12 * scipy.special.expit(2 * v)),
        (0, 12),
    ),
    "censored": (
        lambda m, s: pm.Censored.dist(pm.Normal.dist(m, s), lower=None, upper=1),
        lambda v: v.clip(max=1),
        (-np.inf, 1),
    ),
}


@pytest.mark.parametrize("name", SUPPORTS)
def test_draws_stay_in_the_support_and_cover(name):
    family, observe, (lower, upper) = SUPPORTS[name]
    rng, x, _ = line(3400)
    y = observe(0.5 * x + 0.5 * rng.laplace(size=3400))
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2, shape=2)
        dist = family(b[0] + b[1] * pm.Data("x", x[:400]), pm.LogNormal("s"))
        model.register_rv(
            pm.distributions.shape_utils.change_dist_size(dist, 400), "y", observed=y[:400]
        )
    result = predict(metropolis_fit(model, draws=600), model, {"x": x[400:]})
    assert lower <= result.predictions["y"].min() < result.predictions["y"].max() <= upper
    low, high = ends(result)
    assert np.mean((low <= y[400:]) & (y[400:] <= high)) > 0.86
    assert np.mean((low < y[400:]) & (y[400:] < high)) < 0.94


RIGHT = {
    "Tobit": lambda m, s: pm.Censored.dist(pm.Normal.dist(m, s), lower=0, upper=None),
    "truncated": lambda m, s: pm.TruncatedNormal.dist(m, s, lower=0),
    "hurdle": lambda m, s: pm.HurdleGamma.dist(0.6, mu=np.exp(m), sigma=s * np.exp(m) / 2),
    "zero-inflated": lambda m, s: pm.ZeroInflatedPoisson.dist(0.6 * s / s, np.exp(1 + m / 2)),
    "uneven lognormal": lambda m, s: pm.LogNormal.dist(m, s * np.exp(m / 2)),
    "custom": lambda m, s: pm.CustomDist.dist(
        m, s, dist=lambda m, s, size: pm.Normal.dist(m, s, size=size)
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_model_keeps_its_whole_distribution_at_each_row(name):
    """The parameters are drawn closely about the truth, so that this tests the noise alone."""
    rng, x, _ = line(1500)
    quick = {"random_seed": rng, "mode": "FAST_COMPILE"}
    y = pm.draw(RIGHT[name](x, 1.0), **quick)
    with pm.Model() as model:
        dist = RIGHT[name](pm.Normal("b") * pm.Data("x", x), pm.LogNormal("s"))
        model.register_rv(dist, "y", observed=y)
    fit = as_fit({"b": rng.normal(1, 1e-3, 1000), "s": rng.normal(1, 1e-3, 1000)})
    drawn = predict(fit, model, {"x": GRID[:, 1]}).predictions["y"].values.reshape(-1, 3)
    truth = pm.draw(RIGHT[name](np.tile(GRID[:, 1], (4000, 1)), 1.0), **quick)
    assert scipy.stats.ks_2samp(drawn, truth).statistic.max() < 0.1
    np.testing.assert_allclose((drawn == 0).mean(axis=0), (truth == 0).mean(axis=0), atol=0.06)


def test_bambi_draws_an_effect_for_a_new_group():
    rng, group = np.random.default_rng(0), np.arange(200) // 20
    table = pd.DataFrame({"g": group, "y": 5 * rng.normal(size=10)[group] + rng.normal(size=200)})
    model = bmb.Model("y ~ (1|g)", table, noncentered=False)
    drawn = multilevel_draws(np.ones((200, 1)), table.y.values, group, rng, 600).posterior
    names = {"b": "Intercept", "u": "1|g", "tau": "1|g_sigma", "u_dim_0": "g__factor_dim"}
    posterior = drawn.to_dataset().squeeze("b_dim_0", drop=True).rename(names)
    posterior["g__factor_dim"] = np.arange(10).astype(str)
    fit, new = xr.DataTree.from_dict({"posterior": posterior}), pd.DataFrame({"g": [0, 99]})
    old, fresh = sd_of(predict(fit, model, new, design=pmr.Clustered("g")))
    assert old == pytest.approx(1, rel=0.2)
    assert fresh == pytest.approx(table.y.std(), rel=0.3)


def sd_of(result):
    return result.predictions["y"].std(["chain", "draw"]).values


@pytest.mark.parametrize("design", [None, pmr.Survey(strata=np.arange(1000) % 2)])
def test_sampling_weights_choose_the_residuals(design):
    rng, x, X = line(1000)
    noisy = np.arange(1000) % 2
    y, weights = x + (1 + 4 * noisy) * rng.normal(size=1000), np.where(noisy, 0.1, 1.9)
    model = pmr.weight(linear_model(X, y), sampling=weights)
    result = predict(linear_draws(X, y, rng, weights=weights), model, {"X": GRID}, design=design)
    end = scipy.optimize.brentq(
        lambda z: scipy.special.ndtr([z, z / 5]) @ [0.95, 0.05] - 0.95, 0, 9
    )
    np.testing.assert_allclose(np.ptp(ends(result), axis=0), 2 * end, rtol=0.15)


def test_new_rows_in_the_groups_of_a_multilevel_model():
    rng, x, X = line(400)
    group, levels = np.arange(400) // 20, 3 * rng.normal(size=20)
    y = x + levels[group] + rng.exponential(size=400)
    fit, model = multilevel_draws(X, y, group, rng), multilevel_model(X, y, group)
    result = predict(fit, model, {"X": GRID, "group": [0, 1, 2]}, design=pmr.Clustered(group))
    wanted = GRID[:, 1] + levels[:3] + scipy.stats.expon.ppf([[0.05], [0.95]])
    np.testing.assert_allclose(ends(result), wanted, atol=0.7)
    with pytest.raises(pmr.Refusal, match="negative code"):
        predict(fit, model, {"X": GRID, "group": [0, 1, -1]})


@pytest.mark.parametrize("formula", ["y ~ scale(x) + kind", "p(y, n) ~ scale(x) + kind"])
def test_a_bambi_model_takes_a_table(formula):
    rng, x, _ = line(1400)
    table = pd.DataFrame(
        {"x": x, "kind": np.tile(["a", "b"], 700), "n": rng.integers(20, 40, 1400)}
    )
    table["y"] = rng.binomial(table.n, scipy.special.expit(x / 2 + rng.normal(size=1400)))
    family = "poisson" if formula[0] == "y" else "binomial"
    model = bmb.Model(formula, table[:400], family=family, center_predictors=False)
    model.build()
    fit, new = metropolis_fit(model.backend.model, draws=600), table[400:]
    result = predict(fit, model, new.drop(columns="y"))
    [drawn] = result.predictions.data_vars.values()
    assert drawn["__obs__"].values.tolist() == new.index.tolist()
    low, high = ends(result, drawn.name)
    assert 0.87 < np.mean((low <= new.y) & (new.y <= high)) < 0.96
    assert family == "poisson" or (drawn <= new.n.values).all()
    for bad, message in [
        (new.drop(columns="kind"), "lack `kind`"),
        (new.assign(x=np.nan), "`x` has missing"),
        (new.assign(kind="c"), "Bambi cannot predict"),
    ]:
        with pytest.raises(pmr.Refusal, match=message):
            predict(fit, model, bad)


def test_arviz_plots_and_netcdf_take_the_result(right, tmp_path):
    model, fit, X, y = right
    result = predict(fit, model, {"X": X[:50], "y": y[:50]})
    for plot in (az.plot_ppc_dist, az.plot_ppc_interval, az.plot_ppc_pit):
        assert plot(result).viz["figure"].item().axes[0].has_data()
    blind = predict(fit, model, {"X": X[:50]})
    assert az.plot_ppc_dist(blind, group="predictions", visuals={"observed_dist": False})
    assert blind.predictions["y"].equals(result.predictions["y"])
    result.to_netcdf(tmp_path / "result.nc")
    assert xr.load_datatree(tmp_path / "result.nc").identical(result)


def test_bad_input_is_named(right):
    model, fit, X, y = right
    for data, options, message in [
        ({"outcome": y}, {}, "lack `X`"),
        ({"X": X, "Z": X}, {}, "`data` has `Z`"),
        ({"X": X[:, 1]}, {}, "`X` must be like"),
        ({"X": np.ones((5, 3))}, {}, "cannot be evaluated"),
        ({"X": [[1, 0], [1, np.nan]]}, {}, r"missing or infinite values \(rows 1\)"),
        (None, {"design": pmr.Spatial(X[:, 1], metric="euclidean")}, "a new row depends on the"),
        (None, {"design": pmr.Clustered(np.arange(1000) % 10)}, "at least 18.*there are 10"),
        (None, {"ci_prob": 0.999}, "99.9% predictive interval needs at least 1999"),
    ]:
        with pytest.raises(pmr.Refusal, match=message):
            predict(fit, model, data, **options)
    with pm.Model() as fixed:
        pm.Normal(
            "y", X @ pm.Flat("b", shape=2), pm.LogNormal("sigma", 0, 1000, initval=1), observed=y
        )
    with pytest.raises(pmr.Refusal, match="plain array.*`pm.Data`"):
        predict(fit, fixed, {})
    with pm.Model() as choices:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=np.arange(60) % 3)
    with pytest.raises(pmr.Refusal, match="no order"):
        predict(metropolis_fit(choices, draws=400), choices, None)
