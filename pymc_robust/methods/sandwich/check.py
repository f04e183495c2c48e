"""The check of a stretch: every quantity must have moved as the sandwich says that it should.

A quantity's influence is its covariance with the units' log-likelihoods. Where those are linear in
the parameters, that is its regression on the parameters, times their steps. So the regression says
where each draw should go, the small-sample rule included. A draw that has left a curved ridge goes
somewhere else. All is compared in ranks, so that no choice of scale matters.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from pymc_robust.methods.sandwich.problem import NoStretch
from pymc_robust.methods.sandwich.quantities import Quantities, is_continuous
from pymc_robust.methods.sandwich.result import Estimate
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.draws import quantiles, scattered, sorted_quantiles
from pymc_robust.numerics.linalg import quadratic
from pymc_robust.numerics.ranks import Ranks
from pymc_robust.refusal import listing, quoted

# How far a median may stray, in sds, and by what factor a width may. Both are within what a right
# model is promised: 0.3 sds and a fifth.
MOST_SHIFT, MOST_ERROR = 0.25, 1.2
# A curve may stray further, but so does a draw that leaves a ridge. Fitted values get this much,
# and only where some width has doubled, which a right model's does not.
MOST_SLACK = 0.15
# A few far draws can ruin a mean and leave the ranks alone. Where a width grows by less than this
# factor, the sd may outgrow it by no more than this factor. Elsewhere the limit is what a
# lognormal reaches when its 95% interval spans four powers of ten.
MOST_TAILS, WILD_TAILS = 1.4, 10
# The mean log-likelihood may fall this many times as far as a quadratic does, with its noise.
MOST_FALL = 2
# What fitted terms miss grows faster than the stretch. Its share may reach this much.
MOST_MISSED = 0.2
# The check takes this many draws, or fewer on large data, to evaluate about `CELLS` numbers.
MOST_DRAWS, LEAST_DRAWS, CELLS = 2000, 60, 10_000_000


def check_stretch(result: Estimate, moved: Floats, widened: float) -> None:
    """Refuse moved draws unless the parameters, Deterministics and fitted values all pass.

    `widened` is the factor by which the group effects were meant to widen.
    """
    fit, frame = result.problem.fit, result.frame
    quantities = Quantities.of(fit)
    count = max(min(CELLS // quantities.width, MOST_DRAWS), LEAST_DRAWS + 2 * frame.size)
    some = scattered(len(moved))[:count]
    before, after = quantities.at(fit.theta[some]), quantities.at(moved[some])
    keep = is_continuous(before)
    names, before, after = quantities.names[keep], before.T[keep].T, after.T[keep].T
    z, z_moved = (frame.coordinates(theta[some]) for theta in (fit.theta, moved))
    z, z_moved = z - z.mean(axis=0), z_moved - z.mean(axis=0)
    if fit.objective.roughness * z_moved.var(axis=0).mean() > MOST_MISSED:
        raise NoStretch(
            f"The log-likelihood is too far from quadratic in {quoted(result.names)} for so long a "
            "stretch."
        )
    inputs = np.isin(names, [*quantities.inputs])
    ranks, failed = Ranks(before), np.ones(len(names), bool)
    low, middle, high = quantiles(after, [0.025, 0.5, 0.975])
    medians = ranks.scores_of(middle[None], np.arange(len(names)))[0]
    tails, solving = _outgrowth(ranks, after, high - low), np.linalg.pinv(z)
    # A quantity may be linear in its ranks, as an odds ratio is, or as it stands.
    for ranked in (True, False):
        own = ranks.scores if ranked else before
        center, sd = own.mean(axis=0), own.std(axis=0)
        rest = (own - center) / sd
        slopes = solving @ rest
        # These products keep each quantity's draws side by side in memory.
        line, rest = (slopes.T @ z_moved.T).T, rest - (slopes.T @ z.T).T
        plain, grown = (quadratic(np.atleast_2d(np.cov(x.T, ddof=0)), slopes) for x in (z, z_moved))
        unexplained = np.sqrt((1 - plain).clip(0))
        ratio = np.hypot(np.sqrt(grown), widened * unexplained)
        # The rest may be the group effects' doing, or a curvature that narrowing takes away.
        narrowed = (grown / plain).clip(max=1)
        # A square or a product rightly grows faster than its regression.
        slack = unexplained * (ratio.max(initial=1) ** 2 - 1) / ratio.clip(1)
        slack[inputs] = (slack[inputs] / 4).clip(max=MOST_SLACK * (ratio.max(initial=1) > 2))
        # Each quantity is held to the nearest guess, so only those still off need the next one.
        off, gaps = failed.copy(), np.full((2, len(names)), np.inf)
        for factor in (*np.unique(np.geomspace(1, widened, 3))[::-1], narrowed):
            at = np.flatnonzero(off)
            guess = (line.T[at] + (np.ones(len(names)) * factor)[at, None] * rest.T[at]).T
            if not ranked:
                guess = ranks.scores_of(center[at] + sd[at] * guess, at)
            found = _gaps(guess, after.T[at].T, medians[at], partial(ranks.values_at, columns=at))
            gaps[:, at] = np.minimum(gaps[:, at], found)
            off &= (gaps[0] > MOST_SHIFT + slack) | (gaps[1] > MOST_ERROR + slack)
        failed &= off | ~(tails < np.where(ratio + slack < MOST_TAILS, MOST_TAILS, WILD_TAILS))
        if not failed.any():
            break
    fallen = _fallen(result, quantities, moved, some[:LEAST_DRAWS], widened)
    distorted = [f"`{name}`" for name in names[failed & ~inputs]]
    distorted += [f"the fitted values of `{name}`" for name in (*names[failed & inputs], *fallen)]
    if distorted:
        raise NoStretch(
            f"A linear stretch distorts {listing(dict.fromkeys(distorted))}, because the "
            "posterior is curved or skewed."
        )


def _fallen(
    result: Estimate, quantities: Quantities, moved: Floats, some: Ints, widened: float
) -> list[str]:
    """The data with no inputs to check, such as Potentials, if their log-likelihood plunges."""
    objective, frame = result.problem.objective, result.frame
    seen = {name.removesuffix("_observed") for name in quantities.inputs} | {*quantities.inputs}
    blind = [block.name for block in objective.rows.blocks if block.name not in seen]
    if not (blind and objective.exact):
        return []
    pairs = result.problem.fit.theta[some], moved[some]
    old, new = (objective.log_likelihoods(own).mean() for own in pairs)
    near, far = (quadratic(result.sensitivity, frame.coordinates(own).T).mean() for own in pairs)
    fall = (max(far - near, 0) + (widened**2 - 1) * (objective.size - frame.size)) / 2
    return [] if old - new < MOST_FALL * (fall + np.sqrt(frame.size) / 2) else blind


def _gaps(
    predicted: Floats, found: Floats, median: Floats, values_at: Callable[[Floats], Floats]
) -> tuple[Floats, Floats]:
    """How far apart the medians are, in sds, and the factor between the widths.

    `predicted` and `found`'s `median` are normal scores, which `values_at` turns into values.
    Scores end at the plain draws' range, so a width is read from the share within it.
    """
    wanted, reach = quantiles(predicted, [0.5])[0], 1.96 * predicted.std(axis=0).clip(max=1)
    center, own = wanted.clip(-1, 1), median.clip(-1, 1)
    split, low, high = values_at(np.array([center, own - reach, own + reach]))
    below = _probit(predicted < center), _probit(found < split)
    shift = np.minimum(np.abs(wanted - median), np.abs(below[0] - below[1]))
    inside = (
        (center - reach < predicted) & (predicted < center + reach),
        (low < found) & (found < high),
    )
    spans = [scipy.special.ndtri((1 + _share(own)) / 2) for own in inside]
    # McNemar's test tells a real difference between two shares of the same draws from chance.
    real = np.abs(inside[0].sum(0) - inside[1].sum(0)) > 4 * np.sqrt((inside[0] ^ inside[1]).sum(0))
    return shift, np.where(real, np.maximum(spans[0] / spans[1], spans[1] / spans[0]), 1)


def _outgrowth(before: Ranks, after: Floats, width: Floats) -> Floats:
    """The factor by which each sd has grown more than its 95% interval, now of this `width`."""
    with np.errstate(all="ignore"):
        old = np.ptp(sorted_quantiles(before.ordered, [0.025, 0.975]), axis=0)
        return after.std(axis=0) / before.ordered.std(axis=1) / np.maximum(width / old, 1)


def _share(which: Bools) -> Floats:
    return (which.sum(axis=0) + 0.5) / (len(which) + 1)


def _probit(which: Bools) -> Floats:
    return scipy.special.ndtri(_share(which))
