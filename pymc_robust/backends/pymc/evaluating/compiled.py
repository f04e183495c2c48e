"""The weighted log posterior and its gradient, compiled once for each model."""

from collections.abc import Callable
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.gradient import disconnected_grad, grad
from pytensor.graph import graph_inputs, graph_replace

from pymc_robust.backends.pymc.evaluating.bound import BoundModel
from pymc_robust.backends.pymc.interpreting.derivatives import is_discrete, weighted_total
from pymc_robust.backends.pymc.interpreting.flat import unflatten
from pymc_robust.backends.pymc.reading.graph import Graph
from pymc_robust.backends.pymc.upstream import numba_function
from pymc_robust.numerics.arrays import Floats

type Density = Callable[[Floats], tuple[Any, Floats]]
type Compiled = tuple[Callable[..., Any], list[SharedVariable]]

_COMPILED: WeakKeyDictionary[Graph, dict[tuple[Any, ...], Compiled]] = WeakKeyDictionary()


def compiled_density(
    model: BoundModel, weights: Floats | None = None, prior_weights: Floats | None = None
) -> Density:
    """From θ to the log posterior and its gradient, on the model's present data.

    The weights multiply the data's terms and the prior's. Only a model's first call compiles.
    """
    graph, shapes = model.graph, tuple(p.value_shape for p in model.parameters)
    known = _COMPILED.setdefault(graph, {})
    if shapes not in known:
        known[shapes] = _compile(graph, shapes)
    function, shared = known[shapes]
    weights = np.ones(len(model.rows)) if weights is None else weights
    prior_weights = np.ones(model.prior_size) if prior_weights is None else prior_weights
    flat = np.concatenate([weights, prior_weights])
    flat[: len(model.rows)] *= model.source.tempering
    parts = unflatten(flat, [*model.term_shapes, *model.prior_shapes])
    observed = zip(model.observed.values(), graph.stages[0], strict=True)
    # Numba compiles again for each layout of an array, so all are writable copies in C order.
    arguments = [
        *(np.array(part, float) for part in parts),
        *(np.array(values, variable.type.dtype, order="C") for values, variable in observed),
        *(np.array(variable.get_value(borrow=True), order="C") for variable in shared),
    ]
    return lambda theta: function(theta, *arguments)


# Numba's fastmath rounds differently in freshly compiled and in cached code, and NUTS would
# then give other draws for the same seed.
@pytensor.config.change_flags(numba__fastmath=False)
def _compile(graph: Graph, shapes: tuple[tuple[int, ...], ...]) -> Compiled:
    terms = [*graph.data_terms, *graph.prior_terms]
    shared = [v for v in graph_inputs(terms) if isinstance(v, SharedVariable)]
    swaps = {variable: variable.type() for variable in shared}
    theta, start = pt.tensor(dtype="float64", shape=(sum(map(prod, shapes)),)), 0
    for value, shape in zip(graph.values, shapes, strict=True):
        entries = theta[start : start + prod(shape)].reshape(shape) if shape else theta[start]
        entries = disconnected_grad(entries) if is_discrete(value) else entries
        swaps[value] = value.type.filter_variable(entries.astype(value.type.dtype))
        start += prod(shape)
    terms = graph_replace(terms, swaps, strict=False)
    weights, total = weighted_total(terms)
    function = pytensor.function(
        [theta, *weights, *graph.stages[0], *(swaps[variable] for variable in shared)],
        [total, grad(total, theta)],
        mode="NUMBA",
        on_unused_input="ignore",
    )
    return numba_function(function), shared
