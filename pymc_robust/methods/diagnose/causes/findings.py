"""One test's result."""

from enum import StrEnum
from typing import NamedTuple

from pymc_robust.methods.diagnose.causes.columns import Candidate
from pymc_robust.methods.diagnose.causes.predictor import Coefficient, Predictor
from pymc_robust.numerics.arrays import Floats


class Kind(StrEnum):
    """How a parameter fails to be constant. Each reads between its name and the column's."""

    CHANGES = "changes with"
    CURVES = "curves with"
    VARIES = "varies by"
    DRIFTS = "drifts over"
    DRIFTS_WITHIN = "drifts within"
    BY_ROW = "varies from row to row"


class Finding(NamedTuple):
    """A test of the coefficient number `place` of a predictor, on the rows that it was run on.

    Attributes
    ----------
    deviate
        The evidence, as a standard normal deviate.
    time
        Under `Kind.DRIFTS_WITHIN`, the times. The `column` then has the series.
    scores
        Under `Kind.BY_ROW`, the level's scores in the data, and under the model.
    """

    predictor: Predictor
    place: int
    kind: Kind
    column: Candidate | None
    deviate: float
    time: Candidate | None = None
    scores: tuple[Floats, Floats] | None = None

    @property
    def coefficient(self) -> Coefficient:
        """The parameter that was tested."""
        return self.predictor.coefficients[self.place]

    @property
    def is_of_design(self) -> bool:
        """Whether it tests for groups that share their mean."""
        return self.kind == Kind.VARIES and self.predictor.is_mean and not self.place

    @property
    def tier(self) -> int:
        """Its place in the order in which faults set off one another's tests.

        A random slope makes a series drift, a fault in the mean changes the scale's scores, and
        any of them makes the rows vary.
        """
        if self.kind == Kind.BY_ROW:
            return 4
        return 2 * (not self.predictor.is_mean) + (self.kind == Kind.DRIFTS_WITHIN)
