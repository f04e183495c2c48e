from contextlib import nullcontext

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.program import evaluate
from pymc_robust.methods.outliers.distribution import discounted, mean_weight
from tests.contaminated import contaminated, least_squares, line
from tests.exact import linear_model, metropolis_fit
from tests.gallery.fitting import build

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
X, Y, CLEAN, BAD = contaminated(0)
TRUTH = np.array([1, 2, np.log(0.5)])


def weights(model, theta, name="y_weight"):
    return PyMCObjective(model).constrain(np.atleast_2d(theta), [name])[name][0]


def kummer(excess):
    """The log density and the mean weight, from SciPy's special function."""
    whole = scipy.special.hyp1f1(0.1, 0.11, excess)
    return np.log(whole), scipy.special.hyp1f1(1.1, 1.11, excess) / whole / 1.1


@pytest.fixture(scope="module")
def tolerant():
    return pmr.downweight_outliers(line(X, Y))


def test_the_weight_integrates_out_to_kummers_function():
    excess = np.r_[-1e9, -300, np.linspace(-40, 40, 161), 300]
    tensor = pt.as_tensor(excess)
    found = evaluate([discounted(tensor), mean_weight(tensor)])
    np.testing.assert_allclose(found, kummer(excess), atol=1e-7)


def test_terms_and_weights_match_the_closed_form():
    tolerant = pmr.downweight_outliers(line(X, Y), unbiased=False)
    level = tolerant["y_reference"].get_value()
    terms, weight = kummer(scipy.stats.norm(1 + 2 * X, 0.5).logpdf(Y) - level)
    np.testing.assert_allclose(PyMCObjective(tolerant).terms(TRUTH)[0], terms + level, atol=1e-7)
    np.testing.assert_allclose(weights(tolerant, TRUTH), weight, atol=1e-7)
    assert tolerant.named_vars_to_dims["y_weight"] == ("row",)


def test_units_and_row_order_do_not_matter(tolerant):
    order = np.random.default_rng(0).permutation(len(X))
    other = pmr.downweight_outliers(line(X[order], Y[order], 1e-6))
    found = weights(other, [1e-6, 2e-6, np.log(0.5e-6)])
    np.testing.assert_allclose(found, weights(tolerant, TRUTH)[order], atol=1e-3, equal_nan=False)


def test_it_finds_the_clean_slope_in_millimetres_and_can_be_adjusted():
    model = pmr.downweight_outliers(line(X, Y, 1000))
    fit = metropolis_fit(model, draws=600)
    slope, error = least_squares(X, CLEAN)
    assert abs(fit.posterior["b"].mean() / 1000 - slope) < 2 * error
    weight = fit.posterior["y_weight"].mean(["chain", "draw"]).values
    assert weight[BAD].max() < 0.01 < weight[~BAD].min()
    assert not pmr.diagnose(fit, model=model).miscalibrated
    robust = pmr.adjust(fit, model=model).posterior
    assert robust["b"].std() / 1000 == pytest.approx(least_squares(X[~BAD], Y[~BAD])[1], rel=0.25)
    assert robust["y_weight"].mean(["chain", "draw"])[BAD].max() < 0.01
    with pytest.raises(pmr.Refusal, match="another model"):
        pmr.adjust(fit, model=line(X, Y, 1000))


def test_a_cluster_that_hides_in_the_ordinary_fit_is_found():
    y = CLEAN + 15 * (np.arange(len(X)) < 70)
    start = PyMCObjective(model := pmr.downweight_outliers(line(X, y))).start
    weight = weights(model, start)
    assert weight[:70].max() < 0.01 < np.median(weight[70:])
    # The sampler's jitter now moves the start by about one posterior sd.
    jittered = PyMCObjective(model).constrain(start[None] + 1)
    assert 0 < jittered["a"] - PyMCObjective(model).constrain(start[None])["a"] < 0.1


def test_a_cluster_of_high_leverage_is_found():
    model = pmr.downweight_outliers(line(np.where(BAD, 10 + X / 10, X), CLEAN))
    weight = weights(model, PyMCObjective(model).start)
    assert weight[BAD].max() < 0.01 < np.median(weight[~BAD])


def test_a_long_tail_that_the_model_has_is_not_discounted():
    y = np.random.default_rng(0).lognormal(0, 2, 1000)
    with pm.Model() as model:
        pm.LogNormal("y", pm.Normal("mu", 0, 10), 2, observed=y)
    assert (weights(pmr.downweight_outliers(model), [0.0]) >= 0.5).mean() > 0.988


def test_rows_that_the_model_knows_to_be_noisy_are_not_outliers():
    rng, scale = np.random.default_rng(1), np.where(np.arange(200) < 40, 1000.0, 1.0)
    y = scale * rng.normal(size=200)
    y[[0, 100]] = 20_000, 20
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), scale, observed=y)
    weight = weights(pmr.downweight_outliers(model), [0.0])
    assert np.isfinite(weight).all()
    assert list(np.flatnonzero(weight < 0.05)) == [0, 100]


def test_counts_with_a_missing_value_code():
    y = np.random.default_rng(0).poisson(6, 150)
    y[:10] = 9999
    with pm.Model() as model:
        pm.Poisson("y", pm.LogNormal("rate", 0, 3), observed=y)
    tolerant, rates = PyMCObjective(pmr.downweight_outliers(model)), np.geomspace(1, 1e4, 300)
    mode = rates[np.argmax([tolerant.logp(np.log([rate])) for rate in rates])]
    assert mode == pytest.approx(y[10:].mean(), abs=0.2)


def test_tempering_and_frequencies_commute_with_it(tolerant):
    terms = PyMCObjective(tolerant).terms(TRUTH)[0]
    for model in (pmr.temper(tolerant, 0.1), pmr.downweight_outliers(pmr.temper(line(X, Y), 0.1))):
        np.testing.assert_allclose(
            PyMCObjective(model).terms(TRUTH)[0], 0.1 * terms, atol=1e-5, equal_nan=False
        )
        np.testing.assert_allclose(
            weights(model, TRUTH), weights(tolerant, TRUTH), atol=1e-4, equal_nan=False
        )
    counts = np.arange(len(X)) % 3
    counted = pmr.downweight_outliers(pmr.weight(line(X, Y), frequency=counts), unbiased=False)
    repeated = pmr.downweight_outliers(line(X.repeat(counts), Y.repeat(counts)), unbiased=False)
    assert PyMCObjective(counted).logp(TRUTH) == pytest.approx(
        PyMCObjective(repeated).logp(TRUTH), abs=0.01
    )


def shifted(mean, sigma, size):
    return mean + sigma * pm.Normal.dist(size=size)


def written_as(kind, y):
    with pm.Model(coords={"row": np.arange(len(X))}) as model:
        a, b, sigma = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10), pm.HalfNormal("sigma", 10)
        mean = a + b * X
        if kind == "potential":
            pm.Potential("y", pm.logp(pm.Normal.dist(mean, sigma), y), dims="row")
        elif kind == "dims":
            data = pmd.Data("outcome", xr.DataArray(y, dims="row"))
            pmd.Normal("y", pmd.as_xtensor(mean, dims=("row",)), sigma, observed=data)
        elif kind == "derived":
            pm.CustomDist("y", mean, sigma, dist=shifted, observed=y, dims="row")
        elif kind == "censored":
            pm.Censored("y", pm.Normal.dist(mean, sigma), upper=99, observed=y, dims="row")
        else:
            pm.Normal("y", mean, sigma, observed=y, dims="row")
    return model


@pytest.mark.parametrize("kind", ["potential", "dims", "derived"])
def test_any_way_to_write_the_likelihood(kind, tolerant):
    model = pmr.downweight_outliers(written_as(kind, Y), unbiased=kind != "potential")
    if kind != "potential":
        slopes = (PyMCObjective(m).gradient(TRUTH)[1] for m in (model, tolerant))
        np.testing.assert_allclose(*slopes, atol=0.4 * np.sqrt(len(X)) / 0.5)
    found = weights(model, TRUTH)
    np.testing.assert_allclose(found, weights(tolerant, TRUTH), atol=1e-4, equal_nan=False)


def test_missing_values_are_as_dropped_rows():
    seen = np.arange(len(X)) % 7 != 3
    dropped = weights(pmr.downweight_outliers(line(X[seen], Y[seen])), TRUTH)
    for kind in ("plain", "censored"):
        model = pmr.downweight_outliers(written_as(kind, np.where(seen, Y, np.nan)))
        found = weights(model, TRUTH)
        np.testing.assert_allclose(found[seen], dropped, atol=1e-4, equal_nan=False)
        assert np.isnan(found[~seen]).all()


def test_a_multivariate_row_has_one_weight():
    y = np.random.default_rng(0).normal(size=(60, 2))
    y[7] = 9, -9
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("mu", shape=2), np.eye(2), observed=y)
    assert list(np.flatnonzero(weights(pmr.downweight_outliers(model), [0, 0.0]) < 0.05)) == [7]


def test_group_effects_do_not_collapse():
    rng, group = np.random.default_rng(0), np.arange(200) % 10
    effects = 3 * rng.normal(size=10)
    y = effects[group] + rng.normal(size=200) + 30 * BAD
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 5), shape=10)
        pm.Normal("y", u[group], pm.HalfNormal("sigma", 5), observed=y)
    level = pmr.downweight_outliers(model)["y_reference"].get_value()
    assert level == pytest.approx(scipy.stats.norm.logpdf(0.76) - 2, abs=0.2)


def test_predictions_come_from_the_base_and_the_input_is_unchanged():
    model = line(X, Y)
    before = PyMCObjective(model).logp(TRUTH)
    drawn = PyMCObjective(pmr.downweight_outliers(model)).simulate(TRUTH, np.random.default_rng(0))
    assert scipy.stats.kstest((drawn["y"] - 1 - 2 * X) / 0.5, "norm").pvalue > 0.001
    assert PyMCObjective(model).logp(TRUTH) == before
    assert set(model.named_vars) == {"a", "b", "sigma", "y"}


def test_refusals(tolerant):
    with pytest.raises(pmr.Refusal, match="15 rows are too few for 3 parameters"):
        pmr.downweight_outliers(line(X[:15], Y[:15]))
    with pytest.raises(pmr.Refusal, match="downweighted already"):
        pmr.downweight_outliers(tolerant)
    with pytest.raises(pmr.Refusal, match="collapses"):
        pmr.downweight_outliers(line(X, np.where(BAD, Y, 0)))
    with pytest.raises(pmr.Refusal, match="simulations of `y`.*unbiased=False"):
        pmr.downweight_outliers(written_as("potential", Y))
    with pytest.raises(pmr.Refusal, match="`x_unobserved` belongs to one row"):
        pmr.downweight_outliers(build("imputed predictor", False, "").model)
    with pytest.raises(pmr.Refusal, match="`eta` is 0"):
        pmr.downweight_outliers(pmr.temper(line(X, Y), 0))
    with pytest.raises(pmr.Refusal, match="downweighted"):
        pmr.sample_martingale(model=tolerant)


@pytest.mark.parametrize(("events", "refused"), [(8, True), (15, True), (150, False)])
def test_rare_events_are_not_taken_for_outliers(events, refused):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 5), observed=np.arange(500) < events)
    with pytest.raises(pmr.Refusal, match="rare events") if refused else nullcontext():
        assert "y_weight" in pmr.downweight_outliers(model).named_vars


def test_new_data_need_a_new_reference():
    tolerant = pmr.downweight_outliers(linear_model(np.column_stack([X**0, X]), Y))
    tolerant.logp()
    pm.set_data({"outcome": 3 * Y}, model=tolerant)
    with pytest.raises(pmr.Refusal, match="`outcome` was changed"):
        pm.sample(model=tolerant)


N = 10_000
EVEN = (np.arange(N) + 0.5) / N


@pytest.mark.parametrize(
    ("observe", "truth", "error"),
    [
        (lambda s: pm.Normal("y", 0, s, observed=scipy.stats.norm.ppf(EVEN)), 1, 0.5**0.5),
        (lambda s: pm.Exponential("y", 1 / s, observed=-np.log(EVEN)), 1, 1),
        (lambda s: pm.Poisson("y", s, observed=scipy.stats.poisson.ppf(EVEN, 3)), 3, 3**-0.5),
        (lambda s: pm.Bernoulli("y", logit_p=s, observed=scipy.special.expit(1) > EVEN), 1, 2.26),
    ],
)
def test_clean_data_leave_no_bias(observe, truth, error):
    """The data are exact quantiles, and `error` is one row's, on the log scale."""
    with pm.Model() as model:
        observe(pm.HalfFlat("s"))
    objective, error = PyMCObjective(pmr.downweight_outliers(model)), error / N**0.5
    below, above = (objective.gradient(np.log([truth]) + x * error)[1] for x in (-0.4, 0.4))
    assert below > 0 > above


@pytest.mark.parametrize("layout", ["missing", "transposed", "repeated"])
def test_no_bias_in_any_layout(layout):
    scales = np.array([1.0, 10, 100])
    y = scipy.stats.norm.ppf((np.arange(1000) + 0.5) / 1000)[:, None] * scales
    with pm.Model(coords={"row": range(1000), "site": range(3)}) as model:
        s = pm.HalfFlat("s")
        if layout == "transposed":
            sigma = pmd.as_xtensor(s * scales, dims=("site",))
            data = pmd.Data("data", xr.DataArray(y.T, dims=("site", "row")))
            pmd.Normal("y", 0, sigma, observed=data, dims=("site", "row"))
        else:
            y[:, 1] *= np.nan if layout == "missing" else 1
            pm.Normal("y", 0, s * scales, observed=y)
    model = pmr.weight(model, frequency=np.full(y.shape, 5)) if layout == "repeated" else model
    objective = PyMCObjective(pmr.downweight_outliers(model))
    # Without the correction, log s is off by 0.03.
    below, above = (objective.gradient(np.array([x]))[1] for x in (-0.006, 0.006))
    assert below > 0 > above
    found = objective.constrain(np.zeros((1, 1)), ["y_weight"])["y_weight"][0]
    # The rows are in order, so the first and the last are the most extreme at every site.
    assert ((found.T if layout == "transposed" else found)[[0, -1], ::2] < 0.5).all()
