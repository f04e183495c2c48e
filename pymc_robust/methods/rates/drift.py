"""Learning rates so small that a scale drifts off, as σ does when the data count as few rows.

The other parameters' volume grows with the scale, and tempering leaves less to hold it back. Under
flat priors the posterior at last has no finite mass. Laplace's method shows that with no sampling.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from pymc_robust.methods.rates.pilot import Pilot
from pymc_robust.model.objective import Objective
from pymc_robust.model.surface import surface
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import local_curvature
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import complement
from pymc_robust.numerics.maximise import Surface
from pymc_robust.refusal import quoted

# In sds at the new η: how far out the marginal density is taken, for a parameter whose interval
# matters, and for one that need only be proper.
REPORTED, OTHER = 3, 9
# It must fall by this much an sd. A normal that is 1.2 sds off centre does so at 3, and so does the
# scale of a t with 4 degrees of freedom.
LEAST_FALL = 1 / 3
# Each candidate costs two Hessians, so only small variables are tried, and only this many entries.
MOST_ENTRIES = 10
STEP = 1  # For the curvature, in the pilot's sds. A long step averages over kinks.


def drift(pilot: Pilot, eta: float) -> str | None:
    """Why the posterior at `eta` would be off centre or improper, if it would."""
    objective, theta, ratio = pilot.fit.objective, pilot.fit.theta, eta / pilot.eta
    if ratio >= 1 or objective.rows.has("loss") or len(theta) < 2 * objective.size:
        return None
    frame = Frame.whitening(theta, np.arange(objective.size))
    small = [p for p in objective.parameters if p.size == 1 or p.constrained]
    entries = [e for p in sorted(small, key=lambda p: p.size) for e in np.r_[p.where]]
    reported = entries if pilot.var_names is None else objective.entries(pilot.var_names)

    tempered, own = (_Tempered(objective, frame, factor) for factor in (ratio, 1.0))
    drifting = []
    with np.errstate(all="ignore"):
        for entry, side in product(entries[:MOST_ENTRIES], (-1, 1)):
            step = side * (reach := REPORTED if entry in reported else OTHER) * frame.axes[:, entry]
            # A tail that is long at the pilot's own η, as a group scale's is, is not η's doing.
            if tempered.fall(step) < reach * LEAST_FALL < own.fall(step) / 2:
                drifting.append(entry)
    if not drifting:
        return None
    return (
        f"At η = {eta:.3g} the data count as {eta * objective.rows.count:.2g} rows, for "
        f"{objective.size} parameters. The posterior of {quoted(objective.names[drifting])} would "
        "then drift far from the estimate, or be improper. Use `pmr.adjust`, which gives each "
        "parameter its own width, or name only those that matter with `var_names`."
    )


@dataclass(frozen=True)
class _Tempered:
    """The posterior with `ratio` times the pilot's η, in the pilot's coordinates."""

    objective: Objective
    frame: Frame
    ratio: float

    @cached_property
    def density(self) -> Surface:
        weights = np.where(self.objective.rows.used, self.ratio, 0.0)
        return surface(self.objective, self.frame.center, self.frame.basis, weights, True)

    def curvature(self, at: Floats) -> Floats:
        return local_curvature(lambda z: self.density(at + z)[1], self.frame.size, STEP)

    @cached_property
    def central(self) -> Floats:
        return self.curvature(np.zeros(self.frame.size))

    def fall(self, step: Floats) -> float:
        """That of the marginal log density along `step`, which is in sds of this posterior."""
        axis = step / np.linalg.norm(step)
        far, rest = step / np.sqrt(axis @ self.central @ axis), complement(axis[:, None])
        # The slope is the prior's pull, which moves a centre as it should.
        height, slope = self.density(0 * step)
        volume = _log_ratio(rest.T @ self.curvature(far) @ rest, rest.T @ self.central @ rest)
        return float(height + slope @ far - self.density(far)[0] + volume / 2)


def _log_ratio(there: Floats, here: Floats) -> float:
    """Of two determinants. NaN unless both matrices are positive definite."""
    if not np.isfinite(there + here).all():
        return np.nan
    return float(np.log(np.linalg.eigvalsh(there)).sum() - np.log(np.linalg.eigvalsh(here)).sum())
