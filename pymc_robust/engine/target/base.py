"""The target of any quantity, whichever route delivers it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from pymc_robust.designs.base import Units
from pymc_robust.engine.influence.earlier import Carried
from pymc_robust.engine.target.own_noise import OwnNoise
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.linalg import normalised, positive_part, slopes_on
from pymc_robust.numerics.ranks import normal_scores


class Summed(NamedTuple):
    """The units' influence on a target's coordinates.

    Attributes
    ----------
    steps
        For each of the design's groupings, its units' jackknife steps.
    sensitivity, variability
        D, and the design's sum of the steps.
    """

    steps: list[Floats]
    sensitivity: Floats
    variability: Floats


class Target(ABC):
    """The jackknife and the small-sample rule, in coordinates where the curvature is I.

    A quantity's influence is its regression on those coordinates, times the units' steps. They are
    linear in θ where the posterior is near normal, and otherwise the likelihood's own.

    Attributes
    ----------
    narrows
        Whether it may ask for an interval that is narrower than the plain one.
    """

    narrows: ClassVar[bool]

    @property
    def own_noise(self) -> OwnNoise | None:
        """What the pooled effects gain, beyond `predict`, from their groups' own noise."""
        return None

    @property
    @abstractmethod
    def carried(self) -> Sequence[Carried]:
        """Any earlier fits, whose steps are among these."""

    @property
    def unestimated(self) -> Floats:
        """The part of the coordinates' covariance that no step shows, such as the prior's share."""
        sensitivity = self.summed.sensitivity
        return positive_part(np.eye(len(sensitivity)) - sensitivity)

    @property
    @abstractmethod
    def fit(self) -> Fit:
        """The fit that is corrected, with any non-centred effects centred."""

    @property
    @abstractmethod
    def units(self) -> Units:
        """The design's units."""

    @property
    @abstractmethod
    def regressors(self) -> tuple[Ints, Floats]:
        """The draws at which quantities are given, and the centred coordinates at each."""

    @property
    @abstractmethod
    def summed(self) -> Summed:
        """The units' influence on those coordinates."""

    @abstractmethod
    def predict(self, values: Floats, names: np.ndarray) -> Prediction:
        """The target of some quantities (columns) with these variables, from their values."""

    @abstractmethod
    def leaned(self, theta: Floats) -> Floats:
        """Draws of θ that have their widths, with those of scales and rates made lopsided."""

    def directions(self, values: Floats) -> tuple[Floats, Floats]:
        """Each quantity's direction (a column), and the share of its variance along that."""
        z, scores = self.regressors[1], normal_scores(values)
        slopes = slopes_on(z, scores)
        return normalised(slopes.T).T, (z @ slopes).var(axis=0) / scores.var(axis=0)
