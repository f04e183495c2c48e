"""The fast route: a linear stretch of the draws, in the likelihood's coordinates, and checked."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_robust.designs.simulator import DesignOrSimulator
from pymc_robust.methods.sandwich.allowance import INFORMED, too_few
from pymc_robust.methods.sandwich.check import check_stretch
from pymc_robust.methods.sandwich.edges import Edges
from pymc_robust.methods.sandwich.estimate import estimate_under
from pymc_robust.methods.sandwich.group_effects import widen_effects
from pymc_robust.methods.sandwich.repairs import Repair
from pymc_robust.methods.sandwich.response import Prediction
from pymc_robust.methods.sandwich.result import Estimate
from pymc_robust.methods.sandwich.small_eta import TooFlat, moved_by_eta
from pymc_robust.methods.sandwich.status import CORRECTED, Statuses, following, uncorrected
from pymc_robust.methods.sandwich.transform_draws import stretched_draws
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.linalg import normalised, quadratic
from pymc_robust.numerics.ranks import normal_scores


@dataclass(frozen=True)
class Stretched:
    """A sandwich, and the draws that it gives, in the coordinates of its fit.

    `off_centre` marks the entries of θ that tempering has moved, and that were not asked for.
    """

    result: Estimate
    theta: Floats
    off_centre: Bools
    edges: Edges

    @classmethod
    def of(cls, fit: Fit, design: DesignOrSimulator, var_names: Names, **options: Any) -> Self:
        """Raises `NoStretch` if the draws fail their check. `options` are `estimate_under`'s."""
        result = estimate_under(fit, design, var_names, scope="all", **options)
        edges = Edges.of(result.problem.fit, result.problem.units)
        theta = edges.moved(checked_draws(result))
        if edges.found.any():
            own, fixed = edges.found[result.frame.targets], edges.corrected[result.frame.targets]
            kept = np.where(fixed, "", np.where(own, "support", result.kept)).astype(object)
            result.problem.repairs.update([Repair.SPACINGS] * bool(edges.usable))
            result = replace(result, kept=kept, borrowed=result.borrowed & ~own)
        moved, named = moved_by_eta(result.problem, theta), np.arange(fit.objective.size)
        named = named if var_names is None else fit.objective.entries(var_names)
        if moved[named].any():
            raise TooFlat(fit.objective.names[named[moved[named]]])
        return cls(result, theta, moved, edges)

    @property
    def fit(self) -> Fit:
        """The fit that was stretched."""
        return self.result.problem.fit

    def statuses(self) -> Statuses:
        """The status of every entry of every variable."""
        statuses = following(self.result, self.off_centre)
        for name, (why, which) in self.fit.objective.doubts(self.theta).items():
            statuses[name] = np.where(which, uncorrected(why), statuses.get(name, CORRECTED))
        return {name: own.astype(object) for name, own in statuses.items()}

    def regressors(self) -> tuple[Ints, Floats]:
        """The draws that `predict` takes, and the centred coordinates that it regresses on."""
        z = self.result.frame.coordinates(self.fit.given)
        return np.arange(len(z)), z - z.mean(axis=0)

    def predict(self, draws: Ints, values: Floats, names: np.ndarray) -> Prediction:
        """What the sandwich says of some quantities (columns), from their values at some draws."""
        result, scores = self.result, normal_scores(values)
        z = result.frame.coordinates(self.fit.given[draws])
        z -= z.mean(axis=0)
        slopes = np.linalg.pinv(z) @ scores
        axes, explained = normalised(slopes.T).T, (z @ slopes).var(axis=0) / scores.var(axis=0)
        found, share = result.precision(axes), quadratic(result.sensitivity, axes).clip(INFORMED, 1)
        ratio, width = (
            quadratic(matrix, axes) / quadratic(result.nominal, axes)
            for matrix in (result.covariance, result.width)
        )
        variance, width = (1 + explained * (own - 1) for own in (ratio, width))
        excess = (1 + (ratio - 1) / share).clip(0)
        few = too_few(found.dof)
        own = Prediction(variance, width, explained * share, excess, *found[1:3], few)
        for edge in self.edges.usable:
            # The sandwich knows nothing of an edge, so what rests on one has that edge's ratio.
            ranked = normal_scores(self.fit.theta[draws, edge.entry, None])
            rests = (ranked * scores).mean(axis=0) ** 2 > 1 / 2
            grown = edge.ratio**2
            given = grown, grown, 1, grown, edge.dof, edge.dof, False
            own = Prediction(*(np.where(rests, *pair) for pair in zip(given, own, strict=True)))
        return own


def checked_draws(result: Estimate) -> Floats:
    """The stretched draws. Raises `NoStretch` if they fail their check."""
    shifts, factor = widen_effects(result)
    moved = stretched_draws(result, shifts)
    check_stretch(result, moved, factor)
    return moved
