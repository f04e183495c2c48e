"""Designs that are read on the model's own rows, and scores that cannot be compared."""

import numpy as np
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from tests.designs import test_replicates as survey
from tests.exact import as_fit, linear_draws, linear_model

RNG = np.random.default_rng(0)
SCHOOL, ROOM = np.arange(240) // 24, np.arange(240) // 6
FIRST, SECOND, NOISE = RNG.normal(size=(3, 240)) + RNG.normal(size=(3, 10))[:, SCHOOL]
Y = FIRST + SECOND + NOISE


def results(y=Y, design=None, **weights):
    found, seen = {}, ~np.isnan(y)
    factors = next(iter(weights.values()), np.ones(len(y)))
    for name, x in {"first": FIRST, "second": SECOND}.items():
        X = np.column_stack([x**0, x])
        with pm.Model() as model:
            pm.Data("school", SCHOOL)
            pm.Normal("y", X @ pm.Flat("b", shape=2), pm.LogNormal("sigma", 0, 1000), observed=y)
        fit = linear_draws(X[seen], y[seen], np.random.default_rng(0), 400, factors[seen])
        model = pmr.weight(model, **weights) if weights else model
        found[name] = pmr.loo(fit, model=model, design=design, refit=False, progressbar=False)
    return found


def clustered_error(scores, labels):
    gaps = scores["first"].elpd_i.values - scores["second"].elpd_i.values
    sums = np.bincount(labels, gaps - gaps.mean())
    return len(sums) * scipy.stats.sem(sums)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_a_coarser_design_holds_after_leaving_out_clusters(tmp_path):
    scores = results(design=pmr.Clustered(ROOM))
    wanted = clustered_error(scores, np.arange(40) // 4)
    assert wanted > 1.3 * pmr.compare(scores)["dse"].iloc[1]
    for labels in ("school", SCHOOL, np.arange(40) // 4):
        assert pmr.compare(scores, design=pmr.Clustered(labels))["dse"].iloc[1] == pytest.approx(
            wanted
        )
    with pytest.raises(pmr.Refusal, match="some lie in several"):
        pmr.compare(scores, design=pmr.Clustered(np.arange(240) // 3))
    for name, result in scores.items():
        result.to_netcdf(tmp_path / name)
        scores[name] = type(result).from_netcdf(tmp_path / name)
    assert pmr.compare(scores, design=pmr.Clustered(SCHOOL))["dse"].iloc[1] == pytest.approx(wanted)
    with pytest.raises(pmr.Refusal, match="no data or coord named `school`"):
        pmr.compare(scores, design=pmr.Clustered("school"))


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_labels_are_those_of_the_rows_with_missing_outcomes_or_counts():
    design, missing, counts = pmr.Clustered(SCHOOL), np.arange(240) % 8 == 0, 1 + np.arange(240) % 3
    scores = results(np.where(missing, np.nan, Y))
    found = pmr.compare(scores, design=design)["dse"].iloc[1]
    assert found == pytest.approx(clustered_error(scores, SCHOOL[~missing]))
    scores = results(frequency=counts)
    found = pmr.compare(scores, design=design)["dse"].iloc[1]
    assert found == pytest.approx(clustered_error(scores, SCHOOL.repeat(counts)))


def test_scores_on_different_scales_are_refused():
    plain, weights = results()["first"], np.exp(Y / 4) / np.exp(Y / 4).mean()
    with pytest.raises(pmr.Refusal, match="different scales.*sampling weights"):
        pmr.compare({"plain": plain, "weighted": results(sampling=weights)["first"]})
    fit, losses = as_fit({"m": RNG.normal(Y.mean(), 240**-0.5, 1000)}), {}
    for name, loss in {"squared": pmr.losses.squared, "wide": pmr.losses.huber(50)}.items():
        with pm.Model():
            pmr.Gibbs("y", loss, pm.Flat("m"), eta=1, observed=Y)
            losses[name] = pmr.loo(fit, refit=False)
    with pytest.raises(pmr.Refusal, match="by a log density, and by a loss"):
        pmr.compare({"plain": plain, "squared": losses["squared"]})
    with pytest.raises(pmr.Refusal, match=r"by `squared`, and by `huber\(50\)`"):
        pmr.compare(losses)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_replicate_weights_serve_as_the_psus_that_they_stand_for():
    weights, psu = survey.DATA.weight.values / survey.DATA.weight.mean(), np.arange(96) // 4
    jk1 = np.array(survey.STORED["designs"]["JK1"]["replicates"])
    raked = jk1 * np.random.default_rng(0).uniform(0.999, 1.001, jk1.shape)
    designs = pmr.Survey(replicates=raked, scale=23 / 24), pmr.Survey(psu=psu)
    flat = pmr.weight(linear_model(survey.X[:, :1], survey.Y), sampling=survey.DATA.weight)
    fits = {
        "line": (survey.MODEL, survey.FIT),
        "flat": (flat, linear_draws(survey.X[:, :1], survey.Y, RNG, weights=weights)),
    }
    scores = [
        {
            name: pmr.loo(fit, model=model, design=d, refit=False)
            for name, (model, fit) in fits.items()
        }
        for d in designs
    ]
    np.testing.assert_allclose(scores[0]["line"].elpd_i, scores[1]["line"].elpd_i)
    tables = [pmr.compare(own, design=design) for own, design in zip(scores, designs, strict=True)]
    np.testing.assert_allclose(tables[0]["dse"], tables[1]["dse"], rtol=0.05)
    given = {"model": survey.MODEL, "random_seed": 0, "ci_prob": 0.9, "cores": 1}
    new = [pmr.sample_predictive(survey.FIT, design=design, **given) for design in designs]
    np.testing.assert_allclose(*(own["posterior_predictive"]["y"] for own in new))
