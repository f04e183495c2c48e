"""Draws of θ written as a posterior group, on the user's scale."""

import warnings

import numpy as np
import xarray as xr

from pymc_robust.core.arrays import Floats, Seed, quoted
from pymc_robust.objective.fit import SAMPLE_DIMS, Fit, aligned
from pymc_robust.objective.objective import Objective


def rewritten_posterior(fit: Fit, theta: Floats, random_seed: Seed) -> xr.Dataset:
    """A fit's posterior at other values of θ, with the same variables, dims and coords.

    Deterministics are computed again, and imputed observations are drawn again.
    """
    objective, posterior = fit.objective, fit.posterior
    known = {v.name for v in (*objective.graph.free, *objective.model.deterministics)}
    imputed = _imputed(fit, theta, np.random.default_rng(random_seed))
    values = {p.value_name: theta[:, p.where] for p in objective.parameters} | imputed
    values |= objective.constrain(
        theta, [str(name) for name in posterior if name in known], imputed
    )
    drawn = [name for name, old in posterior.items() if set(SAMPLE_DIMS) <= set(old.dims)]
    if foreign := [name for name in drawn if name not in values]:
        warnings.warn(
            f"The model does not define {quoted(foreign)}, so it cannot be moved with the draws. "
            "It is left in `unadjusted` only: compute it again from the adjusted draws.",
            stacklevel=3,
        )
    result = posterior.drop_vars(foreign)
    for name in values.keys() & set(drawn):
        old = posterior[name]
        template = aligned(objective, old)
        new = template.copy(data=values[name].reshape(template.shape).astype(old.dtype, copy=False))
        new = new if template.coords.equals(old.coords) else new.reindex_like(old)
        result[name] = new.transpose(*old.dims)
    return result


def draw_imputed(
    objective: Objective, theta: Floats, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The missing observations, drawn again for each row of `theta`."""
    variables = objective.graph.imputed
    if not variables:
        return {}
    draws = [objective.simulate(point, rng, variables) for point in theta]
    return {v.name: np.array([draw[v.name] for draw in draws]) for v in variables}


def _imputed(fit: Fit, theta: Floats, rng: np.random.Generator) -> dict[str, np.ndarray]:
    try:
        return draw_imputed(fit.objective, theta, rng)
    except NotImplementedError:
        variables = fit.objective.graph.imputed
        return {v.name: fit.draws(v.name) for v in variables if v.name in fit.posterior}
