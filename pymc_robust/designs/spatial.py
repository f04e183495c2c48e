"""Dependence that fades with distance."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.designs.base import MIN_UNITS, Design, Units, group, near_pairs
from pymc_robust.designs.columns import as_pandas
from pymc_robust.designs.kernels import LowRank, Sparse, bartlett
from pymc_robust.designs.principal_components import (
    count_clumps,
    mean_correlation,
    principal_components,
)
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal

EARTH_RADIUS_KM = 6371.0088
# Places are clumped if their worst case has over this average correlation, where .03 is usual. The
# components allow for no clump's leverage, so with fewer clumps than this a slope covers about .91.
CLUMPED, FEWEST_CLUMPS = 0.045, 7


class Spatial(Design):
    """Rows that are close together may depend on one another.

    Parameters
    ----------
    coordinates : array-like, str, tuple or dict
        Each row's position: an array or DataFrame with one column an axis, the name of such a
        `pm.Data`, or a tuple of columns.
    metric : {"euclidean", "haversine"}
        "euclidean" is planar distance, in the coordinates' units. "haversine" takes latitude
        then longitude in degrees, and a radius in kilometres.
    radius : float, optional
        Use Conley's estimator, in which the weight on a pair of rows falls to 0 at this distance.
        By default, Müller and Watson's spatial correlation principal components are used, which
        cover better and need no radius.
    max_correlation : float, optional
        With no `radius`: the largest average correlation, over all pairs of places, to allow for.
        By default it is 0.03, or more if the places lie in clumps.

    References
    ----------
    Müller and Watson (2022). Spatial correlation robust inference. Econometrica 90.

    Conley (1999). GMM estimation with cross sectional dependence. Journal of Econometrics 92.

    Examples
    --------
    >>> places = pd.DataFrame({"lat": [48.9, 51.5, 52.5], "lon": [2.4, -0.1, 13.4]})
    >>> on_a_map = pmr.Spatial(places, metric="haversine")
    >>> conley = pmr.Spatial(places, metric="haversine", radius=500)
    """

    def __init__(
        self,
        coordinates: Any,
        *,
        metric: Literal["euclidean", "haversine"],
        radius: float | None = None,
        max_correlation: float | None = None,
    ) -> None:
        if metric not in ("euclidean", "haversine"):
            raise Refusal(f'`metric` must be "euclidean" or "haversine", but got {metric!r}.')
        if radius is not None and not (isinstance(radius, Real) and 0 < radius < np.inf):
            raise Refusal(f"`radius` must be a positive number, but got {radius!r}.")
        if max_correlation is not None and not (
            isinstance(max_correlation, Real) and 0 < max_correlation < 1
        ):
            raise Refusal(f"`max_correlation` must be between 0 and 1, not {max_correlation!r}.")
        if radius is not None and max_correlation is not None:
            raise Refusal("Give `radius` or `max_correlation`: they belong to two estimators.")
        self.coordinates: Any = coordinates
        self.radius: float | None = radius
        self.max_correlation: float | None = max_correlation
        self.metric: str = metric

    def __repr__(self) -> str:
        return f"Spatial(..., metric={self.metric!r}, radius={self.radius})"

    def units(self, rows: Rows) -> Units:
        """Make each distinct position a unit."""
        positions = self._positions(rows)
        places, codes = np.unique(positions[rows.used], axis=0, return_inverse=True)
        if len(places) < MIN_UNITS:
            count = "one place" if len(places) == 1 else f"only {len(places)} distinct places"
            raise Refusal(f"The rows are all at {count}, and five places are the least.")
        index = np.zeros(len(rows), dtype=np.intp)
        index[rows.used] = codes
        grouping = group(rows, index, pd.MultiIndex.from_arrays(places.T))
        points = places if self.metric == "euclidean" else _on_sphere(places)
        if self.radius is not None:
            reach = f"{self.radius:g}{' km' if self.metric == 'haversine' else ''}"
            description = f"dependence that fades within {reach}, over {len(places)} places"
            sizes = np.bincount(codes, rows.frequency[rows.used]).astype(float)
            return near_pairs(grouping, self._conley(points, self.radius), sizes, description)
        columns, decay, critical_value = principal_components(points, self.max_correlation)
        correlation = mean_correlation(points, decay)
        rank, clumped = columns.shape[1], self.max_correlation is None and correlation > CLUMPED
        if clumped and (clumps := min(count_clumps(points), rank + 1)) < FEWEST_CLUMPS:
            raise Refusal(
                f"The places lie in clumps, which amount to only {clumps:.0f} independent "
                "ones. If each is a town or a site, pass `pmr.Clustered` with their labels. If "
                "dependence fades well within a clump, give a `radius` or a `max_correlation`."
            )
        kernel = LowRank(columns * np.sqrt(len(places) / rank), projection=True)
        # The critical value is that of Student's t with fewer degrees of freedom than `rank`.
        caution = max(1 / scipy.special.stdtridf(0.975, critical_value) - 1 / rank, 0)
        description = (
            f"dependence that fades with distance over {len(places)} places, with an average "
            f"correlation of at most {correlation:.2g}"
        )
        return Units((replace(grouping, kernel=kernel),), rank, description, caution=caution)

    def _positions(self, rows: Rows) -> Floats:
        if isinstance(self.coordinates, Mapping):
            split = [self._axes(rows, values) for values in self.coordinates.values()]
            if len({len(columns) for columns in split}) > 1:
                raise Refusal("The variables' coordinates differ in their number of columns.")
            axes: list[Any] = [
                dict(zip(self.coordinates, axis, strict=True)) for axis in zip(*split, strict=True)
            ]
        else:
            axes = self._axes(rows, self.coordinates)
        columns = [pd.to_numeric(rows.spread(a, "coordinates"), errors="coerce") for a in axes]
        positions = np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns])
        if len(bad := np.flatnonzero(~np.isfinite(positions).all(axis=1) & rows.used)):
            raise Refusal(f"The coordinates of {rows.describe(bad)} are not finite numbers.")
        return positions

    def _axes(self, rows: Rows, values: Any) -> list[Any]:
        """Split coordinates into one array for each axis of space."""
        native, values = values, as_pandas(values)
        if isinstance(values, pd.DataFrame):
            indexed = values is native
            axes = [values.iloc[:, i] for i in range(values.shape[1])]
            names = list(values.columns)
            axes = axes if indexed else [axis.array for axis in axes]
        elif isinstance(values, tuple | list) and len(values) < MIN_UNITS:
            axes = list(values)
            names = [axis if isinstance(axis, str) else getattr(axis, "name", "") for axis in axes]
        elif isinstance(values, xr.DataArray) and values.ndim > 1:
            axes = [values[..., i].rename(None) for i in range(values.shape[-1])]
            names = list(values[values.dims[-1]].values)
        else:
            column = rows.column(native, "coordinates")
            array = column.values.to_numpy().reshape(column.shape)
            if array.dtype == object and isinstance(array.flat[0], tuple | list | np.ndarray):
                array = np.array(array.tolist())
            axes = list(np.moveaxis(array, -1, 0)) if array.ndim > 1 else [native]
            last = column.dims[-1] if len(column.dims) > 1 else None
            names = list(rows.coords.get(last, [""] * len(axes)))
        if len(axes) > 3:
            raise Refusal(
                f"The coordinates have {len(axes)} columns. Give one row an observation, and one "
                "column for each of at most three axes."
            )
        if self.metric == "haversine":
            return [axes[i] for i in np.argsort([*map(_longitude_score, names)], stable=True)]
        return axes

    def _conley(self, points: Floats, radius: float) -> Sparse:
        if self.metric == "euclidean":
            return bartlett(points, radius)
        if (angle := radius / EARTH_RADIUS_KM) > np.pi:
            raise Refusal(f"`radius` is in kilometres, and {radius:g} spans the globe.")
        return bartlett(
            points, 2 * np.sin(angle / 2), lambda chord: 2 * np.arcsin(np.minimum(chord / 2, 1))
        )


def _on_sphere(places: Floats) -> Floats:
    """Latitudes and longitudes as points on the unit sphere."""
    if places.shape[1] != 2 or (np.abs(places) > [90, 360]).any():
        raise Refusal(
            'With metric="haversine", the coordinates are two columns in degrees: latitude '
            "(-90 to 90), then longitude."
        )
    latitude, longitude = np.radians(places).T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def _longitude_score(name: Any) -> int:
    """Higher for a longitude's name than a latitude's. What the two names share cancels."""
    words = {"lon": 9, "lng": 9, "east": 9, "x": 1, "lat": -9, "north": -9, "y": -1}
    return sum(weight * str(name).lower().count(word) for word, weight in words.items())
