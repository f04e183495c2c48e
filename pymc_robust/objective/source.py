"""What users pass as `model`, read as a PyMC model and a few facts about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pytensor.tensor as pt
import xarray as xr
from pymc.model import BaseModel
from pytensor.graph import ancestors

from pymc_robust.core.arrays import Bools
from pymc_robust.objective.graph import Offsets


@dataclass(frozen=True)
class Source:
    """A PyMC model, and how the user's view of it differs.

    Attributes
    ----------
    likelihood
        The variables that are known to be the data, if any are.
    offsets
        As for `Graph`.
    columns
        Named arrays that can label rows, besides the model's own data.
    complete
        As for `Rows`.
    restore
        Puts back in a posterior the free variables that were dropped after sampling.
    tempering
        Multiplies the model's own η. A calibrated fit is read with the η that it records.
    """

    model: BaseModel
    likelihood: list[str] | None = None
    offsets: Offsets = field(default_factory=dict)
    columns: Mapping[str, Any] = field(default_factory=dict)
    complete: Bools | None = None
    restore: Callable[[xr.Dataset], xr.Dataset] = xr.Dataset.copy
    tempering: float = 1.0


def read_source(model: Any) -> Source:
    """Read a PyMC model, a Bambi model, or None for the model of the `with` block."""
    if model is None:
        model = BaseModel.get_context(error_if_none=False)
        if model is None:
            raise TypeError("No model: call this inside `with model:`, or pass `model=`.")
    if isinstance(model, Source):
        return model
    if isinstance(model, BaseModel):
        return Source(model)
    if any(kind.__module__ == "bambi.models" for kind in type(model).__mro__):
        return _read_bambi(model)
    raise TypeError(f"`model` must be a PyMC or Bambi model, but got {type(model).__name__}.")


def _read_bambi(spec: Any) -> Source:
    """Bambi samples a centred intercept and reports an uncentred one, under the same name."""
    if spec.backend is None:
        spec.build()
    model = spec.backend.model
    offsets = {}
    for built in spec.backend.distributional_components.values():
        component = built.component
        if component.intercept_term and component.common_terms and spec.center_predictors:
            name = _bambi_name(component.intercept_term)
            if model.rvs_to_transforms[model[name]] is not None:
                raise ValueError(
                    f"`{name}` has a bounded prior on its centred value. "
                    "Build the Bambi model with `center_predictors=False`."
                )
            slopes = [_bambi_name(term) for term in component.common_terms.values()]
            means = built.design_matrix_without_intercept.mean(axis=0)
            offsets[name] = partial(_centring, name, slopes, means)
    return Source(
        model,
        [rv.name for rv in model.observed_RVs],
        offsets,
        dict(spec.data.items()),
        _complete_rows(spec) if spec.dropna else None,
        partial(_restore_offsets, model),
    )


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
