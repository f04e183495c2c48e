"""Limit the random jitter that a sampler adds to its starting point."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorVariable

from pymc_robust.numerics.arrays import Floats


class Rescaled(Transform):
    """A variable's own transform, if it has one, and then a change of units.

    PyMC's `ChainedTransform` would do, but it does not take `pymc.dims` variables.
    """

    name = "rescaled"

    def __init__(self, inner: Transform | None, unit: Floats, rv: Variable, own: Variable) -> None:
        self.inner, self.log_unit = inner, float(np.log(unit).sum())
        self.ndim_supp = inner.ndim_supp if inner else 0
        self.dims = getattr(rv.type, "dims", None)
        self.unit = unit if self.dims is None else as_xtensor(unit, dims=own.dims)

    def forward(self, value: Any, *inputs: Any) -> Any:
        """To the sampler's units."""
        if self.dims is not None and not isinstance(value, XTensorVariable):
            value = as_xtensor(value, dims=self.dims)  # PyMC drops an initial value's dims.
        return (self.inner.forward(value, *inputs) if self.inner else value) / self.unit

    def backward(self, value: Any, *inputs: Any) -> Any:
        """From the sampler's units."""
        return self.inner.backward(value * self.unit, *inputs) if self.inner else value * self.unit

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """The log Jacobian of `backward`. The units' part is shared out evenly."""
        own = self.inner.log_jac_det(value * self.unit, *inputs) if self.inner else 0 * value
        return own + self.log_unit / own.size


def narrow_jitter(model: pm.Model, rv: Variable, reach: Floats) -> None:
    """Rescale a variable, so that a sampler's jitter of ±1 moves its start by at most `reach`."""
    # A `pymc.dims` variable needs the transform in any case, to take an initial value.
    if (reach < 1).any() or isinstance(rv, XTensorVariable):
        own = model.rvs_to_values[rv]
        unit = np.asarray(np.minimum(reach, 1), own.type.dtype)
        del model.values_to_rvs[own]
        transform = Rescaled(model.rvs_to_transforms[rv], unit, rv, own)
        model.create_value_var(rv, default_transform=None, transform=transform)
