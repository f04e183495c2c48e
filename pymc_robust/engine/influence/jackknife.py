"""Each unit's score, curvature and jackknife step."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_robust.designs.base import Grouping
from pymc_robust.designs.small_sample import Curvatures
from pymc_robust.engine.influence.curvature import Expansion
from pymc_robust.engine.influence.regression import Measured, averaged
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import WORKING_CELLS
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply, complement, symmetric, without
from pymc_robust.numerics.maximise import maximise

# The most units that get a curvature matrix: those of highest leverage. Each of the rest then has a
# leverage under one in 5000 for each parameter.
MOST_MATRICES = 5000
# Above this leverage, a Newton step is off by over 1%, so the unit is left out exactly, by
# optimisation. To match HC3 and CR3 closely, `at="mle"` uses the second number.
EXACT_LEVERAGE, MLE_LEVERAGE = 0.1, 0.02
# Matrices cost a pass of scores for each parameter. Past this much work, about a second, only the
# units that are left out exactly get one. Past a tenth of it, independent units whose leverage is
# under the second number get none, which changes no step by over 1%.
MOST_WORK, SLIGHT_LEVERAGE = 1e7, 0.01
# The most by which the units' curvatures are rescaled to add up to H. A larger gap is no Monte
# Carlo error, but comes from a skewed posterior.
MOST_ERROR = 0.2


def unit_scores(
    problem: Problem,
    expansion: Expansion,
    scores: Floats,
    degenerate: Floats,
    jackknife: bool,
    at_mle: bool,
    integrated: list[Measured],
) -> list[UnitScores]:
    """Each grouping's centred scores, with the degenerate directions projected out.

    `integrated` has them as they were measured, if nuisance parameters are integrated out.
    """
    frame, free, groupings = expansion.frame, without(degenerate), problem.units.groupings
    if integrated:
        measured = integrated
    elif not jackknife:
        return [UnitScores(own @ free) for own in problem.units.unit_scores(scores)]
    elif expansion.points is None:
        measured = _differentiated(problem, frame, scores, at_mle)
    else:
        pairs = zip(averaged(problem, frame, expansion.points), groupings, strict=True)
        measured = [own._replace(scores=grouping.totals(scores)) for own, grouping in pairs]
    found = []
    for own, grouping in zip(measured, groupings, strict=True):
        if problem.units.calibration and not integrated:
            own = own._replace(scores=grouping.totals(problem.units.calibrated(scores)))
        noise = None if own.noise is None else grouping.centred(own.noise) @ free
        centred = grouping.centred(own.scores)
        units = UnitScores(centred @ free if degenerate.size else centred, None, noise)
        if jackknife:
            matrices = free @ symmetric(own.matrices) @ free
            own = own._replace(
                matrices=problem.decoupled(matrices), diagonals=own.diagonals * np.diag(free)
            )
            if not frame.has_nuisance:
                own = _adding_up(own, grouping, expansion.prior + degenerate @ degenerate.T)
            curvatures = Curvatures.of(own.heavy, own.matrices, own.diagonals, own.leverage)
            units = replace(units, curvatures=curvatures)
            if (
                not frame.has_nuisance
                and expansion.points is None
                and problem.objective.extrapolates
            ):
                # A matrix's norm bounds its eigenvalues, so few need to be found.
                least = MLE_LEVERAGE if at_mle else EXACT_LEVERAGE
                high = np.linalg.norm(matrices, axis=(1, 2)) > least
                high[high] = np.abs(np.linalg.eigvalsh(matrices[high])).max(axis=1) > least
                left_out = own.heavy[high], own.matrices[high]
                exact = _exact_steps(problem, expansion, degenerate, grouping, units, *left_out)
                units = replace(units, exact=exact)
        found.append(units)
    return found


def _adding_up(units: Measured, grouping: Grouping, rest: Floats) -> Measured:
    """Scale the units' curvatures so that, with the `rest` of H, they add up to I exactly.

    H comes from draws, and is off by about 1%. For a short window in time, the small-sample rule
    is a small difference of large terms, and would magnify that error.
    """
    identity, copies = np.eye(len(rest)), grouping.copies
    light = np.where(np.isin(np.arange(len(copies)), units.heavy), 0, copies) @ units.diagonals
    total = np.tensordot(copies[units.heavy], units.matrices, 1) + np.diag(light)
    # If some units have only a diagonal, only the total's diagonal is known.
    error = (total / grouping.overlap + rest - identity) * (identity if light.any() else 1)
    scale = apply(error, lambda values: (1 + values.clip(-MOST_ERROR, MOST_ERROR)) ** -0.5)
    return units._replace(
        matrices=scale @ units.matrices @ scale, diagonals=units.diagonals * np.diag(scale) ** 2
    )


def _exact_steps(
    problem: Problem,
    expansion: Expansion,
    degenerate: Floats,
    grouping: Grouping,
    units: UnitScores,
    which: Ints,
    matrices: Floats,
) -> dict[int, Floats]:
    """Maximise without each of some units. One that leaves no maximum nearby is not listed."""
    objective, free = problem.objective, complement(degenerate)
    center, basis = expansion.frame.center, expansion.frame.basis @ free
    prior, steps = free.T @ expansion.prior @ free, {}

    def rest(weights: Floats, tilt: Floats, x: Floats) -> tuple[float, Floats]:
        terms, gradient = objective.gradient(center + basis @ x, weights)
        value = weights[weights > 0] @ terms[weights > 0] + (tilt - prior @ x / 2) @ x
        return float(value), gradient @ basis + tilt - prior @ x

    for unit, matrix in zip(which, free.T @ matrices @ free, strict=True):
        weights = objective.rows.used - grouping.sums[[unit]].toarray()[0]
        score = units.scores[unit] @ free
        inverse = apply(matrix, lambda leverage: 1 / (1 - leverage.clip(0, 0.9999)))
        if (length := float(np.linalg.norm(inverse @ score))) < 1e-9:
            continue
        # A linear term replaces the prior's gradient, and centres the scores.
        tilt = -score - objective.gradient(center, weights)[1] @ basis
        inverse = apply(inverse, lambda values: values.clip(max=100))
        first = float(np.linalg.norm(inverse @ score))
        surface = partial(rest, weights, tilt)
        found = maximise(
            surface, 0 * score, inverse, tolerance=first / 1e3, longest=first, steps=40
        )
        # A maximum beyond three Newton steps means that the other units are separated.
        if found.converged and np.linalg.norm(found.point) <= 3 * length:
            problem.repairs.add(Repair.EXACT_STEPS)
            steps[unit] = -free @ found.point
    return steps


def _differentiated(problem: Problem, frame: Frame, scores: Floats, at_mle: bool) -> list[Measured]:
    """The units' curvatures at the frame's centre, by finite differences.

    The terms' values give the diagonals cheaply, and those say which units get a whole matrix.
    """
    objective, groupings, size = problem.objective, problem.units.groupings, frame.size
    base, step = objective.terms(frame.center)[0], 0.01
    diagonals = [np.empty((size, len(grouping))) for grouping in groupings]
    for axes, (terms, _) in objective.batches(objective.terms, frame.point(step * np.eye(size))):
        with np.errstate(invalid="ignore"):
            gaps = base - terms
            gaps += step * scores[:, axes].T
        gaps *= 2 / step**2
        gaps[~np.isfinite(gaps)] = 0
        for grouping, own in zip(groupings, diagonals, strict=True):
            own[axes] = grouping.totals(gaps.T).T
    work, measured = scores.size * size, []
    for grouping, own in zip(groupings, diagonals, strict=True):
        slight = SLIGHT_LEVERAGE * (work >= MOST_WORK / 10 and not (at_mle or grouping.kernel))
        total, least = np.abs(own).sum(axis=0), slight if work < MOST_WORK else EXACT_LEVERAGE
        heavy = np.flatnonzero(total > least)
        heavy = heavy[np.argsort(-total[heavy])[: min(MOST_MATRICES, WORKING_CELLS // size**2)]]
        leverage = own.sum(axis=0) / np.diff(grouping.sums.indptr).clip(1, size)
        matrices = np.empty((len(heavy), size, size))
        measured.append(Measured(grouping.totals(scores), heavy, matrices, own.T, leverage))
    if any(len(units.heavy) for units in measured):
        sums, step = [g.sums[u.heavy] for g, u in zip(groupings, measured, strict=True)], 1e-4
        terms = np.unique(np.concatenate([own.indices for own in sums]))
        sums = [own[:, terms] for own in sums]
        for axis, along in enumerate(np.eye(size)):
            moved = objective.scores(frame.point(step * along), frame.basis)[terms]
            moved[objective.factors[terms] == 0] = 0
            for units, summing in zip(measured, sums, strict=True):
                units.matrices[..., axis] = (units.scores[units.heavy] - summing @ moved) / step
    return measured
