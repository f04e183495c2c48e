"""What a user gives a coverage check: true values, and a simulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.backends.pymc.evaluating.new_data import on_data
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.methods.coverage.replicates import DataSource
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, quoted

TRIALS = 4  # Data sets compared to detect a constant simulator. Two could match by chance.


def flat_truth(objective: PyMCObjective, truth: Mapping[str, Any], names: list[str]) -> Floats:
    """The true values of some variables, in the order of `as_columns`."""
    if unknown := [name for name in truth if name not in objective.model.named_vars]:
        raise Refusal(
            f"`truth` has {quoted(unknown)}, but the model's parameters are "
            f"{quoted((p.name for p in objective.parameters), 10)}. Give each variable whole."
        )
    if absent := [name for name in names if name not in truth]:
        raise Refusal(f"`truth` has no value for {quoted(absent)}, which `var_names` names.")
    objective.entries(names)
    parts = []
    for name, like in objective.constrain(objective.start[None], names).items():
        values, shape = np.asarray(_in_order(objective, name, truth[name]), float), like.shape[1:]
        if values.shape not in (shape, ()):
            raise Refusal(f"`truth` gives `{name}` the shape {values.shape}, but it has {shape}.")
        if not np.isfinite(values).all():
            raise Refusal(f"`truth` has values for `{name}` that are not finite.")
        parts.append(np.broadcast_to(values, shape))
    return np.concatenate(parts, axis=None)


def check_varies(objective: PyMCObjective, simulator: DataSource, theta: Floats) -> None:
    """Refuse a simulator under which every replicate would have the same outcomes."""
    graph, seen = objective.graph, []
    names = [variable.name for variable in graph.data if variable in graph.observed]
    for rng in np.random.default_rng(0).spawn(TRIALS):
        with on_data(objective, simulator(rng)) as new:
            point = theta if new.size == len(theta) else new.start
            outcomes = [new.observed[name] for name in names] or [new.terms(point)[0]]
            seen.append([np.asarray(values).tobytes() for values in outcomes])
    pairs = zip(names or graph.data_names, zip(*seen, strict=True), strict=False)
    if same := [name for name, values in pairs if len(set(values)) < 2]:
        raise Refusal(
            f"The simulator gives {quoted(same)} the same values every time. Return new ones, "
            "drawn with the Generator that it is passed."
        )


def _in_order(objective: PyMCObjective, name: str, given: Any) -> Any:
    """Values that have labels, put in the order of the variable's dims and coords."""
    given = pd.Series(given) if isinstance(given, dict) else given
    if not isinstance(given, pd.Series | pd.DataFrame | xr.DataArray):
        return given
    given, dims = xr.DataArray(given), objective.model.named_vars_to_dims.get(name) or ()
    given = given.transpose(*dims) if set(given.dims) == set(dims) else given
    for own, dim in zip(given.dims, dims, strict=False):
        index, wanted = given.get_index(own), list(objective.rows.coords.get(dim, ()))
        if not wanted or isinstance(index, pd.RangeIndex):
            continue
        if set(index) != set(wanted):
            raise Refusal(
                f"`truth` labels `{name}` with {quoted(index)}, but `{dim}` has {quoted(wanted)}."
            )
        given = given.isel({own: index.get_indexer(wanted)})
    return given
