"""The degrees of freedom of every entry of every variable, as a result stores them."""

import numpy as np
import xarray as xr

from pymc_robust.engine import Route
from pymc_robust.model.posterior import by_entry
from pymc_robust.model.quantities import (
    MOST_ENTRIES,
    Quantities,
    is_continuous,
    stored_names,
    values,
)
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MIN_DRAWS
from pymc_robust.numerics.draws import spread_over, subset
from pymc_robust.numerics.linalg import normalised


def dof_group(route: Route, posterior: xr.Dataset) -> xr.Dataset:
    """A variable for each of the posterior's, with its dims but `chain` and `draw`."""
    found = _dofs(route)

    def entries(name: str, size: int) -> Floats:
        return found[name] if len(found.get(name, ())) == size else np.full(size, np.nan)

    return by_entry(route.fit, posterior, entries)


def _dofs(route: Route) -> dict[str, Floats]:
    """As in `diagnose`, and NaN for what is constant or discrete.

    The rule takes a pass over the units for each entry. So in a large variable it is applied to
    some, and each other entry has the result for the one that it correlates with most.
    """
    fit = route.fit
    names = [name for name in stored_names(fit) if name in fit.posterior]
    some = values(fit, subset(fit.theta, MIN_DRAWS), names)
    smooth = {name: np.flatnonzero(is_continuous(x)) for name, x in some.items()}
    taken = {name: at[spread_over(len(at), MOST_ENTRIES)] for name, at in smooth.items()}
    quantities = Quantities(fit, taken, {}, sum(x.shape[1] for x in some.values()))
    found = {name: np.full(x.shape[1], np.nan) for name, x in some.items()}
    if not len(quantities.names):
        return found
    draws = route.target.regressors[0]
    own = route.predict(quantities.at(fit.given)[draws], quantities.names).dof
    for name, x in some.items():
        nearest = np.arange(len(taken[name]))
        if len(nearest) < len(smooth[name]):
            every, known = (
                normalised((x[:, at] - x[:, at].mean(axis=0)).T)
                for at in (smooth[name], taken[name])
            )
            nearest = np.abs(every @ known.T).argmax(axis=1)
        found[name][smooth[name]] = own[quantities.names == name][nearest]
    return found
