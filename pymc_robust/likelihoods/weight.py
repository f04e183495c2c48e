"""A model whose rows carry sampling or frequency weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_robust.backends.pymc.editable import editable, in_form_of
from pymc_robust.backends.pymc.editing.editor import rescale
from pymc_robust.backends.pymc.editing.scaled import Factors, Normalised
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Block
from pymc_robust.designs.rows import locate
from pymc_robust.model.parameters import Names


def weight(
    model: Any, *, sampling: Any = None, frequency: Any = None, likelihood: Names = None
) -> Any:
    """Make a new model in which each row's log-likelihood is multiplied by its weight.

    A weight of 0 deletes a row. After sampling, `adjust` gives design-based widths.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The model to copy. It is not changed.
    sampling : array-like, str or dict, optional
        Each row's inverse probability of selection, on any scale. They are scaled to mean 1.
    frequency : array-like, str or dict, optional
        How many identical observations each row stands for, as whole numbers.
    likelihood : str or list of str, optional
        The observed variables and Potentials to weight. By default, the observed variables.

    Notes
    -----
    Weights are read by position, like a design's labels. Given as a `pm.Data` or its name, they
    can be changed in the new model with `pm.set_data`.

    References
    ----------
    Savitsky and Toth (2016). Bayesian estimation under informative sampling. Electronic Journal of
    Statistics 10.

    Williams and Savitsky (2021). Uncertainty estimation for pseudo-Bayesian inference under complex
    sampling. International Statistical Review 89.

    Examples
    --------
    >>> weighted = pmr.weight(model, sampling=np.linspace(1, 3, 200))
    """
    if sampling is None and frequency is None:
        raise TypeError("Give `sampling` weights, `frequency` weights, or both.")
    objective = PyMCObjective(replace(editable(model), discrete=True), likelihood)
    rows = objective.rows
    rows.refuse_joint("weighted")
    weights = _read(objective, sampling, "sampling weights")
    counts = _read(objective, frequency, "frequencies", whole=True)
    if sampling is not None:
        repeated = (rows.frequency != 1).any()
        earlier = [rows.frequency[where] if repeated else 1 for where in rows.slices]
        sizes = [c * e * (w > 0) for w, c, e in zip(weights, counts, earlier, strict=True)]
        total = sum((size * w).sum() for size, w in zip(sizes, weights, strict=True))
        weights = [Normalised.of(w, total / sum(size.sum() for size in sizes)) for w in weights]
    factors = {
        variable: Factors(1.0, *(_shaped(values, variable, block) for values in pair))
        for variable, block, *pair in zip(
            objective.graph.data, rows.blocks, weights, counts, strict=True
        )
    }
    return in_form_of(model, rescale(objective.model, factors))


def _read(
    objective: PyMCObjective, given: Any, role: str, whole: bool = False
) -> list[TensorVariable]:
    """Each data variable's weights, one for each term that is present."""
    rows = objective.rows
    if given is None:
        return [pt.constant(1.0)] * len(rows.blocks)
    values = rows.weights(given, role, whole)
    tensors, columns = [], rows.columns(given, role)
    for block, where, column in zip(rows.blocks, rows.slices, columns, strict=True):
        own = given[block.name] if isinstance(given, Mapping) else given
        own = objective.model.named_vars.get(own) if isinstance(own, str) else own
        if isinstance(own, SharedVariable):
            flat, take = pt.as_tensor(getattr(own, "values", own)).ravel(), locate(block, column)
            in_order = np.array_equal(take, np.arange(len(column.values)))
            tensors.append((flat if in_order else flat[take]).astype("float64"))
        else:
            tensors.append(pt.as_tensor(values[where]))
    return tensors


def _shaped(values: TensorVariable, variable: Variable, block: Block) -> TensorVariable:
    """Lay flat weights out as the variable's terms are."""
    if not values.ndim:
        return values
    if not variable.type.ndim:
        return values[0]
    if isinstance(variable.owner.op, PartialObservedRV):
        return pt.ones(int(np.prod(block.shape)))[block.present].set(values).reshape(block.shape)
    flat = len(block.shape) == 1 or len(block.present) < np.prod(block.shape)
    return values if flat else values.reshape(block.shape)
