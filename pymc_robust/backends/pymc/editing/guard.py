"""Checksums that tie a derived model to the data that it was calibrated on.

`curvature` and `downweight_outliers` each store numbers that belong to one data set. The checksums
are `pm.Data` of the derived model, so every copy of it keeps them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model import BaseModel
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_robust.backends.pymc.editing.density import tensor
from pymc_robust.backends.pymc.upstream import as_subclass
from pymc_robust.model.provenance import CURVATURE_MATRIX, CURVATURE_STATUS
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal

# The names of the `pm.Data` and dims that the derived models hold.
MATRIX, CENTER, SHIFT = CURVATURE_MATRIX, "curvature_center", "curvature_shift"
REGRESSION, ETA, CHECKSUM = "curvature_regression", "curvature_eta", "curvature_checksum"
ROWS, COLUMNS = "curvature_rows", "curvature_columns"
LOCALS, WATCHED = "curvature_locals", "curvature_watched"
STATUS, QUANTITIES, STATUSES = CURVATURE_STATUS, "curvature_quantities", "curvature_statuses"
OUTLIER_CHECKSUM = "outlier_checksum_{}"
GOLDEN = (np.sqrt(5) - 1) / 2  # Its multiples modulo 1 give each position a different weight.
# Above the rounding error of a sum in another order, and below any change that could matter.
TOLERANCE = 1e-11
CURVATURE_CHANGED = (
    "`{}` was changed after this curvature model was calibrated, so its matrix and centre belong "
    "to other data. Set it back; or fit the plain model to the new data, and pass that fit to "
    "`pmr.curvature` or `pmr.curvature_data`."
)
OUTLIERS_CHANGED = (
    "`{}` was changed after `downweight_outliers` found what counts as an outlier. Set it back; "
    "or set the data in the original model, and call `downweight_outliers` again."
)


class GuardedModel(pm.Model):
    """A model that still predicts after `pm.set_data`, but refuses to be fitted."""

    def logp(self, *args: Any, **kwargs: Any) -> Any:
        """As `pymc.Model.logp`. Compiled samplers would swallow a message from the graph."""
        refuse_changed(self)
        return super().logp(*args, **kwargs)


def guard_if_marked(model: pm.Model) -> pm.Model:
    """Make a model that has checksums a `GuardedModel`. PyMC's copies are always plain models."""
    marked = CHECKSUM in model.named_vars or _outlier_checksums(model)
    return as_subclass(model, GuardedModel) if marked else model


def refuse_curved(model: Any) -> None:
    """Refuse a curvature model, where a method would correct it a second time."""
    if MATRIX in getattr(model, "named_vars", ()):
        raise Refusal(
            "This model comes from `curvature`, and already allows for a wrong model. Pass the "
            "model that it was made from; to temper or weight that, do so before `curvature`."
        )


def refuse_changed(model: BaseModel) -> None:
    """Refuse a model whose data no longer have the checksums that it stores."""
    stored = [(*pair, OUTLIERS_CHANGED) for pair in _outlier_checksums(model)]
    if CHECKSUM in model.named_vars:
        pairs = zip(model.coords[WATCHED], data_value(model[CHECKSUM]), strict=True)
        stored += [(*pair, CURVATURE_CHANGED) for pair in pairs]
    for name, checksum, message in stored:
        if not _agrees(_checksum(data_value(model[name]), np), checksum):
            raise Refusal(message.format(name))


def data_value(variable: Variable) -> Any:
    """The present value of a `pm.Data`, which is a constant in a frozen model."""
    return variable.get_value(borrow=True) if hasattr(variable, "get_value") else variable.data


def checksums(data: Sequence[Variable]) -> Floats:
    """A number for the present value of each `pm.Data`."""
    return np.array([_checksum(data_value(variable), np)[0] for variable in data])


def guarded(value: TensorVariable, data: Sequence[Variable], stored: Variable) -> TensorVariable:
    """`value`, with a check in the graph that raises if `data` lose their `stored` checksums."""
    for place, variable in enumerate(data):
        same = _agrees(_checksum(tensor(variable), pt), stored[place])
        value = CheckAndRaise(Refusal, CURVATURE_CHANGED.format(variable.name))(value, same)
    return value


def _outlier_checksums(model: BaseModel) -> list[tuple[str, Any]]:
    names = {name: OUTLIER_CHECKSUM.format(name) for name in model.named_vars}
    return [(name, data_value(model[own])) for name, own in names.items() if own in names]


def _checksum(values: Any, library: Any) -> tuple[Any, Any]:
    """A sum whose weights differ by position, so that a shuffle changes it; and its scale."""
    values = values.ravel().astype("float64")
    turns = library.arange(values.shape[0]) * GOLDEN
    weights = 1 + turns - library.floor(turns)
    # What is not finite counts as an arbitrary number, and the length makes added zeros count.
    parts = weights * library.where(abs(values) < np.inf, values, GOLDEN)
    return parts.sum() * (1 + values.shape[0]), abs(parts).sum() * (1 + values.shape[0])


def _agrees(found: tuple[Any, Any], stored: Any) -> Any:
    return abs(found[0] - stored) <= TOLERANCE * found[1]
