"""The caveats that earlier fits put on a later one."""

import numpy as np

from pymc_robust.engine.status.rules import dominant
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.base import Target
from pymc_robust.model.quantities import Quantities, is_continuous
from pymc_robust.numerics.arrays import Floats


def inherited(target: Target, values: Floats) -> list[dict[str, Floats]]:
    """Each earlier fit's `Source.doubts`, as shares of some quantities' posterior variances."""
    if not target.carried:
        return []
    axes, explained = target.directions(values)
    along = axes * np.sqrt(explained)
    return [own.earlier.source(own.slopes @ along).doubts for own in target.carried]


def of_stages(target: Target) -> Statuses:
    """Those that are inherited, and those on what no linear step corrects."""
    fit, objective = target.fit, target.fit.objective
    quantities = Quantities.of(fit, inputs=False)
    values = quantities.at(fit.theta[target.regressors[0]])
    values = values[:, smooth := is_continuous(values)]
    widths = target.predict(values, quantities.names[smooth]).width
    own = np.full(len(smooth), "", object)
    own[smooth] = dominant(inherited(target, values), widths)
    caveats = Statuses.of_quantities(quantities, own)
    reasons = {
        "bent": {name for stage in target.carried for name in stage.bent},
        "plugged in": {name for stage in target.carried for name in stage.earlier.names},
    }
    for name in caveats:
        parents = objective.parents(name) if name in objective.derived else {name}
        for reason in (reason for reason, names in reasons.items() if parents & names):
            caveats[name][:] = Status.uncorrected(reason)
    return caveats
