"""The martingale posterior of one variable's distribution, with no model."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.engine import Statuses
from pymc_robust.methods.martingale import copula
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal, check_count, listing, quoted

MIN_VALUES, MAX_VALUES = 10, 100_000  # Fewer cannot outweigh the first guess; more are too slow.
# A value is a point mass if it has more than FEW_TIES ties and more than this share of the data.
# Inside the range, ties may only be rounding. At an end, as with zeros, they are likely real.
MAX_TIED, MAX_TIED_AT_END, FEW_TIES = 0.2, 0.05, 4
POPULATION = 4000  # Quantiles that represent a drawn distribution. More reach further, but slowly.
GRID_POINTS, TAIL_POINTS = 120, 30  # More resolve the density better, at a proportional cost.
# Below these the fit stays near its first guess. Above them the kernel is too narrow for the grid.
MIN_RHO, MAX_RHO = 0.5, 0.99
# Data pile up against a bound if this share of them is within this many sds of it. A Gamma's do
# up to a shape of 3, and a lognormal's from an sd of 0.6.
PILED_SHARE, PILED_WITHIN = 0.05, 0.5
# The fit is averaged over random orders of the data. Order matters less as n grows, so there are
# as many orders as this budget of updates allows, within these limits.
UPDATES, MIN_ORDERS, MAX_ORDERS = 20_000, 2, 10
FUNCTIONALS: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "sd": np.std,
    "median": np.median,
}


def sample_martingale_density(
    data: Any,
    draws: int = 1000,
    *,
    functionals: Mapping[str, Callable[[Floats], Any]] | None = None,
    bounds: tuple[float | None, float | None] | None = None,
    rho: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw one continuous variable's whole distribution, by the copula update.

    This is the nonparametric martingale posterior of Fong, Holmes and Walker. It needs no model,
    no prior and no MCMC.

    Parameters
    ----------
    data : array-like
        From 10 to 100,000 independent values.
    draws : int
        How many independent draws to make.
    functionals : dict, optional
        Statistics by name, each a function of a sample, such as `np.median` or
        `lambda y: np.mean(y > 0)`. Each is given at least 4000 evenly spaced quantiles of a drawn
        distribution, so it must not depend on their number, as a sum does. By default,
        `mean`, `sd` and `median`.
    bounds : (float or None, float or None), optional
        The least and the greatest possible value, such as `(0, None)`. By default, data that pile
        up above 0 are bounded there, and so are shares that pile up below 1.
    rho : float, optional
        The correlation of the copula that fits the data, from 0.5 to 0.99. A larger one smooths
        less. By default, the one that best predicts each value from those before it, and the fit
        is then refined by a kernel estimate.
    random_seed : int or Generator, optional
        For the orders in which the data are taken, and for the draws.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    DataTree
        `posterior` has one chain of each functional, and of `density` and `cdf` along `value`, a
        grid that is finest where the data are. With no model there is no sandwich to check the
        draws against, and the `status` group says so.

    References
    ----------
    Fong, Holmes and Walker (2023). Martingale posterior distributions. Journal of the Royal
    Statistical Society, Series B 85.

    Examples
    --------
    >>> y = np.random.default_rng(0).gamma(2, size=100)
    >>> tail = {"tail": lambda y: np.mean(y > 4)}
    >>> fit = pmr.sample_martingale_density(y, 200, functionals=tail, random_seed=1)
    >>> list(fit.posterior)
    ['density', 'cdf', 'tail']
    """
    values, draws = _values(data), check_count(draws, "draws")
    functionals = _checked(FUNCTIONALS if functionals is None else functionals)
    if rho is not None and not MIN_RHO <= rho <= MAX_RHO:
        raise Refusal(f"`rho` must be from {MIN_RHO} to {MAX_RHO}, but is {rho}.")
    ends = _piled_against(values) if bounds is None else _checked_bounds(bounds, values)
    rng, center, scale = generator(random_seed), values.mean(), values.std()
    standard = np.sort(values - center) / scale
    grid = _grid(standard, *(ends - center) / scale)
    orders = int(np.clip(UPDATES // len(values), MIN_ORDERS, MAX_ORDERS))
    with working("Predictive resampling", progressbar):
        if chosen := rho is None:
            scores = copula.fit(standard, grid, copula.RHOS, max(orders // 3, 1), rng)[1]
            rho = float(copula.RHOS[scores.argmax()])
        (cdf,), _ = copula.fit(standard, grid, np.array([rho]), orders, rng)
        cdf = copula.refined(cdf, standard, grid) if chosen else cdf
        cdfs = copula.resample(copula.with_unseen(cdf, grid, len(values)), len(values), draws, rng)
    dims = ("chain", "draw", "value")
    variables: dict[str, Any] = {"density": (dims, copula.density(cdfs, grid)[None] / scale)}
    grid = (center + scale * grid).clip(*ends)
    variables["cdf"] = (dims, cdfs[None])
    for name, results in _applied(functionals, grid, cdfs, max(POPULATION, len(values))).items():
        own = [f"{name}_dim_{axis}" for axis in range(results.ndim - 1)]
        variables[name] = (("chain", "draw", *own), results[None])
    attrs = stamp(
        "sample_martingale_density",
        "independent rows",
        rho=float(rho),
        lower=ends[0],
        upper=ends[1],
    )
    coords = {"chain": [0], "draw": np.arange(draws), "value": grid}
    posterior = xr.Dataset(variables, coords, attrs)
    groups = {
        "posterior": posterior,
        "status": Statuses.uniform_group(posterior, "unchecked"),
        "observed_data": xr.Dataset({"data": ("row", values)}),
    }
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = dict(attrs)
    return tree


def _values(data: Any) -> Floats:
    if np.ndim(data) != 1:
        raise Refusal(f"`data` must be one variable's values, but has shape {np.shape(data)}.")
    series = pd.Series(np.asanyarray(data) if isinstance(data, xr.DataArray) else data)
    if series.infer_objects().dtype.kind not in "biuf":
        raise TypeError(f"`data` must be numbers, but has the type {series.dtype}.")
    values = series.to_numpy(float, copy=True, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise Refusal(f"`data` is missing or infinite in rows {listing(bad)}. Drop those rows.")
    if not MIN_VALUES <= len(values) <= MAX_VALUES:
        raise Refusal(
            f"`data` has {len(values)} rows, and needs from {MIN_VALUES} to {MAX_VALUES:,}."
        )
    distinct, counts = np.unique(values, return_counts=True)
    shares = np.full(len(counts), MAX_TIED)
    shares[[0, -1]] = MAX_TIED_AT_END
    if len(heaps := np.flatnonzero(counts > np.maximum(shares * len(values), FEW_TIES))):
        raise Refusal(
            f"{counts[heaps[0]]} of the {len(values)} values are tied at "
            f"{distinct[heaps[0]]:g}, so `data` has no density. For discrete data, use "
            "`sample_bootstrap`."
        )
    return values


def _checked(functionals: Any) -> Mapping[str, Callable[[Floats], Any]]:
    if not isinstance(functionals, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in functionals.items()
    ):
        raise TypeError('`functionals` must map names to functions, as in {"median": np.median}.')
    if taken := sorted({"density", "cdf", "value", "chain", "draw"} & set(functionals)):
        raise Refusal(f"The result uses the name {quoted(taken)}. Rename that functional.")
    return functionals


def _piled_against(values: Floats) -> Floats:
    """The natural bounds that the data pile up against: 0 on either side, or 1 for shares."""

    def piled(gaps: Floats) -> bool:
        return bool(gaps.min() >= 0 and (gaps < PILED_WITHIN * values.std()).mean() > PILED_SHARE)

    upper = 1 if values.min() >= 0 else 0
    return np.array([0 if piled(values) else -np.inf, upper if piled(upper - values) else np.inf])


def _checked_bounds(bounds: Any, values: Floats) -> Floats:
    if np.shape(bounds) != (2,) or not all(isinstance(end, Real | None) for end in bounds):
        raise TypeError(f"`bounds` must be two numbers or None, as `(0, None)` is, not {bounds!r}.")
    low, high = (
        far if end is None else end for end, far in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if len(outside := np.flatnonzero(~((low <= values) & (values <= high)))):
        raise Refusal(f"`data` is outside the `bounds` {bounds} in rows {listing(outside)}.")
    return np.array([low, high], float)


def _grid(standard: Floats, lower: float, upper: float) -> Floats:
    """Points through the data's quantiles, across any gaps between them, and into the tails."""
    low, high = standard[0], standard[-1]
    levels = scipy.special.ndtr(np.linspace(-3, 3, GRID_POINTS))
    even, tail = np.linspace(low, high, GRID_POINTS), np.geomspace(0.01, 10, TAIL_POINTS)
    grid = np.r_[np.quantile(standard, levels), even, low - tail, high + tail]
    grid = np.unique(grid.clip(lower, upper))
    # Points that differ only by rounding would leave a cell with no width.
    return grid[np.diff(grid, prepend=-np.inf) > 1e-10]


def _applied(
    functionals: Mapping[str, Callable[[Floats], Any]], grid: Floats, cdfs: Floats, size: int
) -> dict[str, Floats]:
    levels = (np.arange(size) + 0.5) / size
    rows = [[f(np.interp(levels, cdf, grid)) for f in functionals.values()] for cdf in cdfs]
    results = {name: np.array([row[i] for row in rows]) for i, name in enumerate(functionals)}
    if undefined := [name for name, values in results.items() if np.isnan(values).any()]:
        raise Refusal(
            f"The functional {quoted(undefined)} gives NaN. If it needs positive values, pass "
            "`bounds=(0, None)`."
        )
    return results
