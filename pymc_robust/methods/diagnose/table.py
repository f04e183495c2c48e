"""The rows of a diagnosis: parameters and Deterministics, with each large variable summed up."""

import numpy as np
import pandas as pd

from pymc_robust.engine import Departure, Route, Status, Statuses
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.model.quantities import (
    LARGE_VARIABLE,
    MOST_ENTRIES,
    Quantities,
    is_continuous,
    stored_names,
    values,
)
from pymc_robust.numerics.draws import scattered
from pymc_robust.refusal import Refusal, quoted


def rows(route: Route, statuses: Statuses, var_names: Names, level: float) -> pd.DataFrame:
    """The columns of `Diagnosis.summary`."""
    fit = route.fit
    taken, summed = _entries(route, statuses, var_names)
    quantities = Quantities(fit, taken, {}, sum(len(statuses[name]) for name in taken))
    draws, regressors = route.target.regressors
    before = quantities.at(fit.given[draws])
    # A constant entry, such as the diagonal of a correlation matrix, has no width. An indicator
    # has a row if it is named.
    keep = is_continuous(before)
    if var_names is not None:
        keep |= np.isfinite(before).all(axis=0) & (np.ptp(before, axis=0) > 1e-9 * abs(before[0]))
    if not keep.any():
        raise Refusal(f"{quoted(taken)} has one value in every draw, so it has no width to judge.")
    before = before[:, keep]
    found, sd = route.predict(before, quantities.names[keep]), before.std(axis=0, ddof=1)
    robust_sd = route.adjusted_sds(lambda at: quantities.at(at)[:, keep], sd * np.sqrt(found.width))
    status, tests = statuses.at(taken)[keep], max(min(len(sd), regressors.shape[1]), 1)
    status[found.few & (status == Status.CORRECTED)] = Status.BORROWED
    known = np.isin(status, [Status.CORRECTED, Status.CONSERVATIVE])
    flagged = found.flagged(tests, route.target.narrows, route.units.dof)
    # Effects with their own noise do not follow a wider σ, though the sandwich has them do so.
    moved = Departure(0 * sd, robust_sd / sd)
    flagged &= (status != Status.ON_AVERAGE) | moved.too_narrow | moved.too_wide
    table = pd.DataFrame(
        {
            "sd": sd,
            "robust_sd": robust_sd,
            "ratio": robust_sd / sd,
            "coverage": np.where(known, found.coverage(level), np.nan),
            "flagged": flagged,
            "dof": found.dof,
            "borrowed": status == Status.BORROWED,
            "status": status,
        },
        quantities.labels[keep],
    )
    parts = table.groupby(quantities.names[keep], sort=False)
    return pd.concat(
        _summed_up(part, f"{name} ({len(statuses[name])} entries)") if name in summed else part
        for name, part in parts
    )


def _entries(
    route: Route, statuses: Statuses, var_names: Names
) -> tuple[dict[str, np.ndarray], set[str]]:
    """For each variable the entries to show, and the variables that get only one row.

    Those are the large ones, unless they are named or their own entries are the targets.
    """
    fit, objective = route.fit, route.fit.objective
    free = {name: p for p in objective.parameters for name in (p.name, p.value_name)}
    asked = stored_names(fit) if var_names is None else as_names(var_names, "var_names")
    names = list(dict.fromkeys(free[name].name if name in free else name for name in asked))
    listed = set(names if var_names is not None else [])
    if (targets := route.targets) is not None:
        listed |= {p.name for p in objective.parameters if targets[p.where].all()}
        judged = {*listed, *statuses.only(fit.posterior).having(Status.ON_AVERAGE)}
        names = [n for n in names if n in judged or n not in free or targets[free[n].where].any()]
    stand_ins = {p.name: dict(p.shown) for p in objective.parameters}
    names = list(dict.fromkeys(shown for name in names for shown in stand_ins.get(name) or [name]))
    if absent := [name for name in names if name not in statuses]:
        for name, x in values(fit, fit.theta[:1], absent).items():
            statuses[name] = np.full(x.size, Status.uncorrected("missing"), object)
    summed = {name for name in names if name not in listed and len(statuses[name]) > LARGE_VARIABLE}
    every = {name: scattered(len(statuses[name])) for name in names}
    return {n: np.sort(at[:MOST_ENTRIES] if n in summed else at) for n, at in every.items()}, summed


def _summed_up(part: pd.DataFrame, label: str) -> pd.DataFrame:
    """The entry with the median ratio: among those that are flagged, if any are."""
    part = part[part["flagged"]] if part["flagged"].any() else part
    return part.sort_values("ratio").iloc[[len(part) // 2]].set_axis([label])
