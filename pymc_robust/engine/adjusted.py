"""Corrected draws with their statuses, which also serve to check a method that makes its own.

Resamples and martingales have the sandwich's spread only where the posterior is near normal. So
their draws are compared with these, on everything that people report.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from pymc_robust.designs.base import Units
from pymc_robust.engine.check.departure import Departure
from pymc_robust.engine.draws.stretch import stretched
from pymc_robust.engine.status.rules import not_finite, of_estimate
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.model.fit import Fit
from pymc_robust.model.quantities import Quantities, is_continuous
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import FEWEST_DRAWS, MANY_DRAWS, MIN_DRAWS
from pymc_robust.numerics.draws import subset
from pymc_robust.refusal import listing


@dataclass(frozen=True)
class Adjusted:
    """What `adjust` makes of a posterior.

    Attributes
    ----------
    fit, theta
        The plain posterior, and its adjusted draws, both in the likelihood's coordinates.
    estimate
        The sandwich, or None if the draws are refits or have none.
    """

    fit: Fit
    units: Units
    theta: Floats
    statuses: Statuses
    estimate: Estimate | None = None

    @classmethod
    def unmoved(cls, fit: Fit, units: Units, reason: str) -> Self:
        """The plain draws, all uncorrected for a reason."""
        return cls(fit, units, fit.theta, Statuses.uniform(fit, Status.uncorrected(reason)))

    @classmethod
    def of_target(cls, estimate: Estimate) -> Self:
        """The plain draws, for a method that moves its own to this estimate, until `judged`."""
        problem = estimate.problem
        unmoved = cls.unmoved(problem.fit, problem.units, "unchecked")
        return replace(unmoved, estimate=estimate)

    def judged(self, theta: Floats, believes_model: bool = False) -> Self:
        """The statuses that another method's draws of θ earn beside the `estimate`.

        Where it partly believes the model, a shortfall is expected, and chance does not excuse one.
        """
        if self.estimate is None or len(theta) < FEWEST_DRAWS:
            return self
        quantities = Quantities.of(self.fit, inputs=False)
        # Only the spread is compared: the method's centre is its own.
        target = stretched(self.estimate)
        target = _values(quantities, target + (theta.mean(axis=0) - target.mean(axis=0)))
        found = Departure.between(target, _values(quantities, theta))
        own = np.where(found.too_wide, Status.CONSERVATIVE, Status.CORRECTED).astype(object)
        found, why = (replace(found, error=0), "believed") if believes_model else (found, "missed")
        own[found.too_narrow & is_continuous(target)] = Status.uncorrected(why)
        statuses = Statuses.of_quantities(quantities, own).limited(of_estimate(self.estimate))
        return replace(self, statuses=statuses)

    @property
    def draws(self) -> Floats:
        """The adjusted draws, as the model's own θ."""
        return self.fit.objective.outward(self.theta)

    def fault(self, theta: Floats, bags: tuple[int, float] | None = None) -> str | None:
        """What is wrong with other draws of the model's θ, if anything.

        If they are pooled from `bags`, that is their number and the size of a resample.
        """
        if len(theta) < FEWEST_DRAWS:
            return None
        quantities = Quantities.of(self.fit)
        target = _values(quantities, self.theta)
        draws = _values(quantities, self.fit.objective.inward(theta))
        found = Departure.between(target, draws, bags[0] if bags else np.inf)
        if bags:  # A bag's own spread may add the plain variance to the target's.
            plain = Departure.between(target, _values(quantities, self.fit.theta)).ratio
            found = found.allowing(bags[1] ** -0.5, np.hypot(1, plain) * bags[1] ** -0.5)
        # A width that is borrowed or uncorrected here is nothing to compare with.
        known = self.statuses.at(quantities.variables) == Status.CORRECTED
        known = np.pad(known, (0, target.shape[1] - len(known)), constant_values=known.all())
        faults = {
            "off centre": found.off_centre,
            "too narrow": found.too_narrow & known,
            "too wide": found.too_wide & known,
        }
        for words, which in faults.items():
            if names := dict.fromkeys(quantities.names[which & is_continuous(target)]):
                inputs = quantities.inputs
                shown = (f"{'the fitted values of ' * (n in inputs)}`{n}`" for n in names)
                return f"the draws are {words} in {listing(shown)}"
        return None

    def without_own_noise(self) -> Self:
        """For a method whose own draws do not give each group its own noise."""
        unchecked = Status.uncorrected("unchecked")
        caveats = {
            n: np.where(x == Status.ON_AVERAGE, unchecked, "") for n, x in self.statuses.items()
        }
        return replace(self, statuses=self.statuses.limited(Statuses(caveats)))

    def as_plain(self) -> Self:
        """The plain draws, which keep their statuses only where they are wide enough already."""
        quantities = Quantities.of(self.fit, inputs=False)
        target, plain = (_values(quantities, theta) for theta in (self.theta, self.fit.theta))
        # A stretch moves each draw, so the two sets share their Monte Carlo error.
        narrow = replace(Departure.between(target, plain), error=0).too_narrow
        own = np.where(
            narrow & is_continuous(target), Status.uncorrected("narrow"), Status.CORRECTED
        )
        statuses = self.statuses.limited(Statuses.of_quantities(quantities, own.astype(object)))
        return replace(self, theta=self.fit.theta, statuses=statuses)

    def report(self, posterior: xr.Dataset) -> tuple[xr.Dataset, dict[str, str]]:
        """Warn of what a posterior has uncorrected. Give its `status` group, and attrs to match."""
        statuses = self.statuses.only(posterior).limited(not_finite(self.fit, posterior))
        # The estimate names single entries, but does not know what an earlier fit has borrowed.
        estimate = None if self.estimate and self.estimate.carried else self.estimate
        attrs = {"kept": "", "borrowed": ", ".join(statuses.having(Status.BORROWED))}
        if estimate:
            attrs = {key: estimate.attributes("")[key] for key in attrs}
        statuses.warn(self.units, estimate.names[estimate.caveats.borrowed] if estimate else None)
        return statuses.as_group(self.fit, posterior), attrs | {"uncorrected": statuses.uncorrected}

    def marked(self, tree: xr.DataTree) -> xr.DataTree:
        """A sampler's new result, given the `status` group and the attrs of `report`."""
        tree["status"], attrs = self.report(tree["posterior"].to_dataset())
        tree.attrs |= attrs
        tree["posterior"].attrs |= attrs
        return tree


def _values(quantities: Quantities, theta: Floats) -> Floats:
    return quantities.at(subset(theta, quantities.affordable(MIN_DRAWS, MANY_DRAWS)))
