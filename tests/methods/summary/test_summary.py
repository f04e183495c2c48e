"""The table of plain and adjusted intervals."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_robust as pmr
from tests.exact import as_fit, linear_draws

COLUMNS = ["mean", "sd", "lower", "upper", "plain_lower", "plain_upper", "ratio", "dof", "status"]


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    X, y = np.column_stack([x**0, x]), x + x * rng.normal(size=300)
    with pm.Model(coords={"term": ["base", "$ & 5%"]}) as model:
        b = pm.Flat("b", dims="term")
        pm.Deterministic("above", b[1] > 1)
        mean = pm.Deterministic("mean", X @ b)
        pm.Normal("y", mean, pm.LogNormal("sigma", 0, 1000, initval=1), observed=y)
    drawn = linear_draws(X, y, rng).posterior
    b, sigma = drawn["b"].values.reshape(-1, 2), drawn["sigma"].values.ravel()
    fit = as_fit({"b": b, "sigma": sigma, "above": b[:, 1] > 1, "mean": b @ X.T}, model)
    return model, fit, pmr.adjust(fit, model=model)


@pytest.mark.parametrize("kind", ["eti", "hdi"])
def test_the_intervals_are_those_of_arviz(fits, kind):
    _, fit, robust = fits
    with az.rc_context({"stats.ci_prob": 0.8, "stats.ci_kind": kind}):
        table = pmr.summary(robust, var_names=["sigma", "b"])
        new, old = (
            az.summary(x, ["sigma", "b"], kind="stats", round_to="none") for x in (robust, fit)
        )
    assert table.columns.tolist() == COLUMNS
    assert table.index.tolist() == ["sigma", "b[base]", "b[$ & 5%]"]
    np.testing.assert_allclose(table.iloc[:, :4], new.loc[table.index], rtol=1e-3)
    np.testing.assert_allclose(table.iloc[:, 4:6], old.loc[table.index].iloc[:, 2:])
    widths = table.upper - table.lower, table.plain_upper - table.plain_lower
    np.testing.assert_allclose(table["ratio"], widths[0] / widths[1])
    assert table.attrs == {
        "design": "independent rows",
        "method": "adjust",
        "ci_prob": 0.8,
        "ci_kind": kind,
        "simultaneous": False,
    }


def test_every_entry_has_the_degrees_of_freedom_that_diagnose_gives(fits):
    model, fit, robust = fits
    table = pmr.summary(robust)
    wanted = pmr.diagnose(fit, model=model, var_names=["b", "sigma", "mean"]).summary
    np.testing.assert_allclose(table.loc[wanted.index, "dof"], wanted["dof"], rtol=0.1)
    np.testing.assert_allclose(table["dof"][:3], wanted["dof"][:3])
    assert (table["status"] == "corrected").all()
    assert np.isnan(table.loc["above", "dof"])


def test_a_selection_keeps_each_entry_with_its_own_numbers(fits):
    robust = fits[2].copy()
    robust["posterior"] = robust.posterior.to_dataset().isel(term=[1])
    found, whole = (pmr.summary(x, var_names="b") for x in (robust, fits[2]))
    pd.testing.assert_frame_equal(found, whole[1:])


def test_pandas_writes_it(fits):
    table = pmr.summary(fits[2], var_names="b").round(2)
    assert r"b[\$ \& 5\%]" in table.to_latex(escape=True)
    assert "| b[base]" in table.to_markdown()


def test_bad_input_is_named(fits):
    _, fit, robust = fits
    with pytest.raises(pmr.Refusal, match="not corrected"):
        pmr.summary(fit)
    with pytest.raises(pmr.Refusal, match="`c`, but the fit has"):
        pmr.summary(robust, var_names="c")
    with pytest.raises(pmr.Refusal, match="`ci_prob` must be between"):
        pmr.summary(robust, ci_prob=95)
    with pytest.raises(pmr.Refusal, match="no `posterior` group"):
        pmr.summary(robust.drop_nodes("posterior"))
    with pytest.raises(TypeError, match="DataTree"):
        pmr.summary(robust.posterior.to_dataset())


def test_the_header_names_the_interval(fits):
    assert "89% ETI" in repr(pmr.summary(fits[2]))
    table = pmr.summary(fits[2], var_names="b", ci_prob=0.95, ci_kind="hdi")
    assert "95% HDI" in repr(table)
    assert r"95\% HDI" in table.to_latex(escape=True)
    assert "95% HDI" in table.to_markdown()
    assert table.to_csv().startswith("95% HDI,mean")


def test_coords_take_any_collection_and_the_draws_own_dims(fits):
    robust, wanted = fits[2], pmr.summary(fits[2], var_names="b")[:1]
    for labels in ("base", ("base",), {"base"}, pd.Series(["base"]), np.array(["base"])):
        found = pmr.summary(robust, var_names="b", coords={"term": labels})
        pd.testing.assert_frame_equal(found, wanted)
    part = {"chain": [1], "draw": slice(100, None)}
    table = pmr.summary(robust, var_names="sigma", coords=part)
    for group, column in (("posterior", "lower"), ("unadjusted", "plain_lower")):
        lower = robust[group]["sigma"].sel(part).quantile(0.055)
        assert table[column].item() == pytest.approx(lower.item())


@pytest.mark.parametrize(
    "options",
    [
        {"var_names": "b", "coords": {"term": ["$ & 5%"]}},
        {"var_names": ["sig", "mea"], "filter_vars": "like"},
        {"var_names": "^(b|s).*$", "filter_vars": "regex"},
        {"var_names": ["~mean", "~above"]},
    ],
)
def test_rows_are_selected_as_in_arviz(fits, options):
    robust = fits[2]
    table = pmr.summary(robust, **options)
    assert sorted(table.index) == sorted(az.summary(robust, kind="stats", **options).index)
    pd.testing.assert_frame_equal(table, pmr.summary(robust).loc[table.index])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coords": {"group": "base"}}, "`group`, but the dims are `term`"),
        ({"coords": {"term": "slope"}}, "'slope', but it has 'base'"),
        ({"var_names": "tau", "filter_vars": "like"}, "selects nothing"),
        ({"filter_vars": "glob"}, "`filter_vars` must be"),
    ],
)
def test_a_bad_selection_is_named(fits, options, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.summary(fits[2], **options)
