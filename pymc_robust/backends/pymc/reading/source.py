"""A PyMC model, with what is known of it from the package that built it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import xarray as xr
from pymc.model import BaseModel

from pymc_robust.backends.pymc.editing.pointwise import Conditioning
from pymc_robust.backends.pymc.reading.graph import Offsets
from pymc_robust.numerics.arrays import Bools


@dataclass(frozen=True)
class Source:
    """A PyMC model, and how the user's view of it differs.

    Attributes
    ----------
    likelihood
        The variables that are known to be the data, if any are.
    offsets
        As for `Graph`.
    columns
        Named arrays that can label rows, besides the model's own data.
    complete, indexes
        As for `Rows`. By default the indexes are the model's coords.
    restore
        Puts back in a posterior the free variables that were dropped after sampling.
    tempering
        Multiplies the model's own η. A calibrated fit is read with the η that it records.
    orders, absent
        As for `Graph`.
    discrete
        Whether discrete parameters are accepted. They have no gradient, which most methods need.
    formula
        As for `Objective`.
    correcting
        Whether the terms serve only to correct a fit, as those of a `Moments` variable can.
    """

    model: BaseModel
    likelihood: list[str] | None = None
    offsets: Offsets = field(default_factory=dict)
    columns: Mapping[str, Any] = field(default_factory=dict)
    complete: Bools | None = None
    indexes: Mapping[str, Any] | None = None
    restore: Callable[[xr.Dataset], xr.Dataset] = xr.Dataset.copy
    tempering: float = 1.0
    orders: Mapping[str, Conditioning] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    discrete: bool = False
    formula: str = ""
    correcting: bool = False
