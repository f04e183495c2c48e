"""An observed variable that is scored by a loss, in place of a likelihood."""

from collections.abc import Callable
from inspect import getclosurevars
from numbers import Real
from typing import Any

from pytensor.tensor import TensorVariable

from pymc_robust.likelihoods.traced import Traced
from pymc_robust.refusal import Refusal


def Gibbs(
    name: str,
    loss: Callable[..., TensorVariable],
    *params: Any,
    eta: Any,
    observed: Any,
    dims: Any = None,
) -> TensorVariable:
    """Add an observed variable whose log-likelihood is `-eta * loss(value, *params)`.

    The posterior centres on the loss's minimum, and its width is whatever `eta` makes it. Use
    `adjust` or `curvature` to calibrate it. There is no distribution behind a loss, so the
    variable has no predictive draws and cannot impute missing values.

    Parameters
    ----------
    name : str
        The variable's name.
    loss : callable
        A PyTensor function `loss(value, *params)` that gives one loss a row, such as those in
        `losses`. For data with several axes, it may give one a row or one a cell.
    *params
        Passed on to `loss`.
    eta : float or pm.Data
        The learning rate η, 0 or more, in units of 1 / loss.
    observed : array-like or pm.Data
        The data.
    dims : optional
        As for any PyMC variable.

    References
    ----------
    Bissiri, Holmes and Walker (2016). A general framework for updating belief distributions.
    Journal of the Royal Statistical Society, Series B 78.

    Examples
    --------
    >>> with pm.Model():
    ...     median = pm.Normal("median")
    ...     y = pmr.Gibbs("y", pmr.losses.absolute, median, eta=1, observed=[0.3, -1.2, 0.8])
    """
    traced = Traced("Gibbs", name, observed, dims)
    hint = " If it has a setting, call it first, as in `losses.quantile(0.5)`."
    losses = traced.call("loss", loss, params, hint)
    _, results = traced.trial("loss", losses)
    shape, found = traced.data.shape, results[0].shape
    if not found or found != shape[: len(found)]:
        fault = (
            f"has shape {found}. Check that the parameters line up with the data."
            if found
            else "is a scalar. Leave out any `.sum()` or `.mean()` over rows."
        )
        raise Refusal(
            f"The loss of `{name}` must give one value a row, shape {shape[:1]}, but {fault}"
        )
    traced.check_numbers("loss", results)
    return traced.register(-losses, eta, "loss", loss=_name(getattr(loss, "function", loss)))


def _name(loss: Any) -> str:
    """One of the package's losses, with its settings. Nothing tells a user's own losses apart."""
    if getattr(loss, "__module__", "") != f"{__package__}.losses":
        return ""
    settings = [f"{x:g}" for x in getclosurevars(loss).nonlocals.values() if isinstance(x, Real)]
    return f"{loss.__qualname__.partition('.')[0]}({', '.join(settings)})".removesuffix("()")
