"""Draws of θ on the user's scale: as a table, or as the DataTree that `pm.sample` would give."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import (
    coords_and_dims_for_inferencedata,
    dict_to_dataset_drop_incompatible_coords,
    find_constants,
    find_observations,
)

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.reading.bambi import BAMBI_ROWS
from pymc_robust.model.parameters import Names, as_names, entry_labels
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.refusal import Refusal, quoted


def stored_names(objective: PyMCObjective, var_names: Names = None) -> list[str]:
    """The variables that a posterior holds. Like Bambi, leave out its values for each row."""
    model = objective.model
    known = [str(v.name) for v in (*model.free_RVs, *model.deterministics)]
    if var_names is None:
        return [n for n in known if BAMBI_ROWS not in objective.dims(n)]
    names = as_names(var_names, "var_names")
    if unknown := [name for name in names if name not in known]:
        raise Refusal(f"`var_names` has {quoted(unknown)}, but the model has {quoted(known, 10)}.")
    return names


def as_columns(objective: PyMCObjective, theta: Floats, names: Sequence[str]) -> Floats:
    """Some variables, with one row a draw and one column an entry."""
    values = objective.constrain(theta, names).values()
    return np.hstack([x.reshape(len(theta), -1) for x in values])


def column_labels(objective: PyMCObjective, names: Sequence[str]) -> list[str]:
    """A label for each of `as_columns`' columns."""
    return [
        label
        for name, values in objective.constrain(objective.start[None], names).items()
        for label in entry_labels(
            name, values.shape[1:], objective.dims(name), objective.rows.coords
        )
    ]


def as_tree(
    objective: PyMCObjective,
    chains: Floats,
    attrs: Mapping[str, Any],
    sample_stats: Mapping[str, np.ndarray],
    random_seed: Seed = None,
    var_names: Names = None,
) -> xr.DataTree:
    """A fit from θ with axes (chain, draw, entry), and statistics with axes (chain, draw).

    Deterministics are computed, and missing observations are drawn.
    """
    model, theta = objective.model, chains.reshape(-1, objective.size)
    names, rng = stored_names(objective, var_names), generator(random_seed)
    imputed = objective.impute(theta, rng)
    values = imputed | objective.constrain(theta, [n for n in names if n not in imputed], imputed)
    coords, dims = coords_and_dims_for_inferencedata(model)

    def group(data: Mapping[str, Any], *sample_dims: str) -> xr.Dataset:
        return dict_to_dataset_drop_incompatible_coords(
            dict(data), coords=coords, dims=dims, sample_dims=list(sample_dims)
        )

    posterior = {n: values[n].reshape(*chains.shape[:2], *values[n].shape[1:]) for n in names}
    groups = {
        "posterior": group(posterior, "chain", "draw").assign_attrs(attrs),
        "sample_stats": group(sample_stats, "chain", "draw"),
        "observed_data": group(find_observations(model)).copy(deep=True),
        "constant_data": group(find_constants(model)),
    }
    tree = xr.DataTree.from_dict({name: data for name, data in groups.items() if data.data_vars})
    tree.attrs = dict(attrs)
    return tree
