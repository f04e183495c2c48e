"""The public function."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.backends.pymc.evaluating.new_rows import bambi_rows, pymc_rows
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.outcome import NewRows, RowDistribution, distribution
from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.backends.pymc.reading.bambi import is_bambi
from pymc_robust.designs import Design, Grouping, Units
from pymc_robust.designs.base import group
from pymc_robust.designs.columns import as_pandas
from pymc_robust.designs.rows import Block
from pymc_robust.methods.predictive.left_out import LeftOut, check_rows
from pymc_robust.methods.predictive.noise import Noise, described, trimmed
from pymc_robust.methods.predictive.support import Ends, Support
from pymc_robust.model.centring import centred
from pymc_robust.model.fit import SAMPLE_DIMS, Fit
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.model.provenance import stamp
from pymc_robust.model.units import read_units
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.budgets import MIN_DRAWS, RESULT_CELLS
from pymc_robust.progress import working
from pymc_robust.refit.workers import WorkerOptions, check_workers
from pymc_robust.refusal import Refusal, check_level, listing, quoted, warn

PART_CELLS = 200_000


def sample_predictive(
    idata: xr.DataTree,
    *,
    data: Any = None,
    design: Design | None = None,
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

    The model's own predictive draws are given the size and the shape of the fitted rows' left-out
    residuals. Counts stay counts, and every draw stays in the outcome's support.

    Parameters
    ----------
    idata, likelihood, model
        As for `adjust`. A model is needed.
    data : dict or DataFrame, optional
        New values of every `pm.Data` that has an entry a row, or a table for a Bambi model. By
        default, new rows with the fitted rows' predictors. The model is not changed.
    design : Design, optional
        `Independent`, `Survey`, or `Clustered` in one way, where the new rows are in new clusters.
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
        are known. The attrs count the units that were `refitted` because their Pareto k was high,
        and name any that are `unreliable`.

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
    blocks = _blocks(objective, var_names)
    fit.refuse_dropped(design)
    units = read_units(fit.structure, design)
    grouping = _left_out_together(fit, units, level)
    _check_size(len(fit.theta), len(objective.rows), data)
    rows: dict[str, NewRows] = {}
    if data is not None and is_bambi(model):
        seed = int(rng.integers(2**31))
        rows = {b.name: bambi_rows(model, objective, b, data, fit.posterior, seed) for b in blocks}
    elif data is not None:
        rows = {block.name: pymc_rows(objective, block, data) for block in blocks}
    with working("Predicting", progressbar):
        options = WorkerOptions(cores, executor, progressbar)
        left_out, drawn = LeftOut.of(centred(fit), grouping, rng, options), {}
        for block in blocks:
            new = RowDistribution(objective, block, fit.theta, rows.get(block.name))
            values = _predicted(new, block, left_out, level, rng)
            drawn[block.name] = _labelled(values.reshape(len(values), *new.shape), fit, block, data)
    if len(left_out.unreliable):
        warn(
            f"Pareto k is too high for {len(left_out.unreliable)} more units than can be refitted "
            f"({listing(left_out.unreliable)}). Their residuals are too small, so the intervals "
            "may be too narrow."
        )
    attrs = stamp("sample_predictive", units.description, refitted=len(left_out.refits))
    attrs["unreliable"] = ", ".join(map(str, left_out.unreliable))
    groups = {"predictions": xr.Dataset(drawn, attrs=attrs)}
    if observed := _observed(objective, drawn, data):
        groups |= {
            "observed_data": xr.Dataset(observed),
            "posterior_predictive": groups["predictions"],
        }
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = attrs
    return tree


def _predicted(
    new: RowDistribution, block: Block, left_out: LeftOut, level: float, rng: np.random.Generator
) -> np.ndarray:
    """One row a draw, and one column a new row."""
    drawn = new.simulated(rng)
    if not np.isfinite(drawn.sum()):
        bad = np.flatnonzero(~np.isfinite(drawn).all(axis=0))
        bad = np.unique(np.unravel_index(bad, new.shape)[0])
        raise Refusal(f"The model draws no finite `{block.name}` for the new rows {listing(bad)}.")
    if not new.binary:  # Its mean fixes its noise.
        noise, ends, closed = _learnt(new.objective, block, left_out, level, rng)
        support = replace(Support.of(new, drawn[0]), closed=closed)
        for part in _parts(drawn):
            own = support.rows(part)
            moved = own.backward(noise.moved(own.forward(drawn[:, part], rng)))
            drawn[:, part] = ends.settled(own, drawn[:, part], moved, rng) if closed else moved
    return drawn.astype(np.int64) if new.discrete else drawn


def _learnt(
    objective: PyMCObjective,
    block: Block,
    left_out: LeftOut,
    level: float,
    rng: np.random.Generator,
) -> tuple[Noise, Ends, bool]:
    """What the fitted rows show of the noise and of the support's ends, and if those are closed."""
    rows, old = objective.rows, RowDistribution(objective, block, left_out.draws)
    terms = np.r_[rows.slices[rows.blocks.index(block)]]
    used, drawn = rows.used[terms], old.simulated(rng)
    support, terms, drawn = Support.of(old, drawn[0]).rows(used), terms[used], drawn[:, used]
    observed, some = objective.observed[block.name].ravel()[used].astype(float), drawn[:MIN_DRAWS]
    closed = support.discrete or bool(np.any(support.reached(np.vstack([observed, some]))))
    support, found = replace(support, closed=closed), []
    for part in _parts(drawn):
        values = trimmed(support.rows(part).forward(drawn[:, part], rng))
        found.append(
            [left_out.means(values, terms[part]), *described(values[: len(left_out.theta)])]
        )
    (centers, means, scales), weights = np.hstack(found), (rows.weight * rows.frequency)[terms]
    errors, own = support.forward(observed, rng) - centers, support.forward(some, rng)
    noise = Noise.of(errors, own, means, scales, weights, left_out.grouping.copies.sum(), level)
    return (
        noise,
        Ends.of(support, observed, some, support.backward(noise.moved(own)), weights),
        closed,
    )


def _parts(draws: Floats) -> list[slice]:
    """Columns to work on together, few enough to stay in the processor's cache."""
    step = max(PART_CELLS // len(draws), 1)
    return [slice(start, start + step) for start in range(0, draws.shape[1], step)]


def _blocks(objective: PyMCObjective, var_names: Names) -> list[Block]:
    known = {block.name: block for block in objective.rows.blocks}
    names = [*known] if var_names is None else as_names(var_names, "var_names")
    if unknown := [name for name in names if name not in known]:
        raise Refusal(f"`var_names` has {quoted(unknown)}, but the data are {quoted(known)}.")
    for name in names:
        distribution(objective, known[name])
    return [known[name] for name in names]


def _left_out_together(fit: Fit, units: Units, level: float) -> Grouping:
    """The design's units, or single rows if the units have their own effects."""
    grouping, rows = units.separate, fit.objective.rows
    if grouping is None:
        raise Refusal(
            f"Assuming {units.description}, a new row depends on the fitted ones, and a unit that "
            "is left out depends on the rest. Predictions serve independent rows, and new clusters "
            "under `pmr.Clustered` with one set of labels."
        )
    if (local := fit.structure.locals(grouping).entries).any():
        if units.independent_rows:
            names = quoted(p.name for p in fit.objective.parameters_in(local))
            raise Refusal(f"{names} has entries for single rows, and none for a new row.")
        grouping = group(rows, np.arange(len(rows)), pd.RangeIndex(len(rows)))
        grouping = replace(grouping, copies=rows.frequency[rows.used])
    if (count := grouping.copies.sum()) < (least := np.ceil((1 + level) / (1 - level) - 1e-9)):
        raise Refusal(
            f"A {100 * level:g}% predictive interval needs at least {least:.0f} independent rows "
            f"or clusters, and there are {count:.0f}. They serve a `ci_prob` of up to "
            f"{np.floor(100 * (count - 1) / (count + 1)) / 100:g}."
        )
    return grouping


def _check_size(draws: int, fitted: int, data: Any) -> None:
    check_rows(fitted)
    columns = data.values() if isinstance(data, dict) else [] if data is None else [data]
    count = max((len(x) for x in columns if np.ndim(x)), default=fitted)
    if draws * count > RESULT_CELLS:
        raise Refusal(
            f"{draws:,} draws of {count:,} rows are over the limit of {RESULT_CELLS:,} values. "
            "Predict the rows in parts."
        )


def _labelled(values: np.ndarray, fit: Fit, block: Block, data: Any) -> xr.DataArray:
    """Draws with the variable's dims. New rows are labelled by their table's index, or in order."""
    dims = [dim or f"{block.name}_dim_{axis}" for axis, dim in enumerate(block.dims)]
    known = fit.objective.rows.coords
    coords = {dim: fit.posterior[dim].values for dim in SAMPLE_DIMS}
    for axis, (dim, size) in enumerate(zip(dims, values.shape[1:], strict=True)):
        labels = known.get(dim) if axis or data is None else getattr(data, "index", None)
        labels = pd.RangeIndex(size) if labels is None else pd.Index(labels, tupleize_cols=False)
        coords[dim] = storable(labels) if labels.is_unique else np.arange(size)
    return xr.DataArray(values.reshape(*map(len, coords.values())), coords, [*coords])


def _observed(
    objective: PyMCObjective, drawn: dict[str, xr.DataArray], data: Any
) -> dict[str, xr.DataArray]:
    """The outcomes of the predicted rows: the fitted ones, or those that `data` has by name."""
    known, found = objective.observed if data is None else data, {}
    for name, values in drawn.items():
        first = values.isel(chain=0, draw=0, drop=True)
        value = objective.model.rvs_to_values[objective.model[name]]
        for key in (name, value.name):
            if key in known and np.shape(known[key]) == first.shape:
                found[name] = first.copy(data=np.asarray(known[key]))
    return found
