"""The small-sample rule for weighted means, such as an average effect or a mean score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_robust.designs.base import Units
from pymc_robust.designs.small_sample import (
    LEAST_MULTIWAY,
    MAX_LEVERAGE,
    Curvatures,
    Precision,
    SmallSample,
)
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.low_rank import LowRank


@dataclass(frozen=True)
class MeanSteps:
    """The rule for weighted means of the terms, in which a unit's leverage is its share of weight.

    Attributes
    ----------
    unbiased
        For each grouping, the units' (rows) jackknife steps in each mean (columns), without bias.
    """

    units: Units
    unbiased: list[Floats]
    dof: Floats

    @classmethod
    def of(cls, units: Units, shares: Any, deviations: Any) -> Self:
        """Both have one row a term: its share of each mean, and its part of that mean's error."""
        leverages, steps = [], []
        deviations = units.calibrated(_dense(deviations)) if units.calibration else deviations
        for grouping in units.groupings:
            share, scores = (_dense(grouping.sums @ x) for x in (shares, deviations))
            leverages.append(share)
            steps.append(grouping.centred(scores) / (1 - share.clip(max=MAX_LEVERAGE)))
        none, rules = (np.arange(0), LowRank.none(1)), []
        for column in range(shares.shape[1]):
            curvatures = [Curvatures.of(*none, x[:, [column]], x[:, column]) for x in leverages]
            own = [x[:, [column]] for x in steps]
            rules.append(SmallSample(units, curvatures, own).precision(np.ones((1, 1))))
        found = Precision(*np.hstack(rules))
        # Under node effects, the nodes' jackknife less that of the pairs is unbiased as it stands.
        bias, dof = 1 if units.overlap else found.bias, found.dof
        # One unit that holds all of a mean shows nothing of how such units vary.
        alone = np.max([own.max(axis=0) for own in leverages], axis=0) > MAX_LEVERAGE
        dof = np.where(alone, 1, np.minimum(dof, units.dof))
        return cls(units, [own / np.sqrt(bias) for own in steps], dof)


def floored_covariance(units: Units, steps: Sequence[Floats]) -> Floats:
    """The design's sum of some steps. A variance that has cancelled gets a floor."""
    found, pairs = units.covariance(steps), zip(units.groupings, steps, strict=True)
    ways = np.mean([g.copies @ own**2 for g, own in pairs if g.sign > 0], axis=0)
    least = np.where(np.diag(found) < 0, 1, LEAST_MULTIWAY * (len(steps) > 1)) * ways
    return found + np.diag((least - np.diag(found)).clip(0))


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
