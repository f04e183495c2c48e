"""One draw of a model's martingale posterior: θ updated by the scores of simulated rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.engine import Adjusted
from pymc_robust.methods.martingale.fisher import Fisher
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import power

BATCHES = 7  # Simulated data sets for each draw. More follow the row-by-row updates more closely.


@dataclass(frozen=True)
class Predictive:
    """A worker's task: given a seed and a count, make that many draws of θ.

    Rows come in batches that each add an equal share of the variance, and one normal step stands
    for all the rest. The batches' steps are scaled so that their variance is that of single rows.

    Attributes
    ----------
    start
        The estimate from the observed rows.
    matrix
        What multiplies each of the model's own steps, in the coordinates of `information`. Any
        fixed matrix leaves them a martingale.
    """

    objective: PyMCObjective
    information: Fisher
    start: Floats
    matrix: Floats

    @classmethod
    def of(cls, objective: PyMCObjective, information: Fisher, reference: Adjusted) -> Self:
        """Start at the reference's centre, since a maximum overfits, and aim at any sandwich."""
        if (result := reference.estimate) is None:
            return cls(objective, information, reference.theta.mean(axis=0), np.eye(objective.size))
        start, root = result.frame.center, np.linalg.solve(information.basis, result.frame.basis)
        own = information.inverse(information.coordinates(start), -0.5)
        return cls(objective, information, start, power(root @ result.width @ root.T, 0.5) @ own)

    def __call__(self, task: tuple[int, int]) -> Floats:
        """The draws, one a row. One that leaves the model's support is NaN."""
        rng = np.random.default_rng(task[0])
        with np.errstate(all="ignore"):
            return np.array([self._draw(rng) for _ in range(task[1])])

    def _draw(self, rng: np.random.Generator) -> Floats:
        information, rows = self.information, self.objective.rows
        count = rows.frequency[rows.used].sum()
        ends = np.ceil(count / (1 - np.arange(BATCHES + 1) / (BATCHES + 1)))
        # The variance left after row m is n Σ i⁻² over i > m, in squared standard errors.
        remaining = count * scipy.special.polygamma(1, ends + 1)
        z = information.coordinates(self.start)
        for size, variance in zip(np.diff(ends), -np.diff(remaining), strict=True):
            if size:
                score = self._score(information.center + information.basis @ z, int(size), rng)
                if not np.isfinite(score).all():
                    return z * np.nan
                step = information.inverse(z) @ (score @ information.basis)
                z = z + np.sqrt(variance) * self.matrix @ step
        step = information.inverse(z, 0.5) @ rng.normal(size=len(z))
        z = z + np.sqrt(remaining[-1]) * self.matrix @ step
        return information.center + information.basis @ z

    def _score(self, theta: Floats, size: int, rng: np.random.Generator) -> Floats:
        """The score of a batch of new rows, scaled so that its variance is the information."""
        objective = self.objective
        copies = objective.rows.frequency * objective.rows.used
        picks = rng.multinomial(size, copies / copies.sum())
        # A row picked k times is simulated once, so weight it by √k to get the same variance.
        shares = picks * copies.sum() / size / np.where(copies > 0, copies, np.inf)
        weights = np.sqrt(shares / np.where(objective.factors > 0, objective.factors, np.inf))
        return objective.replicate(theta, rng).gradient(theta, weights)[1]
