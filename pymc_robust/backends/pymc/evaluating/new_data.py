"""A model's objective on the data that a simulator gives."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import ancestors

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.refusal import Refusal, quoted


@contextmanager
def on_data(objective: PyMCObjective, data: Any) -> Iterator[PyMCObjective]:
    """A `detached` objective on new values of its `pm.Data` and observed variables."""
    model = objective.model
    containers = {variable.name: variable for variable in model.data_vars}
    if not isinstance(data, Mapping) or not data:
        raise TypeError(
            "The simulator must return a dict of new values for some of "
            f"{quoted([*objective.observed, *containers], 10)}, but gave {type(data).__name__}"
            + (" with no entries." if isinstance(data, Mapping) else ".")
        )
    if unknown := [name for name in data if name not in {**containers, **objective.observed}]:
        raise Refusal(
            f"The simulator gave {quoted(unknown)}, but the model's data are "
            f"{quoted([*objective.observed, *containers], 10)}. Put predictors in `pm.Data`."
        )
    outcomes = {v.name for v in ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs])}
    if outcomes & set(containers) and not (outcomes | set(objective.observed)) & set(data):
        raise Refusal(f"The simulator gave no new values for {quoted(objective.observed)}.")
    before = {name: containers[name].get_value() for name in data if name in containers}
    try:
        pm.set_data({name: data[name] for name in before}, model)
        fresh = PyMCObjective(objective.source, objective.graph.data_names)
        replaced = {name: old for name, old in fresh.observed.items() if name in data}
        yield fresh.with_observed({n: _like(n, data[n], old) for n, old in replaced.items()})
    finally:
        pm.set_data(before, model)


def _like(name: str, given: Any, old: np.ndarray) -> np.ndarray:
    values = np.asarray(given, float)
    if values.shape != old.shape:
        raise Refusal(
            f"The simulator gave `{name}` the shape {values.shape}, but the model has {old.shape}."
        )
    if not np.isfinite(values).all() or (old.dtype.kind != "f" and (values % 1).any()):
        kind = "finite" if old.dtype.kind == "f" else "whole"
        raise Refusal(f"The simulator gave `{name}` values that are not {kind} numbers.")
    return values.astype(old.dtype)
