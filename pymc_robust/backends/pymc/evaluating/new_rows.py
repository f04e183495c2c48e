"""A user's new rows, checked against what the model reads of the fitted ones."""

import warnings
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Constant, Variable

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.outcome import NewRows, read_by_rows
from pymc_robust.designs.rows import Block
from pymc_robust.refusal import Refusal, listing, quoted


def pymc_rows(objective: PyMCObjective, block: Block, data: Any) -> NewRows:
    """From new values of `pm.Data`, in a dict or as a table's columns."""
    if not isinstance(data, Mapping | pd.DataFrame):
        raise TypeError(f"`data` must be a dict of `pm.Data` values, not a {type(data).__name__}.")
    containers = {variable.name: variable for variable in objective.model.data_vars}
    unknown = [name for name in data if name not in {**containers, **objective.observed}]
    if unknown and isinstance(data, Mapping):
        raise Refusal(
            f"`data` has {quoted(unknown)}, but the model's `pm.Data` are "
            f"{quoted(containers, 10) or 'none'}. Put each predictor in a `pm.Data`."
        )
    needed = read_by_rows(objective, block)
    _refuse_fixed(block, [v for v in needed if v not in containers.values()])
    _refuse_lacking([v.name for v in needed if v.name not in data])
    new = {
        v: _like(name, data[name], v.get_value()) for name, v in containers.items() if name in data
    }
    indexes = {n: data[n].index for n in data if isinstance(data[n], pd.Series | pd.DataFrame)}
    for (name, own), (other, theirs) in pairwise(indexes.items()):
        if not own.equals(theirs) and len(own) == len(theirs) and own.isin(theirs).all():
            raise Refusal(
                f"The new `{name}` and `{other}` have their indexes in different orders. Pass them "
                "as one table, or as arrays to be read by position."
            )
    counts = {
        v.name: x.shape[v.get_value().shape.index(block.shape[0])]
        for v, x in new.items()
        if block.shape[0] in v.get_value().shape
    }
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise Refusal(f"The new data must have one length, above 0, but have {counts}.")
    return NewRows(next(iter(counts.values()), block.shape[0]), new)


def bambi_rows(
    spec: Any, objective: PyMCObjective, block: Block, data: Any, posterior: xr.Dataset, seed: int
) -> NewRows:
    """From a table, by Bambi's own predictions of the likelihood's parameters at each draw."""
    table, response = pd.DataFrame(data).reset_index(drop=True), spec.response_term
    parts = spec.conditional_parameters
    used = set().union(*(part.design.model.var_names for part in parts.values()))
    outcomes = response.term.var_names & set(spec.data.columns)
    needed = [name for name in spec.data.columns if name in used - outcomes]
    _refuse_lacking([name for name in needed if name not in table])
    for name in needed:
        _refuse_missing(name, table[name].isna().to_numpy())
    if not len(table):
        raise Refusal("The new data have no rows.")
    variables = [objective.model[part.alias or name] for name, part in parts.items()]
    drawn, rest = {}, read_by_rows(objective, block, variables)
    if response.term.kind == "proportion":
        absent = sorted(outcomes - set(table.columns))
        trials = response.evaluate_new_data(table.assign(**dict.fromkeys(absent, 0)))[:, 1]
        _refuse_lacking(absent * (not trials.any()))
        each = (posterior.sizes["chain"] * posterior.sizes["draw"], len(table))
        drawn, rest = {v: np.broadcast_to(trials.astype(v.dtype), each) for v in rest}, []
    if rest:
        raise Refusal(
            f"`{block.name}` is censored or truncated, and new rows have no such limits. Leave "
            "`data` out, or write the model in PyMC with the limits in a `pm.Data`."
        )
    tree = xr.DataTree.from_dict({"posterior": posterior})
    try:
        with warnings.catch_warnings():
            # Bambi deprecates that argument, but still refuses a new group without it.
            warnings.simplefilter("ignore", FutureWarning)
            spec.predict(tree, data=table, sample_new_groups=True, random_seed=seed)
    except ValueError as error:
        raise Refusal(f"Bambi cannot predict for the new data: {error}") from error
    for variable in variables:
        values = tree["posterior"][variable.name].transpose("chain", "draw", ...).values
        drawn[variable] = values.reshape(-1, *values.shape[2:])
    return NewRows(len(table), drawn=drawn)


def _refuse_fixed(block: Block, fixed: list[Variable]) -> None:
    if fixed:
        what = "a plain array" if isinstance(fixed[0], Constant) else f"`{fixed[0].name}`"
        raise Refusal(
            f"`{block.name}` uses {what}, which has an entry for each of the {block.shape[0]} "
            "fitted rows and none for new ones. Put each predictor in a `pm.Data`."
        )


def _refuse_lacking(names: list[str]) -> None:
    if names:
        raise Refusal(f"The new data lack {quoted(names)}, which the model uses for each row.")


def _refuse_missing(name: str, missing: np.ndarray) -> None:
    if missing.any():
        rows = np.unique(np.nonzero(np.atleast_1d(missing))[0])
        raise Refusal(f"The new `{name}` has missing or infinite values (rows {listing(rows)}).")


def _like(name: str, given: Any, old: np.ndarray) -> np.ndarray:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        raise Refusal(f"The new `{name}` must be numbers, coded as the fitted ones are.") from None
    _refuse_missing(name, ~np.isfinite(values))
    if values.ndim != old.ndim:
        raise Refusal(
            f"The new `{name}` must be like the fitted one, {old.shape}, but is {values.shape}."
        )
    if old.dtype.kind != "f" and (values % 1).any():
        raise Refusal(f"The new `{name}` has fractions, but its `pm.Data` holds whole numbers.")
    # Pandas gives a new level the code -1, which as an index would mean the last group.
    codes = old.dtype.kind == "i" and np.array_equal(np.unique(old), np.arange(old.max() + 1))
    if codes and (values < 0).any():
        raise Refusal(f"The new `{name}` has a negative code, as a level that is new gets.")
    return values.astype(old.dtype)
