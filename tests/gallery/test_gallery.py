"""The promises on every kind of model. It is slow, so CI runs it apart from the quick tests.

    pytest tests/gallery --dist load

With `GALLERY` set to a folder, each kind's figures are saved there for `table.py`.
"""

import json
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy

import pymc_robust as pmr
from pymc_robust.numerics.tails import t_factor
from tests.fixtures.make_gallery import FILE
from tests.gallery.catalogue import KINDS
from tests.gallery.fitting import build, sample
from tests.gallery.measure import changes
from tests.gallery.others import METHODS, beside

# For each kind's wrong data, the factor by which simulation says that each entry should widen.
FACTORS = json.loads(FILE.read_text())
CLEAR = 1.3  # A simulated factor above this is over three standard errors from 1.
MISSED = {("latent GP", "length")}  # It is marked uncorrected.


def run(name, wrong, form):
    case = build(name, wrong, form)
    idata, sampling = sample(case)
    given = {"model": case.model, "design": case.design, "likelihood": case.likelihood}
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        robust = pmr.adjust(idata, cores=1, progressbar=False, **given)
    seconds = time.perf_counter() - started
    assert set(robust["status"].data_vars) == set(robust["posterior"].data_vars)
    assert all(np.isfinite(x).all() for x in case.draws(robust.posterior).values())
    if "gap" in case.reported:
        assert (case.draws(robust.posterior)["gap"] > 0).all()
    return changes(case, idata.posterior, robust.posterior), {
        "route": robust.attrs["correction"],
        "time": seconds / sampling,
        "flagged": (diagnosis := pmr.diagnose(idata, **given)).miscalibrated,
        "causes": diagnosis.causes["advice"].tolist(),
        "dof": robust.attrs["degrees_of_freedom"],
    }


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """It is shared by the workers."""
    return Path(os.environ.get("GALLERY") or tmp_path_factory.getbasetemp().parent)


def disagreement(tables):
    """The largest factor between what two forms do to a quantity, at its median entry.

    Each width is over its own plain fit's, since the sampler's errors differ between forms too.
    """
    ratios = (tables[0]["ratio"] / tables[-1]["ratio"]).groupby(tables[0]["name"]).median()
    return float(np.maximum(ratios, 1 / ratios).max())


def widening(name, table):
    """The right factor and the found one, over the quantities that clearly need it, or else all."""
    found = table.groupby("name")["ratio"].median()
    right = pd.Series(FACTORS[name]).map(np.median).clip(1)
    right = right[[(name, quantity) not in MISSED for quantity in right.index]]
    right = right[right > CLEAR] if right.max() > CLEAR else right
    return scipy.stats.gmean(right), scipy.stats.gmean(found[right.index])


@pytest.mark.parametrize("name", KINDS)
def test_a_kind(name, folder):
    (right, facts), (wrong, others) = (
        zip(*(run(name, is_wrong, form) for form in KINDS[name].forms), strict=True)
        for is_wrong in (False, True)
    )
    figures = {
        "routes": [facts[-1]["route"], others[-1]["route"]],
        "dof": facts[0]["dof"],
        "shift": max(table["shift"].max() for table in right),
        "typical": [table.groupby("name")["ratio"].median().median() for table in right],
        "sd": max(table["sd"].max() for table in right),
        "flagged": [any(own["flagged"] for own in each) for each in (facts, others)],
        "causes": [[own["causes"] for own in each] for each in (facts, others)],
        "widening": widening(name, wrong[-1]),
        "forms": max(disagreement(right), disagreement(wrong)),
    }
    for route in ("stretch", "refit"):
        figures[route] = [x["time"] for x in (*facts, *others) if x["route"] == route]
    (folder / f"gallery {name}.json").write_text(json.dumps(figures))
    assert figures["shift"] < 0.3
    assert figures["sd"] < 2
    assert all(0.8 < ratio < most_typical(facts[0]["dof"]) for ratio in figures["typical"])
    assert figures["forms"] < 1.15
    # One data set's sandwich strays far from the truth, so the tight limit is on all the kinds.
    for needed, found in (widening(name, table) for table in wrong):
        # `needed` is a ratio of sds, and an interval's width has the t factor besides.
        assert needed / 2 < found / t_factor(others[0]["dof"]) < 2 * needed
        assert found > 1 or needed < CLEAR
    # Whichever worker finishes last sees every kind.
    saved = [json.loads(path.read_text() or "null") for path in folder.glob("gallery *.json")]
    assert sum(own["flagged"][0] for own in saved if own) <= 2
    # At a level of 5%, more alarms than this have a chance of under 2%.
    assert sum(any(own["causes"][0]) for own in saved if own) <= 5
    # One data set can stray by chance. Nine kinds in ten must not.
    usual = [0.9 <= x["typical"][-1] <= 1.2 * t_factor(x["dof"]) for x in saved if x]
    assert usual.count(False) <= len(KINDS) / 10
    if len(usual) > len(KINDS) / 2:
        shares = [x["widening"][1] / x["widening"][0] for x in saved if x]
        assert 0.85 < np.median(shares) < 1.15


def most_typical(dof):
    """The t factor times the 99% limit of an estimated sd, which rarely has over 30 dof."""
    dof = min(dof, 30)
    return t_factor(dof) * np.sqrt(scipy.stats.chi2.ppf(0.99, dof) / dof)


@pytest.mark.parametrize("name", ["censored Weibull", "dose and response", "sports league"])
def test_the_other_methods_agree_with_adjust_or_name_it(name):
    """`tests.benchmarks.gallery_methods` does this for every kind."""
    case = build(name, True, KINDS[name].forms[-1])
    idata, answered = sample(case)[0], 0
    with warnings.catch_warnings(action="ignore"):
        robust = METHODS["adjust"](case, idata)
        for method in sorted(set(METHODS) - {"adjust", "discrepancy", "downweight_outliers"}):
            try:
                found = beside(case, METHODS[method](case, idata), robust, idata)
            except pmr.Refusal as refusal:
                found = str(refusal)
            if isinstance(found, str):
                assert "pmr.adjust" in found, method
            else:
                answered += 1
                assert found["shift"] < 0.8, method
                assert 0.75 < found["narrowest"] <= found["widest"] < 2, method
    assert answered


ALONE = {
    "ODE, an epidemic": dict.fromkeys(["spread", "recovery", "first"], (0, None)),
    "ordinal": {"cuts": "ordered"},
    "censored Weibull": {"shape": (0, None)},
    "pooled conditions": dict.fromkeys(["tau", "sigma"], (0, None)),
    "zero-inflated counts": {"share": (0, 1)},
    "logistic growth": "far from quadratic",
    "nested Poisson": "conditional on `ward`",
}


@pytest.mark.parametrize("name", ALONE)
def test_the_draws_alone_agree_with_the_model_or_are_refused(name):
    """`ALONE` has the bounds, or else the refusal."""
    case = build(name, True, KINDS[name].forms[-1])
    idata = sample(case)[0]
    pm.compute_log_likelihood(idata, model=case.model, progressbar=False)
    if isinstance(ALONE[name], str):
        with pytest.raises(pmr.Refusal, match=ALONE[name]):
            pmr.diagnose(idata, design=case.design)
        return
    with warnings.catch_warnings(action="ignore"):
        own = pmr.adjust(idata, design=case.design, bounds=ALONE[name])
        wanted = pmr.adjust(idata, design=case.design, model=case.model)
    found = changes(case, wanted.posterior, own.posterior)
    assert found["ratio"].between(0.9, 1.1).all()
    assert found["shift"].max() < 0.1
