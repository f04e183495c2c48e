"""An observed variable whose likelihood is raised to a power."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import (
    PartialObservedRV,
    SymbolicRandomVariable,
    create_partial_observed_rv,
)
from pymc.distributions.shape_utils import change_dist_size, convert_dims, shape_from_dims
from pymc.exceptions import ImputationWarning
from pymc.pytensorf import convert_observed_data
from pymc.util import check_dist_not_registered
from pytensor.graph import graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_robust.backends.pymc.editing.scaled import Factors, checked_eta, scale_rv
from pymc_robust.refusal import RobustWarning, warn


class _Imputed(RobustWarning, ImputationWarning):
    """A warning that a filter for either class catches."""


def Fractional(
    name: str, dist: TensorVariable, *, eta: Any, observed: Any, dims: Any = None, shape: Any = None
) -> TensorVariable:
    """Add an observed variable whose log-likelihood is multiplied by `eta`.

    Predictive draws, and the imputation of missing values, use `dist` untempered.

    Parameters
    ----------
    name : str
        The variable's name.
    dist : TensorVariable
        The base distribution, made with `.dist()`.
    eta : float or pm.Data
        The learning rate η, 0 or more. Below 1 it widens the posterior.
    observed : array-like or pm.Data
        The data. NaN marks a missing value.
    dims, shape : optional
        As for any PyMC variable.

    References
    ----------
    Bhattacharya, Pati and Yang (2019). Bayesian fractional posteriors. Annals of Statistics 47.

    Examples
    --------
    >>> with pm.Model():
    ...     mu = pm.Normal("mu")
    ...     y = pmr.Fractional("y", pm.Normal.dist(mu, 1), eta=0.5, observed=[0.3, -1.2, 0.8])
    """
    model = pm.modelcontext(None)
    node = getattr(dist, "owner", None)
    if node is None or not isinstance(node.op, RandomVariable | SymbolicRandomVariable):
        raise TypeError(
            f"`dist` of `{name}` must be made with `.dist()`, as in `pm.Normal.dist(mu, 1)`. "
            "For a `pymc.dims` model, use `pmr.temper`."
        )
    check_dist_not_registered(dist)
    if observed is None:
        raise TypeError(f"`{name}` needs `observed` data: only a likelihood can be tempered.")
    factors = Factors(eta=checked_eta(eta))
    # PyMC looks for NaN in arrays only, not in lists.
    observed = np.array(observed) if isinstance(observed, list | tuple) else observed
    observed, dims = convert_observed_data(observed), convert_dims(dims)
    if shape is None:
        shape = observed.shape if dims is None else shape_from_dims(dims, model)
    shape = tuple(shape) if np.iterable(shape) else (shape,)
    dist = change_dist_size(dist, shape[: len(shape) - node.op.ndim_supp])
    if getattr(observed, "mask", None) is None:
        return model.register_rv(scale_rv(dist, factors), name, observed=observed, dims=dims)
    return _register_with_missing(model, name, dist, factors, observed, dims)


def _register_with_missing(
    model: pm.Model, name: str, dist: TensorVariable, factors: Factors, data: Any, dims: Any
) -> TensorVariable:
    """Split into observed and imputed parts as PyMC does, and temper only the observed part."""
    (seen, where), (unseen, _), whole = create_partial_observed_rv(dist, np.ma.getmaskarray(data))
    seen.name = name
    scaled = scale_rv(seen, factors)
    swaps = {seen: scaled}
    if isinstance(seen.owner.op, PartialObservedRV):
        swaps[unseen] = scaled.owner.outputs[1]
    warn(
        f"Data in {name} contains missing values and will be imputed from the base distribution.",
        _Imputed,
    )
    values = pt.as_tensor(data.data[where].astype(dist.dtype))
    model.register_rv(scaled, f"{name}_observed", observed=values)
    model.register_rv(swaps.get(unseen, unseen), f"{name}_unobserved")
    return pm.Deterministic(name, graph_replace(whole, swaps), dims=dims)
