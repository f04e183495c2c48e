"""A model that discounts the observations that it cannot explain."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable, ancestors, graph_replace
from pytensor.xtensor.type import XTensorVariable

from pymc_robust.backends.pymc.editable import editable, in_form_of
from pymc_robust.backends.pymc.editing.editor import Editor, rescale, watched_data
from pymc_robust.backends.pymc.editing.guard import OUTLIER_CHECKSUM, checksums
from pymc_robust.backends.pymc.editing.pointwise import pointwise_logp
from pymc_robust.backends.pymc.editing.scaled import Factors, ScaledPotential, ScaledRV
from pymc_robust.backends.pymc.editing.start import narrow_jitter
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Block
from pymc_robust.methods.outliers.distribution import (
    DownweightedRV,
    downweighted_potential,
    mean_weight,
)
from pymc_robust.methods.outliers.modes import ModeFinder
from pymc_robust.methods.outliers.reference import Reference, find_reference
from pymc_robust.methods.outliers.tails import Tails, check_correctable
from pymc_robust.model.parameters import Names
from pymc_robust.numerics.arrays import Floats, Seed
from pymc_robust.numerics.budgets import MAX_PARAMETERS, SAMPLES_PER_PARAMETER
from pymc_robust.progress import working
from pymc_robust.refit.failures import seeds
from pymc_robust.refusal import Refusal, quoted


def downweight_outliers(
    model: Any,
    *,
    likelihood: Names = None,
    unbiased: bool = True,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Any:
    """Make a new model in which each observation has a weight that the data decide.

    This is Bayesian data reweighting (Wang, Kucukelbir and Blei). A weight falls from about 1 to
    about 0 as the observation's log density falls below a reference level, which is taken from a
    robust fit, and so does not depend on the data's units. What the weights take from the model's
    own tails is put back, so that a fit to clean data has no bias.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The model to copy. It is not changed.
    likelihood : str or list of str, optional
        The observed variables and Potentials to reweight. By default, the observed variables.
    unbiased : bool
        False leaves the tails trimmed, as published. It serves a likelihood that cannot simulate
        its data, such as a Potential.
    random_seed : int or Generator, optional
        For the simulations that set the reference level and remove the bias.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    pymc.Model or bambi.Model
        For a variable `y`, it has the Deterministic `y_weight`, each observation's expected
        weight, and the data `y_reference`. The reference belongs to the present data: to fit other
        data, call this again. Predictive draws are those of `model`.

    References
    ----------
    Wang, Kucukelbir and Blei (2017). Robust probabilistic modeling with Bayesian data reweighting.
    International Conference on Machine Learning.

    Examples
    --------
    >>> tolerant = pmr.downweight_outliers(model)
    >>> [variable.name for variable in tolerant.deterministics]
    ['y_weight']
    """
    objective = PyMCObjective(editable(given := model), likelihood)
    model = objective.model
    _check(objective)
    finder, rows = ModeFinder(objective), objective.rows
    # A loss defines its own target, and so has no bias.
    if unbiased := unbiased and not rows.has("loss"):
        check_correctable(finder.structure)
    # Each stage starts from the same seed, so that its rounds see the same simulated data.
    seed = random_seed if isinstance(random_seed, int) else seeds(random_seed, 1)[0]
    with working("Finding the fit without outliers", progressbar):
        reference = find_reference(finder, seed)
        tails = Tails.of(finder, reference.mode, reference.levels, seed) if unbiased else None
    # Factors of 1 give every kind of variable one place where its base distribution can be swapped.
    marked = rescale(model, dict.fromkeys(objective.graph.data, Factors()))
    editor = Editor(marked)
    names = objective.graph.data_names
    for name, block, where in zip(names, rows.blocks, rows.slices, strict=True):
        node = _scaling(editor.copies[marked[name]].owner.inputs[0]).owner
        base = node.inputs[0]
        levels = _laid_out(reference.levels[where], block, whole=_spans_missing(node))
        order = _base_order(marked[name])
        levels = levels.transpose(order) if levels.ndim == len(order) else levels
        level = editor.adopt(pytensor.shared(levels, f"{block.name}_reference"))
        if isinstance(node.op, ScaledPotential):
            new = downweighted_potential(base, level)
        else:
            own = _tails_of(tails, marked[name], node, block, where) if tails else (0.0,) * 3
            new = DownweightedRV.rv_op(base, level, *own, node.inputs[-1])
        editor.graph.change_node_input(node, 0, new, import_missing=True, check=False)
    for watched in watched_data(model, objective.graph.data):
        # A scalar, such as a learning rate, does not decide what counts as an outlier.
        name = OUTLIER_CHECKSUM.format(watched.name)
        if watched.type.ndim and name not in model.named_vars:
            editor.adopt(pytensor.shared(np.array(checksums([watched])[0]), name))
    result = editor.model()
    for name, block in zip(names, rows.blocks, strict=True):
        _add_weights(result, result[name], block)
    if reference.multimodal:
        _start_at(result, objective, reference)
    return in_form_of(given, result)


def _check(objective: PyMCObjective) -> None:
    rows, size = objective.rows, objective.size
    rows.refuse_joint("downweighted")
    added = [f"{block.name}_{end}" for block in rows.blocks for end in ("reference", "weight")]
    if taken := [name for name in added if name in objective.model.named_vars]:
        raise Refusal(
            f"The model already has {quoted(taken)}. If its outliers are downweighted already, "
            "pass the original model. Otherwise rename that variable."
        )
    if size > MAX_PARAMETERS:
        raise Refusal(f"The model has {size} parameters, and the limit is {MAX_PARAMETERS}.")
    if (count := rows.used.sum()) <= SAMPLES_PER_PARAMETER * size:
        raise Refusal(
            f"{count} rows are too few for {size} parameters: the model could fit a few of them "
            f"exactly and discount the rest. It needs more than {SAMPLES_PER_PARAMETER} rows for "
            "each parameter. Use fewer parameters, or a heavy-tailed likelihood such as Student-t."
        )
    if not objective.factors[rows.used].all():
        raise Refusal("`eta` is 0, so the data do not count. Downweight first, then temper.")


def _scaling(variable: Variable) -> Variable:
    """The output of the operation that holds a variable's base and its factors."""
    while not isinstance(variable.owner.op, ScaledRV | ScaledPotential):
        variable = variable.owner.inputs[0]
    return variable


def _spans_missing(node: Apply) -> bool:
    """Whether the base distribution spans the missing entries as well."""
    return isinstance(node.op, ScaledRV) and node.inputs[-1].type.ndim > 0


def _laid_out(levels: Floats, block: Block, whole: bool) -> Floats:
    if np.ptp(levels) == 0:
        return np.array(levels[0])
    if not whole and len(levels) < np.prod(block.shape):
        return levels
    filled = np.zeros(block.shape)
    filled.flat[block.present] = levels
    return filled


def _tails_of(
    tails: Tails, variable: Variable, node: Apply, block: Block, where: slice
) -> list[np.ndarray]:
    """One variable's part of the tails, laid out as its base distribution is."""
    values, parts = tails.values[variable.name], [tails.heights[:, where], tails.middles[:, where]]
    if _spans_missing(node):
        # A missing entry borrows its neighbour's values, which are not used.
        nearest = np.searchsorted(block.present, np.arange(np.prod(block.shape)))
        values, *parts = (x[:, nearest.clip(max=x.shape[1] - 1)] for x in (values, *parts))
        values = values.reshape(-1, *block.shape)
    whole = parts[0].shape[1] == np.prod(block.shape)
    arrays = [values, *(x.reshape(-1, *block.shape) if whole else x for x in parts)]
    order = _base_order(variable)
    return [x.transpose(0, *(1 + order)) if x.ndim == 1 + len(order) else x for x in arrays]


def _add_weights(model: pm.Model, variable: Variable, block: Block) -> None:
    """Record each term's expected weight, in the layout of the data. A missing value's is NaN."""
    node = _scaling(variable).owner
    terms, level = node.inputs[0].owner.inputs[:2]
    if variable in model.rvs_to_values:
        value = _in_base_order(variable, model.rvs_to_values[variable])
        if _spans_missing(node):
            value = pt.full(block.shape, value[0])[~node.inputs[-1]].set(value)
        terms = _given_parents(model, terms, value)
    weights, order = mean_weight(terms - level), _base_order(variable)
    weights = weights.transpose(np.argsort(order)) if weights.ndim == len(order) else weights
    if len(block.present) < np.prod(block.shape):
        weights = weights.ravel()[block.present] if _spans_missing(node) else weights.ravel()
        gaps = pt.as_tensor(np.full(np.prod(block.shape), np.nan))
        weights = gaps[block.present].set(weights).reshape(block.shape)
    dims = block.dims if any(block.dims) else None
    pm.Deterministic(f"{block.name}_weight", weights, model=model, dims=dims)


def _in_base_order(variable: Variable, value: Variable) -> Variable:
    """Observed values as a plain tensor, with their axes in the base distribution's order."""
    if not isinstance(variable, XTensorVariable):
        return value
    return value.transpose(*variable.dims).values.transpose(_base_order(variable))


def _base_order(variable: Variable) -> np.ndarray:
    """The permutation from a variable's axes to its base distribution's."""
    op = variable.owner.inputs[0].owner.op if isinstance(variable, XTensorVariable) else None
    return np.argsort(getattr(op, "shuffle", range(variable.type.ndim)))


def _given_parents(model: pm.Model, dist: Variable, value: Variable) -> Variable:
    """A distribution's terms. PyMC derives some densities only if the parents are not random."""
    found = ancestors([dist], blockers=model.basic_RVs)
    blanks = {parent: parent.type() for parent in found if parent in model.basic_RVs}
    terms = pointwise_logp(graph_replace(dist, blanks), value)
    return graph_replace(terms, {new: old for old, new in blanks.items()}, strict=False)


def _start_at(model: pm.Model, objective: PyMCObjective, reference: Reference) -> None:
    """Start the chains in the best mode, and near enough to it that they stay."""
    values = objective.constrain(reference.mode[None])
    spread = np.where(reference.spread > 0, reference.spread, 1)
    for parameter in objective.parameters:
        rv = model[parameter.name]
        model.set_initval(rv, values[parameter.name][0])
        narrow_jitter(model, rv, spread[parameter.where].reshape(parameter.value_shape))
