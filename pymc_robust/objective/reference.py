"""The log density below which a term counts as an outlier, taken from a fit to the bulk."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytensor.tensor as pt

from pymc_robust.core.arrays import Floats, quoted
from pymc_robust.core.climb import Peak, climb
from pymc_robust.distributions.downweighted import discounted, mean_weight
from pymc_robust.objective.objective import Objective
from pymc_robust.objective.program import Program

MARGIN = 2.0
BULK = 0.6
SIMULATIONS = 60
PASSES = 15


@dataclass(frozen=True)
class Reference:
    """Each term's reference level, and the mode of the posterior that it gives.

    Attributes
    ----------
    hidden
        Whether a climb from PyMC's start, or from the ordinary fit, can miss that mode.
    """

    levels: Floats
    peak: Peak
    hidden: bool


def find_reference(objective: Objective) -> Reference:
    """Alternate between the levels and the mode, from the ordinary fit and from a trimmed one."""
    search = _Search(objective)
    origin = Peak(objective.start, np.nan, search.axes, False)
    ordinary = search.fit(origin, np.ones(len(objective.rows)))
    plain, trimmed = search.settle(ordinary), search.settle(search.trim(ordinary))
    if plain is None or search.is_better(trimmed, plain):
        best = trimmed
    else:
        best = plain
    if best is None:
        raise ValueError(
            f"The fit of {quoted(b.name for b in objective.rows.blocks)} collapses onto some of "
            "its rows, and discounts all the others. That happens when many values are tied, or "
            "a parameter has few rows of its own. Use a distribution that allows for the ties, "
            "or fewer parameters."
        )
    levels, peak = best
    others = (search.discounted_fit(start, levels) for start in (ordinary, origin))
    return Reference(levels, peak, any(other.height < peak.height - 1 for other in others))


type _Candidate = tuple[Floats, Peak] | None


@cache
def _discount() -> Program:
    excess = pt.dvector()
    return Program([[excess]], [discounted(excess), mean_weight(excess)])


class _Search:
    """Fits to one model's terms, with its row weights and without its η."""

    def __init__(self, objective: Objective) -> None:
        self.objective, rows = objective, objective.rows
        self.counts = rows.weight * rows.frequency
        self.unscale = np.divide(1, objective.factors, out=np.zeros(len(rows)), where=rows.used)
        if not np.isfinite(objective.logp(objective.start)):
            raise ValueError(
                "The model's log density is not finite at its initial point. Run `model.debug()`, "
                "and give an `initval` where one is needed."
            )
        # A joint mode would shrink the scale of group effects to 0, so that stays at its start.
        nearby = objective.start + np.random.default_rng(0).uniform(0, 0.01, objective.size)
        moves = objective.gradient(nearby)[1] != 0
        for parameter in objective.parameters:
            moves[parameter.where] |= not parameter.constrained or moves[parameter.where].any()
        self.axes = np.eye(objective.size)[:, moves]
        self.simulates = objective.simulates_quickly()

    def terms(self, theta: Floats, objective: Objective | None = None) -> Floats:
        return (objective or self.objective).terms(theta)[0] * self.unscale

    def density(self, theta: Floats, weights: Floats) -> tuple[float, Floats, Floats]:
        """The log prior, the terms, and the gradient of the prior plus the weighted terms."""
        terms, gradient = self.objective.gradient(theta, weights * self.counts * self.unscale)
        prior, slope = self.objective.prior_gradient(theta)
        return prior.sum(), terms * self.unscale, gradient + slope

    def fit(self, start: Peak, weights: Floats) -> Peak:
        def density(theta: Floats) -> tuple[float, Floats]:
            prior, terms, gradient = self.density(theta, weights)
            return prior + (weights * self.counts) @ terms, gradient

        return climb(density, start.point, start.basis)

    def discounted_fit(self, start: Peak, levels: Floats) -> Peak:
        program = _discount()
        state = program.start()

        def density(theta: Floats) -> tuple[float, Floats]:
            terms, weights = program.finish(state, [self.terms(theta) - levels])
            prior, _, gradient = self.density(theta, weights)
            return prior + self.counts @ terms, gradient

        return climb(density, start.point, start.basis)

    def trim(self, peak: Peak) -> Peak:
        """Refit to the rows that fit best. Many outliers together can hide in an ordinary fit."""
        kept = np.ones(len(self.counts))
        for _ in range(PASSES):
            excess = self.terms(peak.point) - self.levels(peak.point)
            before, kept = kept, 1.0 * (excess >= _quantile(excess, self.counts, 1 - BULK))
            if (before != kept).mean() < 0.02 or not (new := self.fit(peak, kept)).settled:
                break
            peak = new
        return peak

    def settle(self, peak: Peak) -> _Candidate:
        """Levels that are those of their own fit, or None if the fit collapses."""
        levels = self.levels(peak.point)
        for _ in range(PASSES):
            peak = self.discounted_fit(peak, levels)
            if _quantile(self.terms(peak.point) - levels, self.counts, 0.9) > 20:
                return None
            before, levels = levels, self.levels(peak.point)
            if np.abs(levels - before).mean() < 0.002:
                break
        return levels, self.discounted_fit(peak, levels)

    def is_better(self, rival: _Candidate, holder: tuple[Floats, Peak]) -> bool:
        """Whether the rival's mode is the higher one even by the holder's levels."""
        levels, peak = holder
        return rival is not None and self.discounted_fit(rival[1], levels).height > peak.height + 1

    def levels(self, theta: Floats) -> Floats:
        """Each variable's median term less a margin, by row if the model's spread varies."""
        terms, typical = self.terms(theta), self._typical(theta)
        levels = np.zeros(len(terms))
        for where in self.objective.rows.slices:
            counts, own = self.counts[where], typical[where]
            if counts.any():
                low, high = (_quantile(own, counts, share) for share in (0.005, 0.995))
                own = own if high - low > 1 else 0
                levels[where] = own + _quantile(terms[where] - own, counts, 0.5) - MARGIN
        return levels

    def _typical(self, theta: Floats) -> Floats:
        """The log density near each term's peak. A wide row is no outlier for being wide."""
        if not self.simulates:
            return np.zeros(len(self.counts))
        objective, rng = self.objective, np.random.default_rng(0)
        simulated = [
            self.terms(theta, objective.with_observed(objective.simulate(theta, rng)))
            for _ in range(SIMULATIONS)
        ]
        return np.quantile(simulated, 0.8, axis=0, method="nearest")


def _quantile(values: Floats, counts: Floats, share: float) -> float:
    return float(np.quantile(values, share, weights=counts, method="inverted_cdf"))
