"""What every design gives the methods: units, and a rule for adding up their scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from pymc_robust.designs.calibration import Calibration
from pymc_robust.designs.kernels import Identity, Kernel, WithinStrata, mean_weights
from pymc_robust.designs.resampling import Exchangeable, Resampler
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.linalg import along_rows, symmetric
from pymc_robust.refusal import Refusal

# With fewer units, a variance estimate is off by a factor of 3 in over a tenth of samples.
MIN_UNITS = 5


@dataclass(frozen=True)
class Grouping:
    """One partition of a model's terms into units.

    Attributes
    ----------
    index
        Each term's unit, or -1 for a term of weight 0.
    labels
        Each unit's name.
    copies
        How many identical, independent copies each unit stands for (frequency weights).
    kernel
        The weights on pairs of units. None means that units are independent.
    sign
        This partition's sign in an inclusion-exclusion sum.
    inflation
        What makes up for centring the values, where the small-sample rule is not used.
    merged
        If units overlap, as a network's nodes do: `index` gives each term's cell, and this matrix
        has a 1 where a unit (row) contains a cell (column).
    """

    index: Ints
    labels: pd.Index
    copies: Floats
    kernel: Kernel | None = None
    sign: int = 1
    inflation: float = 1.0
    merged: "scipy.sparse.csr_array | None" = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sums(self) -> "scipy.sparse.csr_array":
        """The matrix from terms to one copy of each unit."""
        return self.summing(self.index)

    def totals(self, values: Floats) -> Floats:
        """`sums` times a matrix with one row a term, or times each in a stack. It may be a view."""
        return values if self._is_identity else along_rows(self.sums, values)

    @cached_property
    def _is_identity(self) -> bool:
        single = self.merged is None and (self.copies == 1).all()
        return bool(single and np.array_equal(self.index, np.arange(len(self))))

    @property
    def weights(self) -> Kernel:
        """K, whether or not the units are independent."""
        return self.kernel or Identity(self.copies)

    @cached_property
    def overlap(self) -> float:
        """How many units each term belongs to."""
        return 1 if self.merged is None else self.merged.sum(axis=0).max()

    @property
    def cells(self) -> int:
        """How many values `index` takes."""
        return len(self) if self.merged is None else self.merged.shape[1]

    def summing(self, index: Ints) -> "scipy.sparse.csr_array":
        """As `sums`, for any terms with an index like `index`. A negative entry is left out."""
        terms = np.flatnonzero(index >= 0)
        shares = 1 / self.copies[index[terms]] if self.merged is None else np.ones(len(terms))
        sums = scipy.sparse.csr_array((shares, (index[terms], terms)), (self.cells, len(index)))
        return sums if self.merged is None else self.merged @ sums

    def centred(self, values: Floats) -> Floats:
        """One row a unit, less the mean row."""
        return values - self.copies @ values / self.copies.sum()

    def by_term(self, values: Floats) -> Floats:
        """Give each term its unit's value. A term that the model leaves out gets 0."""
        return np.append(values, 0.0)[self.index]

    def covariance(self, values: Floats) -> Floats:
        """Estimate the covariance of the sum of `values`, given for one copy of each unit."""
        if self.kernel is None:
            return self.independent_covariance(values)
        return values.T @ (self.copies[:, None] * self.kernel.times(values))

    def independent_covariance(self, values: Floats) -> Floats:
        """Estimate that covariance as if the units were independent."""
        return values.T @ (values if (self.copies == 1).all() else self.copies[:, None] * values)


@dataclass(frozen=True)
class Units:
    """A design, resolved against one model's data.

    Attributes
    ----------
    groupings
        One partition, or several signed ones for clustering in several ways.
    dof
        The degrees of freedom of the variance of a mean.
    description
        What was assumed, in words that follow "assuming".
    single_terms
        Whether each unit is one term. Each parameter then costs a degree of freedom.
    independent_rows
        Whether no more was assumed than is by default.
    caution
        What is added to one over every contrast's degrees of freedom, to allow for more dependence
        than the kernel sees.
    replicates
        A survey's replicate weights over its own, one row a unit, and each replicate's scale.
    most_dof
        A limit on every contrast's degrees of freedom, where the working model overrates them.
    pieces
        Under replicate weights, whose units are rows, the PSUs that the replicates show.
    calibration
        What a survey's weights were calibrated on.
    """

    groupings: tuple[Grouping, ...]
    dof: float
    description: str
    single_terms: bool = False
    independent_rows: bool = False
    caution: float = 0.0
    replicates: tuple[Floats, Floats] | None = None
    most_dof: float = np.inf
    pieces: Grouping | None = None
    calibration: Calibration | None = None

    @property
    def separate(self) -> Grouping | None:
        """Independent parts of the data, each of which can be left out, if there are any."""
        grouping, *others = self.groupings
        apart = not others and isinstance(grouping.weights, Identity | WithinStrata)
        return grouping if apart else self.pieces

    @property
    def overlap(self) -> bool:
        """Whether the units are a network's nodes, which share their terms."""
        return self.groupings[0].merged is not None

    def calibrated(self, scores: Floats) -> Floats:
        """The part of the terms' scores that varies from sample to sample."""
        return self.calibration.residuals(scores) if self.calibration else scores

    def unit_scores(self, scores: Floats) -> list[Floats]:
        """For each grouping, the terms' scores summed within units and centred."""
        scores = self.calibrated(scores)
        return [grouping.centred(grouping.totals(scores)) for grouping in self.groupings]

    def covariance(
        self, values: Sequence[Floats], factors: Sequence[float] | None = None
    ) -> Floats:
        """The design's estimate of a sum's covariance, from each grouping's rows of values."""
        ways = zip(self.groupings, values, factors or [1.0] * len(values), strict=True)
        return symmetric(np.sum([g.sign * f * g.covariance(rows) for g, rows, f in ways], axis=0))

    def variability(self, scores: Floats) -> Floats:
        """V, the covariance of the summed scores, from one row a term."""
        return self.covariance(self.unit_scores(scores))

    def residual_dof(self, parameters: int) -> float:
        """The degrees of freedom that are left once `parameters` have been fitted."""
        return self.dof - max(parameters - 1, 0) if self.single_terms else self.dof


class Design(ABC):
    """A declaration of which observations are independent. Subclass it to add a design."""

    @abstractmethod
    def units(self, rows: Rows) -> Units:
        """Resolve the design against a model's data terms."""

    def resampler(self, units: Units) -> Resampler:
        """How to resample the units. A design whose units are not independent overrides this."""
        grouping, *others = units.groupings
        if others or grouping.kernel:
            raise Refusal(
                f"Assuming {units.description}, the data do not fall into independent pieces that "
                "could be resampled. Use `pmr.adjust`, which serves this design, or pass "
                "`pmr.Clustered` with one set of clusters that are large enough to be independent."
            )
        return Exchangeable(grouping.copies, units.dof)


@dataclass(frozen=True)
class Known(Design):
    """A design that has been resolved already."""

    known: Units

    def units(self, rows: Rows) -> Units:
        """Those units."""
        return self.known


def group(rows: Rows, codes: Ints, labels: pd.Index) -> Grouping:
    """Make the units that `codes` names, leaving out terms and units of weight 0."""
    used = np.bincount(codes[rows.used], minlength=len(labels)) > 0
    index = np.where(rows.used, (np.cumsum(used) - 1)[codes], -1)
    return Grouping(index, labels[used], np.ones(used.sum()))


def intersect(rows: Rows, first: Grouping, second: Grouping) -> Grouping:
    """Make one unit of each pair of units that share a term."""
    pairs, codes = np.unique(first.index * len(second) + second.index, return_inverse=True)
    left, right = np.divmod(np.maximum(pairs, 0), len(second))
    labels = pd.MultiIndex.from_arrays(
        [first.labels.to_flat_index()[left], second.labels.to_flat_index()[right]]
    )
    return group(rows, codes, labels)


def per_unit(grouping: Grouping, values: Floats) -> tuple[Floats, Ints]:
    """Take each unit's value from its terms, and list the units whose terms disagree."""
    used = grouping.index >= 0
    index, values = grouping.index[used], values[used]
    taken = np.zeros(len(grouping))
    taken[index] = values
    return taken, np.unique(index[taken[index] != values])


def near_pairs(grouping: Grouping, kernel: Kernel, sizes: Floats, description: str) -> Units:
    """The units of a design that weights nearby pairs. Unit g holds `sizes[g]` rows."""
    mean, mean_square = mean_weights(kernel, sizes)
    grouping = replace(grouping, kernel=kernel, inflation=1 / (1 - mean))
    return Units((grouping,), 1 / mean_square, description)
