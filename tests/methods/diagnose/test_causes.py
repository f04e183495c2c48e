"""The causes that `diagnose` names."""

import bambi as bmb
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import scipy
import statsmodels.api as sm

import pymc_robust as pmr
from tests.casebook.cases import read
from tests.exact import (
    as_fit,
    linear_draws,
    linear_model,
    logit_draws,
    logit_model,
    metropolis_fit,
    multilevel_draws,
    multilevel_model,
    sd,
)
from tests.faults import FAULTS, RIGHT, fitted, shock, table

FIRST = ["parameter", "kind", "column"]


def first(**given):
    return pmr.diagnose(**given).causes.loc[0, FIRST].tolist()


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_named_first_and_plotted(name):
    sample, *wanted = FAULTS[name]
    diagnosis = pmr.diagnose(**sample(np.random.default_rng(0)))
    assert diagnosis.causes.loc[0, FIRST].tolist() == wanted
    assert diagnosis.causes.loc[0, "advice"] in repr(diagnosis)
    cures = {"overdispersion": "negative binomial", "tails": "Student-t", "drift": "pmr.Serial"}
    assert cures.get(name, wanted[2]) in diagnosis.causes.loc[0, "advice"]
    axes = pmr.plot_causes(diagnosis).viz["figure"].item().axes[0]
    assert axes.has_data()
    assert axes.get_title() == " ".join(wanted).strip()


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_model_rarely_has_a_cause(name):
    found = [pmr.diagnose(**RIGHT[name](np.random.default_rng(seed))) for seed in range(4)]
    diagnosis, *others = sorted(found, key=lambda own: len(own.causes))
    # At a level of 5%, two alarms in four samples have a chance of 1.4%.
    assert sum(not own.causes.empty for own in others) <= 1
    assert diagnosis.causes.columns.tolist() == [*FIRST, "p_value", "advice"]
    with pytest.raises(pmr.Refusal, match="names no cause"):
        pmr.plot_causes(diagnosis)


def test_a_missing_terms_p_value_is_that_of_its_robust_t_test():
    data = table(rng := np.random.default_rng(1)).assign(v=rng.uniform(-2, 2, 600))
    y = (data["x"] + 0.3 * data["v"] + np.abs(data["v"]) ** 0.5 * rng.normal(size=600)).to_numpy()
    causes = pmr.diagnose(**fitted(rng, data, y) | {"data": data[["v"]]}).causes
    t = sm.OLS(y, sm.add_constant(data[["x", "w", "v"]])).fit(cov_type="HC2").tvalues["v"]
    # The mean has four tests and sigma two, which share three fifths of the level.
    chance = causes.loc[0, "p_value"] * 0.6 / 6
    assert scipy.stats.t.isf(chance / 2, 600 / 1.8) == pytest.approx(t, rel=0.01)


def test_a_right_censored_model_has_no_uneven_noise():
    """Its scale's scores have mean 0 in every row, but not one distribution."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * pm.Data("x", x)
        noise = pm.Normal.dist(mean, pm.HalfNormal("sigma", 5))
        pm.Censored("y", noise, lower=0, upper=None, observed=(x + rng.normal(size=3000)).clip(0))
    assert pmr.diagnose(metropolis_fit(model, draws=400), model=model).causes.empty


def test_a_count_of_two_is_a_repeated_row():
    rng = np.random.default_rng(7)
    rows = pd.DataFrame(
        {"site": rng.choice(list("abcdef"), 900), "dose": rng.integers(3, size=900) / 2}
    )
    rows["y"] = rng.binomial(1, scipy.special.expit(rows["dose"] + 0.7 * shock(rng, rows["site"])))
    cells, ones = rows.value_counts().reset_index(), np.ones((900, 1))
    fit = logit_draws(ones, rows["y"].to_numpy(), rng)
    wanted = pmr.diagnose(fit, model=logit_model(ones, rows["y"].to_numpy()), data=rows).causes
    model = pmr.weight(
        logit_model(ones[: len(cells)], cells["y"].to_numpy()), frequency=cells["count"]
    )
    found = pmr.diagnose(fit, model=model, data=cells)
    assert found.skipped["count"] == "the rows' frequencies"
    pd.testing.assert_frame_equal(found.causes, wanted, rtol=0.01, atol=0)
    assert {*wanted["column"]} == {"site", "dose"}


def bambi_fit(formula, data, outcome, columns):
    X = np.column_stack([np.ones(len(data)), data[columns]])
    plain = linear_draws(X, data[outcome].to_numpy(), np.random.default_rng(0)).posterior
    b = plain["b"].values.reshape(-1, X.shape[1])
    draws = dict(zip(["Intercept", *columns], b.T, strict=True))
    fit = as_fit(draws | {"sigma": plain["sigma"].values.ravel()})
    fit["posterior"].attrs["modeling_interface"] = "bambi"
    return {"idata": fit, "model": bmb.Model(formula, data)}


def test_sleepstudys_subjects_are_named_in_bambis_words():
    given = bambi_fit("reaction ~ days", read("sleep"), "reaction", ["days"])
    diagnosis = pmr.diagnose(**given)
    assert diagnosis.causes.loc[0, "column"] == "subject"
    assert diagnosis.skipped == {"reaction": "the outcome"}
    advice = diagnosis.causes.set_index("parameter")["advice"]
    robust = pmr.adjust(**given, design=pmr.Clustered("subject"))
    assert 'Add `(1 | subject)`, or pass `design=pmr.Clustered("subject")`' in repr(diagnosis)
    factor = float(advice.iloc[0].split(" times")[0].split()[-1])
    assert factor == pytest.approx(
        sd(robust, "Intercept") / sd(given["idata"], "Intercept"), abs=0.1
    )
    declared = pmr.diagnose(**given, design=pmr.Clustered("subject")).causes
    assert not {"varies by", "drifts within"} & {*declared["kind"]}


def test_a_state_panel_with_and_without_the_states_effects():
    data = read("guns").astype({"year": int})
    outcome, years = data.columns[2], data["year"] - 1988
    y, X = data[outcome].to_numpy(), np.column_stack([years**0, years, data["law"]])
    rng = np.random.default_rng(0)
    assert first(idata=linear_draws(X, y, rng), model=linear_model(X, y), data=data)[2] == "state"
    X = np.hstack([X[:, 1:], pd.get_dummies(data["state"], dtype=float)])
    given = {"idata": linear_draws(X, y, rng), "model": linear_model(X, y), "data": data}
    causes = pmr.diagnose(**given, design=pmr.Independent()).causes
    assert ["drifts within", "state"] in causes[FIRST[1:]].to_numpy().tolist()


@pytest.mark.parametrize("centred", [True, False])
def test_what_a_multilevel_model_lacks_between_its_groups(centred):
    rng, room = np.random.default_rng(2), np.arange(900) // 5
    data = pd.DataFrame({"room": room, "school": room // 6, "size": rng.normal(size=180)[room]})
    X, noise = np.ones((900, 1)), 0.5 * shock(rng, room) + rng.normal(size=900)
    for lacks, wanted in (
        (0.4 * data["size"], ["changes with", "size"]),
        (0.7 * shock(rng, room // 6), ["varies by", "school"]),
    ):
        y = np.asarray(lacks + noise)
        fit, model = (
            multilevel_draws(X, y, room, rng, centred=centred),
            multilevel_model(X, y, room, centred),
        )
        assert first(idata=fit, model=model, data=data, design=pmr.Independent())[1:] == wanted


def test_the_answer_does_not_depend_on_the_rows_order_the_tables_kind_or_the_intercepts_place():
    given = FAULTS["slopes"][0](rng := np.random.default_rng(3))
    wanted, data = pmr.diagnose(**given).causes, given["data"]
    X, y = (given["model"][name].get_value() for name in ("X", "outcome"))
    order, posterior = rng.permutation(600), given["idata"].posterior
    turned = as_fit(
        {
            "b": posterior["b"].values.reshape(-1, 3)[:, ::-1],
            "sigma": posterior["sigma"].values.ravel(),
        }
    )
    model, shuffled = linear_model(X[order, ::-1], y[order]), pl.from_pandas(data.iloc[order])
    found = pmr.diagnose(turned, model=model, data=shuffled).causes
    assert found.loc[0, FIRST].tolist() == ["b[1]", "varies by", "school"]
    assert found.loc[0, "p_value"] == pytest.approx(wanted.loc[0, "p_value"], rel=1e-3)


def test_missing_values_skip_their_rows_and_unfit_columns_are_listed():
    data = table(rng := np.random.default_rng(4))
    y = (0.5 * data["v"] + rng.normal(size=600)).to_numpy()
    data = data.assign(
        v=data["v"].where(np.arange(600) % 3 > 0).astype("Float64"),
        score=np.exp(y),
        id=np.arange(600) + 1,
        code=[f"k{own}" for own in range(600)],
        same=1,
        comment=rng.choice(
            ["it was all much as we had hoped for", "no, not in the least bit good at all"], 600
        ),
        lists=[[1]] * 600,
    )
    diagnosis = pmr.diagnose(**fitted(rng, data, y))
    assert diagnosis.causes.loc[0, "column"] == "v"
    assert diagnosis.skipped == {
        "score": "the outcome",
        "id": "an identifier",
        "code": "an identifier",
        "same": "a constant",
        "comment": "free text",
        "lists": "not numbers, labels or times",
    }
    assert "`id` (an identifier)" in repr(diagnosis)


def test_a_models_own_data_and_coords_are_searched_by_default(tmp_path):
    rng, days = np.random.default_rng(5), pd.date_range("2020", periods=300)
    shop = rng.integers(10, size=300)
    y = rng.normal(size=10)[shop] + np.arange(300) / 100 + rng.normal(size=300)
    with pm.Model(coords={"when": days}) as model:
        pm.Data("<b>$shop$", shop, dims="when")
        pm.Normal(
            "y",
            pm.Flat("b", shape=1),
            pm.LogNormal("sigma", 0, 1000, initval=1),
            observed=y,
            dims="when",
        )
    pmr.diagnose(linear_draws(np.ones((300, 1)), y, rng), model=model).to_netcdf(tmp_path / "x.nc")
    diagnosis = pmr.Diagnosis.from_netcdf(tmp_path / "x.nc")
    assert {*diagnosis.causes["column"][:2]} == {"<b>$shop$", "when"}
    assert "<b>$shop" not in diagnosis._repr_html_()
    figure = pmr.plot_causes(diagnosis).viz["figure"].item()
    figure.canvas.draw()
    assert not any(axes.title.get_parse_math() for axes in figure.axes if axes.has_data())


def test_a_table_that_does_not_fit_is_refused():
    data = table(rng := np.random.default_rng(6)).set_axis(1000 + np.arange(600))
    y = rng.normal(size=600)
    with pm.Model(coords={"row": data.index}) as model:
        pm.Normal("y", pm.Flat("level"), 1, observed=y, dims="row")
    given = {"idata": as_fit({"level": rng.normal(y.mean(), 600**-0.5, 400)}), "model": model}
    faults = {
        "`data` has 599 rows, but `y` has 600": data[1:],
        "`data` has an index that holds the rows of `row` in another order": data[::-1],
        "index of `data` has other rows": data.set_axis(data.index + 1),
        "two columns named `x`": data[["x", "x"]],
        "`y` has the model's values in another order": data.assign(y=np.sort(y)),
    }
    for message, own in faults.items():
        with pytest.raises(pmr.Refusal, match=message):
            pmr.diagnose(**given, data=own)
    with pytest.raises(TypeError, match="must be a table"):
        pmr.diagnose(**given, data=[1, 2])
