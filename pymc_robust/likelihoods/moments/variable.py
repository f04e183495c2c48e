"""An observed variable that is known only through moment conditions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Variable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import truncated_graph_inputs
from pytensor.tensor import TensorVariable

from pymc_robust.likelihoods.moments.start import start_inside
from pymc_robust.likelihoods.moments.tilted import MomentsRV
from pymc_robust.refusal import Refusal, listing


def Moments(
    name: str, conditions: Callable[..., Any], *params: Any, observed: Any, dims: Any = None
) -> TensorVariable:
    """Add data of which only some expectations are assumed: `conditions` has mean 0.

    Their likelihood is the exponentially tilted empirical one (Schennach; Chib, Shin and Simoni).
    In large samples the posterior has the spread of the efficient generalised method of moments,
    whatever the data's distribution. That takes independent rows, and conditions that all hold.
    Otherwise, `adjust` the fit.

    The likelihood is 0 unless 0 is inside the convex hull of the rows' moments. This finds a point
    where it is, and makes it the initial value. So that a sampler's jitter stays near that point,
    it also rescales the sampler's coordinates, which leaves the posterior as it is.
    That start belongs to the present data: for data that are much unlike them, build a new model.

    Parameters
    ----------
    name : str
        The variable's name.
    conditions : callable
        From the data and `params`, as PyTensor tensors, to an n × k matrix with one row an
        observation and one column a moment. A list of columns, or one column, will also do. There
        must be at least as many moments as parameters.
    *params
        The model's variables, and any other arrays that `conditions` needs.
    observed : array-like or pm.Data
        The data, with no missing values.
    dims : optional
        As for any PyMC variable.

    References
    ----------
    Schennach (2005). Bayesian exponentially tilted empirical likelihood. Biometrika 92.

    Chib, Shin and Simoni (2018). Bayesian estimation and comparison of moment condition models.
    Journal of the American Statistical Association 113.

    Examples
    --------
    The mean and the variance, with no assumption about the shape:

    >>> def conditions(y, mean, sd):
    ...     return [y - mean, (y - mean) ** 2 - sd**2]
    >>> with pm.Model():
    ...     mean, sd = pm.Normal("mean", 0, 10), pm.HalfNormal("sd", 10)
    ...     y = pmr.Moments("y", conditions, mean, sd, observed=np.arange(40.0) ** 0.5)
    """
    model = pm.modelcontext(None)
    if not callable(conditions):
        raise TypeError(f"`conditions` of `{name}` must be a function, but got {conditions!r}.")
    if observed is None:
        raise TypeError(f"`{name}` needs `observed` data: moments are not a distribution.")
    data = _tensor(observed, f"The data of `{name}`").astype("float64")
    tensors = [_tensor(param, f"Parameter {i} of `{name}`") for i, param in enumerate(params)]
    value = data.type()
    moments = _as_matrix(name, conditions(value, *tensors))
    # These include any of the model's variables that `conditions` uses without being given them.
    inputs = [
        variable
        for variable in truncated_graph_inputs([moments], [value])
        if variable is not value and not isinstance(variable, Constant)
    ]
    rv = MomentsRV.of(OpFromGraph([value, *inputs], [moments], inline=True), data, inputs)
    start_inside(model, name, rv, tensors)
    return model.register_rv(rv, name, observed=data, dims=dims)


def _tensor(given: Any, what: str) -> TensorVariable:
    if isinstance(given, Variable):
        return getattr(given, "values", given)
    if isinstance(given, pd.Series | pd.DataFrame):
        given = given.to_numpy(object, na_value=np.nan).tolist()
    elif np.ma.is_masked(given):
        given = given.astype(float).filled(np.nan)
    values = np.asarray(given)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{what} must be numbers. Code any labels or dates as numbers first.")
    if (bad := ~np.isfinite(np.atleast_1d(values))).any():
        raise Refusal(
            f"{what} must have no missing or infinite values (rows "
            f"{listing(np.unique(np.nonzero(bad)[0]))}). Moments cannot impute: drop those rows."
        )
    return pt.as_tensor(values)


def _as_matrix(name: str, moments: Any) -> TensorVariable:
    parts = list(moments) if isinstance(moments, list | tuple) else [moments]
    if not parts or not all(isinstance(p, TensorVariable) and p.ndim in (1, 2) for p in parts):
        raise Refusal(
            f"`conditions` of `{name}` must return an n × k tensor, or a list of its columns, with "
            "one row an observation. Leave out any `.sum()` or `.mean()` over the rows, and "
            "return a list in place of `np.column_stack`."
        )
    columns = [part if part.ndim == 2 else part[:, None] for part in parts]
    return pt.concatenate(columns, axis=1).astype("float64")
