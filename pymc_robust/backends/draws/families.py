"""Arrays that a posterior holds one column at a time, as brms does `r_school[1,Intercept]`."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from pymc_robust.numerics.arrays import Ints

# Stan's CSV files write `u[3,1]` as `u.3.1`, and R's data frames write it as `u.3.1.`.
INDEXED = re.compile(r"(.+?)(?:\[(.+)\]|\.(\d.*?)\.?)")


def families(names: Iterable[str]) -> dict[str, list[str]]:
    """Each array's name, with its columns. Any other variable is alone under its own name."""
    found: dict[str, list[str]] = {}
    for name in names:
        indexed = INDEXED.fullmatch(name)
        found.setdefault(indexed[1] if indexed else name, []).append(name)
    return found


def indices(names: list[str]) -> list[Ints]:
    """For each axis of a family's array, each column's position along it."""
    found = [INDEXED.fullmatch(name) for name in names]
    parts = [(x[2].split(",") if x[2] else x[3].split(".")) if x else [] for x in found]
    table = pd.DataFrame(parts)
    return [pd.factorize(table[axis])[0].clip(0) for axis in table] or [np.arange(len(names))]
