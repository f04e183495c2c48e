"""A model that is conditioned on the data's neighbourhood, not on the data themselves."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_robust.backends.pymc.editable import editable
from pymc_robust.backends.pymc.editing.scaled import lower_dims
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.program import evaluate
from pymc_robust.designs import Design, Independent
from pymc_robust.likelihoods.temper import temper
from pymc_robust.model.parameters import Names
from pymc_robust.model.units import check_design
from pymc_robust.refusal import Refusal


def coarsen(
    model: Any, alpha: Any, *, design: Design | None = None, likelihood: Names = None
) -> Any:
    """Make a new model in which the data's effective sample size is at most `alpha`.

    This is the coarsened posterior of Miller and Dunson: the log-likelihood of n rows is tempered
    by α / (α + n). It tolerates data whose distribution is about 1 / α nats from the model's.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The model to copy. It is not changed.
    alpha : float or pm.Data
        α, above 0. Infinity gives the ordinary posterior. `coarsening_curve` helps to choose it.
    design : Design, optional
        Whose units n counts. By default, the rows that are not missing, with their frequencies.
    likelihood : str or list of str, optional
        The observed variables and Potentials that count as data. By default, the observed ones.

    References
    ----------
    Miller and Dunson (2019). Robust Bayesian inference via coarsening. Journal of the American
    Statistical Association 114.

    Examples
    --------
    >>> coarse = pmr.coarsen(model, alpha=50)
    """
    alpha = _checked_alpha(alpha)
    objective = PyMCObjective(editable(model), likelihood)
    count = pt.constant(count_units(objective, design), dtype="float64")
    observed = [objective.model.rvs_to_values.get(variable) for variable in objective.graph.data]
    if None not in observed and isinstance(design, Independent | None):
        # So that n follows the data when `pm.set_data` gives them another length.
        size = pt.add(*(getattr(value, "values", value).size for value in observed))
        count = count * size / int(evaluate(lower_dims([size]))[0])
    return temper(model, 1 / (1 + count / alpha), likelihood=objective.graph.data_names)


def count_units(objective: PyMCObjective, design: Design | None) -> float:
    """How many independent units the data have."""
    check_design(design)
    groupings = (design or Independent()).units(objective.rows).groupings
    return float(min(grouping.copies.sum() for grouping in groupings))


def check_alpha_value(alpha: Any) -> float:
    """Refuse an α that is not one number above 0."""
    value = np.asarray(alpha)
    if value.dtype.kind not in "iuf" or value.ndim:
        raise TypeError(f"`alpha` must be one number or a scalar `pm.Data`, but got {alpha!r}.")
    if not value > 0:
        raise Refusal(
            f"`alpha` must be above 0, but is {value}. It caps the data's effective sample "
            "size: a smaller one tolerates more misfit, and `np.inf` none."
        )
    return float(value)


def _checked_alpha(alpha: Any) -> Any:
    if not isinstance(alpha, Variable):
        return np.float64(check_alpha_value(alpha))
    if not hasattr(alpha, "get_value"):
        raise TypeError("`alpha` must be a number or `pm.Data`: the data cannot inform it.")
    check_alpha_value(alpha.get_value())
    return getattr(alpha, "values", alpha)
