import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pymc_robust as pmr
from tests.exact import linear_draws, linear_model, standard_errors

STORED = json.loads((Path(__file__).parents[1] / "fixtures" / "replicates.json").read_text())
DATA = pd.DataFrame(STORED["data"])
X, Y = np.column_stack([DATA.x**0, DATA.x]), DATA.y.to_numpy()
MODEL = pmr.weight(linear_model(X, Y), sampling=DATA.weight)
FIT = linear_draws(
    X, Y, np.random.default_rng(0), weights=(DATA.weight / DATA.weight.mean()).values
)
FAY = np.array(STORED["designs"]["Fay"]["replicates"], float)
MIXED = np.random.default_rng(0).permutation(len(Y))


@pytest.mark.filterwarnings("error:With this `scale`")
@pytest.mark.parametrize("kind", STORED["designs"])
def test_replicate_weights_equal_r(kind):
    stored = STORED["designs"][kind]
    design = pmr.Survey(replicates=np.array(stored["replicates"]), scale=stored["scale"])
    result = pmr.sandwich(FIT, model=MODEL, design=design, at="mle", jackknife=False)
    np.testing.assert_allclose(result["covariance"][:2, :2], stored["linearised"], rtol=1e-4)
    result = pmr.sandwich(FIT, model=MODEL, design=design, at="mle")
    np.testing.assert_allclose(result["covariance"][:2, :2], stored["refitted"], rtol=1e-4)


def test_replicates_give_the_interval_of_the_design_that_they_stand_for():
    jk1 = STORED["designs"]["JK1"]
    replicated, sampled = (
        pmr.sandwich(FIT, model=MODEL, design=design)
        for design in (
            pmr.Survey(replicates=jk1["replicates"], scale=23 / 24),
            pmr.Survey(psu=np.arange(96) // 4),
        )
    )
    np.testing.assert_allclose(standard_errors(replicated), standard_errors(sampled), rtol=0.1)
    assert replicated.attrs["degrees_of_freedom"] == 23


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_replicates_may_be_a_table(table):
    given, plain = (
        pmr.sandwich(FIT, model=MODEL, design=pmr.Survey(replicates=own, scale=0.25))["covariance"]
        for own in (table(FAY), FAY)
    )
    np.testing.assert_allclose(given, plain)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"replicates": FAY}, "needs a `scale`"),
        ({"scale": 1}, "belongs to `replicates`"),
        ({"replicates": FAY, "scale": -1}, "must be a positive number"),
        ({"replicates": FAY, "scale": [1, 2]}, "2 values, but there are 16 replicates"),
        ({"replicates": FAY, "scale": 1, "psu": Y}, "leave out `psu`"),
        ({"replicates": FAY.T, "scale": 1}, r"shape \(16, 96\), but needs 96 rows"),
        ({"replicates": FAY[:, 0], "scale": 1}, "one column a replicate"),
        (
            {"replicates": np.where(Y[:, None] == Y[7], np.nan, FAY), "scale": 1},
            r"rows 7\) are NaN",
        ),
        ({"replicates": FAY / DATA.weight.values[:, None], "scale": 1}, "do not average to"),
        ({"replicates": FAY[::-1], "scale": 1}, "same row order"),
        (
            {"replicates": np.array(STORED["designs"]["BRR"]["replicates"])[MIXED], "scale": 1},
            "row order",
        ),
        ({"replicates": FAY[:, :0], "scale": 1}, "has 0 columns"),
        ({"replicates": 0 * FAY + DATA.weight.values[:, None], "scale": 1}, "equals the model's"),
    ],
)
def test_bad_replicates_are_named(given, message):
    with pytest.raises(pmr.Refusal, match=message):
        pmr.adjust(FIT, model=MODEL, design=pmr.Survey(**given))


def test_the_scale_of_another_method_warns():
    with pytest.warns(UserWarning, match=r"0\.25 times their variance"):
        pmr.sandwich(FIT, model=MODEL, design=pmr.Survey(replicates=FAY, scale=1 / 16))


def test_resampling_refuses():
    design = pmr.Survey(replicates=FAY, scale=0.25)
    with pytest.raises(pmr.Refusal, match="replicate weights"):
        pmr.sample_bootstrap(model=MODEL, design=design)
