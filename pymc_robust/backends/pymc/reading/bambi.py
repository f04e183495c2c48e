"""A Bambi model read as a PyMC model. Bambi itself is never imported."""

import sys
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.model import BaseModel
from pytensor.graph import ancestors

from pymc_robust.backends.pymc.editing.editor import Editor
from pymc_robust.backends.pymc.editing.scaled import Factors, Normalised, scale_rv
from pymc_robust.backends.pymc.reading.graph import Offsets
from pymc_robust.backends.pymc.reading.likelihood import refuse_fractions
from pymc_robust.backends.pymc.reading.source import Source
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.refusal import Refusal

BAMBI_ROWS = "__obs__"  # Bambi's name for the dim of the rows.
_WEIGHTED: WeakKeyDictionary[BaseModel, BaseModel] = WeakKeyDictionary()


def is_bambi(model: Any) -> bool:
    """Whether this is a `bambi.Model`."""
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def read_bambi(spec: Any, attrs: Mapping[Any, Any]) -> Source:
    """Read a Bambi model, for a posterior that has these attrs."""
    if spec.backend is None:
        spec.build()
    model, response = spec.backend.model, np.asarray(spec.response_term.data)
    [outcome] = model.observed_RVs
    if "int" in outcome.dtype and response.dtype.kind == "f":
        refuse_fractions(outcome.name, response.reshape(len(response), -1)[:, 0])
    if spec.response_term.is_weighted and not isinstance(spec.build, _NoRebuild):
        if model not in _WEIGHTED:
            _WEIGHTED[model] = _with_row_weights(model, response[:, 1].astype(float))
        model = _WEIGHTED[model]
    # Draws from a variational approximation come straight from PyMC, still centred.
    from_pymc = "inference_library" in attrs and "modeling_interface" not in attrs
    return Source(
        model,
        [outcome.name],
        {} if from_pymc else _intercept_offsets(spec, model),
        dict(spec.data.items()),
        _complete_rows(spec) if spec.dropna else None,
        {BAMBI_ROWS: spec.data.index},
        partial(_restore_offsets, model),
        formula=spec.formula.main,
    )


def with_backend(spec: Any, model: BaseModel) -> Any:
    """A copy of a built Bambi model that samples another PyMC model, with the same variables."""
    other = copy(spec)
    other.backend = copy(spec.backend)
    other.backend.spec, other.backend.model, other.backend.fit = other, model, False
    other.build = _NoRebuild(other)
    return other


@dataclass(frozen=True)
class _NoRebuild:
    """In place of `build`, which would silently go back to the formula's own model."""

    spec: Any

    def __call__(self) -> None:
        if not self.spec.built:
            raise Refusal(
                "This Bambi model was weighted, tempered or otherwise changed by pymc-robust, and "
                "building it again would undo that. Set priors and aliases on the original first."
            )


def as_sampled(spec: Any, posterior: xr.Dataset) -> xr.Dataset:
    """A posterior with each intercept centred again, as Bambi samples it."""
    for name, (slopes, means) in _centrings(spec).items():
        like = posterior[name]
        parts = [
            posterior[slope].transpose(..., *like.dims).values.reshape(-1, *like.shape)
            for slope in slopes
        ]
        posterior = posterior.assign({name: like + np.tensordot(means, np.concatenate(parts), 1)})
    return posterior


def _with_row_weights(model: BaseModel, weights: Floats) -> BaseModel:
    """The same density with explicit weights: sampling weights of mean 1, and their mean as η.

    Bambi's `weighted` hides them inside the log density of a `CustomDist`.
    """
    if not weights.any():
        raise Refusal("The weights are all 0, which leaves no data.")
    editor, eta = Editor(model), weights[weights > 0].mean()
    registered = editor.copies[model.observed_RVs[0]].owner
    custom = registered.inputs[0]
    base = custom.owner.op.fgraph.bind(custom.owner.inputs)[custom.index]
    scaled = scale_rv(base, Factors(eta, Normalised.of(weights, eta)))
    editor.graph.change_node_input(registered, 0, scaled, import_missing=True, check=False)
    return editor.model()


def _centrings(spec: Any) -> dict[str, tuple[list[str], Floats]]:
    """For each centred intercept, its slopes' names and their columns' means."""
    found = {}
    for built in spec.backend.distributional_components.values():
        component = built.component
        if component.intercept_term and component.common_terms and spec.center_predictors:
            slopes = [_bambi_name(term) for term in component.common_terms.values()]
            means = built.design_matrix_without_intercept.mean(axis=0)
            found[_bambi_name(component.intercept_term)] = slopes, means
    return found


def _intercept_offsets(spec: Any, model: BaseModel) -> Offsets:
    """Bambi samples a centred intercept and reports an uncentred one, under the same name."""
    for name in (found := _centrings(spec)):
        if model.rvs_to_transforms[model[name]] is not None:
            raise Refusal(
                f"`{name}` has a bounded prior on its centred value. "
                "Build the Bambi model with `center_predictors=False`."
            )
    return {name: partial(_centring, name, *own) for name, own in found.items()}


def _bambi_name(term: Any) -> str:
    return term.alias or term.name


def _centring(name: str, slopes: list[str], means: Any, values: Mapping[str, Any]) -> Any:
    shape = values[name].shape
    stacked = pt.concatenate([values[slope].reshape((-1, pt.prod(shape))) for slope in slopes])
    return values[name].type.filter_variable(
        (means @ stacked).reshape(shape, ndim=values[name].ndim)
    )


def _complete_rows(spec: Any) -> Bools:
    designs = (component.design for component in spec.conditional_parameters.values())
    used = set().union(*(design.model.var_names for design in designs))
    return spec.data[spec.data.columns.intersection(used)].notna().all(axis=1).to_numpy()


def _restore_offsets(model: BaseModel, posterior: xr.Dataset) -> xr.Dataset:
    """Bambi drops each group effect's standardised value, which is the effect over its scale."""
    restored = {}
    for rv in model.free_RVs:
        effect = rv.name.removesuffix("_offset")
        if rv.name not in posterior and effect in posterior:
            parents = ancestors([model[effect]], blockers=model.free_RVs)
            scales = [v.name for v in parents if v in model.free_RVs and v is not rv]
            if len(scales) == 1 and scales[0] in posterior:
                restored[rv.name] = posterior[effect] / posterior[scales[0]]
    return posterior.assign(restored)
