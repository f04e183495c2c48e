"""Each unit's score, curvature and jackknife step."""

from dataclasses import replace

import numpy as np
import scipy

from pymc_robust.designs.base import Grouping
from pymc_robust.designs.small_sample import Curvatures
from pymc_robust.engine.influence.curvature import Expansion
from pymc_robust.engine.influence.left_out import exact_steps
from pymc_robust.engine.influence.regression import Measured, averaged
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.engine.structure.problem import Problem
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply, without
from pymc_robust.numerics.low_rank import LowRank

# The most units that get a curvature matrix: those of highest leverage. Each of the rest then has a
# leverage under one in 5000 for each parameter.
MOST_MATRICES = 5000
# Above this leverage, a Newton step can be off by over 1%, so the unit is left out exactly, by
# optimisation. To match HC3 and CR3 closely, `at="mle"` uses the second number.
EXACT_LEVERAGE, MLE_LEVERAGE = 0.1, 0.02
# Matrices can cost a pass of scores for each parameter. Past this much work, about a second, only
# the units of high leverage get one. Past a tenth of it, independent units whose leverage is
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
            whole = own.matrices.between(free).diagonalised() if degenerate.size else own.matrices
            own = own._replace(
                matrices=problem.decoupled(whole), diagonals=own.diagonals * np.diag(free)
            )
            if not frame.has_nuisance:
                own = _adding_up(own, grouping, expansion.prior + degenerate @ degenerate.T)
            matrices = own.matrices.diagonalised()
            curvatures = Curvatures.of(own.heavy, matrices, own.diagonals, own.leverage)
            units = replace(units, curvatures=curvatures)
            least = MLE_LEVERAGE if at_mle else EXACT_LEVERAGE
            high = (np.abs(whole.values) > least).any(axis=1)
            smooth = not frame.has_nuisance and expansion.points is None
            if smooth and problem.objective.extrapolates and high.any():
                left_out = units.scores, own.heavy[high], matrices[high]
                exact = exact_steps(problem, expansion, degenerate, grouping, *left_out)
                units = replace(units, exact=exact)
        found.append(units)
    return found


def _adding_up(units: Measured, grouping: Grouping, rest: Floats) -> Measured:
    """Scale the units' curvatures so that, with the `rest` of H, they add up to I exactly.

    H comes from draws, and is off by about 1%. For a short window in time, the small-sample rule
    is a small difference of large terms, and would magnify that error.
    """
    identity, copies = np.eye(len(rest)), grouping.copies
    light = (copies * (np.bincount(units.heavy, None, len(copies)) == 0)) @ units.diagonals
    total = units.matrices.total(copies[units.heavy]) + np.diag(light)
    # If some units have only a diagonal, only the total's diagonal is known.
    error = (total / grouping.overlap + rest - identity) * (identity if light.any() else 1)
    scale = apply(error, lambda values: (1 + values.clip(-MOST_ERROR, MOST_ERROR)) ** -0.5)
    return units._replace(
        matrices=units.matrices.between(scale), diagonals=units.diagonals * np.diag(scale) ** 2
    )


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
    work, totals, heavy = scores.size * size, [np.abs(own).sum(axis=0) for own in diagonals], []
    for grouping, total in zip(groupings, totals, strict=True):
        slight = SLIGHT_LEVERAGE * (work >= MOST_WORK / 10 and not (at_mle or grouping.kernel))
        count = (total > (slight if work < MOST_WORK else EXACT_LEVERAGE)).sum()
        heavy.append(np.argsort(-total)[: min(count, MOST_MATRICES)])
    # All the groupings share the passes, with the heaviest units first.
    order = np.argsort(-np.concatenate([x[own] for x, own in zip(totals, heavy, strict=True)]))
    sums = scipy.sparse.vstack([g.sums[own] for g, own in zip(groupings, heavy, strict=True)])
    matrices = _matrices(problem, frame, scores, sums.tocsr()[order])
    ways = np.repeat(range(len(heavy)), [*map(len, heavy)])[order[: len(matrices)]]
    units, measured = np.concatenate(heavy)[order[: len(matrices)]], []
    for way, (grouping, own) in enumerate(zip(groupings, diagonals, strict=True)):
        leverage = own.sum(axis=0) / np.diff(grouping.sums.indptr).clip(1, size)
        found = units[ways == way], matrices[ways == way], own.T, leverage
        measured.append(Measured(grouping.totals(scores), *found))
    return measured


def _matrices(
    problem: Problem, frame: Frame, scores: Floats, sums: "scipy.sparse.csr_array"
) -> LowRank:
    """The curvatures of the units that `sums` adds up. One pass gives each times a direction."""
    objective, terms, step = problem.objective, np.unique(sums.indices), 1e-4
    if not len(terms):
        return LowRank.none(frame.size)
    sums, unused = sums[:, terms], objective.factors[terms] == 0
    here = sums @ scores[terms]

    def times(direction: Floats) -> Floats:
        moved = objective.scores(frame.point(step * direction), frame.basis)[terms]
        moved[unused] = 0
        return (here - sums @ moved) / step

    return LowRank.probed(times, frame.size)
