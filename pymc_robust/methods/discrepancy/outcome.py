"""The observed variable under study: its PIT values, and results on the data's scale."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.methods.discrepancy.cumulative import Cumulative
from pymc_robust.methods.discrepancy.logistic_process import edges
from pymc_robust.methods.discrepancy.pit import corrected_cdf, invert
from pymc_robust.model.fit import SAMPLE_DIMS, Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.refusal import Refusal

PROBE_QUANTILES = [0.2, 0.5, 0.8]  # Central, since in the tails all rows' CDFs are near 0 or 1.
CELLS = 150  # In the grid of `model_density`: enough for a smooth plot, and small to store.
GRID_QUANTILES = [0.01, 0.99]  # The grid extends a little past these, so outliers cannot widen it.


class Outcome:
    """A fit's one data variable. Rows of weight 0 are left out, unless a method says otherwise.

    Attributes
    ----------
    data, weight, frequency
        Each row's value, sampling weight and count.
    """

    def __init__(self, fit: Fit[PyMCObjective]) -> None:
        self.fit, self.rows = fit, fit.objective.rows
        self.law = Cumulative(fit.objective)
        self.name, self.used = self.law.name, self.rows.used
        self.data, self.weight = self.law.data[self.used], self.rows.weight[self.used]
        self.frequency = np.rint(self.rows.frequency[self.used]).astype(np.intp)
        self.mass = self.weight * self.frequency
        if not fit.objective.eta:
            raise Refusal(f"`{self.name}` has `eta` 0, so the model was not fitted to it.")
        self.discrete = self.law.is_discrete(fit.theta[0])

    @cached_property
    def probes(self) -> Floats:
        """Some observed values at which to compare the rows' distributions."""
        values = (self.data, np.unique(self.data))
        return np.unique([np.quantile(v, PROBE_QUANTILES, method="lower") for v in values])

    @cached_property
    def has_jumps(self) -> bool:
        """Whether an observed value is a point mass, as with counts, hurdles or censoring."""
        low, high = self._jumps(self.fit.theta[0], self.law.data)
        return self.discrete or bool((high - low > 1e-9).any())

    def pit(self, theta: Floats, data: Floats | None = None) -> tuple[Floats, Floats]:
        """The distribution function just below each value, and at it. By default, the observed."""
        data = self.law.data if data is None else data
        if self.has_jumps:
            low, high = self._jumps(theta, data)
        else:
            low = high = self.law.cdf(theta)(data)[self.used]
        if np.isnan(high).any():
            bad = np.flatnonzero(self.used)[np.isnan(high)]
            raise Refusal(
                f"The `logcdf` of {self.rows.describe(bad)} is NaN. Give the variable a stable one "
                "with `pm.CustomDist(..., logcdf=...)`."
            )
        return low, high

    def _jumps(self, theta: Floats, data: Floats) -> tuple[Floats, Floats]:
        cdf = self.law.cdf(theta)
        below = data - 1 if self.discrete else np.nextafter(data, -np.inf)
        high = cdf(data)
        # Just outside the support, a distribution function may be undefined.
        return np.minimum(np.nan_to_num(cdf(below)), high)[self.used], high[self.used]

    def densities(self, theta: Floats, corrections: Floats) -> xr.Dataset:
        """The model's and the corrected density for each draw, if all rows share one.

        The first two axes of `theta` and `corrections` are (chain, draw).
        """
        cdf = self.law.cdf(theta[0, 0])
        alike = all(np.ptp(cdf(value)[self.used]) < 1e-9 for value in self.probes)
        if not alike or self.has_jumps != self.discrete or len(grid := self._grid()) < 3:
            return xr.Dataset()
        model, corrected = np.empty((2, *theta.shape[:2], len(grid)))
        for draw in np.ndindex(theta.shape[:2]):
            model[draw] = self._on_grid(theta[draw], grid)
            corrected[draw] = np.interp(model[draw], edges(), corrected_cdf(corrections[draw]))
        dims = (*SAMPLE_DIMS, "value")
        middles = (grid[1:] + grid[:-1] + self.discrete) / 2
        return xr.Dataset(
            {
                "model_density": (dims, np.diff(model).clip(0) / np.diff(grid)),
                "corrected_density": (dims, np.diff(corrected).clip(0) / np.diff(grid)),
            },
            coords={"value": middles},
        )

    def _grid(self) -> Floats:
        """The edges of the cells in which densities are reported."""
        low, high = np.quantile(self.data, GRID_QUANTILES, weights=self.mass, method="inverted_cdf")
        margin = (high - low) / 4
        low, high = max(low - margin, self.data.min()), min(high + margin, self.data.max())
        if not self.discrete:
            return np.unique(np.linspace(low, high, CELLS + 1))
        step = np.ceil((high - low + 1) / CELLS)
        return np.arange(np.floor(low) - 1, high + step, step)

    def _on_grid(self, theta: Floats, grid: Floats) -> Floats:
        """The CDF on a grid. Rows are identically distributed, so each evaluates one point."""
        cdf, rows, parts = self.law.cdf(theta), np.flatnonzero(self.used), []
        for part in np.split(grid, np.arange(len(rows), len(grid), len(rows))):
            values = self.law.data.copy()
            values[rows[: len(part)]] = part
            parts.append(cdf(values)[rows[: len(part)]])
        return np.nan_to_num(np.concatenate(parts))

    def predict(
        self, theta: Floats, corrections: Floats, stratum: Ints, rng: np.random.Generator
    ) -> Floats:
        """One corrected draw for every term. One of weight 0 has no stratum, and no correction."""
        targets = rng.random(len(self.used))
        own = targets[self.used]
        for number, correction in enumerate(corrections):
            inside = stratum == number
            own[inside] = np.interp(own[inside], corrected_cdf(correction), edges())
        # A distribution function may stop just short of 1, by rounding.
        targets[self.used] = own.clip(1e-300, 1 - 1e-14)
        values = self._quantiles(theta, targets)
        # The model's shape is unreliable in the outermost bins, so resample the data there.
        sides = zip((np.minimum, np.maximum), _far(own, own), self.far(theta), strict=True)
        for farther, drawn, seen in sides:
            for number in np.unique(stratum[seen]):
                rows = np.flatnonzero(self.used)[drawn & (stratum == number)]
                donors = np.flatnonzero(seen & (stratum == number))
                donors = rng.choice(
                    donors, len(rows), p=self.mass[donors] / self.mass[donors].sum()
                )
                values[rows] = farther(values[rows], self.data[donors])
        return values

    def far(self, theta: Floats) -> tuple[Bools, Bools]:
        """The rows whose PIT is in the lowest bin, and those in the highest."""
        return _far(*self.pit(theta))

    def medians(self, theta: Floats) -> Floats:
        """Each row's median under the model."""
        return self._quantiles(theta, np.full(len(self.used), 0.5))[self.used]

    def _quantiles(self, theta: Floats, targets: Floats) -> Floats:
        cdf = self.law.cdf(theta)
        if not self.has_jumps:
            # A closed-form quantile, where there is one, is much faster than bisection.
            values = self.law.quantile(theta, targets)
            if np.isfinite(values).all() and np.allclose(cdf(values), targets, 0, 1e-8):
                return values.copy()
        return invert(cdf, targets, self.law.data, whole=self.discrete)

    def labelled(self, values: Floats) -> xr.Dataset:
        """Values along a last axis of terms, named and laid out as PyMC has the variable."""
        [block], name = self.rows.blocks, self.fit.objective.graph.data[0].name
        complete = name == block.name
        shape, named = (block.shape, block.dims) if complete else (block.present.shape, (None,))
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(named)]
        coords: dict[str, Any] = {
            dim: xr.Variable(
                dim, pd.Index(self.rows.coords.get(dim, range(n)), tupleize_cols=False)
            )
            for dim, n in zip(dims, shape, strict=True)
        }
        values = values.reshape(*values.shape[:-1], *shape).astype(int if self.discrete else float)
        leading = SAMPLE_DIMS[: values.ndim - len(shape)]
        return xr.Dataset({name: ((*leading, *dims), values)}, coords=coords)


def _far(low: Floats, high: Floats) -> tuple[Bools, Bools]:
    return high <= edges()[1], low >= edges()[-2]
