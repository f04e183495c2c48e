"""SafeBayes on Grünwald and van Ommen's regression, against its closed form."""

from functools import partial

import numpy as np
import pymc as pm

import pymc_robust as pmr
from pymc_robust.backends.pymc.fit import read_pymc_fit
from tests.benchmarks.study import Study, share
from tests.inconsistent import GRID, criterion, ridge_draws, ridge_model, risk, simulate

MODEL = ridge_model(*simulate(0))


def chosen(wrong, rng):
    X, y = simulate(int(rng.integers(10**6)), wrong)
    pm.set_data({"X": X, "outcome": y}, MODEL)
    fit = read_pymc_fit(ridge_draws(X, y, 1, rng, 500), MODEL)
    choice = pmr.rates.SafeBayes()(pmr.rates.Pilot(fit, None, None, rng, False, 1))
    best = GRID[np.argmin([criterion(X, y, eta) for eta in GRID])]
    return [risk(X, y, 1, wrong), risk(X, y, choice.eta, wrong), choice.eta == best]


CASES = {"Misspecified": partial(chosen, True), "Right": partial(chosen, False)}
COLUMNS = {"Risk at η = 1": share, "At the chosen η": share, "It is the closed form's η": share}
STUDIES = [Study("safe-bayes", "Model", CASES, 3, COLUMNS)]
