"""The map from the model's own draws to draws with the real residuals' size and shape."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_robust.methods.predictive.evidence import Tests
from pymc_robust.methods.predictive.predictors import Predictor
from pymc_robust.methods.predictive.simulated import Simulated, described
from pymc_robust.methods.predictive.size import Size
from pymc_robust.methods.predictive.support import Ends, Support
from pymc_robust.numerics.arrays import Bools, Floats, Ints

# A new row takes its shape from the fitted rows that are nearest in mean. Those are at least this
# share of them, at least this many units, and enough to put this many beyond the level asked.
NEAREST_SHARE, NEAREST_UNITS, BEYOND = 0.2, 200, 10
WINDOWS = 10
# A shape is held as a table over the model's standardised residuals, to this step and this far out.
GRID_STEP, GRID_END = 0.005, 30
SCALE_DRAWS = 50  # They give a row's scale to a tenth.
FADING = 2  # A row whose noise is this many times smaller than any fitted row's keeps the model's.


@dataclass(frozen=True)
class Noise:
    """What the left-out residuals show.

    Attributes
    ----------
    sizes
        The fitted rows' left-out sizes.
    borders, tables
        The means that part the windows, and each window's map of standardised residuals.
    sources
        Like `tables`: -1 or 1 where the residual is that of a row on the lower or the upper end.
    snaps
        For each end and window, the chance that a draw which takes such a residual is put there.
    least, quietest
        As in `Fitted`, and the least of its `noises`.
    leverage
        The sd of a fitted row's centres over its noise, as a root mean square.
    """

    size: Size
    sizes: Floats
    borders: Floats
    tables: Floats
    sources: Ints
    ends: Ends
    snaps: Floats
    least: float
    quietest: float
    leverage: float

    @classmethod
    def of(
        cls,
        tests: Tests,
        predictors: Sequence[Predictor],
        units: float,
        level: float,
        rng: np.random.Generator,
    ) -> Self:
        """Learn from so many independent `units`, for intervals up to a `level`."""
        fitted, support = tests.fitted, tests.fitted.support
        means, weights = fitted.means, fitted.weights / fitted.weights.mean()
        errors = (
            fitted.errors + support.spread(fitted.observed, rng) - support.forward(fitted.observed)
        )
        size, sizes = Size.of(errors / fitted.scales, tests, predictors)
        residuals, own = errors / fitted.scales / sizes, support.spread(fitted.own, rng)
        units /= np.mean(weights**2)  # Uneven weights leave fewer in effect.
        share = min(max(NEAREST_SHARE, max(NEAREST_UNITS, BEYOND / (1 - level)) / units), 1)
        starts = np.unique(np.linspace(0, 1 - share, WINDOWS))
        on_end = support.sides(fitted.observed)
        limits = np.quantile(means, [starts, (starts + share).clip(max=1)])
        windows = (means >= limits[0, :, None]) & (means <= limits[1, :, None])
        standard = (own - means) / fitted.scales
        maps = [_table(standard[:, at], residuals[at], on_end[at], weights[at]) for at in windows]
        borders = np.quantile(means, (starts[1:] + starts[:-1] + share) / 2)
        tables, sources = map(np.array, zip(*maps, strict=True))
        blank = Ends((1, 1), (1, 1)), np.zeros((2, len(starts)))
        leverage = np.sqrt(np.mean(fitted.centers.var(axis=0) / fitted.noises**2))
        floors = fitted.least, fitted.noises.min()
        found = cls(size, sizes, borders, tables, sources, *blank, *floors, leverage)
        return found._with_ends(tests, windows, rng) if support.closed else found

    def moved(
        self,
        drawn: Simulated,
        support: Support,
        rows: slice,
        weight: float,
        adjusted: Bools | bool,
        rng: np.random.Generator,
    ) -> Floats:
        """The draws of some new `rows`, of which the share `weight` get the real noise.

        The parameters' part grows with the noise, except in the rows that are `adjusted`.
        """
        predictors = [x.new[rows] for x in self.size.predictors]
        moved, sources, means, noises = self._mapped(drawn, support, predictors, adjusted, rng)
        if support.closed:
            moved = self.ends.settled(support, drawn.values, moved, rng)
            snaps = self.snaps[:, np.searchsorted(self.borders, means)]
            for side, end, chance in zip(
                (-1, 1), (support.lower, support.upper), snaps, strict=True
            ):
                if chance.any():
                    moved = np.where(
                        (sources == side) & (rng.random(moved.shape) < chance), end, moved
                    )
        if support.discrete:
            moved = support.with_means(moved, drawn.values.mean(axis=0), rng)
        weights = weight * np.interp(np.log(self.quietest / noises), [0, np.log(FADING)], [1, 0])
        if (weights == 1).all():
            return moved
        return np.where(rng.random(moved.shape) < weights, moved, drawn.values)

    def _mapped(
        self,
        drawn: Simulated,
        support: Support,
        predictors: Sequence[Floats],
        adjusted: Bools | bool,
        rng: np.random.Generator,
    ) -> tuple[Floats, Ints, Floats, Floats]:
        """The draws with the real noise, their `sources`, and each row's mean and noise scale."""
        standard = support.spread(drawn.values, rng)
        # The residuals hold the parameters' error for a row like the fitted ones. The rest is kept.
        usual = self.leverage * described(standard[:SCALE_DRAWS] - drawn.centers[:SCALE_DRAWS])[1]
        held = (usual / drawn.centers.std(axis=0).clip(1e-30)).clip(max=1)
        standard -= drawn.centers * (1 - held)
        means, noises = described(standard)
        standard -= means
        standard /= (noises := noises.clip(self.least))
        places = np.rint(standard.clip(-GRID_END, GRID_END) / GRID_STEP).astype(np.intp)
        places += (
            np.searchsorted(self.borders, means) * self.tables.shape[1] + self.tables.shape[1] // 2
        )
        standard += self.tables.ravel()[places]
        sizes = self.size.at(means, noises, predictors)
        standard *= noises * sizes
        rest = np.where(adjusted, (1 - held * sizes).clip(0), (1 - held) * sizes.clip(1))
        standard += drawn.centers * rest + means
        return support.backward(standard), self.sources.ravel()[places], means, noises

    def _with_ends(self, tests: Tests, windows: Bools, rng: np.random.Generator) -> Self:
        """Put as many draws on each end as the fitted rows have there: in all, and by window."""
        fitted, support = tests.fitted, tests.fitted.support
        own = Simulated(fitted.own, fitted.centers[: len(fitted.own)])
        predictors = [x.fitted for x in self.size.predictors]
        moved, sources, *_ = self._mapped(own, support, predictors, False, rng)
        ends = Ends.of(support, fitted.observed, fitted.own, moved, fitted.weights)
        sides, snaps = support.sides(ends.settled(support, fitted.own, moved, rng)), []
        for side in (-1, 1):
            lack = (support.sides(fitted.observed) == side) - (sides == side).mean(axis=0)
            pool = ((sources == side) & (sides != side)).mean(axis=0)
            lack, pool = (windows @ (fitted.weights * x) for x in (lack, pool))
            snaps.append((lack / pool.clip(1e-300)).clip(0, 1))
        return replace(self, ends=ends, snaps=np.array(snaps))


def _table(own: Floats, residuals: Floats, sides: Ints, weights: Floats) -> tuple[Floats, Ints]:
    """What is added to each standardised draw, to give it the same quantile of the residuals.

    The i-th of n residuals has the level i / (n + 1), so that an interval covers its own level.
    Beyond the first and the last, the model's own tails go on. Also gives the `sides` of the
    residual that each draw takes.
    """
    order, extra = np.argsort(residuals), weights @ weights / weights.sum()
    levels = (weights[order].cumsum() + (extra - weights[order]) / 2) / (weights.sum() + extra)
    pooled = np.argsort(own, axis=None)
    shares = np.broadcast_to(weights, own.shape).ravel()[pooled].cumsum()
    quantiles = np.interp(levels, shares / shares[-1], own.ravel()[pooled])
    grid = GRID_STEP * np.arange(-(half := round(GRID_END / GRID_STEP)), half + 1)
    nearest = np.searchsorted((quantiles[1:] + quantiles[:-1]) / 2, grid)
    return np.interp(grid, quantiles, residuals[order] - quantiles), sides[order][nearest]
