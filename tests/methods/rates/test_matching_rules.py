"""The rules in closed form, against their formulas and the coverage that they claim."""

import numpy as np
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from pymc_robust.rates import Conservative, MeanEigenvalue, Spectral, Trace
from tests.benchmarks.scenarios import SCENARIOS, Sample, Scenario
from tests.exact import as_fit, linear_draws, linear_fit, metropolis_fit
from tests.loss_models import QuantileRegression, SpatialMedian

TABLE = [
    (Conservative, 1 / 9, 0.95),
    (MeanEigenvalue, 0.2, 0.86),
    (Trace, 5 / 9, 0.62),
    (Spectral, 1, 0.49),
]


def white(n, size, seed=0):
    """Data whose mean is exactly 0 and whose covariance is exactly I."""
    z = np.random.default_rng(seed).normal(size=(n, size))
    return np.linalg.qr(z - z.mean(axis=0))[0] * np.sqrt(n)


def means(y, eta=1.0, prior=10, labels=None):
    """Unit normals about unknown means, with exact draws. A row has D = I, and V = Cov(y)."""
    with pm.Model(coords={"side": labels or list("ab")}) as model:
        mu = pm.Normal("mu", 0, prior, dims="side")
        pmr.Gibbs("y", lambda y, mu: ((y - mu) ** 2).sum(-1) / 2, mu, eta=eta, observed=y)
    precision = eta * len(y) + prior**-2
    noise = np.random.default_rng(1).normal(size=(1000, y.shape[1])) / np.sqrt(precision)
    return model, as_fit({"mu": eta * y.sum(axis=0) / precision + noise}, model)


@pytest.mark.parametrize(("pilot", "prior"), [(1, 10), (1e-6, 1), (0.01, 10), (1000, 10)])
def test_the_table_from_a_pilot_at_any_eta(pilot, prior):
    model, fit = means(white(1000, 2) * [1, 3], pilot, prior)
    for rule, eta, worst in TABLE:
        rate = pmr.learning_rate(fit, rule=rule(), model=model)
        assert rate.eta == pytest.approx(eta, rel=0.01)
        np.testing.assert_allclose(rate.eigenvalues, [9, 1], rtol=0.01)
        reach = scipy.special.ndtri((1 + worst) / 2) / 1.96 * scipy.special.ndtri(0.945)
        assert rate.coverage["mu[b]"] == pytest.approx(2 * scipy.special.ndtr(reach) - 1, abs=0.01)
        assert not rate.fits_all
        assert any("replaces the model's η" in note for note in rate.notes) == (pilot != 1)


def test_one_eta_fits_when_the_directions_agree():
    model, fit = means(2 * white(1000, 2))
    rate = pmr.learning_rate(fit, model=model)
    assert rate.fits_all
    assert not rate.notes
    np.testing.assert_allclose(rate.coverage, 0.89, atol=0.002)


def test_implied_coverage_counts_the_prior():
    y = white(50, 2) * [1, 3]
    model, fit = means(y, prior=0.2)
    rate = pmr.learning_rate(fit, rule=lambda pilot: 0.5, model=model)
    claimed, real = 25 + 25, 0.25 * 50 * np.array([1, 9]) + 25
    expected = 2 * scipy.special.ndtr(scipy.special.ndtri(0.945) * np.sqrt(claimed / real)) - 1
    np.testing.assert_allclose(rate.coverage, expected, atol=0.015)


def test_a_users_rule_sees_d_and_v_at_eta_one():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(4000), rng.normal(3, 2, 4000)])
    y = rng.poisson(np.exp(0.3 * X[:, 1]) * rng.gamma(2, 0.5, 4000))
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(X @ pm.Flat("b", shape=2)), observed=y)
    model, seen = pmr.temper(model, 0.3), []
    rate = pmr.learning_rate(
        metropolis_fit(model, draws=600), rule=lambda pilot: seen.append(pilot) or 2, model=model
    )
    glm = sm.GLM(y, X, sm.families.Poisson()).fit()
    scores = glm.model.score_obs(glm.params)
    assert rate.eta == 2
    assert seen[0].labels == ["b[0]", "b[1]"]
    np.testing.assert_allclose(seen[0].sensitivity, -glm.model.hessian(glm.params), rtol=0.02)
    np.testing.assert_allclose(seen[0].variability, scores.T @ scores, rtol=0.08)


@pytest.mark.parametrize("rule", [Conservative, MeanEigenvalue])
def test_eigenvalue_rules_ignore_units_and_row_order(rule):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(300), x := rng.normal(size=300)])
    y, order = x + np.abs(x) * rng.normal(size=300), rng.permutation(300)
    fits = linear_fit(X, y), linear_fit(X[order] @ [[1, 50], [0, 1e3]], 7 * y[order])
    first, second = (pmr.learning_rate(fit, rule=rule(), model=model).eta for model, fit in fits)
    assert first == pytest.approx(second, rel=0.03)


def test_var_names_takes_the_marginal():
    y = white(1000, 2) * [2, 3]
    with pm.Model() as model:
        for name, column in zip("ab", y.T, strict=True):
            pm.Normal(f"y_{name}", pm.Flat(name), observed=column)
    fit = as_fit(dict(zip("ab", white(1000, 2, 1).T / np.sqrt(1000), strict=True)))
    given = {"model": model, "design": pmr.Independent(paired=True)}
    assert pmr.learning_rate(fit, var_names="a", **given).eta == pytest.approx(1 / 4, rel=0.01)
    assert pmr.learning_rate(fit, **given).eta == pytest.approx(1 / 9, rel=0.01)


def test_clusters_of_copies_divide_eta():
    model, fit = means(np.repeat(white(400, 2), 5, axis=0))
    rate = pmr.learning_rate(fit, model=model, design=pmr.Clustered(np.arange(2000) // 5))
    assert rate.eta == pytest.approx(1 / 5, rel=0.02)


def test_few_clusters_get_the_width_of_a_t_interval():
    model, fit = means(np.repeat(white(10, 2), 5, axis=0))
    eta = pmr.learning_rate(fit, model=model, design=pmr.Clustered(np.arange(50) // 5)).eta
    assert 1.96 / np.sqrt(50 * eta) == pytest.approx(scipy.stats.t.ppf(0.975, 9) / 3, rel=0.06)


def test_a_composite_likelihood_by_its_rows_and_by_a_simulator():
    def draw(params, rng):
        return params["mu"] + np.sqrt(0.5) * (rng.normal(size=(600, 4)) + rng.normal(size=(600, 1)))

    y = draw({"mu": 0}, np.random.default_rng(0))
    with pm.Model() as model:
        pmr.Composite("y", lambda y, mu: -((y - mu) ** 2) / 2, pm.Flat("mu"), observed=y)
    fit = as_fit({"mu": y.mean() + white(1000, 1)[:, 0] / np.sqrt(y.size)})
    own = pmr.learning_rate(fit, model=model).eta
    assert own == pytest.approx(4 / y.sum(axis=1).var(), rel=0.02)
    simulated = pmr.learning_rate(fit, model=model, design=draw, random_seed=0).eta
    assert simulated == pytest.approx(1 / 2.5, rel=3 * np.sqrt(2 / 1000))
    for rule in (pmr.rates.Coverage(), pmr.rates.SafeBayes()):
        with pytest.raises(TypeError, match="needs independent units"):
            pmr.learning_rate(fit, model=model, design=draw, rule=rule)


def test_the_spatial_median():
    case, rng = SpatialMedian(5), np.random.default_rng(0)
    sample = Sample(*white(2000, 2).T)
    model = case.load(sample)
    rate = pmr.learning_rate(case.fit(sample, rng), rule=MeanEigenvalue(), model=model)
    assert rate.eta == pytest.approx(1.2533, rel=0.05)


def test_a_kinked_loss_gives_one_eta_from_far_apart_pilots():
    found = []
    for pilot in (0.2, 30):
        case, rng = QuantileRegression(0.5, pilot), np.random.default_rng(0)
        sample = case.draw(rng)
        model = case.load(sample)
        found.append(pmr.learning_rate(case.fit(sample, rng), model=model).eta)
    assert found[0] == pytest.approx(found[1], rel=0.15)


def test_frequency_weights_are_repeated_rows():
    rng = np.random.default_rng(0)
    X, counts = (
        np.column_stack([np.ones(150), x := rng.normal(size=150)]),
        rng.integers(4, size=150),
    )
    y = x + np.abs(x) * rng.normal(size=150)
    model, fit = linear_fit(np.repeat(X, counts, axis=0), np.repeat(y, counts))
    weighted = pmr.weight(linear_fit(X, y)[0], frequency=counts)
    rate = pmr.learning_rate(linear_draws(X, y, rng, weights=counts), model=weighted)
    assert rate.eta == pytest.approx(pmr.learning_rate(fit, model=model).eta, rel=0.04)


def test_directions_that_group_effects_hold_have_no_say():
    case = Scenario(SCENARIOS["missing random slope"].draw, "multilevel")
    sample = case.draw(rng := np.random.default_rng(0))
    given = {"model": case.load(sample), "design": sample.design}
    with pytest.raises(pmr.Refusal, match="would shrink the group effects"):
        pmr.learning_rate(fit := case.fit(sample, rng), **given)
    rate = pmr.learning_rate(fit, var_names="b", **given)
    # Slopes of sd 0.8, in groups of 20, about noise of variance 1 + 0.64.
    assert rate.eta == pytest.approx(1 / (1 + 20 * 0.64 / 1.64), rel=0.35)
    assert any("`b[0]` has no say" in note for note in rate.notes)
    with pytest.raises(pmr.Refusal, match="hardly moves the width of `tau`"):
        pmr.learning_rate(fit, var_names="tau", **given)
    with pytest.raises(pmr.Refusal, match="`u` has an effect for each unit"):
        pmr.learning_rate(fit, rule=pmr.rates.Coverage(), **given)


@pytest.mark.parametrize("rule", [*(row[0] for row in TABLE), pmr.rates.Coverage])
@pytest.mark.parametrize(
    ("spread", "named"),
    [([[1, 0], [0, 0]], r"`mu\[b\]`"), ([[1, 1], [0, 0]], r"`mu\[a\]`, `mu\[b\]`")],
)
def test_a_singular_v_names_the_direction(rule, spread, named):
    model, fit = means(2 + white(100, 2) @ spread)
    with pytest.raises(pmr.Refusal, match=f"V is singular along {named}"):
        pmr.learning_rate(fit, rule=rule(), model=model)


@pytest.mark.parametrize("value", [0, 2.1])
def test_constant_data_give_no_infinite_eta(value):
    model, fit = means(np.full((100, 2), float(value)))
    with pytest.raises(pmr.Refusal, match=r"V is singular along `mu\[a\]`, `mu\[b\]`"):
        pmr.learning_rate(fit, model=model)


def test_a_parameter_of_one_row_is_singular():
    X = np.column_stack([np.ones(60), np.arange(60) == 7])
    model, fit = linear_fit(X, np.random.default_rng(0).normal(size=60))
    with pytest.raises(pmr.Refusal, match=r"V is singular along `b\[1\]`"):
        pmr.learning_rate(fit, model=model)


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (Trace, TypeError, r"`rule=Trace\(\)`"),
        ("trace", TypeError, "must be a rule"),
        (lambda pilot: np.inf, ValueError, "finite and above 0"),
        (lambda pilot: np.nan, ValueError, "finite and above 0"),
        (lambda pilot: 1 / pilot.eigenvalues, TypeError, "one number"),
        (lambda pilot: pmr.rates.Choice(1, xr.Dataset()), ValueError, "needs `eta`"),
    ],
)
def test_bad_rules(fan, rule, error, message):
    with pytest.raises(error, match=message):
        pmr.learning_rate(fan[1], rule=rule, model=fan[0])


def test_an_adjusted_fit_is_read_from_its_original(fan):
    model, fit = fan
    again = pmr.learning_rate(pmr.adjust(fit, model=model), model=model)
    assert again.eta == pmr.learning_rate(fit, model=model).eta


def test_the_result_is_saved_printed_and_plotted(tmp_path):
    model, fit = means(white(200, 2) * [1, 3], labels=["<b>", r"$\x$"])
    rate = pmr.learning_rate(fit, model=model)
    rate.to_netcdf(tmp_path / "rate.nc")
    loaded = pmr.rates.LearningRate.from_netcdf(tmp_path / "rate.nc")
    assert repr(loaded) == repr(rate)
    assert float(loaded) == rate.eta
    assert "No single η fits" in repr(rate)
    assert "mu[&lt;b&gt;]" in rate._repr_html_()
    plot = pmr.plot_learning_rate(loaded)
    plot.savefig(tmp_path / "rate.png")
    np.testing.assert_allclose(plot.get_target("eta", {}).lines[0].get_xdata(), [1 / 9, 1], 0.02)
    with pytest.raises(TypeError, match="takes the result"):
        pmr.plot_learning_rate(fit)
