"""The adjusted posterior as the check of a method that makes its own draws.

Resamples and martingales have the sandwich's spread only where the posterior is near normal. So
their draws are compared with those of `adjust`, on everything that people report.
"""

import warnings
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from pymc_robust.designs.base import Design, Units
from pymc_robust.methods.sandwich import status
from pymc_robust.methods.sandwich.notes import borrowed_note
from pymc_robust.methods.sandwich.problem import NoStretch
from pymc_robust.methods.sandwich.quantities import Quantities, is_continuous
from pymc_robust.methods.sandwich.result import Estimate
from pymc_robust.methods.sandwich.route import route
from pymc_robust.methods.sandwich.sandwich import attributes
from pymc_robust.methods.sandwich.stretched import Stretched
from pymc_robust.model.centring import in_coordinates, models_own
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.draws import scattered, skewness
from pymc_robust.refusal import listing, quoted

# Beyond Monte Carlo error, a median may stray by this many sds, and a width by this factor. Either
# leaves a 95% interval covering about 92%.
MOST_SHIFT, MOST_ERROR = 0.4, 1.15
# That error is this many over the root of the number of draws: four standard errors of a median.
NOISE = 5
FEWEST = 20  # Fewer draws have no interval to check.
# A maximum is near its posterior's median, and has its spread, only under this skewness. It is
# that of a positive parameter six standard errors from 0.
MOST_SKEW = 0.6
# The comparison takes this many draws, or fewer on large data, to evaluate about `CELLS` numbers.
MOST_DRAWS, LEAST_DRAWS, CELLS = 1000, 100, 10_000_000


@dataclass(frozen=True)
class Reference:
    """What `adjust` makes of a posterior that a method drew for itself.

    Attributes
    ----------
    fit, theta
        That posterior, and its adjusted draws, both in the likelihood's coordinates.
    estimate
        The sandwich, or None if the draws are refits.
    """

    fit: Fit
    theta: Floats
    estimate: Estimate | None
    statuses: status.Statuses

    @classmethod
    def of(
        cls,
        fit: Fit,
        design: Design | None,
        rng: np.random.Generator,
        cores: int | None,
        executor: Executor | None,
        progressbar: bool,
    ) -> Self:
        """By a stretch, or by refits where that fails."""
        way = route(fit, design, None, random_seed=rng)
        if isinstance(way, Stretched):
            return cls(way.fit, way.theta, way.result, way.statuses())
        theta = way.draws(rng, cores, executor, progressbar)
        return cls(way.fit, theta, None, way.statuses(theta))

    @classmethod
    def near_normal(cls, fit: Fit, design: Design | None) -> Self:
        """For a method that starts from a maximum. Raises `NoStretch` if that would mislead."""
        if (skewed := ~(np.abs(skewness(fit.theta)) < MOST_SKEW)).any():
            raise NoStretch(
                f"The posterior of {quoted(fit.objective.names[skewed])} is skewed, as it is near "
                "a bound or where few rows inform it."
            )
        way = Stretched.of(fit, design, None)
        return cls(fit, way.theta, way.result, way.statuses())

    @property
    def draws(self) -> Floats:
        """The adjusted draws, as the model's own θ."""
        return models_own(self.fit.objective, self.theta)

    def fault(self, theta: Floats, bags: tuple[int, float] | None = None) -> str | None:
        """What is wrong with some draws of the model's θ, if anything.

        If they are pooled from `bags`, that is their number and the size of a resample.
        """
        if len(theta) < FEWEST:
            return None
        quantities = Quantities.of(self.fit)
        most = max(min(CELLS // quantities.width, MOST_DRAWS), LEAST_DRAWS)
        draws = self.theta, in_coordinates(self.fit.objective, theta), self.fit.theta
        values = [quantities.at(x[scattered(len(x))[:most]]) for x in draws[: 3 if bags else 2]]
        # About half of the bags' variance is between them.
        count = min(len(values[1]), 4 * bags[0] if bags else np.inf)
        noise = NOISE * np.sqrt(1 / count + 1 / len(values[0]))
        with np.errstate(all="ignore"):
            ends = [np.quantile(x, [0.025, 0.5, 0.975], axis=0, method="weibull") for x in values]
            wanted, found, *plain = (high - low for low, _, high in ends)
            shift = 3.92 * np.abs(ends[1][1] - ends[0][1]) / found
        least = widest = wanted
        if bags:
            least, widest = (x / np.sqrt(bags[1]) for x in (wanted, np.hypot(wanted, plain[0])))
        slack = MOST_ERROR * np.exp(noise)
        # A width that the reference borrows or leaves uncorrected is no yardstick.
        own = [self.statuses[name][taken] for name, taken in quantities.variables.items()]
        open_ended = np.concatenate(own) != status.CORRECTED
        open_ended = np.pad(
            open_ended, (0, len(found) - len(open_ended)), constant_values=open_ended.any()
        )
        faults = {
            "off centre": ~(shift < MOST_SHIFT + noise),
            "too narrow": (found < least / slack) & ~open_ended,
            "too wide": (found > widest * slack) & ~open_ended,
        }
        keep = is_continuous(values[0])
        for words, which in faults.items():
            if names := dict.fromkeys(quantities.names[which & keep]):
                inputs = quantities.inputs
                shown = (f"{'the fitted values of ' * (n in inputs)}`{n}`" for n in names)
                return f"the draws are {words} in {listing(shown)}"
        return None

    def marks(self, units: Units) -> dict[str, str]:
        """The attrs that name what is borrowed or not corrected, after a warning of it."""
        statuses, result = self.statuses, self.estimate
        borrowed, uncorrected = (
            status.names_with(statuses, word) for word in (status.BORROWED, status.UNCORRECTED)
        )
        if note := borrowed_note(result.names[result.borrowed].tolist() if result else borrowed):
            warnings.warn(note, stacklevel=3)
        status.warn_if_uncorrected(statuses, units.description, units.independent_rows, 4)
        found = {"kept": "", "borrowed": ", ".join(borrowed)}
        if result:
            recorded = attributes(result, "")
            found = {key: recorded[key] for key in found}
        return found | {"uncorrected": ", ".join(uncorrected)}

    def status_group(self, tree: xr.DataTree) -> xr.Dataset:
        """The `status` group for a method's result."""
        return status.as_group(self.fit, self.statuses, tree["posterior"].to_dataset())
