"""The PyMC model behind a user's model object, and an edited one in that object's form."""

from dataclasses import replace
from typing import Any

from pymc.model import BaseModel

from pymc_robust.backends.pymc.editing.guard import refuse_changed, refuse_curved
from pymc_robust.backends.pymc.evaluating.bound import read_source
from pymc_robust.backends.pymc.reading.bambi import is_bambi, with_backend
from pymc_robust.backends.pymc.reading.source import Source


def editable(model: Any) -> Source:
    """The model as it is sampled, so with any intercept still centred."""
    if model is None:
        raise TypeError("`model` must be a PyMC or Bambi model, but got None.")
    source = read_source(model)
    refuse_curved(source.model)
    refuse_changed(source.model)
    return replace(source, offsets={})


def in_form_of(model: Any, edited: BaseModel) -> Any:
    """A Bambi model for a Bambi model, and otherwise the PyMC model itself."""
    return with_backend(model, edited) if is_bambi(model) else edited
