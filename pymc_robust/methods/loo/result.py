"""The result of `loo`. It needs ArviZ, so it is imported only when one is made."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from pymc_robust.designs.rows import Rows
from pymc_robust.model.view import View
from pymc_robust.numerics.importance import good_k


@dataclass(kw_only=True, repr=False)
class TemperedLOO(ELPDDataLOO, View):
    """ArviZ's result of cross-validation, as a view of `dataset`, which netCDF can hold.

    Attributes
    ----------
    rows
        The model's rows with its named data, for the design of `compare`. They are not saved.
    """

    method = "loo"
    dataset: xr.Dataset
    rows: Rows | None = None

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Self:
        """Summarise each unit's `elpd_i`, `p_loo_i` and `pareto_k`."""
        elpd, draws = dataset["elpd_i"], int(dataset.attrs["draws"])
        return cls(
            elpd=float(elpd.values.sum()),
            se=float(np.sqrt(elpd.size * elpd.values.var(ddof=1))),
            p=float(dataset["p_loo_i"].values.sum()),
            n_samples=draws,
            n_data_points=elpd.size,
            scale="log",
            warning=bool((dataset["pareto_k"] > good_k(draws)).any()),
            good_k=good_k(draws),
            elpd_i=elpd,
            pareto_k=dataset["pareto_k"],
            dataset=dataset,
        )
