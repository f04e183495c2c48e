"""`Tilt` for PyTensor's Numba backend, which PyMC's samplers compile to."""

import inspect
import zlib
from typing import Any

import numpy as np
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pymc_robust.likelihoods.moments import tilting
from pymc_robust.likelihoods.moments.tilted import Tilt


@register_funcify_default_op_cache_key(Tilt)
def _compile(op: Tilt, node: Any, **_: Any) -> tuple[Any, int]:
    # Fast arithmetic would assume away the infinities that mark the outside of the hull.
    compiled = numba_njit(tilting.tilt, fastmath=False, error_model="numpy")

    @numba_njit
    def run(moments: Any) -> Any:
        value, gradient, t = compiled(np.ascontiguousarray(moments))
        return np.array(value), gradient, t

    return run, zlib.crc32(inspect.getsource(tilting).encode())
