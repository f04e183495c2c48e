"""The caveats on each entry: what keeps it from being corrected, whatever the check finds.

Parameters get theirs from the target. A Deterministic gets that of any parameter which contributes
enough of its variance. An entry with no caveat has empty text.
"""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from pymc_robust.engine.draws.edges import Edges
from pymc_robust.engine.influence.curved_steps import separated_part
from pymc_robust.engine.influence.degenerate import EFFECT_SHARE
from pymc_robust.engine.status.statuses import Status, Statuses
from pymc_robust.engine.target.base import Target
from pymc_robust.engine.target.curved import CurvedTarget
from pymc_robust.engine.target.estimate import Estimate
from pymc_robust.engine.target.linear import LinearTarget
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import SAMPLE_DIMS, Fit, aligned
from pymc_robust.model.quantities import Quantities, values
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.budgets import FEW_DRAWS, SOME_DRAWS
from pymc_robust.numerics.draws import off_normal, subset
from pymc_robust.numerics.linalg import DIRECTION_SHARE, lies_along, quadratic, span

# Without every gradient, a stretch is trusted only this far from normal: a skewness of 0.65.
MOST_OFF_NORMAL = 0.15
# The terms' simulated curvature along a quantity, over the posterior's. An ordinary noise scale has
# up to 1.6. One that a latent value for each row competes with has 6, and half its true influence.
MOST_CONDITIONAL = 2
# A constraint binds if this share of the draws cross it when they are twice as far from their mean.
# It is then within 3.3 sds, which a widened interval may well reach.
NEAR_CONSTRAINT, LEAST_BEYOND = 2, 0.05
WELL_INFORMED = 0.5  # The data, and not the prior, have over this share of such a variance.


def of_estimate(result: Estimate, on_average: Bools | bool = False) -> Statuses:
    """The caveats on draws that have this estimate as their target.

    `on_average` has the entries of θ that were given their groups' own noise.
    """
    fit, frame = result.problem.fit, result.frame
    own = np.where(on_average, Status.ON_AVERAGE, _of_parameters(result)).astype(object)
    # The reasons of whole effects come last, and so prevail. What holds on average over groups does
    # so whatever their scale is, but yields to any other reason.
    first = {Status.uncorrected("boundary"): 0, Status.ON_AVERAGE: 1} if np.any(on_average) else {}
    others = sorted(
        set(own) - {""}, key=lambda x: (first.get(x, 2), x not in own[frame.targets], x)
    )
    theta = subset(fit.theta, FEW_DRAWS)
    statuses, z = Statuses.uniform(fit, ""), frame.coordinates(theta)
    for status in others:
        # An effect's regression on the targets has been corrected with them.
        part = (theta - frame.point(z)) * (own == status)
        axes = frame.axes[:, own[frame.targets] == status]
        inside = result.degenerate @ axes
        directions = span(np.where((inside * axes).sum(axis=0) > DIRECTION_SHARE, inside, axes))
        if of_effects := status == Status.uncorrected("own unit"):
            directions = result.own_unit
        part += z @ directions @ directions.T @ frame.basis.T
        least = EFFECT_SHARE if of_effects or not axes.size else DIRECTION_SHARE
        _mark(fit, statuses, status, theta, part, least)
    for p in fit.objective.parameters:
        if not p.constrained or p.shape == p.value_shape == ():
            statuses[p.name] = own[p.where]
    return statuses


def of_refits(
    target: Target,
    quantities: Quantities,
    smooth: Bools,
    plain: Floats,
    wanted: Prediction,
    on_average: Bools,
) -> Statuses:
    """The caveats on refits. `plain` and `wanted` describe the `smooth` quantities."""
    fit, objective = target.fit, target.fit.objective
    some = subset(fit.theta, FEW_DRAWS)
    departures = some - np.where(objective.discrete, some[0], fit.theta.mean(axis=0))
    parts = [("support", departures * Edges.of(fit, target.units).found, DIRECTION_SHARE)]
    if isinstance(target, LinearTarget):
        statuses = of_estimate(target.estimate, on_average)
    else:
        assert isinstance(target, CurvedTarget)
        own = np.full(len(smooth), "", object)
        own[smooth] = of_prediction(target, plain, wanted)
        statuses = Statuses.of_quantities(quantities, own)
        pooling = fit.structure.pooling(objective.parameters_in(target.local))
        parts += [
            ("support", _against_constraint(fit, some), DIRECTION_SHARE),
            ("groups", departures * pooling, DIRECTION_SHARE),
            ("own unit", departures * target.local, EFFECT_SHARE),
            ("discrete", departures * objective.discrete, EFFECT_SHARE),
            ("separation", separated_part(fit, some), EFFECT_SHARE),
        ]
    for reason, part, share in parts:
        if part.any():
            _mark(fit, statuses, Status.uncorrected(reason), some, part, share)
    for p in objective.parameters_in(objective.discrete):
        statuses[p.name][:] = Status.uncorrected("discrete")
    return statuses


def of_prediction(target: Target, values: Floats, found: Prediction) -> np.ndarray:
    """A caveat for each of some quantities (columns of `values`), from its own target."""
    own = np.where(found.few, Status.BORROWED, "").astype(object)
    if isinstance(target, CurvedTarget):
        axes, explained = target.directions(values)
        absorbed = explained * quadratic(target.influence.conditional, axes) > MOST_CONDITIONAL
        lopsided = np.flatnonzero(
            (found.dof > found.capped_dof) & (explained > 1 - DIRECTION_SHARE)
        )
        own[lopsided[target.is_decided(axes[:, lopsided])]] = Status.uncorrected("wild")
        own[absorbed] = Status.uncorrected("latent")
        if target.local.any() or target.own_unit.size:
            own[found.share < WELL_INFORMED] = Status.uncorrected("groups")
            alone = found.few & ~lies_along(target.rule.single_unit, axes)
            # One way's effects hide the other way's placebos.
            alone |= found.few & (len(target.units.groupings) > 1)
            own[alone] = Status.uncorrected("few units")
        own[lies_along(target.own_unit, axes * explained**0.5)] = Status.uncorrected("own unit")
    return own


def dominant(doubts: Iterable[dict[str, Floats]], variances: Floats) -> np.ndarray:
    """For each quantity, the worst status that applies to enough of its variance."""
    pairs = [(Status.CORRECTED, variances), *(pair for own in doubts for pair in own.items())]
    names, shares = [name for name, _ in pairs], np.array([x for _, x in pairs]) / variances
    large = (np.argsort(-own)[: (own > DIRECTION_SHARE).sum()] for own in shares.T)
    return np.array([Status.worst(names[at] for at in own) for own in large], object)


def not_finite(fit: Fit, posterior: xr.Dataset) -> Statuses:
    """The caveat on the entries that have a NaN or an infinite draw."""
    found = Statuses()
    for name, draws in posterior.items():
        if set(SAMPLE_DIMS) <= set(draws.dims) and draws.dtype.kind == "f":
            finite = np.isfinite(aligned(fit.objective, draws).values).all(axis=(0, 1)).ravel()
            if not finite.all():
                found[str(name)] = np.where(finite, "", Status.uncorrected("not finite"))
    return found


def _against_constraint(fit: Fit, theta: Floats) -> Floats:
    """The part of each row of θ along which a Potential's constraint cuts the posterior off."""
    objective, center = fit.objective, fit.theta.mean(axis=0)
    if not objective.hard_constraints:
        return np.zeros(theta.shape)
    some = subset(fit.theta, SOME_DRAWS)
    probes = np.where(objective.discrete, some, center + NEAR_CONSTRAINT * (some - center))
    beyond = np.isneginf(objective.logps(probes))
    if beyond.mean() < LEAST_BEYOND:
        return np.zeros(theta.shape)
    # The regression on the draws finds the constraint's normal.
    normal = np.linalg.lstsq(some - center, beyond - beyond.mean())[0]
    along = (fit.theta - center) @ normal
    return np.outer((theta - center) @ normal, along @ (fit.theta - center) / (along @ along))


def _of_parameters(result: Estimate) -> np.ndarray:
    """A caveat for each entry of θ."""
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
        Status.BORROWED if borrowed else Status.uncorrected(why) if why else ""
        for borrowed, why in zip(caveats.borrowed, reasons, strict=True)
    ]
    if not objective.exact or objective.discrete.any():
        checked = np.flatnonzero(own == "")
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
