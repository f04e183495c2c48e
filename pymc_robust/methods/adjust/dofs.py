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
from pymc_robust.numerics.arrays import Floats, Ints, batches
from pymc_robust.numerics.budgets import BATCH_CELLS, MIN_DRAWS
from pymc_robust.numerics.draws import spread_over, subset
from pymc_robust.numerics.linalg import normalised

# An entry that has this correlation with a pooled effect's own part has that effect's dof.
SAME_EFFECT = 0.9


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
    fit, noise = route.fit, route.target.own_noise
    names = [name for name in stored_names(fit) if name in fit.posterior]
    some = values(fit, subset(fit.theta, MIN_DRAWS), names)
    found = {name: np.full(x.shape[1], np.nan) for name, x in some.items()}
    left = {name: np.flatnonzero(is_continuous(x)) for name, x in some.items()}
    effects = subset(noise.plain, MIN_DRAWS) if noise else np.empty((MIN_DRAWS, 0))
    dofs = noise.dofs if noise else np.empty(0)
    for name, at in left.items() if noise else ():
        nearest, correlations = _nearest(some[name][:, at], effects)
        found[name][at], left[name] = dofs[nearest], at[correlations < SAME_EFFECT]
    taken = {name: at[spread_over(len(at), MOST_ENTRIES)] for name, at in left.items()}
    quantities = Quantities(fit, taken, {}, sum(x.shape[1] for x in some.values()))
    if not len(quantities.names):
        return found
    draws = route.target.regressors[0]
    ruled = route.predict(quantities.at(fit.given)[draws], quantities.names).dof
    for name, x in some.items():
        found[name][taken[name]] = own = ruled[quantities.names == name]
        if len(rest := np.setdiff1d(left[name], taken[name])):
            nearest = _nearest(x[:, rest], np.hstack([x[:, taken[name]], effects]))[0]
            found[name][rest] = np.append(own, dofs)[nearest]
    return found


def _nearest(draws: Floats, known: Floats) -> tuple[Ints, Floats]:
    """For each column, the `known` one that it correlates with most, and by how much."""
    draws, known = (normalised((x - x.mean(axis=0)).T) for x in (draws, known))
    nearest = np.empty(len(draws), np.intp)
    for at in batches(len(draws), BATCH_CELLS // len(known)):
        nearest[at] = np.abs(draws[at] @ known.T).argmax(axis=1)
    return nearest, np.abs(np.vecdot(draws, known[nearest]))
