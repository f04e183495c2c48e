"""Where a model's parameters lie in θ, and how its data terms are laid out and weighted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pymc.distributions.distribution import PartialObservedRV
from pymc.model import BaseModel
from pytensor.graph import Variable, ancestors

from pymc_robust.backends.pymc.editing.density import tensor
from pymc_robust.backends.pymc.editing.guard import data_value
from pymc_robust.backends.pymc.editing.scaled import (
    Factors,
    Normalised,
    check_eta_value,
    lower_dims,
    unscale,
)
from pymc_robust.backends.pymc.interpreting.derivatives import is_discrete
from pymc_robust.backends.pymc.interpreting.program import evaluate
from pymc_robust.backends.pymc.reading.graph import Graph
from pymc_robust.backends.pymc.reading.likelihood import user_name
from pymc_robust.backends.pymc.reading.source import Source
from pymc_robust.designs import Block, Rows
from pymc_robust.model.parameters import Parameter
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal


def read_parameters(
    model: BaseModel, graph: Graph, values: Sequence[Any], natural: Sequence[Any]
) -> list[Parameter]:
    """Lay out θ, from one point given unconstrained and on the user's scale."""
    parameters, start = [], 0
    for rv, value, entry in zip(graph.free, values, natural, strict=True):
        dims = model.named_vars_to_dims.get(rv.name) or (None,) * np.ndim(entry)
        where = slice(start, start + np.size(value))
        value_name = graph.model_values[rv].name
        shape, value_shape = np.shape(entry), np.shape(value)
        shown = _correlation_entries(model, rv.name, shape, value_shape)
        parameters.append(
            Parameter(
                rv.name, shape, tuple(dims), value_name, value_shape, where, shown, is_discrete(rv)
            )
        )
        start = where.stop
    return parameters


def _correlation_entries(
    model: BaseModel, name: str, shape: tuple[int, ...], value_shape: tuple[int, ...]
) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """`Parameter.shown` for a packed `LKJCholeskyCov`, whose sds and correlations PyMC records."""
    sds, correlations = f"{name}_stds", f"{name}_corr"
    if len(shape) != 1 or shape != value_shape or not {sds, correlations} <= {*model.named_vars}:
        return ()
    pairs = np.transpose(np.tril_indices(int(np.sqrt(2 * shape[0])))).tolist()
    return tuple((sds, (i,)) if i == j else (correlations, (j, i)) for i, j in pairs)


def read_rows(
    source: Source, graph: Graph, shapes: Sequence[tuple[int, ...]]
) -> tuple[Rows, Floats]:
    """Lay out the data terms, whose arrays have `shapes`. Also give each variable's η."""
    model = source.model
    blocks, etas, weights = [], [], []
    for variable, shape, term_dims in zip(graph.data, shapes, graph.term_dims, strict=True):
        base, factors = unscale(variable)
        # This package's own distributions record what kind of terms they have.
        op = getattr(base.owner, "op", None)
        kind: Any = getattr(op, "term_kind", "density")
        block = _block(model, variable, shape, term_dims)
        if kind == "moments" and not source.correcting:
            raise Refusal(
                f"`{block.name}` is a `Moments` variable. Its rows cannot be weighted or compared "
                "one by one, and it cannot simulate data. Use `pmr.adjust`. If the model has other "
                "data, name them in `likelihood`."
            )
        block = replace(block, linked=getattr(op, "linked", False), loss=getattr(op, "loss", ""))
        joint, scaled = variable in graph.joint, factors is not None
        blocks.append(replace(block, kind=kind, scaled=scaled, joint=joint))
        eta, *pair = graph.present_values(factors) if factors else Factors()
        etas.append(check_eta_value(eta) * source.tempering)
        weights.append([_by_term(block, values) for values in pair])
    weight, frequency = (np.concatenate(parts) for parts in zip(*weights, strict=True))
    data = {name: (values, ()) for name, values in source.columns.items()}
    for variable in model.data_vars:
        dims = model.named_vars_to_dims.get(variable.name) or ()
        data[variable.name] = (data_value(variable), tuple(dims))
    coords = {dim: values for dim, values in model.coords.items() if values is not None}
    declared = coords if source.indexes is None else source.indexes
    coords = dict(coords)
    for block in blocks:
        for dim, length in zip(block.dims, block.shape, strict=True):
            if dim is not None:
                coords.setdefault(dim, range(length))
    rows = Rows(
        tuple(blocks),
        weight,
        frequency,
        coords,
        data,
        source.complete,
        declared,
        _weight_unit(graph),
    )
    return rows, np.array(etas)


def _weight_unit(graph: Graph) -> float:
    """The product of the means that the first variable's sampling weights were divided by."""
    factors = unscale(graph.data[0])[1]
    nodes = [v.owner for v in ancestors([factors.weight] if factors else []) if v.owner]
    means = [node.inputs[1] for node in nodes if isinstance(node.op, Normalised)]
    return float(np.prod(graph.present_values(means))) if means else 1.0


def _by_term(block: Block, values: Any) -> Floats:
    values = np.asarray(values, dtype=float)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise Refusal(f"The weights of `{block.name}` must be finite and not negative.")
    if values.size in (1, len(block.present)):
        return np.broadcast_to(values.ravel(), block.present.shape)
    return np.broadcast_to(values, block.shape).ravel()[block.present]


def _block(
    model: BaseModel, variable: Variable, shape: tuple[int, ...], term_dims: tuple[str, ...] | None
) -> Block:
    name = user_name(model, variable)
    dims = _dims(model, variable, name)
    whole = shape
    if name != variable.name:
        missing = _missing(model, variable, name)
        whole, support = missing.shape, variable.owner.op.ndim_supp
        absent = missing.all(axis=tuple(range(-support, 0)))
        if support and isinstance(variable.owner.op, PartialObservedRV):
            absent = np.zeros_like(absent)
        shape, present = absent.shape, np.flatnonzero(~absent)
    else:
        present = np.arange(int(np.prod(shape)))
        if variable in model.rvs_to_values and variable.type.ndim > len(shape):
            whole = evaluate(lower_dims([tensor(model.rvs_to_values[variable])]))[0].shape
    if variable in model.rvs_to_values and not variable.type.ndim:
        return Block(name, (1,), (None,), present)
    if getattr(unscale(variable)[0].owner.op, "term_kind", None) == "moments":
        # The conditions may have summed the data's rows, or give several for each.
        observed = evaluate([model.rvs_to_values[variable]])[0]
        return Block(
            name, shape, (dims[0] if dims and len(observed) == shape[0] else None,), present
        )
    if not shape:
        raise Refusal(
            f"`{name}` has a single, summed log density, so it has no units to compare. Give it "
            "one term a row: leave out the `.sum()` in a Potential or a custom logp, or write a "
            "joint density as its conditionals. To count it as prior, leave it out of "
            "`likelihood=[...]`."
        )
    dims = dims or (None,) * len(whole)
    order = [dims.index(dim) for dim in term_dims] if term_dims else list(range(len(shape)))
    event = [axis for axis in range(len(whole)) if axis not in order]
    row_dims, event_dims = (tuple(dims[axis] for axis in axes) for axes in (order, event))
    return Block(name, shape, row_dims, present, tuple(whole[axis] for axis in event), event_dims)


def _dims(model: BaseModel, variable: Variable, name: str) -> tuple[str | None, ...]:
    """A variable's own dims, or else those of the `pm.Data` that it observes."""
    if dims := model.named_vars_to_dims.get(name) or getattr(variable.type, "dims", ()):
        return tuple(dims)
    if variable not in model.rvs_to_values:
        return ()
    value = model.rvs_to_values[variable]
    while value.owner and len(value.owner.inputs) == 1 and hasattr(value.owner.op, "scalar_op"):
        value = value.owner.inputs[0]
    return tuple(model.named_vars_to_dims.get(value.name, ())) if value in model.data_vars else ()


def _missing(model: BaseModel, variable: Variable, name: str) -> np.ndarray:
    """Which entries are missing. PyMC keeps that only in the graph that joins the two halves."""
    if isinstance(variable.owner.op, PartialObservedRV):
        return evaluate([variable.owner.inputs[1]])[0]
    # The outer operation writes the observed half at a mask, which may cover whole rows.
    join = next(v.owner for v in ancestors([model[name]]) if v.owner and variable in v.owner.inputs)
    *_, seen = join.inputs
    observed = evaluate([model.rvs_to_values[variable]])[0]
    seen = evaluate([seen])[0]
    event = observed.shape[1:]
    return np.broadcast_to(~seen.reshape(seen.shape + (1,) * len(event)), seen.shape + event)
