import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest

import pymc_robust as pmr
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective

Y = np.array([0.3, -1.2, 0.8, 2.0, 0.1, 1.4])


def terms(model, *theta):
    return PyMCObjective(model).terms(np.array(theta, float))[0]


def location(loss=pmr.losses.absolute, observed=Y, eta=2, **options):
    with pm.Model(coords={"row": list("abcdef")}) as model:
        pmr.Gibbs("y", loss, pm.Normal("mu"), eta=eta, observed=observed, **options)
    return model


def test_terms_are_minus_eta_times_the_loss():
    model = location(dims="row")
    np.testing.assert_allclose(terms(model, 0.5), -2 * abs(Y - 0.5))
    assert PyMCObjective(model).eta == 2
    assert PyMCObjective(model).rows.blocks[0].dims == ("row",)
    assert not PyMCObjective(model).simulates_quickly()
    assert "Gibbs(mu)" in model.str_repr()


def test_tempering_weighting_and_pickling_keep_the_loss():
    counts = np.arange(6)
    model = pmr.weight(pmr.temper(location(), 0.25), frequency=counts)
    model = cloudpickle.loads(cloudpickle.dumps(model))
    assert PyMCObjective(model).eta == 0.5
    np.testing.assert_allclose(terms(model, 0.5), -0.5 * counts * abs(Y - 0.5))


def test_two_losses_on_the_same_inputs_stay_apart():
    with location() as model:
        pmr.Gibbs("z", pmr.losses.squared, model["mu"], eta=2, observed=Y)
    np.testing.assert_allclose(terms(model, 0), [*(-2 * abs(Y)), *(-(Y**2))])


def test_data_that_the_loss_closes_over_belong_to_each_copy():
    with pm.Model() as model:
        mu, power = pm.Normal("mu"), pm.Data("power", 2.0)
        observed, eta = pm.Data("outcome", Y), pm.Data("eta", 1.0)
        pmr.Gibbs("y", lambda y: abs(y - mu) ** power, eta=eta, observed=observed)
    copy = pmr.temper(model, 1)
    pm.set_data({"power": 3.0, "outcome": Y[:4], "eta": 5.0}, model=copy)
    np.testing.assert_allclose(terms(copy, 0), -5 * abs(Y[:4]) ** 3)
    np.testing.assert_allclose(terms(model, 0), -(Y**2))


@pytest.mark.parametrize(
    "kind", [list, pd.Series, lambda y: pd.Series(y, dtype="Int64"), np.uint8, np.bool_]
)
def test_data_come_in_any_container(kind):
    model = location(observed=kind([0, 1, 1]))
    np.testing.assert_allclose(terms(model, 3), [-6, -4, -4])


def test_named_dims_are_aligned_with_the_data():
    data = np.arange(6.0).reshape(2, 3)
    with pm.Model(coords={"a": range(2), "b": range(3)}) as model:
        mu = pmd.Normal("mu", dims="a")
        observed = pmd.Data("outcome", data, dims=("a", "b"))
        pmr.Gibbs("y", pmr.losses.absolute, mu, eta=1, observed=observed)
    np.testing.assert_allclose(terms(model, 1, 7), -abs(data - [[1], [7]]).ravel())
    assert model.named_vars_to_dims["y"] == ("a", "b")


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_it_samples_and_only_its_own_predictions_fail():
    with location(pmr.losses.squared, dims="row") as model:
        pm.Normal("z", model["mu"], 1e3, observed=[0.0])
        fit = pm.sample(chains=2, cores=1, random_seed=0, progressbar=False)
        other = pm.sample_posterior_predictive(fit, var_names=["z"], progressbar=False)
        with pytest.raises(NotImplementedError, match="`y` is a Gibbs variable.*var_names"):
            pm.sample_posterior_predictive(fit, progressbar=False)
    assert other.posterior_predictive["z"].shape == (2, 1000, 1)
    assert fit.observed_data["y"].sel(row="b") == Y[1]
    assert fit.posterior["mu"].mean() == pytest.approx(2 * Y.sum() / 13, abs=0.04)
    assert fit.posterior["mu"].std() == pytest.approx(13**-0.5, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda y, mu: abs(y - mu).sum()}, "loss of `y`.*is a scalar"),
        ({"loss": lambda y, mu: abs(y - mu)[1:]}, r"loss of `y`.*has shape \(5,\)"),
        ({"loss": lambda y, mu: abs(y[:, None] - y - mu)}, r"has shape \(6, 6\)"),
        ({"loss": lambda y, mu: y - mu * np.ones(4)}, "loss of `y` cannot be computed"),
        ({"loss": lambda y, mu: pm.math.log(y) * mu}, r"loss of `y` is NaN.*\(rows 1\)"),
        ({"loss": lambda y, mu: 1.0}, "must return a PyTensor tensor"),
        ({"loss": "absolute"}, "must be a function"),
        ({"loss": pmr.losses.quantile}, "loss of `y`.*quantile"),
        ({"observed": [1, np.nan, 2]}, r"missing or infinite values \(rows 1\)"),
        ({"observed": pd.Series([1, None], dtype="Int64")}, r"missing.*\(rows 1\)"),
        ({"observed": ["a", "b"]}, "must be numbers"),
        ({"observed": None}, "needs `observed`"),
        ({"observed": Y[:3], "dims": "row"}, "3 values along `row`, not 6"),
        ({"eta": -1}, "`eta` must be finite and not negative"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        location(**options)


def test_nan_at_the_initial_point_alone_is_allowed():
    model = location(lambda y, mu: mu / mu * (y - mu) ** 2)
    np.testing.assert_allclose(terms(model, 1), -2 * (Y - 1) ** 2)


def test_a_start_where_the_loss_is_flat_is_pointed_out():
    with pytest.warns(UserWarning, match="flat around the initial point"):
        location(pmr.losses.tukey(4), observed=Y + 100)
