"""The check of a stretch: every quantity must have moved as the sandwich says that it should.

A quantity's influence is its covariance with the units' log-likelihoods. Where those are linear in
the parameters, that is its regression on the parameters, times their steps. So the regression says
where each draw should go, the small-sample rule included. A draw that has left a curved ridge goes
somewhere else. Everything is compared in ranks, so that no choice of scale matters.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from pymc_robust.engine.check.departure import Departure
from pymc_robust.engine.refusals import NoStretch
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.model.quantities import Quantities, is_continuous
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.budgets import MANY_DRAWS
from pymc_robust.numerics.draws import quantiles_of, subset
from pymc_robust.numerics.linalg import normalised, quadratic, slopes_on
from pymc_robust.numerics.ranks import Ranks, normal_scores
from pymc_robust.refusal import listing, quoted

# A nonlinear quantity rightly departs from its regression, but so does a draw that leaves a ridge.
# So fitted values get at most this much slack, and only where some width has doubled.
MOST_SLACK = 0.15
# A few far draws can ruin a mean and leave the ranks alone. Where a width grows by less than the
# first factor, the sd may outgrow it by no more than that. Elsewhere the limit is the second, which
# a lognormal reaches when its 95% interval spans four powers of ten.
SD_GROWTH, LONG_TAIL_SD_GROWTH = 1.4, 10
# The mean log-likelihood may fall this many times as far as a quadratic does, with its noise.
MOST_FALL = 2
# Where the terms are only fitted to the draws, the share of their variance that the fit misses
# grows with the stretch. It may reach this much.
MOST_MISSED = 0.2
LEAST_DRAWS = 60  # On large data the check takes only this many, and two for each parameter.


class Stretched(NamedTuple):
    """Some draws before and after a stretch, as θ and in centred coordinates z.

    Attributes
    ----------
    widened
        The factor by which the group effects were meant to widen.
    widest
        The largest factor by which a parameter or a fitted value was meant to.
    """

    before: Floats
    after: Floats
    z: Floats
    z_moved: Floats
    widened: float
    widest: float = 1.0

    @classmethod
    def of(cls, result: Estimate, moved: Floats, widened: float, quantities: Quantities) -> Self:
        """As many draws as it is cheap to evaluate these quantities at."""
        frame = result.frame
        count = quantities.affordable(LEAST_DRAWS + 2 * frame.size, 2 * MANY_DRAWS)
        before, after = subset(result.problem.fit.theta, count), subset(moved, count)
        z, z_moved = frame.coordinates(before), frame.coordinates(after)
        return cls(before, after, z - z.mean(axis=0), z_moved - z.mean(axis=0), widened)


def check_stretch(result: Estimate, moved: Floats, widened: float) -> float:
    """Refuse moved draws unless the parameters and the fitted values pass. Gives `widest`.

    Deterministics have no say, so that adding one to a model changes nothing else.
    """
    fit = result.problem.fit
    quantities = Quantities.of(fit, [p.name for p in fit.objective.parameters])
    draws = Stretched.of(result, moved, widened, quantities)
    if fit.objective.roughness * draws.z_moved.var(axis=0).mean() > MOST_MISSED:
        raise NoStretch(
            f"The log-likelihood is too far from quadratic in {quoted(result.names)} for so long a "
            "stretch."
        )
    failed, widest = _strays(quantities, draws)
    names, inputs = quantities.names, np.isin(quantities.names, [*quantities.inputs])
    fallen = _fallen(result, quantities, draws)
    distorted = [f"`{name}`" for name in names[failed & ~inputs]]
    distorted += [f"the fitted values of `{name}`" for name in (*names[failed & inputs], *fallen)]
    if distorted:
        raise NoStretch(
            f"A linear stretch distorts {listing(dict.fromkeys(distorted))}, because the "
            "posterior is curved or skewed."
        )
    return widest


def check_derived(
    result: Estimate, moved: Floats, widened: float, widest: float, quantities: Quantities
) -> Bools:
    """Which of some Deterministics have strayed, in a stretch that passed `check_stretch`."""
    draws = Stretched.of(result, moved, widened, quantities)._replace(widest=widest)
    return _strays(quantities, draws)[0]


def _strays(quantities: Quantities, draws: Stretched) -> tuple[Bools, float]:
    """What takes few values passes. So does a monotone function of one entry of θ, such as σ."""
    before, after = quantities.at(draws.before), quantities.at(draws.after)
    failed = is_continuous(before)
    inputs = np.isin(quantities.names[failed], [*quantities.inputs])
    failed[failed], widest = _distorted(before.T[failed].T, after.T[failed].T, draws, inputs)
    if failed.any():
        own, theirs = (
            normalised(normal_scores(np.vstack(pair)).T)
            for pair in ((before[:, failed], after[:, failed]), (draws.before, draws.after))
        )
        failed[failed] = ~(np.abs(own @ theirs.T).max(axis=1) > 1 - 1e-9)
    return failed, widest


def _distorted(
    before: Floats, after: Floats, draws: Stretched, inputs: Bools
) -> tuple[Bools, float]:
    """Which quantities (columns) are not where their regression on z says that they should be."""
    _, _, z, z_moved, widened, widest = draws
    ranks, failed = Ranks(before), np.ones(before.shape[1], bool)
    sd_growth = _sd_growth(before, after)
    # A quantity may be linear in its ranks, as an odds ratio is, or as it stands.
    for ranked in (True, False):
        own = ranks.scores if ranked else before
        center, sd = own.mean(axis=0), own.std(axis=0)
        residuals = (own - center) / sd
        slopes = slopes_on(z, residuals)
        # This order of the products keeps each quantity's draws side by side in memory.
        fitted, residuals = (slopes.T @ z_moved.T).T, residuals - (slopes.T @ z.T).T
        plain, grown = (quadratic(np.atleast_2d(np.cov(x.T, ddof=0)), slopes) for x in (z, z_moved))
        unexplained = np.sqrt((1 - plain).clip(0))
        ratio = np.hypot(np.sqrt(grown), widened * unexplained)
        # A square or a product rightly grows faster than its regression.
        widest = ratio.max(initial=widest)
        slack = unexplained * (widest**2 - 1) / ratio.clip(1)
        slack[inputs] = (slack[inputs] / 4).clip(max=MOST_SLACK * (widest > 2))
        # Residuals may widen with the group effects, or shrink with a curvature that narrowing
        # takes away. A centre passes if it meets any of these targets, and so does a width.
        off_centre, off_width = failed.copy(), failed.copy()
        for factor in (*np.unique(np.geomspace(1, widened, 3))[::-1], (grown / plain).clip(max=1)):
            at = np.flatnonzero(off_centre | off_width)
            factors = np.broadcast_to(factor, len(failed))[at, None]
            target = (fitted.T[at] + factors * residuals.T[at]).T
            target = target if ranked else ranks.scores_of(center[at] + sd[at] * target, at)
            found = replace(Departure.on_ranks(target, after.T[at].T, ranks, at), slack=slack[at])
            off_centre[at] &= found.off_centre
            off_width[at] &= found.too_narrow | found.too_wide
        limit = np.where(ratio + slack < SD_GROWTH, SD_GROWTH, LONG_TAIL_SD_GROWTH)
        failed &= off_centre | off_width | ~(sd_growth < limit)
        if not failed.any():
            break
    return failed, widest


def _fallen(result: Estimate, quantities: Quantities, draws: Stretched) -> list[str]:
    """The data whose fitted values are unknown, as a Potential's are, if their terms fall far."""
    objective, frame = result.problem.objective, result.frame
    if not ((blind := quantities.unseen) and objective.exact):
        return []
    pairs, widened = (draws.before[:LEAST_DRAWS], draws.after[:LEAST_DRAWS]), draws.widened
    old, new = (objective.log_likelihoods(own).mean() for own in pairs)
    near, far = (quadratic(result.sensitivity, frame.coordinates(own).T).mean() for own in pairs)
    fall = (max(far - near, 0) + (widened**2 - 1) * (objective.size - frame.size)) / 2
    return [] if old - new < MOST_FALL * (fall + np.sqrt(frame.size) / 2) else blind


@np.errstate(all="ignore")
def _sd_growth(before: Floats, after: Floats) -> Floats:
    """The factor by which each sd has grown more than its 95% interval has."""
    old, new = (np.ptp(quantiles_of(x, [0.025, 0.975]), axis=0) for x in (before, after))
    return after.std(axis=0) / before.std(axis=0) / np.maximum(new / old, 1)
