"""The coverage and the speed of `sample_predictive`.

uv run python -m tests.benchmarks.predictions [STUDY ...] [--samples N]
"""

import argparse
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pymc as pm

import pymc_robust as pmr
from tests import situations
from tests.exact import poisson_draws, poisson_model
from tests.gallery.catalogue import counts
from tests.regressions import FAMILIES, TRUTH
from tests.situations import DRAWS, OUTCOMES, STEPS, Situation, covers, flat, swapped

PLACES = np.array([-0.5, 0.5, -3, 3])  # The fitted x lie between -1 and 1.


def right(rng, name):
    """Our mean and width over the model's, at each of `PLACES`, and whether it was corrected."""
    family, x = FAMILIES[name], rng.uniform(-1, 1, 200)
    y, new = family.simulate(TRUTH, x, rng), np.repeat(PLACES, 10)
    fit = family.fit(x, y, rng, DRAWS // 2)
    options = {"model": swapped(family.model, x=x, outcome=y), "data": {"x": new}}
    plain = family.simulate(flat(fit.posterior["b"]), new, rng)
    result = Situation(fit, options, None, plain).predicted(rng)
    ours, plain = (
        own.reshape(-1, 4, 10).swapaxes(0, 1).reshape(4, -1).T
        for own in (flat(result.predictions["y"]), plain)
    )
    # For a positive outcome this is the means' ratio. A normal's mean may be near 0.
    means = 1 + (ours - plain).mean(axis=0) / np.abs(plain).mean(axis=0)
    widths = covers(ours, 0)[1] / covers(plain, 0)[1]
    return [*means, *widths, bool(result.attrs["corrected"])]


def compared(sample, rng, summaries, level=0.9):
    """For each summary of the new rows: the plain coverage, ours, and our width over the plain."""
    found, ours = [], sample.drawn(rng, ci_prob=level)
    for of in summaries:
        plain, own = (covers(of(x), of(sample.outcome), level) for x in (sample.plain, ours))
        found += [plain[0].mean(), own[0].mean(), own[1].mean() / plain[1].mean()]
    return found


def rows(rng, *given):
    """Of all the new rows, and of the top tenth of the means."""
    sample = situations.rows(rng, *given)
    top = np.argsort(sample.options["data"]["X"][:, 1])[-50:]
    return compared(sample, rng, [lambda y: y, lambda y: y[..., top]])


def totals(rng, outcome, shared):
    """Of the totals of new clusters of ten rows."""
    sample = situations.rows(rng, outcome, shared, 10)
    return compared(sample, rng, [lambda y: y.reshape(*y.shape[:-1], -1, 10).sum(axis=-1)])


def paths(rng, noise, whole=False, count=1, trend=False):
    """Of sums of 1, 5 and 20 steps over all the series, and of 20 steps of the first."""
    sums = [lambda y, k=k: y[..., : k * count].sum(axis=-1) for k in (1, 5, STEPS)]
    sums += [lambda y: y[..., ::count].sum(axis=-1)] * (count > 1)
    return compared(situations.series(rng, noise, whole, count, trend), rng, sums, 0.95)


def each(rng, situation, *given):
    return compared(getattr(situations, situation)(rng, *given), rng, [lambda y: y])


# Each case is a function, its arguments, and its number of samples.
STUDIES = {
    "right": [(right, [name], 500) for name in FAMILIES],
    "rows": [
        *((rows, [name], 100) for name in OUTCOMES),
        (rows, ["fanning noise", 0.5], 100),
        (each, ["small_arm"], 100),
    ],
    "totals": [(totals, ["right normal", 0.5], 500), (totals, ["right normal", 0], 100)],
    "paths": [
        *((paths, [noise], 500) for noise in situations.NOISES),
        (paths, ["AR(.6)", False, 1, True], 200),
        (paths, ["AR(.6)", True], 200),
        (paths, ["AR(.6)", False, 4], 200),
    ],
    "groups": [(each, ["new_groups", True], 60), (each, ["new_groups", False], 100)],
    "process": [(each, ["process"], 60)],
}


def speed():
    """10,000 fitted and 10,000 new rows at 4000 draws, beside `pm.sample_posterior_predictive`."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(20_000), rng.normal(size=(20_000, 4))])
    y = counts(rng, np.exp(1 + 0.5 * X[:, 1]), True)
    model = poisson_model(X[:10_000], y[:10_000])
    fit = poisson_draws(X[:10_000], y[:10_000], rng, 4000)
    start = time.perf_counter()
    pmr.sample_predictive(fit, data={"X": X[10_000:]}, model=model, progressbar=False)
    middle, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    pm.sample_posterior_predictive(fit, model, progressbar=False)
    ratio = (middle - start) / (time.perf_counter() - middle)
    print(f"{middle - start:.1f} s, {ratio:.2f} of PyMC's. The process peaked at {peak:.2f} GB")


def run(case, samples, seed):
    study, given, found, start = *case[:2], [], time.perf_counter()
    for index in range(samples := samples or case[2]):
        try:
            with warnings.catch_warnings(action="ignore"):
                found.append(study(np.random.default_rng([seed, index]), *given))
        except pmr.Refusal as refusal:
            reason = f" ({str(refusal)[:60]})"
    refused = f"{samples - len(found)} of {samples} refused{reason if len(found) < samples else ''}"
    seconds = time.perf_counter() - start
    return f"{given} {np.mean(found, axis=0).round(3).tolist()} {refused}, {seconds:.0f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["speed", *STUDIES])
    parser.add_argument("--samples", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if "speed" in options.studies:
        speed()
    cases = [case for name in options.studies for case in STUDIES.get(name, [])]
    with ProcessPoolExecutor() as pool:
        for line in pool.map(partial(run, samples=options.samples, seed=options.seed), cases):
            print(line, flush=True)
