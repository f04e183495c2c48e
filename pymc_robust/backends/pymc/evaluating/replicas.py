"""Data sets from a user's simulator, checked against the model's own."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors

from pymc_robust.backends.pymc.editing.guard import data_value
from pymc_robust.backends.pymc.evaluating.new_data import on_data
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.reading.likelihood import before_cast, user_name
from pymc_robust.designs.simulator import Simulate
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, quoted

type Data = dict[str, np.ndarray]


class Replicas:
    """A simulator of one model's data.

    Attributes
    ----------
    real
        Whatever the simulator may replace, by the user's names. NaN marks a missing value.
    """

    def __init__(self, objective: PyMCObjective, simulate: Simulate) -> None:
        model, graph = objective.model, objective.graph
        self.objective, self._simulate, self._gave_array = objective, simulate, True
        self._outcomes = {user_name(model, v): v for v in graph.data if v in graph.observed}
        self._containers = {v.name: v for v in model.data_vars if isinstance(v, SharedVariable)}
        self.real = {name: data_value(v) for name, v in self._containers.items()}
        for block, variable in zip(objective.rows.blocks, graph.data, strict=True):
            if variable in graph.observed:
                values = objective.observed[variable.name]
                if block.name != variable.name and len(block.present) < np.prod(block.shape):
                    whole = np.full((np.prod(block.shape), *values.shape[1:]), np.nan)
                    whole[block.present] = values
                    values = whole.reshape(*block.shape, *values.shape[1:])
                self.real[block.name] = values
        used = set(ancestors(graph.data, blockers=model.free_RVs))
        # A hand-written conditional reads its neighbours from the `pm.Data` that it observes.
        self._observed_containers = {
            name: source.name
            for name, rv in self._outcomes.items()
            if (source := before_cast(model.rvs_to_values[rv])) in used
            and source.name in self._containers
        }
        # The simulator is also given the Deterministics that depend on no other random variable.
        others = set(model.basic_RVs) - set(graph.free)
        plain = [v for v in model.deterministics if others.isdisjoint(ancestors([v], graph.free))]
        self._names = [v.name for v in (*graph.free, *plain)]

    def parameters(self, theta: Floats) -> dict[str, Any]:
        """One θ as the simulator takes it."""
        values = self.objective.constrain(theta[None], self._names)
        return {name: value[0] for name, value in values.items()}

    def draw(self, params: Mapping[str, Any], rng: np.random.Generator) -> Data:
        """One data set, by name."""
        given = self._simulate({name: value.copy() for name, value in params.items()}, rng)
        self._gave_array = not isinstance(given, Mapping)
        if self._gave_array and len(self._outcomes) == len(self.objective.graph.data) == 1:
            given = dict.fromkeys(self._outcomes, given)
        if not isinstance(given, Mapping) or not given or not set(given) <= set(self.real):
            found = quoted(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
            raise Refusal(
                f"The simulator must return a dict with keys among {quoted(self.real, 10)}, but "
                f"gave {found or 'no keys'}. A Potential's data must be in `pm.Data`."
            )
        for name, sources in self._sources.items():
            if name not in given and not sources & set(given):
                raise Refusal(f"The simulator gave no new values for `{name}`.")
        return {name: self._checked(name, values) for name, values in given.items()}

    def as_given(self, data: Data) -> Any:
        """A data set in the form that the simulator returns."""
        copies = {name: values.copy() for name, values in data.items()}
        return next(iter(copies.values())) if self._gave_array else copies

    def gradient(self, data: Data, theta: Floats) -> Floats:
        """The log-likelihood's gradient on a data set."""
        data = {
            self._observed_containers[name]: data[name]
            for name in self._observed_containers.keys() & data
        } | data
        observed = {
            rv.name: _not_missing(data[name], self.real[name], self.objective.observed[rv.name])
            for name, rv in self._outcomes.items()
            if name in data
        }
        if not (contents := {name: data[name] for name in data.keys() & self._containers}):
            return self.objective.with_observed(observed).gradient(theta)[1]
        with on_data(self.objective.detached, contents | observed) as objective:
            return objective.gradient(theta)[1]

    @cached_property
    def _sources(self) -> dict[str, set[str]]:
        values = self.objective.model.rvs_to_values
        return {
            name: {v.name for v in ancestors([values[rv]])} for name, rv in self._outcomes.items()
        }

    def _checked(self, name: str, given: Any) -> np.ndarray:
        real, dims = self.real[name], self.objective.dims(name)
        if isinstance(given, xr.DataArray) and set(given.dims) == set(dims):
            given = given.transpose(*dims)
        if (values := np.array(given)).dtype.kind not in "biuf":
            raise TypeError(f"The simulator must give `{name}` numbers, but gave {given!r:.40}.")
        if values.shape != real.shape:
            raise Refusal(
                f"The simulator gave `{name}` the shape {values.shape}, but its data have the "
                f"shape {real.shape}. Return one data set, laid out as the real one."
            )
        if (~np.isfinite(values) & np.isfinite(real)).any():
            raise Refusal(f"The simulator gave `{name}` values that are NaN or infinite.")
        if real.dtype.kind != "f" and (values % 1).any():
            raise Refusal(f"The simulator gave `{name}` fractions, but its data are integers.")
        return values.astype(real.dtype)


def _not_missing(values: np.ndarray, real: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """The entries that are not missing in the real data."""
    values = values if values.shape == observed.shape else values[~np.isnan(real)]
    return values.reshape(observed.shape).astype(observed.dtype)
