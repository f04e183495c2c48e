"""Whether a posterior's intervals can be trusted."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends import read_fit
from pymc_robust.backends.draws.stated import Stated
from pymc_robust.backends.draws.supports import Bounds
from pymc_robust.backends.stage import Given
from pymc_robust.designs import Design
from pymc_robust.designs.small_sample import MIN_DATA_SHARE
from pymc_robust.engine import Method, choose_route
from pymc_robust.methods.diagnose.diagnosis import Diagnosis
from pymc_robust.methods.diagnose.table import rows
from pymc_robust.model.derived import Functions, with_derived
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.model.provenance import made_by
from pymc_robust.model.units import check_design
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Seed
from pymc_robust.numerics.linalg import inverse_root_above
from pymc_robust.progress import working
from pymc_robust.refusal import check_level


def diagnose(
    idata: xr.DataTree,
    *,
    design: Design | None = None,
    var_names: Names = None,
    derived: Functions = None,
    given: Given = None,
    likelihood: Names = None,
    model: Any = None,
    bounds: Bounds = None,
    parameters: Names = None,
    weights: Any = None,
    frequency: Any = None,
    method: Method = "auto",
    variational: bool = False,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Diagnosis:
    """Say how far off each interval is, and what to do about it. Nothing is refitted.

    Parameters
    ----------
    idata, design, var_names, derived, given, likelihood, model, method, variational, random_seed
        As for `adjust`, so that both can be given the same arguments. `var_names` also picks the
        variables to show. By default they are the parameters and the Deterministics.
    bounds, parameters, weights, frequency
        As for `adjust`, but a variable that looks bounded is taken to be so.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    Diagnosis
        Print it, or read `.miscalibrated`, `.summary`, `.structure`, `.eigenvalues`, `.influence`
        and `.notes`.

    References
    ----------
    White (1982). Maximum likelihood estimation of misspecified models. Econometrica 50.

    Kleijn and van der Vaart (2012). The Bernstein–von Mises theorem under misspecification.
    Electronic Journal of Statistics 6.

    Examples
    --------
    >>> pmr.diagnose(idata, model=model).miscalibrated
    True
    """
    check_design(design)
    with working("Diagnosing", progressbar):
        stated = Stated(bounds, parameters, weights, frequency)
        fit = read_fit(idata, model, likelihood, design, stated, guess_bounds=True)
        fit = with_derived(fit, derived)
        if var_names is not None:
            fit = replace(fit, reported=tuple(as_names(var_names, "var_names")))
        route = choose_route(fit, design, var_names, method, variational, random_seed, given)
    every, level = route.statuses(), check_level()
    stored = every.only(fit.posterior)
    evidence, table = route.evidence(stored), rows(route, every, var_names, level)
    variables = {
        "eigenvalues": ("direction", _eigenvalues(evidence.sensitivity, evidence.variability)),
        "influence": ("unit", np.linalg.norm(evidence.steps, axis=1)),
        "notes": ("note", np.array(evidence.notes, dtype=str)),
        **{name: ("parameter", np.array(column.tolist())) for name, column in table.items()},
    }
    coords = {"unit": storable(route.units.groupings[0].labels), "parameter": table.index.tolist()}
    attrs = route.attributes("diagnose") | {
        "ci_prob": level,
        "structure": route.structure,
        "adjusted": int(made_by(idata["posterior"].attrs) == "adjust"),
        "uncorrected": stored.uncorrected,
    }
    return Diagnosis(xr.Dataset(variables, coords, attrs))


def _eigenvalues(sensitivity: Floats, variability: Floats) -> Floats:
    """Those of D⁻¹V, in the directions that the data inform."""
    whiten = inverse_root_above(sensitivity, MIN_DATA_SHARE)
    informed = (np.linalg.eigvalsh(sensitivity) > MIN_DATA_SHARE).sum()
    return np.linalg.eigvalsh(whiten @ variability @ whiten)[::-1][:informed]
