"""Leave-one-out at any learning rate, against exact refits."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust.model.provenance import stamp
from tests.exact import as_fit
from tests.inconsistent import leave_one_out, ridge_draws, ridge_model, simulate

X, Y = simulate(0, wrong=False, n=60, p=4)
MODEL = ridge_model(X, Y)


def at(eta, draws=4000):
    fit = ridge_draws(X, Y, eta, np.random.default_rng(0), draws)
    return pmr.loo(fit, model=pmr.temper(MODEL, eta))


def test_it_matches_exact_refits_and_ranks_across_eta(tmp_path):
    results = {eta: at(eta) for eta in (0.05, 0.25, 1)}
    exact = {eta: leave_one_out(X, Y, eta) for eta in results}
    np.testing.assert_allclose(results[0.25].elpd_i, exact[0.25], atol=0.04)
    assert results[0.25].elpd == pytest.approx(exact[0.25].sum(), abs=0.3)
    results[1].to_netcdf(tmp_path / "loo.nc")
    results[1] = type(results[1]).from_netcdf(tmp_path / "loo.nc")
    table = az.compare({str(eta): result for eta, result in results.items()})
    assert list(table.index) == [str(e) for e in sorted(exact, key=lambda e: -exact[e].sum())]
    assert "elpd_loo" in repr(results[1])


def test_at_eta_one_it_is_arvizs():
    fit = ridge_draws(X, Y, 1, np.random.default_rng(0), 1000)
    ours = pmr.loo(fit, model=MODEL)
    b, variance = (fit.posterior[name].values for name in ("b", "variance"))
    terms = scipy.stats.norm.logpdf(Y, b @ X.T, np.sqrt(variance)[..., None])
    fit["log_likelihood"] = as_fit({"y": terms.reshape(-1, len(Y))})["posterior"].to_dataset()
    theirs = az.loo(fit, pointwise=True)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, equal_nan=False)
    np.testing.assert_allclose([ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p])


def mean_fit(y, weights, eta=0.5):
    with pm.Model() as model:
        pmr.Fractional("y", pm.Normal.dist(pm.Flat("mu")), eta=eta, observed=y)
    centre, sd = np.average(y, weights=weights), (eta * weights.sum()) ** -0.5
    return model, as_fit({"mu": np.random.default_rng(0).normal(centre, sd, 4000)})


def exact_score(y, weights, out, removed, eta=0.5):
    """The joint log density of the rows `out`, with `removed` taken off their weights."""
    rest = weights - removed * out
    covariance = np.eye(out.sum()) + 1 / (eta * rest.sum())
    return scipy.stats.multivariate_normal.logpdf(
        y[out] - np.average(y, weights=rest), cov=covariance
    )


def test_clusters_weights_and_missing_values():
    rng = np.random.default_rng(0)
    y, counts, rows = rng.normal(size=30), rng.integers(4, size=30), np.arange(30)
    ones, sampling = np.ones(30), (counts + 1) / (counts + 1).mean()

    model, fit = mean_fit(y, ones)
    found = pmr.loo(fit, model=model, design=pmr.Clustered(rows // 3)).elpd_i
    exact = [exact_score(y, ones, rows // 3 == g, 1) for g in range(10)]
    np.testing.assert_allclose(found, exact, atol=0.05)

    found = pmr.loo(mean_fit(y, counts)[1], model=pmr.weight(model, frequency=counts)).elpd_i
    exact = [exact_score(y, counts, rows == i, 1) for i in np.repeat(rows, counts)]
    np.testing.assert_allclose(found, exact, atol=0.03)

    found = pmr.loo(mean_fit(y, sampling)[1], model=pmr.weight(model, sampling=counts + 1)).elpd_i
    exact = [w * exact_score(y, sampling, rows == i, w) for i, w in enumerate(sampling)]
    np.testing.assert_allclose(found, exact, atol=0.05)

    with pytest.warns(pm.exceptions.ImputationWarning):
        gappy = mean_fit(np.append(y, np.nan), np.append(ones, 0))[0]
    found = pmr.loo(fit, model=gappy).elpd_i
    np.testing.assert_allclose(found, [exact_score(y, ones, rows == i, 1) for i in rows], atol=0.03)


def test_an_influential_row_is_refitted_or_named():
    y = np.append(np.zeros(9), 60)
    model, fit = mean_fit(y, np.ones(10))
    with pytest.warns(UserWarning, match=r"Pareto k is above 0.70 for .*9\)"):
        assert pmr.loo(fit, model=model, refit=False).warning
    found = pmr.loo(fit, model=model, progressbar=False, cores=1).elpd_i[-1]
    assert found == pytest.approx(exact_score(y, np.ones(10), np.arange(10) == 9, 1), abs=1.5)


def test_a_cluster_with_its_own_effect_is_refitted():
    rng, group = np.random.default_rng(0), np.repeat(range(6), 10)
    y = 2 * rng.normal(size=6)[group] + rng.normal(size=60)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, 2, shape=6)[group], 1, observed=y)
    draws = rng.normal(np.bincount(group, y) / 10.25, 10.25**-0.5, (2000, 6))
    result = pmr.loo(
        as_fit({"u": draws}), model=model, design=pmr.Clustered(group), progressbar=False, cores=1
    )
    marginal = scipy.stats.multivariate_normal(np.zeros(10), np.eye(10) + 4)
    refitted = result.pareto_k.values == 0
    assert refitted.sum() == result.dataset.attrs["refitted"] > 3
    expected = marginal.logpdf(y.reshape(6, 10))
    np.testing.assert_allclose(result.elpd_i[refitted], expected[refitted], atol=0.3)
    assert not result.warning


def test_refusals(fan):
    model, fit = fan
    bagged = fit.copy()
    bagged["posterior"].attrs = stamp("sample_bagged", "independent rows")
    for corrected, method in ((pmr.adjust(fit, model=model), "adjust"), (bagged, "sample_bagged")):
        with pytest.raises(pmr.Refusal, match=f"from `{method}`, so they are not the prior times"):
            pmr.loo(corrected, model=model)
    with pytest.raises(pmr.Refusal, match="another `eta`"):
        pmr.loo(fit, model=pmr.temper(model, 0.5))
    with pytest.raises(pmr.Refusal, match="still depends"):
        pmr.loo(fit, model=model, design=pmr.Serial(np.arange(200)))


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_loss_is_scored_by_its_expectation_in_any_units(unit):
    y, variance = unit * Y, unit**2 / 0.5
    with pm.Model():
        pmr.Gibbs("y", pmr.losses.squared, pm.Flat("m"), eta=1 / variance, observed=y)
        draws = np.random.default_rng(0).normal(y.mean(), (variance / 60) ** 0.5, 4000)
        result = pmr.loo(as_fit({"m": draws}))
    errors = (y - y.mean()) * 60 / 59
    assert result.elpd == pytest.approx(-(errors**2 + variance / 59).sum() / 2, rel=0.02)
