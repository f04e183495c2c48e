"""SafeBayes on Grünwald and van Ommen's regression: its error, its risk, and its time.

uv run python -m tests.benchmarks.safe_bayes [seeds]
uv run python -m tests.benchmarks.safe_bayes time
"""

import sys
from time import process_time

import numpy as np
import pymc as pm

import pymc_robust as pmr
from pymc_robust.backends.pymc.fit import read_pymc_fit
from tests.inconsistent import GRID, criterion, ridge_draws, ridge_model, risk, simulate

REFITS = 12


def study(seeds, wrong):
    model, rows, scores = ridge_model(*simulate(0)), [], []
    for seed in range(seeds):
        (X, y), rng = simulate(seed, wrong), np.random.default_rng(seed)
        pm.set_data({"X": X, "outcome": y}, model)
        fit = read_pymc_fit(ridge_draws(X, y, 1, rng, 500), model)
        choice = pmr.rates.SafeBayes()(pmr.rates.Pilot(fit, None, None, rng, False, 1))
        exact = np.array([criterion(X, y, eta) for eta in GRID])
        errors = choice.path["criterion"].values - exact
        scores.append([errors / choice.path["criterion_mcse"].values, errors / exact])
        steps = abs(np.log2(choice.eta / GRID[exact.argmin()]))
        rows.append([risk(X, y, 1, wrong), risk(X, y, choice.eta, wrong), steps == 0, steps <= 1])
    plain, safe, same, near = np.mean(rows, axis=0)
    z, relative = np.sqrt(np.nanmean(np.square(scores), axis=(0, 2)))
    print(
        f"{'wrong' if wrong else 'right'}: risk {plain:.4f} at 1, {safe:.4f} as chosen, ratio "
        f"{plain / safe:.2f}; the exact choice {same:.0%}, or a neighbour {near:.0%}; rms error "
        f"{relative:.1%}, or {z:.2f} Monte Carlo errors; mean {np.nanmean(scores, (0, 2))[0]:.2f}",
        flush=True,
    )


def timing():
    """One run, against a sample of the 900 refits, by nutpie on one compile."""
    import nutpie

    (X, y), rng = simulate(0), np.random.default_rng(0)
    model, fit, start = ridge_model(X, y), ridge_draws(X, y, 1, rng), process_time()
    rule = pmr.rates.SafeBayes()
    pmr.learning_rate(fit, rule=rule, model=model, random_seed=0, progressbar=False, cores=1)
    ours = process_time() - start
    with pm.Model() as weighted:
        variance = pm.InverseGamma("variance", 1, 1 / 40)
        b = pm.Normal("b", 0, variance**0.5, shape=X.shape[1])
        terms = pm.logp(pm.Normal.dist(X @ b, variance**0.5), y)
        pm.Potential("y", pm.Data("w", np.ones(len(y))) * terms)
    compiled = nutpie.compile_pymc_model(weighted)
    for chains, draws in ((4, 1000), (1, 250)):
        start = process_time()
        for i, eta in zip(rng.permutation(len(y))[:REFITS], np.resize(GRID, REFITS), strict=True):
            refit = compiled.with_data(w=eta * (np.arange(len(y)) < i))
            nutpie.sample(refit, chains=chains, draws=draws, cores=1, seed=i, progress_bar=False)
        theirs = (process_time() - start) / REFITS * len(y) * len(GRID)
        print(f"{ours:.1f} s, against {theirs:.0f} s for refits of {chains} x {draws} draws")


if __name__ == "__main__":
    if sys.argv[1:] == ["time"]:
        timing()
    else:
        for wrong in (True, False):
            study(int(sys.argv[1]) if sys.argv[1:] else 20, wrong)
