"""Every quantity's status: corrected, borrowed, or uncorrected with its reason."""

import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr

from pymc_robust.methods.sandwich.degenerate import REASONS
from pymc_robust.methods.sandwich.quantities import Quantities, values
from pymc_robust.methods.sandwich.result import Estimate
from pymc_robust.model.fit import SAMPLE_DIMS, Fit, aligned
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.draws import off_normal, scattered
from pymc_robust.numerics.linalg import span
from pymc_robust.refusal import quoted

type Statuses = dict[str, np.ndarray]

CORRECTED, BORROWED, UNCORRECTED = "corrected", "borrowed", "uncorrected"
WHY = REASONS | {
    "own unit": "it belongs to a single unit of the design",
    "few rows": "it is one of many effects that few units inform",
    "unnamed": "`var_names` leaves it out, and there are too many parameters to correct",
    "groups": "it rests on the distribution of the group effects, which refits believe",
    "missed": "the refits miss the width or the centre that it should have",
    "missing": "it is drawn from the model, in place of a missing observation",
    "discrete": "it is discrete, or rests on a parameter that is",
    "indirect": "it is no function of the likelihood's parameters, and only follows them",
    "unsure": "the draws do not show how it depends on the parameters out to the new width",
    "shape": "its posterior is far from normal, and refits need a gradient for every parameter",
    "tempered": "a small `eta` has moved its centre",
    "believed": "the model is believed",
}
# A quantity rests on a direction that gives it a fifth of its variance, which changes an sd by a
# tenth. An effect's variance may be many times too small, so a hundredth is enough there.
ON_DIRECTION, ON_EFFECTS = 0.2, 0.01
DRAWS = 40  # They show those shares.
# Without every gradient, a stretch is trusted only this far from normal: a skewness of 0.65.
MOST_OFF_NORMAL = 0.15


def uncorrected(reason: str) -> str:
    """The status for a key of `WHY`."""
    return f"{UNCORRECTED}: {WHY[reason]}"


def uniform(fit: Fit, status: str = CORRECTED) -> Statuses:
    """One status for every entry of every variable."""
    return {n: np.full(x.size, status, object) for n, x in values(fit, fit.theta[:1]).items()}


def following(result: Estimate, off_centre: Bools | None = None) -> Statuses:
    """The statuses after a stretch. Each entry has the worst of those that it rests on."""
    problem, fit = result.problem, result.problem.fit
    own = np.full(fit.objective.size, uncorrected("unnamed"), object)
    own[problem.sparse] = uncorrected("few rows")
    own[np.any([found.entries for found in problem.locals], axis=0)] = uncorrected("own unit")
    own[fit.objective.discrete] = uncorrected("discrete")
    frame, kept = result.frame, np.where(result.kept == "long tail", "", result.kept)
    own[frame.targets] = [
        BORROWED if borrowed else uncorrected(why) if why else CORRECTED
        for borrowed, why in zip(result.borrowed, kept, strict=True)
    ]
    if not fit.objective.exact or fit.objective.discrete.any():
        checked = np.flatnonzero(own == CORRECTED)
        own[checked[off_normal(fit.theta[:, checked]) > MOST_OFF_NORMAL]] = uncorrected("shape")
    own[[] if off_centre is None else off_centre] = uncorrected("tempered")
    # The reasons of whole effects come last, and so prevail.
    others = sorted(set(own) - {CORRECTED}, key=lambda x: (x not in own[frame.targets], x))
    theta = fit.theta[scattered(len(fit.theta))[:DRAWS]]
    statuses = uniform(fit)
    z = frame.coordinates(theta)
    for status in others:
        # An effect's regression on the targets has been corrected with them.
        part = (theta - frame.point(z)) * (own == status)
        axes = frame.axes[:, own[frame.targets] == status]
        inside = result.degenerate @ axes
        directions = span(np.where((inside * axes).sum(axis=0) > ON_DIRECTION, inside, axes))
        part += z @ directions @ directions.T @ frame.basis.T
        mark(fit, statuses, status, theta, part, ON_DIRECTION if axes.size else ON_EFFECTS)
    for p in fit.objective.parameters:
        if not p.constrained or p.shape == p.value_shape == ():
            statuses[p.name] = own[p.where]
    return statuses


def mark(
    fit: Fit, statuses: Statuses, status: str, theta: Floats, part: Floats, least: float
) -> None:
    """Give a status to each entry that owes over `least` of its variance to a part of the draws."""
    before = values(fit, theta)
    for name, after in values(fit, theta - part).items():
        with np.errstate(all="ignore"):
            rests = (after - before[name]).var(axis=0) > least * before[name].var(axis=0)
        statuses[name][rests] = status


def spread(quantities: Quantities, own: np.ndarray) -> Statuses:
    """From the quantities' statuses to all entries'. One that was not taken gets the worst."""
    fit, statuses = quantities.fit, {}
    for name, x in values(fit, fit.theta[:1]).items():
        taken = quantities.variables[name]
        found, own = own[: len(taken)], own[len(taken) :]
        statuses[name] = np.full(x.size, max(found, key=_badness, default=CORRECTED), object)
        statuses[name][taken] = found
    return statuses


def as_group(fit: Fit, statuses: Statuses, posterior: xr.Dataset) -> xr.Dataset:
    """A variable of text for each of the posterior's, with its dims but `chain` and `draw`."""

    def entries(name: str, size: int) -> np.ndarray:
        own = statuses.get(name, np.array([uncorrected("missing")]))
        return (own if own.size == size else np.full(size, max(own, key=_badness))).astype(object)

    return by_entry(fit, posterior, entries)


def by_entry(
    fit: Fit, posterior: xr.Dataset, entries: Callable[[str, int], np.ndarray]
) -> xr.Dataset:
    """One value an entry, from the function that gives them for a variable's name and size."""
    by_value = {p.value_name: p.name for p in fit.objective.parameters if p.constrained}
    group = {}
    for name, draws in posterior.items():
        if set(SAMPLE_DIMS) <= set(draws.dims):
            first = draws.isel(chain=slice(1), draw=slice(1))
            ordered = aligned(fit.objective, first)
            own = entries(by_value.get(str(name), str(name)), first.size).reshape(ordered.shape)
            found = xr.Variable(ordered.dims, own)
            if not all(ordered.indexes[d].equals(index) for d, index in first.indexes.items()):
                found = ordered.copy(data=own).reindex_like(first).variable
            group[name] = found[0, 0].transpose(*(d for d in draws.dims if d not in SAMPLE_DIMS))
    unused = set(posterior.dims).difference(*(own.dims for own in group.values()))
    return xr.Dataset(group, posterior.drop_dims(unused).coords)


def stored(fit: Fit, statuses: Statuses) -> Statuses:
    """Those of the variables in the user's posterior. Bambi drops its standardised effects."""
    return {name: own for name, own in statuses.items() if name in fit.posterior}


def names_with(statuses: Statuses, status: str) -> list[str]:
    """The variables that have an entry of this status."""
    return [name for name, own in statuses.items() if any(s.startswith(status) for s in set(own))]


def reasons(statuses: Statuses) -> dict[str, list[str]]:
    """For each reason why something is uncorrected, the variables that it applies to."""
    found = {why: names_with(statuses, uncorrected(key)) for key, why in WHY.items()}
    return {why: names for why, names in found.items() if names}


def warn_if_uncorrected(
    statuses: Statuses,
    assuming: str,
    independent_rows: bool,
    stacklevel: int = 3,
    *,
    grouped: bool = True,
) -> None:
    """One warning for all that is uncorrected. Under independent rows, only for what went wrong.

    `grouped` says whether the result has a `status` group.
    """
    found = reasons(statuses)
    if independent_rows:
        wrong = [WHY[key] for key in ("missed", "support", "tempered", "unsure", "shape")]
        found = {why: names for why, names in found.items() if why in wrong}
    if found:
        parts = "; ".join(f"{quoted(names)} ({why})" for why, names in found.items())
        warnings.warn(
            f"Not corrected for {assuming}: {parts}. Those intervals are only as good as "
            "the model." + " The result's `status` group marks each entry." * grouped,
            stacklevel=stacklevel,
        )


def _badness(status: str) -> int:
    return {CORRECTED: 0, BORROWED: 1}.get(status, 2)
