"""A model whose likelihood has the sandwich's curvature, while its prior keeps full force."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_robust.backends import in_context
from pymc_robust.backends.pymc.editable import editable, in_form_of
from pymc_robust.backends.pymc.editing import guard
from pymc_robust.backends.pymc.editing.editor import watched_data
from pymc_robust.backends.pymc.editing.start import narrow_jitter
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.fit import read_pymc_fit
from pymc_robust.backends.pymc.reading.bambi import as_sampled, is_bambi
from pymc_robust.designs.simulator import DesignOrSimulator, is_matching
from pymc_robust.engine import Status, Statuses, StretchRoute, estimate
from pymc_robust.methods.curvature.matched_stretch import matched_stretch
from pymc_robust.methods.curvature.model import stretched_model
from pymc_robust.methods.curvature.stretch import Stretch, sandwich_stretch
from pymc_robust.methods.curvature.validation import given_array, given_matrix
from pymc_robust.model.parameters import Names, entry_labels
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import Bools, Floats, Seed
from pymc_robust.progress import working

MAX_MOVE = 10  # A longer move of an unconstrained parameter could overflow the likelihood.


@dataclass(frozen=True)
class Calibration:
    """A stretch, with the model that it is for and a point `typical` of the new posterior."""

    objective: PyMCObjective
    stretch: Stretch
    local_priors: Bools
    typical: Floats
    assumed: str
    statuses: Statuses


def curvature(
    model: Any,
    idata: xr.DataTree | None = None,
    *,
    design: DesignOrSimulator = None,
    matrix: Any = None,
    center: Any = None,
    likelihood: Names = None,
    jackknife: bool = True,
    variational: bool = False,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Any:
    """Make a new model whose likelihood is as sharp as the data deserve.

    Its posterior is π(θ)·L(θ̂ + K(θ − θ̂)), in unconstrained space (Ribatet, Cooley and Davison).
    Unlike `adjust`, this weighs the prior and the data by their real precision, so the centre
    can move. Deterministics and predictive draws use θ itself.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        The model to copy. It is not changed.
    idata : DataTree, optional
        A fit of `model`, from which K and θ̂ are estimated.
    design : Design, Simulator or callable, optional
        As for `adjust`. Under a design whose units have their own effects, K covers the shared
        parameters, and the effects move by their regression on those.
    matrix, center : array-like, optional
        Your own K or θ̂, over the unconstrained parameters in the order of `sandwich`, or with its
        labels. A number for `matrix` multiplies the identity. With both, `idata` is not needed.
    likelihood, variational
        As for `adjust`.
    jackknife : bool
        Whether to allow for each unit's leverage and for few units. False gives the textbook K.
    random_seed : int or Generator, optional
        Used only by a simulator.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    pymc.Model or bambi.Model
        It has K as the `pm.Data` `curvature_matrix`, and θ̂ as `curvature_center`. They belong to
        the present data: after `pm.set_data` the model still predicts, but refuses to be fitted
        until it is given new `curvature_data`. `summary` of its fit shows each entry's status.

    References
    ----------
    Ribatet, Cooley and Davison (2012). Bayesian inference from composite likelihoods, with an
    application to spatial extremes. Statistica Sinica 22.

    Examples
    --------
    >>> curved = pmr.curvature(model, idata)
    >>> curved.coords["curvature_rows"]
    ('b[0]', 'b[1]', 'sigma_log__')
    >>> bool(curved["curvature_matrix"].get_value()[1, 1] < 0.6)
    True
    """
    if idata is not None:
        with working("Estimating the curvature", progressbar):
            found = _fitted(model, idata, design, likelihood, jackknife, variational, random_seed)
    elif matrix is None or center is None or design is not None:
        raise TypeError(
            "`curvature` needs a fit of the model, as in `pmr.curvature(model, pm.sample())`; or "
            "else both `matrix` and `center`, and then no `design`."
        )
    else:
        objective = PyMCObjective(editable(in_context(model)), likelihood)
        size, start = objective.size, objective.start
        stretch = Stretch(np.arange(size), np.eye(size), start, np.zeros(size), np.empty((0, size)))
        no_priors = np.zeros(objective.prior_size, bool)
        found = Calibration(objective, stretch, no_priors, start, "", Statuses())
    labels, stretch = np.array(found.objective.labels)[found.stretch.targets], found.stretch
    if matrix is not None:
        stretch = replace(stretch, matrix=given_matrix(matrix, labels))
    if center is not None:
        stretch = replace(stretch, center=given_array("center", center, labels, 1))
    typical = stretch.center if idata is None else found.typical
    statuses = found.statuses if matrix is None and center is None else Statuses()
    found = replace(found, stretch=stretch, typical=typical, statuses=statuses)
    result = stretched_model(found.objective, _values(found), stretch.targets, found.local_priors)
    _start_near(result, found)
    return in_form_of(model, result)


def curvature_data(
    model: Any,
    idata: xr.DataTree,
    *,
    design: DesignOrSimulator,
    likelihood: Names = None,
    jackknife: bool = True,
    variational: bool = False,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """Calibrate from a new fit, as values for the `pm.Data` of a curvature model that exists.

    Pass them, with any new data, to `pm.set_data` or to a compiled nutpie model's `with_data`.

    Parameters
    ----------
    model, idata
        The plain model, on the data that are to be fitted, and a fit of it.
    design
        As for `curvature`, for these data. It has no default, so that the one which the curvature
        model was made under is not dropped by accident. None means independent rows.
    likelihood, jackknife, variational, random_seed, progressbar
        As for `curvature`.

    Examples
    --------
    >>> curved = pmr.curvature(model, matrix=1, center=[1, 1, 0])
    >>> pm.set_data(pmr.curvature_data(model, idata, design=None), model=curved)
    """
    with working("Estimating the curvature", progressbar):
        return _values(
            _fitted(model, idata, design, likelihood, jackknife, variational, random_seed)
        )


def _fitted(
    model: Any,
    idata: xr.DataTree,
    design: DesignOrSimulator,
    likelihood: Names,
    jackknife: bool,
    variational: bool,
    seed: Seed,
) -> Calibration:
    source = editable(in_context(model))
    if is_bambi(model):
        fit, idata = read_pymc_fit(idata, model, likelihood), idata.copy()
        centred = fit.objective.source.offsets
        idata["posterior"] = as_sampled(model, fit.posterior) if centred else fit.posterior
    fit = read_pymc_fit(idata, source, likelihood)
    result = estimate(
        fit,
        design,
        None,
        jackknife=jackknife,
        needs_centre=True,
        variational=variational,
        random_seed=seed,
    )
    problem = result.problem
    statuses = StretchRoute.of(result.symmetric()).reporting(fit.objective.derived).statuses()
    stretch = (
        matched_stretch(result) if is_matching(design) else sandwich_stretch(result, jackknife)
    )
    statuses.only(fit.posterior).warn(problem.units, result.names[result.caveats.borrowed])
    local_priors, assumed = ~problem.true_prior, problem.units.description
    return Calibration(fit.objective, stretch, local_priors, result.frame.center, assumed, statuses)


def _values(found: Calibration) -> xr.Dataset:
    objective, stretch = found.objective, found.stretch
    labels = np.array(objective.labels)
    watched = watched_data(objective.model, objective.graph.data)
    values = xr.Dataset(
        {
            guard.MATRIX: ((guard.ROWS, guard.COLUMNS), stretch.matrix),
            guard.CENTER: (guard.ROWS, stretch.center),
            guard.SHIFT: (guard.ROWS, stretch.shift),
            guard.STATUS: _status_table(objective, found.statuses),
            guard.ETA: float(objective.source.tempering),
            guard.CHECKSUM: (guard.WATCHED, guard.checksums(watched)),
        },
        coords=dict.fromkeys((guard.ROWS, guard.COLUMNS), labels[stretch.targets])
        | {guard.WATCHED: np.array([variable.name for variable in watched], str)},
        attrs=stamp("curvature", found.assumed),
    )
    if stretch.regression.size:
        values[guard.REGRESSION] = (guard.LOCALS, guard.COLUMNS), stretch.regression
        values.coords[guard.LOCALS] = np.delete(labels, stretch.targets)
    return values


def _status_table(objective: PyMCObjective, statuses: Statuses) -> xr.DataArray:
    """A status for each entry of a parameter, and each Deterministic's worst, as ones and zeros.

    A `pm.Data` holds only numbers, and a Deterministic's size may change with the data.
    """
    unchecked, found = Status.uncorrected("unchecked"), dict[str, str]()
    for p in objective.parameters:
        labels = entry_labels(p.name, p.shape, p.dims, objective.rows.coords)
        found |= zip(labels, statuses.get(p.name, [unchecked] * len(labels)), strict=True)
    for name in (*objective.derived, *objective.imputed):
        found[name] = Status.worst(statuses.get(name, [unchecked]))
    table = np.array([*found.values()], object)[:, None] == np.array(Status.every(), object)
    return xr.DataArray(
        table.astype(float), {guard.QUANTITIES: [*found], guard.STATUSES: Status.every()}
    )


def _start_near(model: pm.Model, found: Calibration) -> None:
    """Set initial values and limit their jitter, where the stretch would move them too far."""
    objective, stretch = found.objective, found.stretch
    if np.abs(stretch.move(objective.start)).max() > MAX_MOVE:
        for name, value in objective.constrain(found.typical[None]).items():
            model.set_initval(model[name], value[0])
    magnification = np.ones(objective.size)
    magnification[stretch.targets] = np.abs(stretch.matrix).max(axis=0).clip(1)
    for parameter in objective.parameters:
        if (own := magnification[parameter.where]).max(initial=0) > MAX_MOVE:
            narrow_jitter(model, model[parameter.name], 1 / own.reshape(parameter.value_shape))
