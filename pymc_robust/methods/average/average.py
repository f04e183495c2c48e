"""The public function."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends import in_context, read_fit
from pymc_robust.backends.draws.stated import Stated
from pymc_robust.backends.draws.supports import Bounds, Interval
from pymc_robust.designs import Design
from pymc_robust.designs.columns import name_of
from pymc_robust.designs.means import MeanSteps
from pymc_robust.designs.small_sample import must_borrow
from pymc_robust.engine import Route, Status, Statuses, choose_route
from pymc_robust.methods.average.population import Population
from pymc_robust.methods.average.sampling import with_sampling
from pymc_robust.model.fit import SAMPLE_DIMS, Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.model.units import check_design, read_units
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.draws import varies
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal


def average(
    idata: xr.DataTree,
    quantity: str | xr.DataArray,
    *,
    by: Any = None,
    weights: Any = None,
    design: Design | None = None,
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
    quantity : str or DataArray
        The name of a Deterministic that has one value a row. Or a named DataArray of such draws,
        computed from this fit's plain posterior, with the rows in the order of the data.
    by : array-like or str, optional
        Each row's subgroup, in any form that `Clustered` takes. A table, or a list of names,
        crosses several.
    weights : array-like, str or number, optional
        How much of the population each row stands for, such as its sampling weight or its number
        of trials. A row's `frequency` multiplies it. By default, the model's sampling weights. A
        fit with no model needs them, or `weights=1` if there are none.
    design, likelihood, model, bounds, parameters, frequency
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
    fit.refuse_dropped(design)
    units = read_units(fit.structure, design)
    population = Population.of(fit, quantity, by, None if model is None else weights, units)
    name, plain = population.name, population.averages
    if not varies(plain).all():
        raise Refusal(
            f"The average of `{name}` is the same in every draw"
            f"{' for some subgroup' * (by is not None)}, so it does not depend on the fit."
        )
    with working("Averaging", progressbar):
        route = choose_route(fit, design, None, random_seed=rng)
        scale = _straightest(route, population)
        values, center = scale.forward(plain), plain.mean(axis=0)
        slopes = np.ptp(scale.forward(center + np.outer([-1e-4, 1e-4], plain.std(axis=0))), axis=0)
        sampling = MeanSteps.of(units, population.shares, population.deviations)
        through = route.propagate(values)
    drawn = with_sampling(
        through.moved, through.steps, sampling, slopes / (2e-4 * plain.std(axis=0)), rng
    )
    statuses = through.statuses(drawn.var(axis=0)).astype(object)
    statuses[must_borrow(sampling.dof)] = Status.uncorrected("few units")
    parts = np.array([through.moved.var(axis=0), (drawn - through.moved).var(axis=0)])
    # Both parts come from the same units, so their degrees of freedom do not add up.
    dof = parts.sum(axis=0) / (parts / [through.dof, sampling.dof]).sum(axis=0).clip(1e-300)
    Statuses({name: statuses}).warn(units, brief=False)
    groups = {
        "posterior": scale.backward(drawn),
        "unadjusted": plain,
        "status": statuses,
        "dof": dof,
    }
    attrs = stamp("average", units.description, independent_rows=int(units.independent_rows))
    tree = xr.DataTree.from_dict({k: _labelled(x, fit, population, by) for k, x in groups.items()})
    tree.attrs, tree["posterior"].attrs = attrs, dict(attrs)
    return tree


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


def _labelled(values: Floats, fit: Fit, population: Population, by: Any) -> xr.Dataset:
    """One value for each subgroup, or one for each draw and subgroup."""
    dim = name_of(by) or "subgroup"
    dim = "subgroup" if dim in (population.name, *SAMPLE_DIMS) else dim
    coords = {own: fit.posterior[own].values for own in SAMPLE_DIMS * (values.ndim - 1)}
    coords[dim] = storable(population.labels)
    array = xr.DataArray(values.reshape(*map(len, coords.values())), coords, [*coords])
    return xr.Dataset({population.name: array.squeeze(dim, drop=True) if by is None else array})
