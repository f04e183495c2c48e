import cloudpickle
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
import scipy
import xarray as xr
from pymc.model.fgraph import clone_model

import pymc_robust as pmr
from pymc_robust.backends.pymc import fit as calibrated
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.model.provenance import stamp
from pymc_robust.refit.from_maximum import posterior_draws
from pymc_robust.refit.optimum import find_optimum
from tests import exact
from tests.benchmarks.methods import Case
from tests.benchmarks.scenarios import SCENARIOS
from tests.gallery.fitting import build
from tests.loss_models import QuantileRegression

Y = 5 + 3 * scipy.stats.zscore(np.random.default_rng(0).normal(size=25))


def location(y=Y):
    """The model N(θ, 1) with the prior N(0, 1), and its exact draws."""
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Data("prior_mean", 0.0), 1)
        pm.Deterministic("double", 2 * theta)
        mean = theta + pm.Data("offset", 0 * y)
        pm.Normal("y", mean, 1, observed=pm.Data("outcome", y), shape=mean.shape)
    z = np.random.default_rng(1).normal(size=2000)
    return model, exact.as_fit({"theta": y.sum() / 26 + z / np.sqrt(26)})


def logp(model, theta, likelihood=None):
    return PyMCObjective(model, likelihood, curved=True).logp(np.array(theta, float, ndmin=1))


def moments(model):
    """Of a normal posterior, from three values of its log density."""
    low, middle, high = (logp(model, theta) for theta in (-1, 0, 1))
    variance = 1 / (2 * middle - low - high)
    return variance * (high - low) / 2, variance


def stretched_draws(values, theta):
    """Under a flat prior, the stretched parameters have the plain posterior."""
    center, matrix = values["curvature_center"].values, values["curvature_matrix"].values
    return center + np.linalg.solve(matrix, (theta - center).T).T


def test_the_closed_form():
    model, fit = location()
    closed = (125 / 34, 9 / 34)
    np.testing.assert_allclose(moments(pmr.curvature(model, matrix=1 / 3, center=5)), closed)
    np.testing.assert_allclose(moments(pmr.curvature(model, fit, jackknife=False)), closed, 2e-3)
    # The jackknife takes the variance as 9 · (26/25)², and its bias is 26/25.
    squares = (Y - Y.mean()) ** 2
    dof = min(24.07, 2 * 25 * squares.mean() ** 2 / squares.var())
    precision = 25 / (9 * 1.04 * (scipy.special.stdtrit(dof, 0.975) / 1.96) ** 2)
    expected = (5 * precision / (1 + precision), 1 / (1 + precision))
    np.testing.assert_allclose(moments(pmr.curvature(model, fit)), expected, 2e-3)
    known = pmr.curvature(model, fit, design=lambda p, rng: rng.normal(p["theta"], 3, 25))
    np.testing.assert_allclose(moments(known), closed, 0.08)


@pytest.mark.parametrize("eta", [0.02, 30])
def test_the_learning_rate_does_not_matter(eta):
    z = np.random.default_rng(1).normal(size=2000) / np.sqrt(1 + 25 * eta)
    fit = exact.as_fit({"theta": 125 * eta / (1 + 25 * eta) + z})
    curved = pmr.curvature(pmr.temper(location()[0], eta), fit, jackknife=False)
    np.testing.assert_allclose(moments(curved), (125 / 34, 9 / 34), 5e-3)


def test_a_calibrated_fit_is_read_at_its_own_learning_rate():
    model, z = location()[0], np.random.default_rng(1).normal(size=2000)
    fit = exact.as_fit({"theta": 25 / 6 + z / np.sqrt(6)})
    record = calibrated.record(calibrated.at_eta(PyMCObjective(model), 0.2))
    fit["posterior"].attrs = stamp(
        calibrated.CALIBRATED, "independent rows", independent_rows=1, **record
    )
    curved = pmr.curvature(model, fit, jackknife=False)
    np.testing.assert_allclose(moments(curved), (125 / 34, 9 / 34), 5e-3)


@pytest.mark.parametrize(
    "scenario",
    [
        *(SCENARIOS[name] for name in ("heteroskedastic", "10 clusters", "AR(1)", "overdispersed")),
        *(SCENARIOS[name] for name in ("two-way clusters", "spatial field", "stratified survey")),
        QuantileRegression(0.9, 15),
    ],
)
def test_it_agrees_with_adjust_under_a_flat_prior(scenario):
    case = Case(scenario, 0)
    fit = scenario.fit(case.sample, case.rng, 4000)
    values = pmr.curvature_data(idata=fit, **case.given)
    theta = read_pymc_fit(fit, case.given["model"]).theta
    found = np.quantile(stretched_draws(values, theta)[:, 1], [0.025, 0.975])
    adjusted = pmr.adjust(fit, **case.given).posterior["b"][..., 1]
    wanted = np.quantile(adjusted, [0.025, 0.975])
    np.testing.assert_allclose(found, wanted, atol=0.06 * np.ptp(wanted), equal_nan=False)


@pytest.mark.parametrize("centred", [True, False])
def test_group_effects_follow_the_shared_parameters(centred):
    sample = SCENARIOS["missing random slope"].draw(rng := np.random.default_rng(0))
    data = sample.X, sample.y, sample.group
    model = exact.multilevel_model(*data, centred)
    fit = exact.multilevel_draws(*data, rng, centred=centred)
    values = pmr.curvature_data(model, fit, design=sample.design)
    assert values["curvature_rows"].values.tolist() == ["b[0]", "b[1]", "tau_log__", "sigma_log__"]
    old = read_pymc_fit(fit, model).theta
    shared = stretched_draws(values, old[:, :4])
    adjusted = exact.sd(pmr.adjust(fit, model=model, design=sample.design), "b")
    np.testing.assert_allclose(shared.std(axis=0)[:2], adjusted, 0.1, equal_nan=False)

    # The new density is the old one, but for the shared priors.
    def prior(theta):
        return (theta[:, 2:4] - np.exp(2 * theta[:, 2:4]) / 18).sum(axis=1)

    effects = old[:, 4:] + (shared - old[:, :4]) @ values["curvature_regression"].values.T
    new, old = np.hstack([shared, effects])[:3], old[:3]
    curved = pmr.curvature(model, fit, design=sample.design)
    found = [logp(curved, a) - logp(model, b) for a, b in zip(new, old, strict=True)]
    np.testing.assert_allclose(found, prior(new) - prior(old), atol=1e-8)


def constrained():
    weights, top = pm.Dirichlet("weights", np.ones(3)), pm.HalfNormal("top")
    pm.Normal("y", weights @ [0, 4, 8], pm.Uniform("sigma", 0, top), observed=Y)


def missing():
    with pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=np.append(Y, np.nan))


def potential():
    pm.Potential("y", -abs(Y - pm.Normal("mu", initval=4)))


def chained():
    first = pm.Normal("first", pm.Normal("mu"), 1, observed=Y)
    pm.Poisson("second", pm.math.exp(pm.Normal("slope") * first / 9), observed=np.arange(25))


def series():
    pm.AR("y", pm.Normal("rho", shape=1), init_dist=pm.Normal.dist(), observed=Y)


def named():
    pm.modelcontext(None).add_coords({"a": range(4), "b": range(6)})
    observed = pmd.Data("outcome", Y[:24].reshape(4, 6), dims=("a", "b"))
    mean = pmd.Normal("mu", dims="b")
    pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=observed, dims=("a", "b"))


def loss():
    points = np.column_stack([Y, Y[::-1]])
    pmr.Gibbs("y", pmr.losses.spatial_quantile(), pm.Normal("mu", shape=2), eta=2, observed=points)


@pytest.mark.parametrize("build", [constrained, missing, potential, chained, series, named, loss])
def test_only_the_likelihood_is_stretched(build):
    with pm.Model() as model:
        build()
    plain, rng = PyMCObjective(model), np.random.default_rng(0)
    matrix = np.eye(plain.size) / 2 + rng.normal(0, 0.1, (plain.size, plain.size))
    center, theta = rng.normal(0, 0.3, (2, plain.size))
    curved = pmr.curvature(model, matrix=matrix, center=center)
    terms, prior = PyMCObjective(cloudpickle.loads(cloudpickle.dumps(curved)), curved=True).terms(
        theta
    )
    np.testing.assert_allclose(
        terms, plain.terms(center + matrix @ (theta - center))[0], equal_nan=False
    )
    assert prior == pytest.approx(plain.terms(theta)[1])
    assert np.isfinite(curved.compile_dlogp(mode="FAST_COMPILE")(curved.initial_point())).all()
    assert "curvature_matrix" not in model.named_vars


def test_own_values_are_aligned_by_label(fan):
    labels = ["sigma_log__", "b[1]", "b[0]"]
    matrix = pd.DataFrame(np.diag([3.0, 2, 1]), labels, labels)
    curved = pmr.curvature(fan[0], matrix=matrix, center=dict(zip(labels, [0, 4, 5], strict=True)))
    np.testing.assert_array_equal(curved["curvature_matrix"].get_value(), np.diag([1, 2, 3]))
    np.testing.assert_array_equal(curved["curvature_center"].get_value(), [5, 4, 0])
    center = pmr.sandwich(fan[1], model=fan[0], at="mle")["center"]
    found = pmr.curvature(*fan, center=center[::-1])["curvature_center"].get_value()
    np.testing.assert_array_equal(found, center)


def test_a_start_is_found_for_parameters_of_unlike_scales(fan):
    X, y = fan[0]["X"].get_value() * [1, 1e5], fan[0]["outcome"].get_value() + 1e4
    curved = pmr.curvature(*exact.linear_fit(X, y))
    objective, rng = PyMCObjective(curved, curved=True), np.random.default_rng(0)
    jittered = objective.start + rng.uniform(-1, 1, (20, 3))
    assert np.min([objective.logp(theta) for theta in jittered]) > -1e6


@pytest.fixture(scope="module")
def sampled():
    model, fit = location()
    curved = pmr.curvature(model, fit, jackknife=False)
    return curved, nutpie.compile_pymc_model(curved)


def test_it_samples_and_is_recalibrated_without_compiling(sampled, tmp_path):
    options = {"chains": 2, "cores": 1, "seed": 0, "progress_bar": False, "draws": 2000}
    first = nutpie.sample(sampled[1], **options)
    assert first.posterior["theta"].mean() == pytest.approx(125 / 34, abs=0.05)
    assert first.posterior["theta"].var() == pytest.approx(9 / 34, rel=0.12)
    np.testing.assert_allclose(first.posterior["double"], 2 * first.posterior["theta"])
    with pytest.raises(pmr.Refusal, match="another model"):
        pmr.adjust(first, model=location()[0])

    pmr.curvature_data(*location(-2 * Y), design=None, jackknife=False).to_netcdf(
        tmp_path / "values.nc"
    )
    values = xr.load_dataset(tmp_path / "values.nc")
    second = nutpie.sample(sampled[1].with_data(outcome=-2 * Y, **values), **options)
    assert second.posterior["theta"].mean() == pytest.approx(-250 / 61, abs=0.07)
    with pytest.raises(RuntimeError, match="initialization"):
        nutpie.sample(sampled[1].with_data(outcome=-2 * Y), **options)


def test_summary_has_the_statuses_of_its_fit(sampled):
    fit = pm.sample(200, tune=200, chains=1, model=sampled[0], random_seed=0, progressbar=False)
    assert pmr.summary(fit)["status"].to_dict() == {"theta": "corrected", "double": "corrected"}


def test_a_given_matrix_is_not_called_corrected():
    model, fit = location()
    curved = pmr.curvature(model, matrix=1 / 3, center=5)
    stored = pm.to_inference_data(prior={"theta": np.zeros(2)}, model=curved)
    table = pmr.summary(stored.assign(posterior=fit["posterior"]))
    assert table.loc["theta", "status"] == "uncorrected: not checked against a sandwich"


@pytest.mark.filterwarnings("ignore:The following trace variables were implicitly frozen")
def test_predictions_use_theta_itself_even_on_new_data():
    curved = pmr.curvature(location()[0], matrix=1 / 3, center=5)
    pm.set_data({"offset": [0.0, 100.0]}, curved)
    new = pm.sample_posterior_predictive(
        exact.as_fit({"theta": np.full(400, -4.0)}),
        model=curved,
        random_seed=0,
        progressbar=False,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    means = new.posterior_predictive["y"].mean(["chain", "draw"])
    np.testing.assert_allclose(means, [-4, 96], atol=0.2)


@pytest.mark.parametrize("changed", [Y[::-1], Y + 1e-6 * np.eye(25)[3], np.append(Y, 0), Y[:5]])
def test_changed_data_are_named(changed):
    curved = pmr.curvature(location()[0], matrix=1 / 3, center=5)
    pm.set_data({"outcome": changed}, curved)
    with pytest.raises(pmr.Refusal, match="`outcome` was changed after this curvature model"):
        pm.sample(model=curved)
    pm.set_data({"offset": 0 * changed}, curved)
    with pytest.raises(pmr.Refusal, match="was changed after this curvature model"):
        clone_model(curved).compile_logp(mode="FAST_COMPILE")({"theta": 0})


def test_the_prior_may_change_and_new_data_may_be_calibrated():
    curved = pmr.curvature(location()[0], matrix=1 / 3, center=5)
    pm.set_data({"prior_mean": 5.0}, curved)
    np.testing.assert_allclose(moments(curved), (5, 9 / 34))
    with pytest.raises(TypeError, match="design"):
        pmr.curvature_data(*location(Y + 1))
    values = pmr.curvature_data(*location(Y + 1), design=None, jackknife=False)
    pm.set_data({"outcome": Y + 1, **values}, curved)
    curved.logp()
    np.testing.assert_allclose(moments(curved), (5 + 25 / 34, 9 / 34), 2e-3)


@pytest.mark.parametrize(
    "method", [pmr.adjust, pmr.sandwich, pmr.diagnose, pmr.discrepancy, pmr.check_coverage]
)
def test_nothing_is_corrected_twice(method):
    model, fit = location()
    curved = pmr.curvature(model, matrix=1 / 3, center=5)
    with pytest.raises(pmr.Refusal, match="model comes from `curvature`"):
        method(fit, model=curved)
    fit = pm.to_inference_data(prior={"theta": np.zeros(2)}, model=curved).assign(
        posterior=fit["posterior"]
    )
    with pytest.raises(pmr.Refusal, match="draws come from a `curvature` model"):
        method(fit, model=model)


@pytest.mark.parametrize(
    "use",
    [
        lambda curved: pmr.curvature(curved, location()[1]),
        lambda curved: pmr.temper(curved, 0.5),
        lambda curved: pmr.weight(curved, frequency=np.ones(25)),
        lambda curved: pmr.sample_bootstrap(model=curved),
        lambda curved: pmr.sample_bagged(model=curved),
        lambda curved: pmr.sample_martingale(model=curved),
    ],
)
def test_no_other_method_takes_the_model(use):
    with pytest.raises(pmr.Refusal, match="model comes from `curvature`"):
        use(pmr.curvature(location()[0], matrix=1 / 3, center=5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a fit"),
        ({"matrix": 1}, "both `matrix` and `center`"),
        ({"matrix": np.eye(2), "center": [0, 0, 0]}, r"`matrix`.*shape \(3, 3\).*shape \(2, 2\)"),
        ({"matrix": np.ones((3, 3)), "center": [0, 0, 0]}, "singular"),
        ({"matrix": 1, "center": [0, np.nan, 0]}, "`center`.*not finite"),
        ({"matrix": 1, "center": {"b[0]": 0, "b[1]": 0, "sigma": 1}}, "labels.*sigma_log__"),
    ],
)
def test_bad_input_is_named(fan, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pmr.curvature(fan[0], **options)


def test_too_little_information_is_refused():
    model, fit = location()
    with pytest.raises(pmr.Refusal, match="five|too few|at least"):
        pmr.curvature(model, fit, design=pmr.Clustered(np.arange(25) % 3))
    prior = exact.as_fit({"theta": np.random.default_rng(0).normal(size=2000)})
    with pytest.raises(pmr.Refusal, match="`eta` is tiny"):
        pmr.curvature(pmr.temper(model, 1e-5), prior)


def test_a_small_eta_does_not_leave_its_skew_in_the_centre():
    rng = np.random.default_rng(0)
    X, y = np.column_stack([np.ones(400), rng.normal(size=(400, 4))]), rng.normal(size=400)
    model = pmr.temper(exact.linear_model(X, y), 0.06)
    fit = exact.linear_draws(X, y, rng, 4000, 0.06)
    values = pmr.curvature_data(model, fit, design=None)
    theta = read_pymc_fit(fit, model).theta - values["curvature_shift"].values
    sigma = np.exp(stretched_draws(values, theta)[:, -1])
    # The plain posterior's median is four standard errors above this.
    assert np.median(sigma) == pytest.approx(np.sqrt(np.linalg.lstsq(X, y)[1][0] / 395), rel=0.015)


def test_effects_that_a_learnt_prior_holds_far_from_the_data_are_refused():
    case = build("penalised spline", True, "centred")
    objective = PyMCObjective(case.model)
    optimum = find_optimum(objective, pmr.Independent().units(objective.rows), True, "")
    fit = exact.as_fit(objective.constrain(posterior_draws(objective, optimum)))
    with pytest.raises(pmr.Refusal, match="parameters of its own holds `steps.*pmr.adjust"):
        pmr.curvature(case.model, fit)
