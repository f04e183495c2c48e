"""An earlier fit's steps, carried through this one.

The earlier estimate φ moves this fit's data, and so its estimate, by B = H⁻¹ ∂(Σs)/∂φ. A unit's
step is then δ + Bδ⁽¹⁾. B is a regression on values of φ that span its corrected interval, which
also shows whether a linear step will do.

References
----------
Murphy and Topel (1985). Estimation and inference in two-step econometric models. Journal of
Business & Economic Statistics 3.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.influence.sources import Source
from pymc_robust.engine.influence.steps import UnitScores
from pymc_robust.model.fit import Fit
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER, SOME_DRAWS
from pymc_robust.numerics.derivatives import coefficients
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import quadratic
from pymc_robust.refusal import Refusal, quoted

# What the linear step misses may reach this share of an sd. An instrument whose t ratio is t has
# between 2 / t and 2.5 / t, so this is an F of 11 to 17: about Stock and Yogo's limit.
MOST_NONLINEAR = 0.6


@dataclass(frozen=True)
class Earlier:
    """An earlier fit, in coordinates where its posterior has mean 0 and covariance I.

    Attributes
    ----------
    names, data
        The later model's data that it gave, and the function from its coordinates to their values.
    probes
        Points (rows) that have its corrected covariance. Each is used with both signs.
    source
        The function from some quantities' slopes (columns) to its influence on them.
    """

    names: list[str]
    data: Callable[[Floats], Mapping[str, Floats]]
    probes: Floats
    source: Callable[[Floats], Source]

    def at_probes(
        self, objective: Objective, measure: Callable[[Objective, int], Floats], sign: int
    ) -> Floats:
        """What `measure` gives on the data of each probe (rows). It is also given its number."""
        try:
            with np.errstate(all="ignore"):
                moved = (objective.with_data(self.data(sign * point)) for point in self.probes)
                found = np.array([measure(own, number) for number, own in enumerate(moved)])
        except Refusal as refusal:
            raise self.too_uncertain(f"the model cannot take them ({refusal})") from None
        if not np.isfinite(found).all():
            raise self.too_uncertain("the model is not finite")
        return found

    def slopes(self, objective: Objective, measure: Callable[[Objective, int], Floats]) -> Floats:
        """The regression of `measure` (columns) on the coordinates (rows)."""
        ahead, behind = (self.at_probes(objective, measure, sign) for sign in (1, -1))
        return np.linalg.lstsq(self.probes, (ahead - behind) / 2)[0]

    def too_uncertain(self, because: str) -> Refusal:
        """The refusal of a stage that no linear step describes."""
        return Refusal(
            f"The earlier fit is too uncertain for a linear step. Over the values of "
            f"{quoted(self.names)} that it allows, {because}. That happens with a weak instrument, "
            "extreme weights, or many parameters for the rows. Simplify the earlier model, or fit "
            "both stages as one model. For instruments, `pmr.Moments` does that."
        )


class Carried(NamedTuple):
    """An earlier fit, with B: the slopes of this fit's coordinates (columns) in its own.

    `bent` names any scales that B does not describe.
    """

    earlier: Earlier
    slopes: Floats
    bent: frozenset[str] = frozenset()


def by_gradient(earlier: Earlier, fit: Fit, frame: Frame, variability: Floats) -> Carried:
    """Near a normal posterior. Where B is right, it takes the gradient back to what it was."""
    z = np.random.default_rng(0).normal(size=(len(earlier.probes), frame.size))

    def gradients(objective: Objective, number: int, shift: Floats | float = 0.0) -> Floats:
        """At two mirrored points, their mean and their half difference."""
        points = frame.point(shift + np.outer([1, -1], z[number]))
        return np.array([[0.5, 0.5], [0.5, -0.5]]) @ objective.slopes(points) @ frame.basis

    slopes = earlier.slopes(fit.objective, lambda *at: gradients(*at)[0])
    shifts = earlier.probes @ slopes
    left = earlier.at_probes(fit.objective, lambda own, at: gradients(own, at, shifts[at]), 1)
    left -= [gradients(fit.objective, number) for number in range(len(z))]
    variances = quadratic(variability, frame.axes).clip(1) + np.square(shifts @ frame.axes).mean(
        axis=0
    )
    far, objective = np.zeros(fit.objective.size, bool), fit.objective
    far[frame.targets] = _is_far(left @ frame.axes, variances)
    # A noise scale takes in squares of the data's changes, which leave the coefficients linear.
    if (far & ~objective.constrained).any() or far[frame.targets].all():
        raise earlier.too_uncertain(
            f"the estimate of {quoted(objective.names[far])} is far from linear"
        )
    return Carried(earlier, slopes, frozenset(p.name for p in objective.parameters_in(far)))


def by_draws(earlier: Earlier, fit: Fit, influence: Covariances, variability: Floats) -> Carried:
    """On a curved posterior, from the log density's regression on the components and squares."""
    size = influence.components.shape[1]
    z = influence.components[: max(SOME_DRAWS, 2 * SAMPLES_PER_PARAMETER * size)]
    theta, weights = fit.theta[influence.draws[: len(z)]], coefficients(np.hstack([z, z**2 / 2]))
    plain = fit.objective.logps(theta)

    def changes(objective: Objective, _: int) -> Floats:
        return (weights[1:] @ (objective.logps(theta) - plain)).reshape(2, size)

    ahead, behind = (earlier.at_probes(fit.objective, changes, sign) for sign in (1, -1))
    slopes = np.linalg.lstsq(earlier.probes, (ahead - behind)[:, 0] / 2)[0]
    ahead[:, 0] -= (shifts := earlier.probes @ slopes)
    if _is_far(ahead, np.diag(variability).clip(1) + np.square(shifts).mean(axis=0)).any():
        raise earlier.too_uncertain("this fit's estimate is far from linear")
    return Carried(earlier, slopes)


def _is_far(left: Floats, variances: Floats) -> Bools:
    """`left` has, for each probe, the shift that B missed and the curvature's relative change."""
    shifts, bends = np.square(left).mean(axis=0)
    return shifts / variances + bends > MOST_NONLINEAR**2


def with_carried(
    units: Sequence[UnitScores], carried: Sequence[Carried]
) -> tuple[list[UnitScores], Floats | float]:
    """Each grouping's units with the carried steps added, and the covariance that is no unit's."""
    sources = [own.earlier.source(own.slopes) for own in carried]
    added = (sum(own.steps[way] for own in sources) for way in range(len(units)))
    found = [replace(unit, carried=x) for unit, x in zip(units, added, strict=True)]
    return found, sum(own.rest for own in sources)
