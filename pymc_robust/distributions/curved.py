"""What marks a curvature model, and ties it to the data that it was calibrated on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_robust.core.arrays import Floats
from pymc_robust.distributions.density import tensor

MATRIX, CENTER, SHIFT = "curvature_matrix", "curvature_center", "curvature_shift"
REGRESSION, ETA, CHECKSUM = "curvature_regression", "curvature_eta", "curvature_checksum"
ROWS, COLUMNS = "curvature_rows", "curvature_columns"
LOCALS, WATCHED = "curvature_locals", "curvature_watched"

GOLDEN = (np.sqrt(5) - 1) / 2
# Above the rounding error of a sum in another order, and below any change that could matter.
TOLERANCE = 1e-11
CHANGED = (
    "`{}` was changed after this curvature model was calibrated, so its matrix and centre belong "
    "to other data. Set it back; or fit the plain model to the new data, and pass that fit to "
    "`pmr.curvature` or `pmr.curvature_data`."
)


class CurvedModel(pm.Model):
    """A model that checks its data before it gives its log density.

    The density holds the same check, but compiled samplers swallow its message.
    """

    def logp(self, *args: Any, **kwargs: Any) -> Any:
        """As `pymc.Model.logp`."""
        for name, stored in zip(self.coords[WATCHED], self[CHECKSUM].get_value(), strict=True):
            if not _agrees(_checksum(self[name].get_value(borrow=True), np), stored):
                raise ValueError(CHANGED.format(name))
        return super().logp(*args, **kwargs)


def refuse_curved(model: Any) -> None:
    """Refuse a curvature model, where a method would correct it a second time."""
    if MATRIX in getattr(model, "named_vars", ()):
        raise ValueError(
            "This model comes from `curvature`, and already allows for a wrong model. Pass the "
            "model that it was made from; to temper or weight that, do so before `curvature`."
        )


def checksums(data: Sequence[Variable]) -> Floats:
    """A number for the present value of each `pm.Data`."""
    return np.array([_checksum(variable.get_value(borrow=True), np)[0] for variable in data])


def guarded(value: TensorVariable, data: Sequence[Variable], stored: Variable) -> TensorVariable:
    """`value`, which cannot be computed unless the data have their stored checksums."""
    for place, variable in enumerate(data):
        same = _agrees(_checksum(tensor(variable), pt), stored[place])
        value = CheckAndRaise(ValueError, CHANGED.format(variable.name))(value, same)
    return value


def _checksum(values: Any, library: Any) -> tuple[Any, Any]:
    """A sum whose weights differ by position, so that it sees a shuffle; and its scale."""
    values = values.ravel().astype("float64")
    turns = library.arange(values.shape[0]) * GOLDEN
    weights = 1 + turns - library.floor(turns)
    # What is not finite counts as an arbitrary number, and the length makes added zeros count.
    parts = weights * library.where(abs(values) < np.inf, values, GOLDEN)
    return parts.sum() * (1 + values.shape[0]), abs(parts).sum() * (1 + values.shape[0])


def _agrees(found: tuple[Any, Any], stored: Any) -> Any:
    return abs(found[0] - stored) <= TOLERANCE * found[1]
