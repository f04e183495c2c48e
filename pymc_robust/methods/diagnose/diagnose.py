"""Whether a posterior's intervals can be trusted."""

from collections.abc import Callable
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
from pymc_robust.engine import Method, Route, choose_route
from pymc_robust.methods.diagnose.causes.advice import Speaker
from pymc_robust.methods.diagnose.causes.evidence import as_dataset
from pymc_robust.methods.diagnose.causes.search import search
from pymc_robust.methods.diagnose.diagnosis import Diagnosis
from pymc_robust.methods.diagnose.table import rows
from pymc_robust.model.derived import Functions, with_derived
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.model.provenance import made_by
from pymc_robust.model.units import check_design
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Seed, generator
from pymc_robust.numerics.linalg import inverse_root_above
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal, check_level

MOST_DESIGNS = 2


def diagnose(
    idata: xr.DataTree,
    *,
    data: Any = None,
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
    """Say how far off each interval is, why, and what to do about it. Nothing is refitted.

    Parameters
    ----------
    idata, design, var_names, derived, given, likelihood, model, method, variational, random_seed
        As for `adjust`, so that both can be given the same arguments. `var_names` also picks the
        variables to show. By default they are the parameters and the Deterministics.
    data : table, optional
        Columns with one value a row, in which to look for what the model lacks. By default, a
        Bambi model's table, or the `pm.Data` and coords that have a value a row.
    bounds, parameters, weights, frequency
        As for `adjust`, but a variable that looks bounded is taken to be so.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    Diagnosis
        Print it, or read `.miscalibrated`, `.summary`, `.causes`, `.structure`, `.eigenvalues`,
        `.influence` and `.notes`.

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
        causes = search(fit, route.fit, route.units, data, generator(random_seed))

        def under(other: Design) -> Route:
            return choose_route(fit, other, var_names, method, variational, random_seed, given)

        speaker = Speaker(fit.objective.formula, causes.whole, _names(fit, data), _widening(under))
        found = as_dataset(causes, speaker)
    every, level = route.statuses(), check_level()
    stored = every.only(fit.posterior)
    evidence, table = route.evidence(stored), rows(route, every, var_names, level)
    if causes.why_not and data is not None:
        evidence.notes.append(f"No cause was looked for, since {causes.why_not}.")
    variables = {
        "eigenvalues": ("direction", _eigenvalues(evidence.sensitivity, evidence.variability)),
        "influence": ("unit", np.linalg.norm(evidence.steps, axis=1)),
        "notes": ("note", np.array(evidence.notes, dtype=str)),
        **{name: ("parameter", np.array(column.tolist())) for name, column in table.items()},
    }
    coords = {"unit": storable(route.units.groupings[0].labels), "parameter": table.index.tolist()}
    attrs = route.attributes("diagnose") | {
        "ci_prob": level,
        "table": int(data is not None or bool(fit.objective.formula)),
        "structure": route.structure,
        "adjusted": int(made_by(idata["posterior"].attrs) == "adjust"),
        "uncorrected": stored.uncorrected,
    }
    return Diagnosis(xr.Dataset(variables, coords, attrs).assign(found))


def _names(fit: Fit, data: Any) -> set[str]:
    """The columns that a design can take by name. The user's own table may differ from them."""
    rows = fit.objective.rows
    return {*rows.data, *rows.coords} if data is None or fit.objective.formula else set()


def _widening(under: Callable[[Design], Route]) -> Callable[[str, Design, int], float | None]:
    """`Speaker.widening`. Each design takes a run of the engine, so only the first few get one."""
    routes: dict[str, Route | None] = {}

    def widening(code: str, design: Design, entry: int) -> float | None:
        if code not in routes:
            if len(routes) == MOST_DESIGNS:
                return np.nan
            try:
                routes[code] = under(design)
            except Refusal:
                routes[code] = None
        if (route := routes[code]) is None or entry < 0:
            return np.nan if route else None
        values = route.fit.given[route.target.regressors[0]][:, [entry]]
        return float(np.sqrt(route.predict(values, np.zeros(1)).width[0]))

    return widening


def _eigenvalues(sensitivity: Floats, variability: Floats) -> Floats:
    """Those of D⁻¹V, in the directions that the data inform."""
    whiten = inverse_root_above(sensitivity, MIN_DATA_SHARE)
    informed = (np.linalg.eigvalsh(sensitivity) > MIN_DATA_SHARE).sum()
    return np.linalg.eigvalsh(whiten @ variability @ whiten)[::-1][:informed]
