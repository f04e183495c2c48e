"""A copy of a model whose likelihood takes stretched parameters, but whose predictions do not."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.distribution import PartialObservedRV
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors, graph_replace
from pytensor.raise_op import Assert
from pytensor.tensor import TensorVariable
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorVariable

from pymc_robust.backends.pymc.editing import guard
from pymc_robust.backends.pymc.editing.density import density_rv, labelled, tensor
from pymc_robust.backends.pymc.editing.editor import Editor, watched_data
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.flat import unflatten
from pymc_robust.backends.pymc.reading.likelihood import user_name
from pymc_robust.numerics.arrays import Bools, Ints
from pymc_robust.refusal import Refusal, quoted


def stretched_model(
    objective: PyMCObjective, values: xr.Dataset, targets: Ints, local_priors: Bools
) -> pm.Model:
    """Stretch the data terms, and the group effects' `local_priors`, by the `pm.Data` `values`."""
    _check(objective, values)
    model, graph, editor = objective.model, objective.graph, Editor(objective.model)
    given = {
        str(name): pytensor.shared(np.array(array, float), str(name), shape=None)
        for name, array in values.items()
    }
    theta = pt.concatenate([_unconstrained(model, rv).ravel() for rv in graph.free])
    moved = _stretched(theta, targets, given, objective.size)
    moved = guard.guarded(moved, watched_data(model, graph.data), given[guard.CHECKSUM])
    # nutpie's `with_data` takes only what the log density reads, so the statuses are read too.
    moved = Assert("Each quantity needs a status.")(moved, given[guard.STATUS].any(axis=1).all())
    for shared in given.values():
        editor.adopt(shared)

    for variable, terms in zip(graph.data, graph.data_terms, strict=True):
        terms = given[guard.ETA] * _evaluated_at(objective, terms, moved)
        if variable is graph.data[0] and local_priors.any():
            # A group's likelihood integrates its effects out, so their density is stretched too.
            terms += _local_prior_change(objective, local_priors, theta, moved) / terms.size
        _replace(editor, objective, variable, terms)

    result = editor.model()
    result.add_coords({str(dim): values[dim].values.tolist() for dim in values.dims})
    result.named_vars_to_dims |= {name: array.dims for name, array in values.items() if array.dims}
    return result


def _check(objective: PyMCObjective, values: xr.Dataset) -> None:
    model, graph = objective.model, objective.graph
    if taken := [name for name in values.variables if name in {*model.named_vars, *model.coords}]:
        raise Refusal(f"The model already has {quoted(taken)}. Rename that variable or dim.")
    if partial := [v for v in graph.data if isinstance(v.owner.op, PartialObservedRV)]:
        raise Refusal(
            f"PyMC imputes the missing values of {quoted(user_name(model, v) for v in partial)} "
            "jointly with the observed ones, so those cannot be stretched alone. Drop the "
            "incomplete rows, or use `pmr.adjust`."
        )
    if read := [v.name for v in graph.data if v in set(ancestors(graph.free))]:
        raise Refusal(
            f"A prior depends on the observed variable {quoted(read)}. Give that prior the data "
            "themselves, in place of the variable."
        )


def _unconstrained(model: pm.Model, rv: Variable) -> TensorVariable:
    transform, value = model.rvs_to_transforms[rv], model.rvs_to_values[rv]
    result = transform.forward(rv, *rv.owner.inputs) if transform else rv
    return result.transpose(*value.dims).values if isinstance(rv, XTensorVariable) else result


def _stretched(theta: Any, targets: Ints, given: dict[str, Any], size: int) -> TensorVariable:
    count = len(targets)
    away = theta[targets] - pt.specify_shape(given[guard.CENTER], (count,))
    matrix = pt.specify_shape(given[guard.MATRIX], (count, count))
    move = pt.specify_shape(given[guard.SHIFT], (count,)) + matrix @ away - away
    if count == size:
        return theta + move
    regression = pt.specify_shape(given[guard.REGRESSION], (size - count, count))
    return theta[targets].inc(move)[np.delete(np.arange(size), targets)].inc(regression @ move)


def _evaluated_at(
    objective: PyMCObjective, terms: Variable, theta: TensorVariable
) -> TensorVariable:
    swaps = {
        value: value.type.filter_variable(theta[p.where].reshape(p.value_shape).astype(value.dtype))
        for value, p in zip(objective.graph.values, objective.parameters, strict=True)
    }
    return graph_replace(terms, swaps, strict=False)


def _local_prior_change(
    objective: PyMCObjective, local: Bools, theta: Any, moved: Any
) -> TensorVariable:
    priors = zip(objective.graph.prior_terms, unflatten(local, objective.prior_shapes), strict=True)
    total = sum(terms.ravel()[np.flatnonzero(mask)].sum() for terms, mask in priors if mask.any())
    return _evaluated_at(objective, total, moved) - _evaluated_at(objective, total, theta)


def _replace(editor: Editor, objective: PyMCObjective, variable: Variable, terms: Variable) -> None:
    """Give a variable in the copy the log density `terms`, an expression of the original model."""
    model, node = objective.model, editor.copies[variable].owner
    old = node.inputs[0]
    blank = tensor(old).type()
    values = {rv: tensor(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    if variable in values:
        dims = getattr(model.rvs_to_values[variable].type, "dims", None)
        values[variable] = labelled(blank, old).transpose(*dims).values if dims else blank
    plain = objective.graph.placeholders
    swaps = {plain[rv]: plain[rv].type.filter_variable(value) for rv, value in values.items()}
    terms = graph_replace(terms, swaps, strict=False)
    found = ancestors([terms], blockers=model.free_RVs)
    copies = {
        v: editor.copies[v] for v in found if v in model.free_RVs or isinstance(v, SharedVariable)
    }
    terms = graph_replace(terms, copies)
    if isinstance(old, XTensorVariable):
        own = objective.graph.term_dims[objective.graph.data.index(variable)] or ()
        terms = as_xtensor(terms, dims=own).transpose(*(d for d in old.dims if d in own)).values
    if variable in values:
        terms = density_rv("Curvature", tensor(old), blank, terms, list(copies.values()))
    editor.graph.change_node_input(node, 0, labelled(terms, old), import_missing=True, check=False)
