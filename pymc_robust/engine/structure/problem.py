"""What is to be corrected: the design's units, and the parameters that they inform together."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from pymc_robust.designs.base import MIN_UNITS, Units
from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.designs.small_sample import MIN_DOF, check_dof
from pymc_robust.engine.refusals import NoStretch
from pymc_robust.engine.repairs import Repair
from pymc_robust.engine.structure.effects import integrated_locals
from pymc_robust.model.fit import Fit
from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Names
from pymc_robust.model.structure import Locals, Memberships
from pymc_robust.model.units import read_units
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.budgets import MAX_PARAMETERS, SAMPLES_PER_PARAMETER
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import normalised, null_space
from pymc_robust.numerics.low_rank import LowRank
from pymc_robust.refusal import Refusal, quoted

# With `var_names`, other parameters stay targets up to this many, which takes a few seconds.
MOST_UNNAMED = 200
# Pooled effects with fewer units each would widen by over a fifth, from the t factor alone.
MANY_UNITS = 10

# Which parameters are targets, and which of those the estimate describes:
# - "unpooled": no pooled effect is a target. It describes the targets that the user named.
# - "named": a pooled effect is a target if many units inform it. It describes the named ones.
# - "all": the same targets, and it describes them all.
type Scope = Literal["unpooled", "named", "all"]


@dataclass(frozen=True)
class Problem:
    """A fit under a design.

    Attributes
    ----------
    locals
        For each of the design's groupings, the parameters that belong to single units and are
        integrated out.
    fixed
        The entries of θ that are the units' fixed effects. They may be among those locals.
    targets
        The entries of θ whose sandwich is estimated. The rest are nuisance parameters, which are
        integrated out.
    reported
        The targets that the estimate will describe.
    named
        Which entries of θ the user asked for. By default, all.
    pooled
        The entries of θ that are integrated out because they are pooled effects.
    memberships
        Which of the `integrated_effects` each term uses, if they are to get their own noise.
    simulated
        Under a simulator, the gradients at θ of new data sets. Those are then the units.
    repairs
        The repairs that have run so far.
    """

    fit: Fit
    units: Units
    locals: tuple[Locals, ...]
    fixed: Bools
    targets: Ints
    reported: Ints
    named: Bools
    pooled: Bools
    memberships: Memberships | None = None
    simulated: Callable[[Floats], Floats] | None = None
    repairs: set[Repair] = field(default_factory=set)

    @classmethod
    def of(
        cls,
        fit: Fit,
        design: DesignOrSimulator,
        var_names: Names,
        *,
        joint: bool = False,
        scope: Scope = "unpooled",
    ) -> Self:
        """Choose the targets. If `joint`, they are all of θ, group effects included."""
        objective, simulator = fit.objective, as_simulator(design)
        fit.refuse_dropped(design)
        units = simulator.units(objective.rows) if simulator else read_units(fit.structure, design)
        joint |= simulator is not None
        if joint and objective.discrete.any():
            raise Refusal(
                f"{quoted(p.name for p in objective.parameters if p.discrete)} is discrete, so "
                'it must be integrated out. That rules out `at="mle"`, a simulator and variational '
                "draws."
            )
        if joint and not objective.exact:
            raise Refusal(
                'Both `at="mle"` and variational draws need the log density far from the draws. '
                "Pass a PyMC model that has a gradient, as `model=`."
            )
        wanted = np.full(objective.size, var_names is None)
        if var_names is not None:
            wanted[objective.entries(var_names)] = True
        if joint or objective.size < MIN_UNITS:
            own = (Locals.none(objective),) * len(units.groupings)
            fixed = np.zeros(objective.size, bool)
        else:
            own, fixed = integrated_locals(fit, units, scope != "unpooled")
        targets = ~np.any([objective.discrete, *(found.entries for found in own)], axis=0)
        named, pooled = wanted & (var_names is not None), np.zeros(objective.size, bool)
        if not joint and (scope != "unpooled" or var_names is not None or not targets.all()):
            targets, pooled = _shared_targets(fit, units, targets, named, scope)
        shared = targets & ~fixed
        if not (wanted & shared).any() and (scope != "all" or not shared.any()):
            raise Refusal(
                "Every parameter asked for belongs to a single unit of the design, so there is no "
                "variation between units to learn from. Name a parameter that the units share."
            )
        reported = np.flatnonzero(targets if scope == "all" else wanted & shared)
        problem = cls(fit, units, own, fixed, np.flatnonzero(targets), reported, wanted, pooled)
        _check_size(problem)
        if scope == "all":
            problem.check_residual_dof()
            problem = replace(problem, memberships=_memberships(problem))
        _check_separate(problem)
        return problem

    @property
    def objective(self) -> Objective:
        """The fit's model."""
        return self.fit.objective

    @cached_property
    def names(self) -> np.ndarray:
        """The targets, as the user knows them."""
        return self.objective.names[self.targets]

    @property
    def own_effects(self) -> Bools:
        """The entries of θ that are the units' own effects, fixed or pooled."""
        return np.any([self.fixed, *(own.entries for own in self.locals)], axis=0)

    @property
    def integrates(self) -> bool:
        """Whether any of the units' own effects are integrated out."""
        return any(own.entries.any() for own in self.locals)

    @property
    def integrated_effects(self) -> Bools:
        """The entries of θ that are integrated out as group effects, and that the data inform."""
        found = np.any([self.pooled, *(own.unit >= 0 for own in self.locals)], axis=0)
        return found & ~self.objective.discrete

    @property
    def blocks(self) -> Ints:
        """A number for each target, shared by those that act through one predictor."""
        return self._blocks[0]

    @cached_property
    def hyperparameters(self) -> Bools:
        """Which targets are scales or correlations of the effects that are integrated out."""
        objective = self.objective
        integrated = ~np.isin(np.arange(objective.size), self.targets) & ~objective.discrete
        if not (effects := objective.parameters_in(integrated)):
            return np.zeros(len(self.targets), bool)
        pooling = self.fit.structure.pooling(effects)
        # Leave out the effects' prior mean, which acts through the same predictor as they do. Under
        # a multivariate prior that test fails, so keep only constrained or scalar parameters.
        pooling[self.targets] &= ~np.isin(*self._blocks)
        for p in objective.parameters:
            own = pooling[p.where]
            pooling[p.where] = own.any() if p.shown else own & (p.constrained or p.size == 1)
        return pooling[self.targets]

    @property
    def other_predictors(self) -> Bools:
        """Which targets, such as the noise's scale, act apart from the effects and their prior."""
        return ~np.isin(*self._blocks) & ~self.hyperparameters

    @cached_property
    def _blocks(self) -> tuple[Ints, Ints]:
        return self.fit.structure.predictors(self.targets)

    def pools(self, which: Bools) -> bool:
        """Whether any of some targets is a pooled effect."""
        entries = np.isin(np.arange(self.objective.size), self.targets[which])
        return any(p in self.fit.structure.pooled for p in self.objective.parameters_in(entries))

    def decoupled(self, curvatures: LowRank) -> LowRank:
        """Units' curvatures without the entries that link one predictor to another."""
        if not len(curvatures) or not self.blocks.any():
            return curvatures
        self.repairs.add(Repair.DECOUPLED)
        return curvatures.within(self.blocks)

    @cached_property
    def true_prior(self) -> Bools:
        """The prior's terms that belong to no unit. Group effects' terms count as data."""
        return np.all([own.prior_unit < 0 for own in self.locals], axis=0)

    def check_residual_dof(self) -> None:
        """Refuse a design with too few units, and a stretch of too many parameters for them."""
        units, size = self.units, len(self.targets)
        check_dof(units.dof, units.description)
        if units.residual_dof(size) < MIN_DOF:
            raise NoStretch(
                f"{size} parameters leave {max(units.residual_dof(size), 0):.0f} degrees of "
                f"freedom, and a sandwich needs at least {MIN_DOF}."
            )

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


def _shared_targets(
    fit: Fit, units: Units, shared: Bools, named: Bools, scope: Scope
) -> tuple[Bools, Bools]:
    """Of the entries that units share: the targets, and the pooled effects to integrate out.

    Pooled effects that few units inform form a funnel with their scale, which no quadratic
    describes. The rest allow an exact jackknife, so they stay, unless they are many and unnamed.
    Where the units are rows, `adjust` gives all of them their groups' own noise instead.
    """
    structure, targets = fit.structure, shared.copy()
    if scope == "all" and units.single_terms:
        own = np.zeros(len(shared), bool)
        for p in structure.pooled:
            own[p.where] = shared[p.where]
        targets &= ~own if structure.noise_shown_by(own) else True
    few = min(MOST_UNNAMED, len(fit.theta) // SAMPLES_PER_PARAMETER) if named.any() else np.inf
    effects = [p for p in structure.effects if shared[p.where].any()]
    for p in effects:
        if p not in structure.pooled:
            continue
        count = structure.units_per_effect(p, units)
        # Zero-sum effects of the units themselves have no prior term that is one unit's alone, so
        # they are treated as fixed effects. Each entry of θ moves its own unit and the last.
        if (scope == "unpooled" or count < MANY_UNITS) and not (p.constrained and count <= 2):
            targets[p.where] &= named[p.where]
    pooled = shared & ~targets
    for p in sorted(effects, key=lambda p: p.size, reverse=True):
        if targets.sum() > few:
            targets[p.where] &= named[p.where]
    return targets if targets.sum() <= few else targets & named, pooled


def _memberships(problem: Problem) -> Memberships | None:
    units, entries = problem.units, problem.integrated_effects
    # The design itself may say that some of a group's rows depend on one another: under a kernel,
    # or where the group holds several clusters.
    near = units.separate is None and any(own.kernel for own in units.groupings)
    if near or (problem.pooled.any() and not units.single_terms) or (entries & problem.fixed).any():
        return None
    return problem.fit.structure.noise_shown_by(entries)


def _check_size(problem: Problem) -> None:
    size, draws = len(problem.targets), len(problem.fit.theta)
    if size > MAX_PARAMETERS:
        raise NoStretch(
            f"There are {size} parameters to correct, and a sandwich's limit is {MAX_PARAMETERS}, "
            "unless `var_names` names the ones that matter."
        )
    if draws < SAMPLES_PER_PARAMETER * size:
        raise NoStretch(
            f"{draws} draws are too few for a sandwich of {size} parameters, which needs at least "
            f"{SAMPLES_PER_PARAMETER * size}."
        )
    theta = problem.fit.theta[:, problem.targets]
    columns = normalised((theta - theta.mean(axis=0)).T)
    if (tied := np.abs(null_space(columns @ columns.T, 1e-15)).sum(axis=1) > 0.01).any():
        raise Refusal(
            f"The draws of {quoted(problem.names[tied])} are collinear to rounding error. "
            "Sample more distinct draws, or centre and scale the predictors."
        )


def _check_separate(problem: Problem) -> None:
    """Refuse a latent field, which would make each unit's score depend on its neighbours."""
    for own in problem.locals:
        if tied := problem.fit.structure.linked_by_prior(own):
            names = quoted(p.name for p in tied)
            raise NoStretch(f"The prior of {names} ties the design's units together.")
