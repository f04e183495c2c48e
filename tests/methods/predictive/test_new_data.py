"""New data as users have it."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_robust as pmr
from tests.exact import linear_draws, linear_fit, metropolis_fit
from tests.situations import Situation, flat, new_groups


def predict(fit, model, data, **options):
    return Situation(fit, {"model": model, "data": data}, None, None).predicted(**options)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    found = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    found["y"] = 3 * found.a - found.b + rng.normal(size=200) / 10
    found["n"] = rng.integers(5, 20, 200)
    found["k"], found["w"] = rng.binomial(found.n, 0.3), rng.uniform(0.5, 1.5, 200)
    found["size"] = np.exp(found.y / 5)
    levels = ["low", "middle", "high"]
    found["grade"] = pd.cut(found.a + rng.logistic(size=200), [-99, -1, 1, 99], labels=levels)
    return found


def test_columns_are_read_by_label(table):
    X, y = table[["a", "b"]].to_numpy(), table.y.to_numpy()
    with pm.Model(coords={"row": range(200), "column": ["a", "b"]}) as model:
        mean = pm.Data("X", X, dims=("row", "column")) @ pm.Flat("b", shape=2)
        pm.Normal("y", mean, pm.LogNormal("sigma", 0, 1000, initval=1), observed=y, dims="row")
    fit, new = (
        linear_draws(X, y, np.random.default_rng(0)),
        pd.DataFrame({"b": [3, 0], "a": [0, 1]}),
    )
    array = xr.DataArray(new.T, dims=["column", "row"])
    for data in ({"X": new}, new, {"X": array}, {"X": new[["a", "b"]].to_numpy()}):
        found = flat(predict(fit, model, data).predictions["y"]).mean(axis=0)
        np.testing.assert_allclose(found, [-3, 3], atol=0.1)
    with pytest.raises(pmr.Refusal, match="must have the column `a`"):
        predict(fit, model, {"X": new.rename(columns={"a": "c"})})


def test_columns_that_the_model_does_not_name_are_read_by_position_with_a_warning(table):
    model, fit = linear_fit(table[["a", "b"]].to_numpy(), table.y.to_numpy())
    with pytest.warns(pmr.RobustWarning, match="by position, as `b`, `a`"):
        predict(fit, model, {"X": table[["b", "a"]]})


def test_a_row_that_depends_on_its_neighbours_is_refused(table):
    with pm.Model() as model:
        x = pm.Data("x", table.a)
        pm.Normal("y", pm.Normal("b", 0, 5) * (x - x.mean()), observed=table.y)
    fit = metropolis_fit(model, draws=400)
    with pytest.raises(pmr.Refusal, match="which rows are beside it"):
        predict(fit, model, {"x": [4.0, 6]})
    assert predict(fit, model, None).predictions["y"].shape == (2, 200, 200)
    with pytest.raises(pmr.Refusal, match="which rows are beside it"):
        predict(*bambi_fit("y ~ I(a - np.mean(a))", table), table[:2])


def bambi_fit(formula, table, **options):
    model = bmb.Model(formula, table, center_predictors=False, **options)
    model.build()
    return metropolis_fit(model.backend.model, draws=400, deterministics=False), model


def test_a_label_of_another_type_is_refused():
    sample = new_groups(np.random.default_rng(0), bambi=True)
    with pytest.raises(pmr.Refusal, match="'10'"):
        sample.predicted(data=pd.DataFrame({"x": [0.0], "g": ["10"]}))
    result = sample.predicted(data=pd.DataFrame({"x": 0.0, "g": [10, 77]}))
    assert result.attrs["new_groups"] == 1


@pytest.mark.parametrize(
    ("formula", "family", "outcome"),
    [
        ("p(k, n) ~ a", "binomial", lambda new: new.k),
        ("weighted(y, w) ~ a", "gaussian", lambda new: new.y),
        ("np.log(size) ~ a", "gaussian", lambda new: new.y / 5),
        ("grade ~ a", "cumulative", lambda new: new.grade.cat.codes),
        ("grade ~ a", "sratio", lambda new: new.grade.cat.codes),
    ],
)
def test_bambis_outcomes_come_back_as_the_model_codes_them(table, formula, family, outcome):
    fit, model = bambi_fit(formula, table[:150], family=family)
    new = table[150:].drop(columns="w")
    result = predict(fit, model, new)
    [(name, observed)] = result.observed_data.items()
    np.testing.assert_allclose(observed, outcome(new))
    assert abs(result.predictions[name].mean() - observed.mean()) < observed.std() / 2
