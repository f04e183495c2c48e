"""What is to be corrected: the design's units, and the parameters that they inform together."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from pymc_robust.designs.base import MIN_UNITS, Units
from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.designs.small_sample import MIN_DOF, check_dof
from pymc_robust.methods.sandwich.halves import Half, halves
from pymc_robust.methods.sandwich.predictors import predictor_blocks
from pymc_robust.methods.sandwich.repairs import Repair
from pymc_robust.model.effects import (
    find_group_effects,
    is_pooled,
    pooling_entries,
    units_per_effect,
)
from pymc_robust.model.fit import Fit
from pymc_robust.model.locals import Locals, find_locals
from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Names
from pymc_robust.model.units import read_units
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import normalised, null_space
from pymc_robust.refusal import Refusal, quoted

# The work grows with the cube of the parameters, and takes minutes at this many.
MAX_PARAMETERS = 500
# With fewer, the draws' covariance is off by over a factor of 3 in some direction.
DRAWS_PER_PARAMETER = 5
# With `var_names`, other parameters stay targets up to this many, which takes a few seconds.
MOST_UNNAMED = 200
# Pooled effects with fewer units each would widen by over a fifth, from the t factor alone.
MANY_UNITS = 10

# What a sandwich is for. "fixed" integrates out all pooled effects, and reports the named
# parameters. "named" keeps the effects that many units inform. "all" reports every target, too.
type Scope = Literal["fixed", "named", "all"]


class NoStretch(Refusal):
    """The refusal of a linear stretch, where refits would serve."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} `pmr.adjust`, with its default `method`, refits such a posterior."


@dataclass(frozen=True)
class Problem:
    """A fit under a design.

    Attributes
    ----------
    locals
        For each of the design's groupings, the parameters that belong to single units.
    targets
        The entries of θ whose sandwich is estimated. The rest are nuisance parameters, which are
        integrated out.
    reported
        The targets that the user asked for.
    sparse
        The entries of θ that are integrated out because they are pooled effects.
    simulated
        Under a simulator, the gradients at θ of new data sets. Those are then the units.
    repairs
        The repairs that have run so far.
    """

    fit: Fit
    units: Units
    locals: tuple[Locals, ...]
    targets: Ints
    reported: Ints
    sparse: Bools
    simulated: Callable[[Floats], Floats] | None = None
    repairs: set[Repair] = field(default_factory=set)

    @property
    def objective(self) -> Objective:
        """The fit's model."""
        return self.fit.objective

    @cached_property
    def names(self) -> np.ndarray:
        """The targets, as the user knows them."""
        return self.objective.names[self.targets]

    @property
    def blocks(self) -> Ints:
        """A number for each target, which is shared by those that act through one predictor."""
        return self._blocks[0]

    @cached_property
    def hyperparameters(self) -> Bools:
        """Which targets are scales or correlations of the effects that are integrated out."""
        objective, point = self.objective, self.fit.theta[0]
        integrated = ~np.isin(np.arange(objective.size), self.targets) & ~objective.discrete
        effects = [p for p in objective.parameters if integrated[p.where].any()]
        if not effects:
            return np.zeros(len(self.targets), bool)
        pooling = np.any([pooling_entries(objective, point, p) for p in effects], axis=0)
        # A mean acts through the effects' own predictor, unless their prior is multivariate.
        pooling[self.targets] &= ~np.isin(*self._blocks)
        for p in objective.parameters:
            own = pooling[p.where]
            pooling[p.where] = own.any() if p.shown else own & (p.constrained or p.size == 1)
        return pooling[self.targets]

    @cached_property
    def _blocks(self) -> tuple[Ints, Ints]:
        return predictor_blocks(self.objective, self.fit.theta, self.targets)

    def decoupled(self, curvatures: Floats) -> Floats:
        """Units' curvatures without the entries that link one predictor to another."""
        if not len(curvatures) or not self.blocks.any():
            return curvatures
        self.repairs.add(Repair.DECOUPLED)
        return curvatures * (self.blocks[:, None] == self.blocks)

    @cached_property
    def true_prior(self) -> Bools:
        """The prior's terms that belong to no unit. Group effects' terms count as data."""
        return np.all([own.prior_unit < 0 for own in self.locals], axis=0)

    @cached_property
    def halves(self) -> list[Half]:
        """The fit's two halves, by which the nuisance parameters are integrated out."""
        return halves(self.fit, self.targets, self.true_prior)

    def term_scores(self, frame: Frame) -> Floats:
        """Every data term's score at the frame's centre, with the nuisance parameters fixed."""
        objective = self.objective
        scores = objective.scores(frame.center, frame.target_basis)
        scores[objective.factors == 0] = 0
        if not np.isfinite(scores.sum()):
            bad = ~np.isfinite(scores)
            raise Refusal(
                f"The scores of {objective.rows.describe(np.flatnonzero(bad.any(axis=1)))} are not "
                "finite at the posterior mean. Look for extreme values in those rows, and for a "
                "log, root or division that the model takes at 0."
            )
        return scores


def pose(
    fit: Fit,
    design: DesignOrSimulator,
    var_names: Names,
    *,
    joint: bool = False,
    scope: Scope = "fixed",
) -> Problem:
    """Choose the targets. If `joint`, they are all of θ, and group effects are like any other."""
    objective, point, simulator = fit.objective, fit.theta[0], as_simulator(design)
    fit.refuse_dropped(design)
    units = simulator.units(objective.rows) if simulator else read_units(objective, design, point)
    joint |= simulator is not None
    if joint and objective.discrete.any():
        raise Refusal(
            f"{quoted(p.name for p in objective.parameters if p.discrete)} is discrete, so it must "
            'be integrated out. That rules out `at="mle"`, a simulator and variational draws.'
        )
    if joint and not objective.exact:
        raise Refusal(
            'Both `at="mle"` and variational draws need the log density far from the draws. Pass a '
            "PyMC model that has a gradient, as `model=`."
        )
    wanted = np.full(objective.size, var_names is None)
    if var_names is not None:
        wanted[objective.entries(var_names)] = True
    if joint or objective.size < MIN_UNITS:
        own = (Locals.none(objective),) * len(units.groupings)
    else:
        own = tuple(find_locals(objective, grouping, point) for grouping in units.groupings)
    targets = ~np.any([objective.discrete, *(found.entries for found in own)], axis=0)
    named, sparse = wanted & (var_names is not None), np.zeros(objective.size, bool)
    if not joint and (scope != "fixed" or var_names is not None or not targets.all()):
        targets, sparse = _shared_targets(fit, units, targets, named, scope)
    if not (wanted & targets).any() and (scope != "all" or not targets.any()):
        raise Refusal(
            "Every parameter asked for belongs to a single unit of the design, so there is no "
            "variation between units to learn from. Name a parameter that the units share."
        )
    reported = np.flatnonzero(targets if scope == "all" else wanted & targets)
    problem = Problem(fit, units, own, np.flatnonzero(targets), reported, sparse)
    _check_size(problem)
    if scope == "all":
        check_residual_dof(problem)
    _check_separate(problem)
    return problem


def _shared_targets(
    fit: Fit, units: Units, shared: Bools, named: Bools, scope: Scope
) -> tuple[Bools, Bools]:
    """The shared entries that stay targets, and those that go because they are pooled.

    Pooled effects that few units inform form a funnel with their scale, which no quadratic
    describes. The rest allow an exact jackknife, so they stay, unless they are many and unnamed.
    """
    objective, point, targets = fit.objective, fit.theta[0], shared.copy()
    few = min(MOST_UNNAMED, len(fit.theta) // DRAWS_PER_PARAMETER) if named.any() else np.inf
    effects = [p for p in find_group_effects(objective, point) if shared[p.where].any()]
    for p in effects:
        if is_pooled(objective, point, p) and (
            scope == "fixed" or units_per_effect(objective, point, p, units) < MANY_UNITS
        ):
            targets[p.where] &= named[p.where]
    sparse = shared & ~targets
    for p in sorted(effects, key=lambda p: p.size, reverse=True):
        if targets.sum() > few:
            targets[p.where] &= named[p.where]
    return targets if targets.sum() <= few else targets & named, sparse


def check_residual_dof(problem: Problem) -> None:
    """Refuse a design with too few units, and a stretch of too many parameters for them."""
    units, size = problem.units, len(problem.targets)
    check_dof(units.dof, units.description)
    if units.residual_dof(size) < MIN_DOF:
        raise NoStretch(
            f"{size} parameters leave {max(units.residual_dof(size), 0):.0f} degrees of freedom, "
            f"and a sandwich needs at least {MIN_DOF}."
        )


def _check_size(problem: Problem) -> None:
    size, draws = len(problem.targets), len(problem.fit.theta)
    if size > MAX_PARAMETERS:
        raise NoStretch(
            f"There are {size} parameters to correct, and a sandwich's limit is {MAX_PARAMETERS}, "
            "unless `var_names` names the ones that matter."
        )
    if draws < DRAWS_PER_PARAMETER * size:
        raise NoStretch(
            f"{draws} draws are too few for a sandwich of {size} parameters, which needs at least "
            f"{DRAWS_PER_PARAMETER * size}."
        )
    theta = problem.fit.theta[:, problem.targets]
    columns = normalised((theta - theta.mean(axis=0)).T)
    if (tied := np.abs(null_space(columns @ columns.T, 1e-15)).sum(axis=1) > 0.01).any():
        raise Refusal(
            f"The draws of {quoted(problem.names[tied])} are collinear to rounding error. "
            "Sample more distinct draws, or centre and scale the predictors."
        )


def _check_separate(problem: Problem) -> None:
    """Refuse a field. With it integrated out, each unit's score would depend on its neighbours."""
    for own in problem.locals:
        if tied := own.tied(problem.objective, problem.fit.theta[0]):
            names = quoted(p.name for p in tied)
            raise NoStretch(f"The prior of {names} ties the design's units together.")
