"""What tempering does to a multilevel model.

The group effects' prior is not tempered, so they shrink, and a rule then asks for a smaller η yet.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_robust.engine import Departure
from pymc_robust.methods.rates.pilot import Pilot
from pymc_robust.model.parameters import as_names
from pymc_robust.model.quantities import Quantities, is_continuous
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MANY_DRAWS, SOME_DRAWS
from pymc_robust.numerics.draws import subset
from pymc_robust.refusal import quoted


@dataclass(frozen=True)
class Untempered:
    """A multilevel model's quantities at η = 1, as the target for their centres at any other η."""

    quantities: Quantities
    values: Floats

    @classmethod
    def of(cls, pilot: Pilot) -> Self | None:
        """None unless the pilot is an ordinary posterior with pooled effects."""
        fit = pilot.fit
        if fit.objective.rows.has("loss") or pilot.eta != 1 or not fit.structure.pooled:
            return None
        quantities = Quantities.of(replace(fit, reported=tuple(fit.objective.derived)))
        count = quantities.affordable(SOME_DRAWS, MANY_DRAWS)
        return cls(quantities, quantities.at(subset(fit.theta, count)))

    def fault(self, latest: Pilot) -> str | None:
        """What a tempered fit has thrown off centre, if anything."""
        if latest.eta >= 1:
            return None
        names, draws = self.quantities.names, subset(latest.fit.theta, len(self.values))
        found = Departure.between(self.values, self.quantities.at(draws))
        # An interval that is wider than the untempered one may move by as much as it has to spare.
        found = replace(found, slack=1.96 * (1 - 1 / found.ratio.clip(1)))
        named = names if latest.var_names is None else as_names(latest.var_names, "var_names")
        missed = names[found.off_centre & is_continuous(self.values) & np.isin(names, named)]
        if not len(missed):
            return None
        return (
            f"At η = {latest.eta:.3g} the intervals of {quoted(dict.fromkeys(missed))} no longer "
            "hold the untempered fit, because tempering shrinks group effects and their scale. Use "
            "`pmr.adjust`, or name only the parameters that matter with `var_names`."
        )
