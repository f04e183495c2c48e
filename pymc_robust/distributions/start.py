"""A start for a sampler that its jitter cannot undo."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_robust.core.arrays import Floats


class Rescaled(Transform):
    """A change of units, which leaves the posterior as it is."""

    name = "rescaled"
    ndim_supp = 0

    def __init__(self, unit: Floats) -> None:
        self.unit = unit

    def forward(self, value: Any, *_: Any) -> Any:
        """To the sampler's units."""
        return value / self.unit

    def backward(self, value: Any, *_: Any) -> Any:
        """From the sampler's units."""
        return value * self.unit

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        """The log Jacobian of `backward`."""
        return pt.zeros_like(value) + np.log(self.unit)


def narrow_jitter(model: pm.Model, rv: Variable, reach: Floats) -> None:
    """Make the jitter of ±1, that samplers add to each unconstrained start, reach only so far."""
    if isinstance(rv, TensorVariable):  # `pymc.dims` variables take no plain transform.
        del model.values_to_rvs[model.rvs_to_values[rv]]
        model.create_value_var(
            rv,
            default_transform=model.rvs_to_transforms[rv],
            transform=Rescaled(np.asarray(reach, rv.type.dtype)),
        )
