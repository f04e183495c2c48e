"""Analyses in two stages, against closed forms and the instrumental-variable sandwich."""

import json
from dataclasses import replace
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
import xarray as xr

import pymc_robust as pmr
from tests import two_stages as cases
from tests.exact import (
    as_fit,
    as_if_curved,
    linear_draws,
    linear_model,
    multilevel_draws,
    multilevel_model,
    sd,
)

CIGARETTES = json.loads((Path(__file__).parents[1] / "fixtures" / "cigarettes.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:Not corrected for:pymc_robust.RobustWarning")


def error(robust, entry=0):
    return float(robust["adjustment"]["covariance"][entry, entry]) ** 0.5


@pytest.mark.parametrize("clusters", [None, np.arange(1000) // 10])
def test_two_stage_least_squares(clusters):
    data = cases.instrumented(rng := np.random.default_rng(0), 1000, clusters)
    given = cases.two_stage_least_squares(*data, rng)
    design = None if clusters is None else pmr.Clustered(clusters)
    robust, wanted = (
        pmr.adjust(**given, design=design),
        cases.instrumental_errors(*data, clusters)[1],
    )
    np.testing.assert_allclose([error(robust, entry) for entry in range(3)], wanted, rtol=0.05)
    np.testing.assert_allclose(sd(robust, "b"), wanted, rtol=0.08)
    assert set(robust["status"]["b"].values) == {"corrected"}
    table = pmr.diagnose(**given, design=design).summary
    np.testing.assert_allclose(table["robust_sd"][:3], sd(robust, "b"))
    assert "earlier fit that gave regressor" in pmr.describe(robust)


@pytest.mark.parametrize("case", CIGARETTES["errors"])
def test_cigarettes_against_aer(case):
    table = pd.DataFrame(CIGARETTES["data"])
    table = table if case == "states" else table[table["year"] == 1995]
    W = np.column_stack([np.ones(len(table)), table["income"], table["year"] == 1995])
    W, Z = W[:, : 2 + (case == "states")], table[["sales_tax", "tax"]].to_numpy()
    data = table["price"].to_numpy(), W, Z, table["packs"].to_numpy()
    given = cases.two_stage_least_squares(*data, np.random.default_rng(0), 4000)
    robust = pmr.adjust(**given, design=pmr.Clustered(table["state"]) if case == "states" else None)
    assert error(robust) == pytest.approx(CIGARETTES["errors"][case], rel=0.05)


@pytest.mark.parametrize("correlation", [-0.6, 0, 0.6])
def test_pairs(correlation):
    robust = pmr.adjust(**cases.pairs(np.random.default_rng(1), correlation, 4000))
    assert sd(robust, "level") == pytest.approx(np.sqrt(2 * (1 - correlation) / 4000), rel=0.05)


@pytest.mark.parametrize("curved", [False, True])
def test_refits_deliver_the_same_target(curved, monkeypatch):
    given = cases.pairs(np.random.default_rng(1), -0.6)
    wanted = sd(pmr.adjust(**given), "level")
    if curved:
        as_if_curved(monkeypatch)
    robust = pmr.adjust(**given, method="refit", cores=1, progressbar=False)
    assert sd(robust, "level") == pytest.approx(wanted, rel=0.1)
    assert robust["status"]["level"] == "corrected"


@pytest.fixture(scope="module")
def weighted():
    X, treated, y = cases.confounded(rng := np.random.default_rng(2))
    return X, treated, y, lambda: cases.inverse_probability(X, treated, y, rng)


def stacked_steps(X, treated, y, first):
    """Each row's influence on the two arms' weighted means, as Lunceford and Davidian have it."""
    p = scipy.special.expit(X @ cases.mean_of(first))
    of_first = X * (treated - p)[:, None] @ np.linalg.inv(X.T * p * (1 - p) @ X)
    for w, slope in (((1 - treated) / (1 - p), p), (treated / p, p - 1)):
        own = w * (y - w @ y / w.sum()) / w.sum()
        yield own + of_first @ (own * slope @ X)


def test_inverse_probability_weights_their_derived_quantities_and_their_averages(weighted):
    X, treated, y, arguments = weighted
    given = arguments()
    control, exposed = stacked_steps(X, treated, y, given["given"].idata)
    robust = pmr.adjust(**given, derived={"exposed": lambda p: p["b"].sum("b_dim_0")})
    found = [*sd(robust, "b"), sd(robust, "exposed")]
    wanted = np.linalg.norm([control, exposed - control, exposed], axis=1)
    np.testing.assert_allclose(found, wanted, rtol=0.07)
    fixed = pmr.adjust(given["idata"], model=given["model"])
    assert sd(robust, "b")[1] < sd(fixed, "b")[1] / 2
    arms = pmr.average(quantity="mu", by=treated, **given)
    np.testing.assert_allclose(sd(arms, "mu"), wanted[::2], rtol=0.07)


def test_weights_may_be_scaled_and_come_from_bambi(weighted):
    X, treated, _, arguments = weighted
    given = arguments()
    wanted, b = sd(pmr.adjust(**given), "b"), given["given"].idata.posterior["b"]
    table = pd.DataFrame({"treated": treated, "x": X[:, 1]}, index=7 + 2 * np.arange(1000))
    vague = {name: bmb.Prior("Normal", mu=0, sigma=100) for name in ("Intercept", "x")}
    model = bmb.Model("treated ~ x", table, family="bernoulli", priors=vague)
    first = as_fit({"Intercept": b[..., 0].values.ravel(), "x": b[..., 1].values.ravel()})
    first["posterior"].attrs["modeling_interface"] = "bambi"
    model.build()
    model.predict(first)

    def weight(posterior):
        return treated / posterior["p"] + (1 - treated) / (1 - posterior["p"])

    pm.set_data({"w": given["model"]["w"].get_value() / 7}, given["model"])
    found = pmr.adjust(**given | {"given": pmr.Stage(first, model=model, data={"w": weight})})
    np.testing.assert_allclose(sd(found, "b"), wanted, rtol=0.03)


def test_what_reads_the_estimate_is_marked_and_its_average_is_corrected():
    x, W, Z, y = cases.instrumented(rng := np.random.default_rng(3))
    given = cases.two_stage_least_squares(x, W, Z, y, rng)
    b = given["idata"].posterior["b"]
    columns = np.column_stack([given["model"]["regressor"].get_value(), W])
    draws = {
        "b": b.values.reshape(-1, 3),
        "sigma": given["idata"].posterior["sigma"].values.ravel(),
    }
    given["idata"] = as_fit(draws | {"mu": draws["b"] @ columns.T})
    with pytest.warns(pmr.RobustWarning, match="`mu` .it takes an earlier fit's estimate as known"):
        robust = pmr.adjust(**given)
    assert robust.attrs["uncorrected"] == "mu"
    # The mean fitted value is the outcome's mean, whatever the first stage gave.
    assert sd(pmr.average(quantity="mu", **given), "mu") == pytest.approx(
        scipy.stats.sem(y), rel=0.05
    )
    drawn = pmr.average(quantity=given["idata"].posterior.to_dataset()["mu"], **given)
    assert sd(drawn, "mu") == pytest.approx(scipy.stats.sem(y), rel=0.05)
    with pytest.raises(pmr.Refusal, match="Pass that `given` again"):
        pmr.adjust(robust, model=given["model"])


def test_an_imputer_that_ignores_clusters():
    clusters = np.arange(400) // 10
    X, y, seen = cases.half_missing(rng := np.random.default_rng(4), 400, clusters)
    robust = pmr.adjust(**cases.imputer_as_stage(X, y, seen, rng), design=pmr.Clustered(clusters))

    def estimate(kept):
        return np.where(seen, y, X @ np.linalg.lstsq(X[seen & kept], y[seen & kept])[0])[
            kept
        ].mean()

    jackknife = np.std([estimate(clusters != own) for own in range(40)]) * 39**0.5
    assert error(robust) == pytest.approx(jackknife, rel=0.05)


def two_samples(first, second, labels=(None, None), dims=("row", "row"), seed=5):
    """`pairs` with a correlation of .8 and 600 subjects, of whom each stage has some."""
    rng = np.random.default_rng(seed)
    x, y = rng.multivariate_normal([3, 3], [[1, 0.8], [0.8, 1]], 600).T
    models, fits, held = [], [], 0.0
    for values, rows, own, dim in zip((x, y), (first, second), labels, dims, strict=True):
        with pm.Model(coords={} if own is None else {dim: own}) as model:
            pm.Data("subject", rows)
            mean = pm.Flat("level") + pm.Data("offset", held)
            pm.Normal(
                "xy"[len(models)], mean, 1, observed=values[rows], dims=None if own is None else dim
            )
        draws = rng.normal(values[rows].mean() - held, len(rows) ** -0.5, 2000)
        models, fits, held = [*models, model], [*fits, as_fit({"level": draws})], draws.mean()
    steps = np.zeros(600)
    steps[second] += (y[second] - y[second].mean()) / len(second)
    steps[first] -= (x[first] - x[first].mean()) / len(first)
    stage = pmr.Stage(fits[0], model=models[0], data={"offset": "level"})
    return {"idata": fits[1], "model": models[1], "given": stage}, steps


SUBJECTS, SHUFFLED = np.arange(600), np.random.default_rng(0).permutation(600)
SAMPLES = {
    "shuffled": (SUBJECTS, SHUFFLED),
    "overlapping": (SUBJECTS[:400], SUBJECTS[200:]),
    "within": (SHUFFLED[:300], SUBJECTS),
    "around": (SUBJECTS, SHUFFLED[:300]),
    "separate": (SUBJECTS[:250], SUBJECTS[250:]),
}


@pytest.mark.parametrize("rows", SAMPLES.values(), ids=SAMPLES)
def test_rows_are_matched_by_their_coords_or_by_clusters_labels(rows):
    given, steps = two_samples(*rows, rows)
    assert error(pmr.adjust(**given)) == pytest.approx(np.linalg.norm(steps), rel=0.03)
    by_name = pmr.adjust(**given, design=pmr.Clustered("subject"))
    assert error(by_name) == pytest.approx(np.linalg.norm(steps), rel=0.03)
    families = pmr.Clustered({"x": rows[0] // 6, "y": rows[1] // 6})
    wanted = np.linalg.norm(np.bincount(SUBJECTS // 6, steps))
    assert error(pmr.adjust(**given, design=families)) == pytest.approx(wanted, rel=0.04)


def test_samples_of_one_size_are_not_paired_against_their_clusters_labels():
    rows = SUBJECTS[:300], SHUFFLED[:300]
    given, steps = two_samples(*rows)
    families = pmr.Clustered({"x": rows[0] // 6, "y": rows[1] // 6})
    wanted = np.linalg.norm(np.bincount(SUBJECTS // 6, steps))
    assert error(pmr.adjust(**given, design=families)) == pytest.approx(wanted, rel=0.04)


def test_labels_that_could_be_misread_are_refused():
    given, _ = two_samples(*SAMPLES["shuffled"], SAMPLES["shuffled"])
    with pytest.raises(pmr.Refusal, match="one array of labels could follow either"):
        pmr.adjust(**given, design=pmr.Clustered(SUBJECTS // 6))
    given, _ = two_samples(*SAMPLES["shuffled"], (SUBJECTS + 7, (SHUFFLED + 7).astype(str)))
    with pytest.raises(pmr.Refusal, match="labels are text and another's are not"):
        pmr.adjust(**given)


@pytest.mark.parametrize("picked", [SHUFFLED, SHUFFLED[:400]])
def test_rows_are_matched_as_a_function_picks_them(picked):
    x, W, Z, y = cases.instrumented(rng := np.random.default_rng(9), 600)
    every = np.hstack([W, Z])
    first = linear_draws(every, x, rng)
    with pm.Model(coords={"row": range(600)}) as model:
        mean = pm.Deterministic("mu", every @ pm.Flat("b", shape=4), dims="row")
        pm.Normal("x", mean, pm.LogNormal("sigma", 0, 1000, initval=1), observed=x, dims="row")
    draws = {name: own.values.reshape(2000, -1) for name, own in first.posterior.items()}
    first = as_fit(
        {"b": draws["b"], "sigma": draws["sigma"][:, 0], "mu": draws["b"] @ every.T}, model
    )
    stage = pmr.Stage(first, model=model, data={"regressor": lambda p: p["mu"].isel(row=picked)})
    fitted = cases.mean_of(first, "mu")[picked]
    second = linear_draws(np.column_stack([fitted, W[picked]]), y[picked], rng)
    robust = pmr.adjust(second, model=cases.second_stage(W[picked], fitted, y[picked]), given=stage)

    def slope(kept):
        rows = picked[kept[picked]]
        own = every[rows] @ np.linalg.lstsq(every[kept], x[kept])[0]
        return np.linalg.lstsq(np.column_stack([own, W[rows]]), y[rows])[0][0]

    jackknife = np.std([slope(own != SUBJECTS) for own in SUBJECTS]) * 599**0.5
    assert error(robust) == pytest.approx(jackknife, rel=0.05)


def test_separate_samples_must_be_declared():
    given, steps = two_samples(*SAMPLES["separate"])
    with pytest.raises(pmr.Refusal, match="rows cannot be matched: `x`, `y` have 250 and 350"):
        pmr.adjust(**given)
    found = pmr.adjust(**given, design=pmr.Independent(paired=False))
    assert error(found) == pytest.approx(np.linalg.norm(steps), rel=0.03)
    assert found.attrs["design"].endswith("the stages share none")
    counted, _ = two_samples(*SAMPLES["within"], (range(300), range(600)))
    with pytest.raises(pmr.Refusal, match="rows cannot be matched"):
        pmr.adjust(**counted)


DESIGNS = {
    "serial": pmr.Serial(SUBJECTS),
    "two ways": pmr.Clustered(SUBJECTS // 20, SUBJECTS % 20),
    "survey": pmr.Survey(psu=SUBJECTS // 10, strata=SUBJECTS // 100),
    "spatial": pmr.Spatial(
        np.column_stack(np.divmod(SUBJECTS, 25)), radius=2.5, metric="euclidean"
    ),
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_every_design_treats_two_stages_as_it_does_their_difference(design):
    given, steps = two_samples(SUBJECTS, SUBJECTS)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("level"), 1, observed=600 * steps)
    draws = given["idata"].posterior["level"].values.ravel()
    direct = pmr.adjust(as_fit({"level": draws - draws.mean()}), model=model, design=design)
    found = pmr.adjust(**given, design=design)
    assert sd(found, "level") == pytest.approx(sd(direct, "level"), rel=0.04)
    assert found["dof"]["level"] == pytest.approx(direct["dof"]["level"].item(), rel=0.1)


def test_a_first_stages_prior_and_its_few_units_are_carried():
    given, _ = two_samples(SUBJECTS, SUBJECTS)
    x = given["given"].model.rvs_to_values[given["given"].model["x"]].eval()
    with pm.Model() as vague:
        pm.Normal("x", pm.Flat("level"), 1, observed=x)
        pm.Deterministic("sum", vague["level"] + pm.Normal("bias", 0, 0.2))
    level = given["given"].idata.posterior["level"].values.ravel()
    first = as_fit({"level": level, "bias": np.random.default_rng(0).normal(0, 0.2, 2000)})
    found = pmr.adjust(**given | {"given": pmr.Stage(first, model=vague, data={"offset": "sum"})})
    assert error(found) == pytest.approx(np.hypot(0.2, error(pmr.adjust(**given))), rel=0.05)

    X = np.column_stack([SUBJECTS**0, SUBJECTS < 10])
    first = linear_draws(X, x, np.random.default_rng(0))
    one_cluster = pmr.Stage(
        first,
        model=linear_model(X, x),
        data={"offset": lambda p: p["b"].sum("b_dim_0") - x[:10].mean() + x.mean()},
    )
    with pytest.warns(pmr.RobustWarning, match="borrowed"):
        found = pmr.adjust(**given | {"given": one_cluster}, design=pmr.Clustered(SUBJECTS // 10))
    assert found["status"]["level"] == "borrowed"
    assert sd(found, "level") > 10**-0.5


def test_a_weak_instrument_is_refused():
    data = cases.instrumented(rng := np.random.default_rng(6), strength=0.03)
    with pytest.raises(pmr.Refusal, match="too uncertain for a linear step.*weak instrument"):
        pmr.adjust(**cases.two_stage_least_squares(*data, rng))


def test_effects_that_rows_share_need_their_clusters():
    rng, group = np.random.default_rng(7), np.arange(400) // 10
    u, ones = rng.normal(size=40)[group], np.ones((400, 1))
    first = multilevel_draws(ones, x := u + rng.normal(size=400), group, rng)
    with multilevel_model(ones, x, group) as model:
        pm.Deterministic("fitted", model["u"][group])
    fitted, y = cases.mean_of(first, "u")[group], u + rng.normal(size=400)
    given = {
        "idata": linear_draws(np.column_stack([fitted, ones]), y, rng),
        "model": cases.second_stage(ones, fitted, y),
        "given": pmr.Stage(first, model=model, data={"regressor": "fitted"}),
    }
    with pytest.raises(pmr.Refusal, match="uses the group effects `u`"):
        pmr.adjust(**given, design=pmr.Independent())

    def estimate(kept):
        means = np.bincount(group, x) / 10
        within = ((x - means[group]) ** 2)[kept].sum() / (0.9 * kept.sum())
        own = means[group][kept]
        shrunk = (own - own.mean()) * (1 - within / 10 / own.var())
        return np.polyfit(shrunk, y[kept], 1)

    jackknife = np.std([estimate(group != own) for own in range(40)], axis=0) * 39**0.5
    robust = pmr.adjust(**given, design=pmr.Clustered(group))
    np.testing.assert_allclose([error(robust, 0), error(robust, 1)], jackknife, rtol=0.12)


def test_bad_input_is_named_and_nothing_is_changed():
    data = cases.instrumented(rng := np.random.default_rng(8))
    given = cases.two_stage_least_squares(*data, rng)
    stage, held = given.pop("given"), given["model"]["regressor"].get_value()
    rows = xr.DataArray(np.hstack(data[1:3]), dims=["row", "b_dim_0"])
    faults = {
        "no `pm.Data` of floats named `x`": {"x": "fitted"},
        "has no variable `other`": {"regressor": "other"},
        r"`regressor` has shape \(1000,\), but the stage's `b` has \(4,\)": {"regressor": "b"},
        "`outcome` does not hold the stage's estimate": {"outcome": "fitted"},
        "`regressor` does not hold": {"regressor": lambda p: (p["b"] @ rows)[..., ::-1]},
    }
    for message, own in faults.items():
        with pytest.raises(pmr.Refusal, match=message):
            pmr.adjust(**given, given=replace(stage, data=own))
    with pytest.raises(pmr.Refusal, match="Two stages give `regressor`"):
        pmr.adjust(**given, given=[stage, stage])
    with pytest.raises(TypeError, match="must be a `pmr.Stage`"):
        pmr.adjust(**given, given=stage.idata)
    with pytest.raises(TypeError, match="needs its model"):
        pmr.Stage(stage.idata, data={"regressor": "fitted"})
    pmr.adjust(**given, given=stage)
    np.testing.assert_array_equal(given["model"]["regressor"].get_value(), held)
