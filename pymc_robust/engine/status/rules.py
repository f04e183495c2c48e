"""Which status each entry gets, after a stretch and after refits.

Parameters get theirs from the target and the check. A Deterministic gets that of any parameter
which contributes enough of its variance.
"""

import numpy as np

from pymc_robust.engine.draws.edges import Edges
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.model.quantities import Quantities, values
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.budgets import FEW_DRAWS
from pymc_robust.numerics.draws import off_normal, subset
from pymc_robust.numerics.linalg import span

# A quantity takes the status of a direction that gives it a fifth of its variance, which changes an
# sd by a tenth. An effect's variance may be many times too small, so a hundredth is enough there.
DIRECTION_SHARE, EFFECT_SHARE = 0.2, 0.01
# Without every gradient, a stretch is trusted only this far from normal: a skewness of 0.65.
MOST_OFF_NORMAL = 0.15
WELL_INFORMED = 0.5  # The data, and not the prior, have over this share of such a variance.


def after_stretch(result: Estimate) -> Statuses:
    """The statuses of draws that were stretched to this estimate."""
    fit, frame, own = result.problem.fit, result.frame, _of_parameters(result)
    # The reasons of whole effects come last, and so prevail.
    others = sorted(set(own) - {Status.CORRECTED}, key=lambda x: (x not in own[frame.targets], x))
    theta = subset(fit.theta, FEW_DRAWS)
    statuses, z = Statuses.uniform(fit, Status.CORRECTED), frame.coordinates(theta)
    for status in others:
        # An effect's regression on the targets has been corrected with them.
        part = (theta - frame.point(z)) * (own == status)
        axes = frame.axes[:, own[frame.targets] == status]
        inside = result.degenerate @ axes
        directions = span(np.where((inside * axes).sum(axis=0) > DIRECTION_SHARE, inside, axes))
        part += z @ directions @ directions.T @ frame.basis.T
        _mark(fit, statuses, status, theta, part, DIRECTION_SHARE if axes.size else EFFECT_SHARE)
    for p in fit.objective.parameters:
        if not p.constrained or p.shape == p.value_shape == ():
            statuses[p.name] = own[p.where]
    return statuses


def after_refits(
    influence: Covariances, quantities: Quantities, smooth: Bools, target: Prediction, missed: Bools
) -> Statuses:
    """`target` and `missed` describe the `smooth` quantities: those that take many values."""
    fit, local, objective = influence.fit, influence.local, influence.fit.objective
    own = np.full(len(missed), Status.CORRECTED, object)
    if local.any():
        own[target.share < WELL_INFORMED] = Status.uncorrected("groups")
    own[target.few] = Status.uncorrected("few units") if local.any() else Status.BORROWED
    own[missed] = Status.uncorrected("missed")
    every = np.full(len(smooth), Status.CORRECTED, object)
    every[smooth] = own
    statuses, some = Statuses.of_quantities(quantities, every), subset(fit.theta, FEW_DRAWS)
    departures = some - np.where(objective.discrete, some[0], fit.theta.mean(axis=0))
    for reason, entries, share in (
        ("groups", fit.structure.pooling(objective.parameters_in(local)), DIRECTION_SHARE),
        ("own unit", local, EFFECT_SHARE),
        ("support", Edges.of(fit, influence.units).found, DIRECTION_SHARE),
        ("discrete", objective.discrete, EFFECT_SHARE),
    ):
        if entries.any():
            _mark(fit, statuses, Status.uncorrected(reason), some, departures * entries, share)
    for p in objective.parameters_in(objective.discrete):
        statuses[p.name][:] = Status.uncorrected("discrete")
    return statuses


def _of_parameters(result: Estimate) -> np.ndarray:
    """A status for each entry of θ."""
    problem, caveats, objective = result.problem, result.caveats, result.problem.objective
    own, targets = (
        np.full(objective.size, Status.uncorrected("unnamed"), object),
        result.frame.targets,
    )
    own[problem.pooled] = Status.uncorrected("few rows")
    own[np.any([found.entries for found in problem.locals], axis=0)] = Status.uncorrected(
        "own unit"
    )
    own[objective.discrete] = Status.uncorrected("discrete")
    reasons = np.where(caveats.reasons == "long tail", "", caveats.reasons)
    own[targets] = [
        Status.BORROWED if borrowed else Status.uncorrected(why) if why else Status.CORRECTED
        for borrowed, why in zip(caveats.borrowed, reasons, strict=True)
    ]
    if not objective.exact or objective.discrete.any():
        checked = np.flatnonzero(own == Status.CORRECTED)
        skewed = off_normal(problem.fit.theta[:, checked]) > MOST_OFF_NORMAL
        own[checked[skewed]] = Status.uncorrected("shape")
    own[targets[caveats.off_centre]] = Status.uncorrected("tempered")
    return own


def _mark(
    fit: Fit, statuses: Statuses, status: str, theta: Floats, part: Floats, least: float
) -> None:
    """Give a status to each entry that owes over `least` of its variance to a part of the draws."""
    before = values(fit, theta)
    for name, after in values(fit, theta - part).items():
        with np.errstate(all="ignore"):
            rests = (after - before[name]).var(axis=0) > least * before[name].var(axis=0)
        statuses[name][rests] = status
