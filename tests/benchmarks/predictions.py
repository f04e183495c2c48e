"""The coverage of `sample_predictive`, and what it does to a right model."""

from functools import partial

import numpy as np

from tests import situations
from tests.benchmarks.study import HELD, Study, each, share, span
from tests.regressions import FAMILIES, TRUTH
from tests.situations import DRAWS, STEPS, Situation, covers, flat, swapped

PLACES = np.array([-0.5, 0.5, -3, 3])  # The fitted x lie between -1 and 1.


def right(name, rng):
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
    return [means.tolist(), widths.tolist(), bool(result.attrs["corrected"])]


def compared(sample, rng, summaries, level=0.9):
    """For each summary of the new rows: the plain coverage, ours, and our width over the plain."""
    found, ours = {}, sample.drawn(rng, ci_prob=level)
    for name, of in summaries.items():
        plain, own = (covers(of(x), of(sample.outcome), level) for x in (sample.plain, ours))
        found[name] = [plain[0].mean(), own[0].mean(), own[1].mean() / plain[1].mean()]
    return found


def rows(outcome, rng):
    sample = situations.rows(rng, outcome)
    top = np.argsort(sample.options["data"]["X"][:, 1])[-50:]
    return compared(sample, rng, {"all rows": lambda y: y, "top tenth": lambda y: y[..., top]})


def totals(rng):
    sample = situations.rows(rng, "right normal", 0.5, 10)
    return compared(sample, rng, {"": lambda y: y.reshape(*y.shape[:-1], -1, 10).sum(axis=-1)})


def of(situation, rng, *given):
    return compared(situation(rng, *given), rng, {"": lambda y: y})


def paths(noise, rng, whole=False, count=1):
    """Of sums of 1, 5 and 20 steps over all the series."""
    sums = {k: lambda y, k=k: y[..., : k * count].sum(axis=-1) for k in (1, 5, STEPS)}
    found = compared(situations.series(rng, noise, whole, count, False), rng, sums, 0.95)
    return np.transpose([*found.values()]).tolist()


def means_span(values):
    return span(np.mean(values, axis=0))


RIGHT = {name[0].upper() + name[1:]: partial(right, name) for name in list(FAMILIES)[:-1]}
ROWS = {
    "Poisson, on negative binomial counts": partial(rows, "negative binomial counts"),
    "Normal, on lognormal noise": partial(rows, "skewed noise"),
    "Normal, on noise that grows with x": partial(rows, "fanning noise"),
    "A small arm with four times the noise": partial(of, situations.small_arm),
    "A new group, with skewed noise": lambda rng: of(situations.new_groups, rng, False),
    "The total of a new cluster of ten": totals,
}
PATHS = {noise[0].upper() + noise[1:]: partial(paths, noise) for noise in situations.NOISES}
PATHS["AR(.6), in a Poisson's log mean"] = partial(paths, "AR(.6)", whole=True)
PATHS["AR(.6), the total of four series"] = partial(paths, "AR(.6)", count=4)
STUDIES = [
    Study(
        "no-harm",
        "Right model",
        RIGHT,
        40,
        {"Mean": means_span, "Width": means_span, "Noise replaced": share},
    ),
    Study("predictions", "New rows", ROWS, 40, HELD),
    Study("forecasts", "Noise", PATHS, 150, {name: each(own) for name, own in HELD.items()}),
]
