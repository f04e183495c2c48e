"""The public function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_robust.backends import in_context, read_fit
from pymc_robust.backends.draws.stated import Stated
from pymc_robust.backends.draws.supports import Bounds, Interval
from pymc_robust.backends.stage import Given
from pymc_robust.designs import Design
from pymc_robust.designs.means import MeanSteps
from pymc_robust.engine import Route, Source, Status, Statuses, choose_route
from pymc_robust.methods.average.population import Population
from pymc_robust.model.derived import Derived, Functions
from pymc_robust.model.fit import SAMPLE_DIMS, Fit
from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.model.units import check_design
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.draws import subset, varies
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal


def average(
    idata: xr.DataTree,
    quantity: str | xr.DataArray | Sequence[str | xr.DataArray] | xr.Dataset,
    *,
    by: Any = None,
    derived: Functions = None,
    weights: Any = None,
    design: Design | None = None,
    given: Given = None,
    likelihood: Names = None,
    model: Any = None,
    bounds: Bounds = None,
    parameters: Names = None,
    frequency: Any = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.DataTree:
    """Estimate a population's mean of a per-row quantity, such as an average treatment effect.

    The mean of the rows' draws is that of the rows that happened to be sampled. This adds how it
    would vary with other rows, and corrects the parameters' part as `adjust` does.

    Parameters
    ----------
    idata : DataTree
        A fit, as for `adjust`.
    quantity : str, DataArray, or a list of those
        The name of a Deterministic that has one value a row. Or a named DataArray of such draws,
        computed from this fit's plain posterior, with the rows in the order of the data. Several
        are drawn jointly, and any dims besides the rows' are kept.
    by : array-like or str, optional
        Each row's subgroup, in any form that `Clustered` takes. A table, or a list of names,
        crosses several.
    derived : dict, optional
        Functions of the averages, such as their ratio, as for `adjust`.
    weights : array-like, str or number, optional
        How much of the population each row stands for, such as its sampling weight or its number
        of trials. A row's `frequency` multiplies it. By default, the model's sampling weights. A
        fit with no model needs them, or `weights=1` if there are none.
    design, given, likelihood, model, bounds, parameters, frequency
        As for `adjust`.
    random_seed : int or Generator, optional
        For the part that the sampling of rows adds.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    DataTree
        `posterior[quantity]` has draws of the population's mean, with a dim for any subgroups, so
        that their differences can be taken. `unadjusted` has the plain mean of the rows' draws.
        `status` and `dof` are as for `adjust`, and `summary` tabulates all four.

    References
    ----------
    Graubard and Korn (1999). Predictive margins with survey data. Biometrics 55.

    Examples
    --------
    >>> x = xr.DataArray(model["X"].get_value()[:, 1], dims="row")
    >>> gain = (idata.posterior["b"][..., 1].drop_vars("b_dim_0") * abs(x)).rename("gain")
    >>> result = pmr.average(idata, gain, by=np.where(x > 0, "high", "low"), model=model)
    >>> pmr.summary(result).index.tolist()
    ['gain[high]', 'gain[low]']
    """
    check_design(design)
    model, rng = in_context(model), generator(random_seed)
    stated = Stated(bounds, parameters, weights if model is None else None, frequency)
    fit = read_fit(idata, model, likelihood, design, stated)
    if model is None and weights is None and frequency is None:
        raise Refusal(
            "A fit with no model does not say how much each row counts. Pass the sampling weights "
            "that it was fitted with as `weights`, or `weights=1` if there were none."
        )
    with working("Averaging", progressbar):
        route = choose_route(fit, design, None, random_seed=rng, given=given)
    units, weights = route.units, None if model is None else weights
    asked: Any = [*quantity.values()] if isinstance(quantity, xr.Dataset) else quantity
    asked = asked if isinstance(asked, list | tuple) else [asked]
    parts = [Population.of(fit, x, by, weights, units) for x in asked]
    if not parts or len({part.name for part in parts}) < len(parts):
        raise Refusal("`quantity` must have at least one entry, and each a name of its own.")
    for part in (part for part in parts if not varies(part.averages).all()):
        raise Refusal(
            f"The average of `{part.name}` is the same in every draw"
            f"{' for some entry' * (part.averages.shape[1] > 1)}, so it does not depend on the fit."
        )
    plain = np.hstack([part.averages for part in parts])
    functions = Derived.every(derived, _labelled(plain, fit, parts))
    drawn, marks, dof = _corrected(fit, route, parts, rng)
    values = {"posterior": drawn, "unadjusted": plain, "status": marks, "dof": dof}
    groups = {key: _labelled(own, fit, parts) for key, own in values.items()}
    for name, own in functions.items():
        groups = {key: groups[key].assign({name: x}) for key, x in _derived(own, groups).items()}
    statuses = Statuses({str(name): x.values.ravel() for name, x in groups["status"].items()})
    statuses.warn(units, brief=False)
    attrs = stamp("average", units.description, independent_rows=int(units.independent_rows))
    attrs["given"] = ", ".join(route.given)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs, tree["posterior"].attrs = attrs, dict(attrs)
    return tree


def _corrected(
    fit: Fit, route: Route, parts: list[Population], rng: np.random.Generator
) -> tuple[Floats, np.ndarray, Floats]:
    """All the averages' draws, statuses and degrees of freedom."""
    plain = np.hstack([part.averages for part in parts])
    ends = [(own.lower, own.upper) for own in (_straightest(route, part) for part in parts)]
    scale = Interval(*np.repeat(ends, [part.averages.shape[1] for part in parts], axis=0).T)
    step = 1e-4 * plain.std(axis=0)
    slopes = np.ptp(scale.forward(plain.mean(axis=0) + [-step / 2, step / 2]), axis=0) / step
    shares = scipy.sparse.hstack([part.shares for part in parts])
    deviations = scipy.sparse.hstack([part.deviations for part in parts])
    uneven = abs(deviations).sum(axis=0) > step
    means = MeanSteps.of(route.units, shares, deviations)
    sources, theta = (
        [Source.of_means(means, uneven, Status.uncorrected("few units"))],
        subset(fit.theta, 10),
    )

    def averages(objective: Objective, _: int) -> Floats:
        return np.concatenate([part.under(objective, theta) for part in parts])

    # An earlier fit's estimate may also be in the quantity itself, or in its weights.
    for earlier, *_ in route.target.carried:
        sources.append(earlier.source(earlier.slopes(fit.objective, averages)))
    found = route.propagate(scale.forward(plain), [x.scaled(slopes) for x in sources], rng)
    return scale.backward(found.draws), found.statuses, found.dof


def _derived(own: Derived, groups: dict[str, xr.Dataset]) -> dict[str, xr.DataArray]:
    """A function's entry in each group. Its status and degrees of freedom are its inputs' worst."""
    statuses, dofs = (
        np.concatenate([groups[key][name].values.ravel() for name in own.inputs])
        for key in ("status", "dof")
    )
    drawn, like = own.on(groups["posterior"]), own.plain.isel(chain=0, draw=0, drop=True)
    finite = np.isfinite(drawn).all()
    status = Status.worst(statuses) if finite else Status.uncorrected("not finite")
    return {
        "posterior": drawn,
        "unadjusted": own.plain,
        "status": xr.full_like(like, status, object),
        "dof": xr.full_like(like, dofs.min() if like.dtype.kind == "f" else np.nan, float),
    }


def _straightest(route: Route, population: Population) -> Interval:
    """The scale on which the averages are most nearly linear in the parameters.

    A mean rate is moved as its logarithm, and so stays positive. An effect that only happens to
    be positive is moved as it is, and may cross 0.
    """
    (draws, z), inside = route.target.regressors, np.array([population.least, population.greatest])
    scales = [Interval(), Interval(0.0), Interval(upper=0.0), Interval(0.0, 1.0)]

    def left(scale: Interval) -> float:
        values = scale.forward(population.averages[draws])
        values = (values - values.mean(axis=0)) / values.std(axis=0)
        return float(np.mean((values - z @ np.linalg.lstsq(z, values)[0]) ** 2))

    return min((scale for scale in scales if scale.holds(inside)), key=left)


def _labelled(values: np.ndarray, fit: Fit, parts: list[Population]) -> xr.Dataset:
    """One value for each average, or one for each draw and average."""
    taken = {*SAMPLE_DIMS, *(x for part in parts for x in (part.name, *part.further))}
    samples = {dim: fit.posterior[dim].values for dim in SAMPLE_DIMS * (values.ndim - 1)}
    ends, found = np.cumsum([part.averages.shape[1] for part in parts]), {}
    for part, own in zip(parts, np.split(values, ends[:-1], axis=-1), strict=True):
        by = part.subgroups.coords(taken)
        further = {x: storable(pd.Index(y, tupleize_cols=False)) for x, y in part.further.items()}
        dims = samples | dict([*by.items()][:1]) | further
        found[part.name] = xr.DataArray(own.reshape([*map(len, dims.values())]), dims | by, [*dims])
    return xr.Dataset(found)
