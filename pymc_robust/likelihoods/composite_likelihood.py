"""An observed variable whose likelihood is a weighted product of small, tractable pieces."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_robust.backends.pymc.editing.density import tensor
from pymc_robust.backends.pymc.editing.scaled import Factors
from pymc_robust.likelihoods.traced import Traced
from pymc_robust.refusal import Refusal, listing

SHUFFLES = 4  # Tests for dependence between rows. One detects a given link with chance about 1/4.


def Composite(
    name: str,
    logp: Callable[..., Any],
    *params: Any,
    weights: Any = 1,
    eta: Any = 1,
    observed: Any,
    dims: Any = None,
) -> TensorVariable:
    """Add an observed variable whose log-likelihood is a weighted sum of components.

    Components are marginal or conditional log densities. They overlap and ignore dependence, so
    the posterior is usually too narrow: use `adjust` or `curvature`. The variable has no
    predictive draws and cannot impute missing values.

    Parameters
    ----------
    name : str
        The variable's name.
    logp : callable
        A PyTensor function `logp(value, *params)`, such as those in `composite`. Its result has
        the data's rows on its first axis and each row's components on any others; a list gives one
        component an entry. A row's components add up to one term.
    *params
        Passed on to `logp`.
    weights : array-like or pm.Data
        The components' weights, 0 or more. They broadcast against the result of `logp`.
    eta : float or pm.Data
        The learning rate η, 0 or more.
    observed : array-like or pm.Data
        The data, with independent replicates on the first axis, or one field as a vector. Where a
        row's components read other rows, as in one field, `adjust` requires a `design`.
    dims : optional
        As for any PyMC variable.

    References
    ----------
    Varin, Reid and Firth (2011). An overview of composite likelihood methods. Statistica Sinica 21.

    Ribatet, Cooley and Davison (2012). Bayesian inference from composite likelihoods, with an
    application to spatial extremes. Statistica Sinica 22.

    Examples
    --------
    >>> def margins(value, mu):
    ...     return pm.logp(pm.Normal.dist(mu, 1), value)
    >>> with pm.Model():
    ...     y = pmr.Composite("y", margins, pm.Normal("mu"), observed=np.ones((30, 4)))
    """
    traced = Traced("Composite", name, observed, dims)
    components = traced.call("`logp`", logp, params)
    if isinstance(components, list | tuple):
        components = pt.stack(components, axis=-1)
    run, results = traced.trial("`logp`", components)
    shape, data = results[0].shape, traced.data
    if shape[:1] != data.shape[:1]:
        raise Refusal(
            f"The `logp` of `{name}` must have the data's {len(data)} rows on its first axis, but "
            f"{f'has shape {shape}' if shape else 'is a scalar'}. Leave the components unsummed. "
            "If all the data are one unit, give them a first axis of length 1."
        )
    traced.check_numbers("`logp`", results)
    weighted = Factors(weight=_checked_weights(name, weights, shape)).apply(components)
    terms = weighted.sum(axis=tuple(range(1, len(shape))))
    return traced.register(terms, eta, "composite", _reads_other_rows(run, data, results[1]))


def _checked_weights(name: str, weights: Any, shape: tuple[int, ...]) -> TensorVariable:
    if not isinstance(weights, Variable):
        weights = pt.as_tensor(np.array(weights, dtype=float))
    if rvs_in_graph(weights):
        raise TypeError(f"The weights of `{name}` must be numbers or `pm.Data`, not random.")
    values = tensor(weights).eval(mode="FAST_COMPILE")
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise Refusal(
            f"The weights of `{name}` must be finite and not negative, but include "
            f"{listing(values[bad])}."
        )
    if not values.any():
        raise Refusal(f"The weights of `{name}` are all 0, which leaves no data.")
    pairs = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise Refusal(
            f"The weights of `{name}` have shape {values.shape}, which does not broadcast to its "
            f"components' shape {shape}. To weight whole rows, use `pmr.weight`."
        )
    ones = [axis for axis, length in enumerate(values.shape) if length == 1]
    return pt.specify_broadcastable(tensor(weights), *ones)


def _reads_other_rows(run: Callable[..., np.ndarray], data: np.ndarray, before: np.ndarray) -> bool:
    """Replace some rows by others, and see whether the components of the rest change."""
    rng = np.random.default_rng(0)
    for _ in range(SHUFFLES):
        changed, other = rng.random(len(data)) < 0.5, data.copy()
        other[changed] = data[rng.integers(len(data), size=changed.sum())]
        if not np.allclose(run(other, 0)[~changed], before[~changed], 1e-10, 0, equal_nan=True):
            return True
    return False
