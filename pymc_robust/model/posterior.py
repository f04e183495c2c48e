"""Draws of θ written as a posterior group, on the user's scale."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from pymc_robust.model.fit import SAMPLE_DIMS, Fit, aligned
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.refusal import quoted, warn

STORED_TOLERANCE = 1e-4  # Relative. It allows for a fit that was stored in single precision.


def rewritten_posterior(fit: Fit, theta: Floats, random_seed: Seed) -> xr.Dataset:
    """A fit's posterior at other values of θ, with the same variables, dims and coords.

    Deterministics are computed again, and imputed observations are drawn again.
    """
    objective, posterior = fit.objective, fit.posterior
    carried = objective.carried(theta)
    known = {*(p.name for p in objective.parameters), *objective.derived} - set(carried)
    drawn = [str(name) for name, old in posterior.items() if set(SAMPLE_DIMS) <= set(old.dims)]
    derived = [name for name in objective.derived if name in drawn and name in known]
    stale = _not_reproduced(fit, derived)
    imputed = _imputed(fit, theta, generator(random_seed))
    values = {p.value_name: theta[:, p.where] for p in objective.parameters} | imputed
    values |= objective.constrain(theta, [n for n in drawn if n in known - set(stale)], imputed)
    values |= carried
    if foreign := [name for name in drawn if name not in values and name not in stale]:
        warn(
            f"The model does not define {quoted(foreign)}, so it cannot be moved with the draws. "
            "It is left in `unadjusted` only: pass its function in `derived`."
        )
    if stale:
        warn(
            f"{quoted(stale)} was computed for other rows or settings than the model holds, as by "
            "Bambi's `predict`, so it is dropped. It is left in `unadjusted` only: predict again "
            "from the adjusted draws."
        )
    result = posterior.drop_vars([*foreign, *stale])
    result = result.drop_dims(set(result.dims) - {d for v in result.values() for d in v.dims})
    for name in values.keys() & set(drawn):
        result[name] = in_place_of(objective, posterior[name], values[name])
    return result


def in_place_of(objective: Objective, old: xr.DataArray, values: np.ndarray) -> xr.DataArray:
    """A variable's new draws, given in the model's order, with the layout of its stored ones."""
    template = aligned(objective, old)
    new = template.copy(data=values.reshape(template.shape).astype(old.dtype, copy=False))
    new = new if template.coords.equals(old.coords) else new.reindex_like(old)
    return new.transpose(*old.dims)


def _not_reproduced(fit: Fit, names: list[str]) -> list[str]:
    """The Deterministics whose stored draws are not what the model computes from the fit's own."""
    objective, some = fit.objective, np.linspace(0, len(fit.theta) - 1, 3).astype(int)
    if not names or not set(objective.imputed) <= set(fit.posterior):
        return []
    imputed = {name: fit.draws(name)[some] for name in objective.imputed}
    found = objective.constrain(fit.given[some], names, imputed)
    return [name for name, own in found.items() if not agree(own, fit.draws(name)[some])]


def agree(first: np.ndarray | xr.DataArray, second: np.ndarray | xr.DataArray) -> bool:
    """Whether two arrays have the same values, to the precision of a stored fit."""
    own, other = np.asarray(first, float), np.asarray(second, float)
    slack = STORED_TOLERANCE * np.abs(own[np.isfinite(own)]).max(initial=0)
    return own.shape == other.shape and np.allclose(own, other, 0, slack, equal_nan=True)


def _imputed(fit: Fit, theta: Floats, rng: np.random.Generator) -> dict[str, np.ndarray]:
    try:
        return fit.objective.impute(theta, rng)
    except NotImplementedError:
        return {name: fit.draws(name) for name in fit.objective.imputed if name in fit.posterior}


def by_entry(
    fit: Fit, posterior: xr.Dataset, entries: Callable[[str, int], np.ndarray]
) -> xr.Dataset:
    """One value an entry, from the function that gives them for a variable's name and size."""
    by_value = {p.value_name: p.name for p in fit.objective.parameters if p.constrained}
    group = {}
    for name, draws in posterior.items():
        if set(SAMPLE_DIMS) <= set(draws.dims):
            first = draws.isel(chain=slice(1), draw=slice(1))
            ordered = aligned(fit.objective, first)
            own = entries(by_value.get(str(name), str(name)), first.size).reshape(ordered.shape)
            found = xr.Variable(ordered.dims, own)
            if not all(ordered.indexes[d].equals(index) for d, index in first.indexes.items()):
                found = ordered.copy(data=own).reindex_like(first).variable
            group[name] = found[0, 0].transpose(*(d for d in draws.dims if d not in SAMPLE_DIMS))
    unused = set(posterior.dims).difference(*(own.dims for own in group.values()))
    return xr.Dataset(group, posterior.drop_dims(unused).coords)
