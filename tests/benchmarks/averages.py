"""The coverage of `average` and of `sample_predictive`, and the speed of the second.

python -m tests.benchmarks.reporting averages predictions speed

The posterior draws come from NumPy: exactly, or by independence Metropolis.
"""

import resource
import sys
import time
import warnings

import numpy as np
import pymc as pm
import scipy
import statsmodels.api as sm
import xarray as xr

import pymc_robust as pmr
from tests.exact import (
    as_fit,
    independence_draws,
    linear_draws,
    linear_model,
    logit_model,
    poisson_draws,
    poisson_model,
)
from tests.gallery.catalogue import counts

AVERAGES, PREDICTIONS, DRAWS = 1000, 200, 1000
FIRM = np.repeat(np.arange(40), 10)
LINKS = {"linear": lambda v: v, "logit": scipy.special.expit}


def logit_draws(X, y, rng, draws):
    """The slopes are steep, so the sampler starts from the likelihood's maximum."""
    best = sm.Logit(y, X).fit(disp=False)

    def logp(b):
        return -np.logaddexp(0, (1 - 2 * y) * (b @ X.T)).sum(axis=1)

    return as_fit({"b": independence_draws(logp, best.params, best.cov_params(), rng, draws)})


FITS = {
    "linear": (linear_model, linear_draws),
    "logit": (logit_model, logit_draws),
    "Poisson": (poisson_model, poisson_draws),
}


def swapped(models, family, X, y):
    """One model for each family and size, so that its graph is read once."""
    key = family, len(y)
    models[key] = models.get(key) or FITS[family][0](X, y)
    pm.set_data({"X": X, "outcome": y}, models[key])
    return models[key]


def averages():
    """400 rows of 1 + x + t(1 + 2x). In clusters, each shares half of x and of any noise."""
    models, (nodes, weights) = {}, np.polynomial.hermite_e.hermegauss(80)
    for family, link in LINKS.items():
        truth = np.average(link(2 + 3 * nodes) - link(1 + nodes), weights=weights)
        for design in (None, pmr.Clustered(FIRM)):
            held = []
            for seed in range(AVERAGES):
                rng = np.random.default_rng(seed)
                x, noise = rng.normal(size=(2, 400))
                if design:
                    x, noise = ([x, noise] + rng.normal(size=(2, 40))[:, FIRM]) / np.sqrt(2)
                t = rng.integers(2, size=400)
                X, mean = np.column_stack([x**0, x, t, t * x]), 1 + x + t * (1 + 2 * x)
                y = (
                    mean + noise
                    if family == "linear"
                    else 1 * (scipy.special.ndtr(noise) < link(mean))
                )
                fit = FITS[family][1](X, y, rng, DRAWS)
                b = fit.posterior["b"].values[..., None, :]
                control = b[..., 0] + b[..., 1] * x
                effects = link(control + b[..., 2] + b[..., 3] * x) - link(control)
                effects = xr.DataArray(effects, dims=["chain", "draw", "row"], name="effect")
                result = pmr.average(
                    fit, effects, design=design, model=swapped(models, family, X, y)
                )
                row = pmr.summary(result, ci_prob=0.95).iloc[0]
                held.append(
                    [row.plain_lower < truth < row.plain_upper, row.lower < truth < row.upper]
                )
            print(family, design, "plain, average:", np.mean(held, axis=0), flush=True)


CASES = {
    "negative binomial counts": (
        "Poisson",
        lambda x, e, rng: counts(rng, np.exp(2 + 0.6 * x), True),
    ),
    "skewed noise": ("linear", lambda x, e, rng: x + np.exp(e)),
    "fanning noise": ("linear", lambda x, e, rng: x + np.exp(x / 2) * e),
    "noise in proportion to |x|": ("linear", lambda x, e, rng: x + np.abs(x) * e),
    "40 clusters, fanning noise": ("linear", lambda x, e, rng: x + np.exp(x / 2) * e),
    "right normal": ("linear", lambda x, e, rng: x + e),
    "right Poisson": ("Poisson", lambda x, e, rng: rng.poisson(np.exp(2 + 0.6 * x))),
    "right Poisson, small counts": ("Poisson", lambda x, e, rng: rng.poisson(np.exp(0.6 * x))),
}


def predictions():
    """90% intervals from 400 rows, on 500 new ones: overall, and in the top tenth of the means."""
    models = {}
    for name, (family, outcome) in CASES.items():
        design, found = pmr.Clustered(FIRM) if "clusters" in name else None, []
        for seed in range(PREDICTIONS):
            rng = np.random.default_rng(seed)
            x, noise = rng.normal(size=(2, 900))
            if design:
                firm = np.r_[FIRM, 40 + np.arange(500)]
                x, noise = ([x, noise] + rng.normal(size=(2, 540))[:, firm]) / np.sqrt(2)
            X, y = np.column_stack([x**0, x]), outcome(x, noise, rng)
            fit = FITS[family][1](X[:400], y[:400], rng, DRAWS)
            options = {"design": design, "model": swapped(models, family, X[:400], y[:400])}
            result = pmr.sample_predictive(fit, data={"X": X[400:]}, random_seed=rng, **options)
            means = fit.posterior["b"].values @ X[400:].T
            own = (
                rng.poisson(np.exp(means))
                if family == "Poisson"
                else rng.normal(means, fit.posterior["sigma"].values[..., None])
            )
            low, high = np.quantile([own, result.predictions["y"]], [0.05, 0.95], axis=(1, 2))
            held, top = (low <= y[400:]) & (y[400:] <= high), x[400:] > np.quantile(x[400:], 0.9)
            widths = (high - low).mean(axis=1)
            found.append([*held.mean(axis=1), *held[:, top].mean(axis=1), widths[1] / widths[0]])
        print(
            name,
            "plain, ours; the same at the top; width:",
            np.mean(found, axis=0).round(3),
            flush=True,
        )


def speed():
    """10,000 fitted and 10,000 new rows at 4000 draws, beside `pm.sample_posterior_predictive`."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(20_000), rng.normal(size=(20_000, 4))])
    y = counts(rng, np.exp(1 + 0.5 * X[:, 1]), True)
    model, fit = (
        poisson_model(X[:10_000], y[:10_000]),
        poisson_draws(X[:10_000], y[:10_000], rng, 4000),
    )
    start = time.perf_counter()
    pmr.sample_predictive(fit, data={"X": X[10_000:]}, model=model)
    middle, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    pm.sample_posterior_predictive(fit, model, progressbar=False)
    print(
        f"{middle - start:.1f} s, {(middle - start) / (time.perf_counter() - middle):.2f} of PyMC's"
    )
    print(f"The whole process peaked at {peak:.2f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for study in sys.argv[1:]:
        globals()[study]()
