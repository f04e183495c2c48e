"""The public function."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.backends import read_fit
from pymc_robust.backends.pymc.evaluating.joint_rows import JointRows
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.outcome import RowDistribution, distribution
from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.designs import Design, Grouping, Independent, Serial, Units
from pymc_robust.designs.base import group
from pymc_robust.designs.columns import as_pandas
from pymc_robust.designs.rows import Block
from pymc_robust.designs.serial import cosine_count
from pymc_robust.designs.small_sample import MIN_DOF
from pymc_robust.engine import choose_route
from pymc_robust.methods.predictive.fitted import Fitted
from pymc_robust.methods.predictive.left_out import LeftOut, check_rows
from pymc_robust.methods.predictive.request import NewData
from pymc_robust.model.centring import centred
from pymc_robust.model.fit import SAMPLE_DIMS, Fit
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.model.provenance import stamp
from pymc_robust.model.units import read_units
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.budgets import RESULT_CELLS
from pymc_robust.progress import working
from pymc_robust.refit.workers import WorkerOptions, check_workers
from pymc_robust.refusal import Refusal, check_level, listing, quoted, warn


def sample_predictive(
    idata: xr.DataTree,
    *,
    data: Any = None,
    design: Design | None = None,
    times: Any = None,
    clusters: Any = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    ci_prob: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Draw outcomes for new rows, with intervals that cover when the model's noise is wrong.

    Where the fitted rows' left-out residuals show that the model's noise is wrong, its predictive
    draws are given their size and shape. Rows of one new cluster, or of one series, move together
    as the residuals do. Counts stay counts, and every draw stays in the outcome's support.

    Parameters
    ----------
    idata, likelihood, model
        As for `adjust`. A model is needed.
    data : dict or DataFrame, optional
        New values of every `pm.Data` that has an entry a row, or a table for a Bambi model. By
        default, new rows with the fitted rows' predictors. The model is not changed.
    design : Design, optional
        `Independent`, `Survey`, or `Clustered` in one way, where the new rows are in new clusters.
        Or `Serial`, for a forecast.
    times, clusters : array-like or str, optional
        The new rows' times under `Serial`, or their clusters. By default, the column of `data` that
        is named as the design's is. With no such column, times follow the last fitted one a step
        apart, and each row is a cluster of its own.
    var_names : str or list of str, optional
        The observed variables to predict. By default, all that count as data.
    ci_prob : float, optional
        The highest level at which intervals will be read. Too few units for it are refused. By
        default, that of ArviZ's `rcParams`.
    random_seed : int or Generator, optional
        For the draws.
    progressbar, cores, executor : optional
        As in `sample_bootstrap`. Only the units that are refitted use other processes.

    Returns
    -------
    DataTree
        `predictions` has as many draws as the fit. `observed_data` has the rows' outcomes, if they
        are known. The attrs name the variables whose noise was `corrected`, count the `new_groups`
        and the units that were `refitted` because their Pareto k was high, and name any that are
        `unreliable`.

    References
    ----------
    Barber, Candès, Ramdas and Tibshirani (2021). Predictive inference with the jackknife+. Annals
    of Statistics 49.

    Vehtari, Simpson, Gelman, Yao and Gabry (2024). Pareto smoothed importance sampling. Journal of
    Machine Learning Research 25.

    Examples
    --------
    >>> new, quiet = {"X": [[1, 0.0], [1, 2.0]]}, {"progressbar": False}
    >>> result = pmr.sample_predictive(idata, data=new, model=model, random_seed=0, **quiet)
    >>> calm, noisy = result.predictions["y"].std(["chain", "draw"]).values
    >>> bool(noisy > 2 * calm)
    True
    """
    check_workers(cores, executor)
    level = check_level(ci_prob)
    fit, rng = read_pymc_fit(idata, model, likelihood, discrete=True), generator(random_seed)
    objective, data = fit.objective, as_pandas(data)
    blocks = _blocks(objective, var_names, fit.theta)
    fit.refuse_dropped(design)
    units = read_units(fit.structure, design or Independent())
    new, serial = NewData(fit, model, data, design, times, clusters), isinstance(design, Serial)
    grouping, shared = _left_out_together(fit, units, serial, level)
    _check_size(len(fit.theta), len(objective.rows), data)
    options, theta = WorkerOptions(cores, executor, progressbar), fit.theta
    drawn, observed, corrected = {}, {}, []
    with working("Predicting", progressbar):
        if serial:  # Much of the error in a long sum is that of the parameters.
            route = choose_route(
                read_fit(idata, model, likelihood, design), design, None, random_seed=rng
            )
            theta = route.draw(rng, options).draws
        rows = [new.rows(block, theta, rng) for block in blocks]
        requests = [new.request(*pair, theta, shared) for pair in zip(blocks, rows, strict=True)]
        supports = [request.support(rng) for request in requests]
        if all(block.joint for block in blocks):
            left_out = LeftOut.unweighted(grouping, fit.theta)
        else:
            left_out = LeftOut.of(centred(fit), grouping, rng, options)
        for block, own, request, support in zip(blocks, rows, requests, supports, strict=True):
            old = (JointRows if block.joint else RowDistribution)(objective, block, left_out.draws)
            fitted = Fitted.of(old, block, left_out, rng)
            values, weight = request.predicted(
                support, fitted, units, grouping.copies.sum(), level, rng
            )
            labels = new.labels if own else objective.rows.coords.get(block.dims[0])
            drawn[block.name] = _labelled(values, request.rows.shape, fit, block, labels)
            corrected += [block.name] * bool(weight)
            known = own.observed if own else objective.observed[block.name]
            if known is not None and known.shape == request.rows.shape:
                observed[block.name] = (
                    drawn[block.name][0, 0].drop_vars(SAMPLE_DIMS).copy(data=known)
                )
    if len(left_out.unreliable):
        warn(
            f"Pareto k is too high for {len(left_out.unreliable)} more units than can be refitted "
            f"({listing(left_out.unreliable)}). Their residuals are too small, so the intervals "
            "may be too narrow."
        )
    attrs = stamp("sample_predictive", units.description, refitted=len(left_out.refits))
    attrs["unreliable"] = ", ".join(map(str, left_out.unreliable))
    attrs["corrected"] = ", ".join(corrected)
    attrs["new_groups"] = max(own.new_groups if own else 0 for own in rows)
    groups = {"predictions": xr.Dataset(drawn, attrs=attrs)}
    if observed:
        groups |= {
            "observed_data": xr.Dataset(observed),
            "posterior_predictive": groups["predictions"],
        }
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = attrs
    return tree


def _blocks(objective: PyMCObjective, var_names: Names, theta: Floats) -> list[Block]:
    known = {block.name: block for block in objective.rows.blocks}
    names = [*known] if var_names is None else as_names(var_names, "var_names")
    if unknown := [name for name in names if name not in known]:
        raise Refusal(f"`var_names` has {quoted(unknown)}, but the data are {quoted(known)}.")
    for name in names:
        distribution(objective, known[name])
        if not known[name].joint:
            RowDistribution(objective, known[name], theta).check_order()
    return [known[name] for name in names]


def _left_out_together(
    fit: Fit, units: Units, serial: bool, level: float
) -> tuple[Grouping, Grouping | None]:
    """What is left out at a time, and the units whose rows share a shock, if any do.

    Both are the design's units, unless those have effects of their own. Single rows are then left
    out, and the effects are what a cluster's rows share.
    """
    grouping, rows = units.groupings[0] if serial else units.separate, fit.objective.rows
    if grouping is None:
        raise Refusal(
            f"Assuming {units.description}, a new row depends on the fitted ones, and a unit that "
            "is left out depends on the rest. Predictions serve independent rows, forecasts under "
            "`pmr.Serial`, and new clusters under `pmr.Clustered` with one set of labels."
        )
    if any(block.joint for block in rows.blocks) and not units.independent_rows:
        raise Refusal("A Gaussian process has its own dependence. Predict it with no `design`.")
    if serial and cosine_count(len(grouping)) < MIN_DOF:
        raise Refusal(
            f"A series of {len(grouping)} times is too short to show how its noise persists. A "
            "forecast needs at least 32."
        )
    shared = None if units.independent_rows else grouping
    if (local := fit.structure.locals(grouping).entries).any():
        if units.independent_rows:
            names = quoted(p.name for p in fit.objective.parameters_in(local))
            raise Refusal(f"{names} has entries for single rows, and none for a new row.")
        grouping = group(rows, np.arange(len(rows)), pd.RangeIndex(len(rows)))
        grouping, shared = (
            replace(grouping, copies=rows.frequency[rows.used]),
            shared if serial else None,
        )
    if (count := grouping.copies.sum()) < (least := np.ceil((1 + level) / (1 - level) - 1e-9)):
        raise Refusal(
            f"A {100 * level:g}% predictive interval needs at least {least:.0f} independent rows "
            f"or clusters, and there are {count:.0f}. They serve a `ci_prob` of up to "
            f"{np.floor(100 * (count - 1) / (count + 1)) / 100:g}."
        )
    return grouping, shared


def _check_size(draws: int, fitted: int, data: Any) -> None:
    check_rows(fitted)
    columns = data.values() if isinstance(data, dict) else [] if data is None else [data]
    count = max((len(x) for x in columns if np.ndim(x)), default=fitted)
    if draws * count > RESULT_CELLS:
        raise Refusal(
            f"{draws:,} draws of {count:,} rows are over the limit of {RESULT_CELLS:,} values. "
            "Predict the rows in parts."
        )


def _labelled(
    values: np.ndarray, shape: tuple[int, ...], fit: Fit, block: Block, rows: Any
) -> xr.DataArray:
    """Draws with the variable's dims, and with any labels of the `rows`."""
    dims = [dim or f"{block.name}_dim_{axis}" for axis, dim in enumerate(block.dims)]
    coords = {dim: fit.posterior[dim].values for dim in SAMPLE_DIMS}
    for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)):
        given = fit.objective.rows.coords.get(dim) if axis else rows
        labels = pd.Index([] if given is None else given, tupleize_cols=False)
        coords[dim] = storable(labels) if labels.nunique() == size else np.arange(size)
    return xr.DataArray(values.reshape(*map(len, coords.values())), coords, [*coords])
