"""A fit of a PyMC model, read at the learning rate that the fit records."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_robust.backends.pymc.editing.guard import data_value
from pymc_robust.backends.pymc.editing.pointwise import Conditioning
from pymc_robust.backends.pymc.evaluating.bound import read_source
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.reading.likelihood import unsampled
from pymc_robust.designs import Serial
from pymc_robust.designs.simulator import as_simulator
from pymc_robust.model.fit import Fit, fit_of, plain_posterior
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import CALIBRATED, made_by
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats
from pymc_robust.numerics.linalg import power
from pymc_robust.refusal import Refusal, quoted


def read_pymc_fit(
    idata: Any,
    model: Any = None,
    likelihood: Names = None,
    *,
    discrete: bool = False,
    correcting: bool = False,
) -> Fit[PyMCObjective]:
    """Read a fit of a PyMC or Bambi model, and refuse one of another model or other data."""
    posterior = plain_posterior(idata)
    source = read_source(model, posterior.attrs)
    source = replace(
        source, absent=unsampled(source.model, posterior), discrete=discrete, correcting=correcting
    )
    objective = objective_of(posterior.attrs, source, likelihood)
    _check_data(objective, idata)
    return fit_of(objective, idata, posterior, objective.source.restore(posterior))


def conditioned(fit: Fit[PyMCObjective], design: Any) -> Fit[PyMCObjective]:
    """Split each joint variable into terms that do not depend on the order of its rows.

    Under `Serial` the rows are conditioned in order of time. Otherwise they are multiplied by the
    symmetric inverse root of their covariance at the posterior's median. Little then depends on
    their order, and a hash of their values settles that.
    """
    objective, graph, rows = fit.objective, fit.objective.graph, fit.objective.rows
    if not graph.joint or as_simulator(design):
        return fit
    program, center = graph.scale_matrices, objective.split(np.median(fit.theta, axis=0))
    scales = dict(zip(graph.joint, program.finish(objective.bind(program), center), strict=True))
    times = design.units(rows).groupings[0].index if isinstance(design, Serial) else None
    orders = {}
    for variable, where in zip(graph.data, rows.slices, strict=True):
        if variable in scales:
            hashes = pd.util.hash_array(objective.observed[variable.name].ravel())
            if times is None:
                orders[variable.name] = Conditioning(np.argsort(hashes), _mixing(scales[variable]))
            else:
                orders[variable.name] = Conditioning(np.lexsort([hashes, times[where]]))
    source = replace(objective.source, orders=orders)
    return replace(fit, objective=PyMCObjective(source, graph.data_names))


def _mixing(scale: Floats) -> Floats:
    """It has a determinant of 1, so the terms still add up to the density."""
    sds = np.sqrt(np.diag(scale), dtype=float)
    mixing = power(scale / np.outer(sds, sds), -0.5) / sds
    return mixing / np.exp(np.linalg.slogdet(mixing)[1] / len(sds))


def positive_eta(objective: PyMCObjective) -> float:
    """The model's learning rate, refused if it is 0."""
    if not objective.eta:
        raise Refusal("The model's `eta` is 0, which leaves no data. Give it another.")
    return objective.eta


def at_eta(objective: PyMCObjective, eta: float) -> PyMCObjective:
    """The same model and data, with `eta` in place of the learning rate. Nothing is rebuilt."""
    source = objective.source
    tempering = source.tempering * eta / positive_eta(objective)
    return PyMCObjective(replace(source, tempering=tempering), objective.graph.data_names)


def record(objective: PyMCObjective) -> dict[str, Any]:
    """The attrs from which `objective_of` finds this objective again."""
    return {"eta": objective.eta, "tempered": json.dumps(objective.graph.data_names)}


def objective_of(attrs: Mapping[Any, Any], model: Any, likelihood: Names) -> PyMCObjective:
    """The objective behind a posterior with these attrs: the model's, at any η that they record."""
    if made_by(attrs) != CALIBRATED:
        return PyMCObjective(read_source(model, attrs), likelihood)
    tempered = json.loads(attrs["tempered"])
    objective = PyMCObjective(model, tempered if likelihood is None else likelihood)
    if set(objective.graph.data_names) != set(tempered):
        raise Refusal(
            f"This fit was calibrated with {quoted(tempered)} as the data, but `likelihood` names "
            f"{quoted(objective.graph.data_names)}. Leave `likelihood` out."
        )
    return at_eta(objective, float(attrs["eta"]))


def _check_data(objective: PyMCObjective, idata: xr.DataTree) -> None:
    used = objective.graph.inputs
    constants = {v.name: data_value(v) for v in objective.model.data_vars if v in used}
    for group, present in (("observed_data", objective.observed), ("constant_data", constants)):
        stored = idata[group].data_vars if group in idata.children else {}
        for name in present.keys() & stored.keys():
            dims = objective.dims(name)
            then = stored[name]
            then = then.transpose(*dims) if set(dims) == set(then.dims) else then
            then, now = (np.asarray(values, float).ravel() for values in (then, present[name]))
            if len(then) != len(now) or not np.allclose(
                then, now, SINGLE_ROUNDING, 0, equal_nan=True
            ):
                raise Refusal(
                    f"`{name}` differs between the model and the fit's `{group}`: these draws "
                    "belong to other data, or to these in another order. If `pm.set_data` changed "
                    "it, set it back."
                )
