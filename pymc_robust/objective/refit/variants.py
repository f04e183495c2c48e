"""A model's objective on other data: simulated anew, or resampled."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
from pytensor.graph import ancestors

from pymc_robust.core.arrays import Floats, quoted
from pymc_robust.designs import Design, Rows, Units
from pymc_robust.designs.base import group
from pymc_robust.objective.objective import Objective


def detached(objective: Objective) -> Objective:
    """The objective of a private copy of the model, whose data can be changed."""
    return cloudpickle.loads(cloudpickle.dumps(objective))


@contextmanager
def on_data(objective: Objective, data: Any) -> Iterator[Objective]:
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
        raise ValueError(
            f"The simulator gave {quoted(unknown)}, but the model's data are "
            f"{quoted([*objective.observed, *containers], 10)}. Put predictors in `pm.Data`."
        )
    outcomes = {v.name for v in ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs])}
    if outcomes & set(containers) and not (outcomes | set(objective.observed)) & set(data):
        raise ValueError(f"The simulator gave no new values for {quoted(objective.observed)}.")
    before = {name: containers[name].get_value() for name in data if name in containers}
    try:
        pm.set_data({name: data[name] for name in before}, model)
        fresh = Objective(objective.source, objective.graph.data_names)
        yield fresh.with_observed(
            {
                name: _like(name, data[name], old)
                for name, old in fresh.observed.items()
                if name in data
            }
        )
    finally:
        pm.set_data(before, model)


def _like(name: str, given: Any, old: np.ndarray) -> np.ndarray:
    values = np.asarray(given, float)
    if values.shape != old.shape:
        raise ValueError(
            f"The simulator gave `{name}` the shape {values.shape}, but the model has {old.shape}."
        )
    if not np.isfinite(values).all() or (old.dtype.kind != "f" and (values % 1).any()):
        kind = "finite" if old.dtype.kind == "f" else "whole"
        raise ValueError(f"The simulator gave `{name}` values that are not {kind} numbers.")
    return values.astype(old.dtype)


class Resampled(Objective):
    """An objective whose terms are repeated `counts` times, as frequency weights would do."""

    def __init__(self, objective: Objective, counts: Floats) -> None:
        vars(self).update(vars(objective))
        self.counts, self.factors = counts, objective.factors * counts
        self.rows = replace(objective.rows, frequency=objective.rows.frequency * counts)

    def terms(self, theta: Floats) -> tuple[Floats, float]:
        """The repeated terms, and the log prior."""
        terms, prior = super().terms(theta)
        return self._repeated(terms), prior

    def gradient(self, theta: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The repeated terms, and the gradient of their weighted sum."""
        terms, gradient = super().gradient(theta, self.counts * (1 if weights is None else weights))
        return self._repeated(terms), gradient

    def scores(self, theta: Floats, directions: Floats | None = None) -> Floats:
        """The repeated terms' derivatives."""
        return self._repeated(super().scores(theta, directions).T).T

    def _repeated(self, values: Floats) -> Floats:
        return np.where(self.counts > 0, values, 0) * self.counts


@dataclass(frozen=True)
class Repeated(Design):
    """The design of a resample, in which a unit that was drawn twice is two independent units."""

    original: Units
    counts: Floats

    def units(self, rows: Rows) -> Units:
        """The units that were drawn, each with its number of copies."""
        (grouping,) = self.original.groupings
        drawn = group(rows, grouping.index.clip(0), grouping.labels)
        copies = (grouping.copies * self.counts)[self.counts > 0]
        return replace(self.original, groupings=(replace(drawn, copies=copies),))
