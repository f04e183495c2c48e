"""Pairs of nodes, as in trade between countries or ties in a network."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_robust.designs.base import MIN_UNITS, Design, Grouping, Units
from pymc_robust.designs.columns import name_of
from pymc_robust.designs.labels import numbered
from pymc_robust.designs.rows import Rows
from pymc_robust.refusal import Refusal


class Dyadic(Design):
    """Each row belongs to a pair of nodes, and rows that share a node may depend on one another.

    A pair may have several rows, in either direction or at several times. Each node is left out
    with all its pairs. That counts every pair twice, so the pairs' own term is subtracted.

    Parameters
    ----------
    first, second : array-like, str or dict
        Each row's two nodes, as labels are given to `Clustered`. A node has the same label in both.

    References
    ----------
    Aronow, Samii and Assenova (2015). Cluster-robust variance estimation for dyadic data. Political
    Analysis 23.

    Examples
    --------
    >>> trade = pmr.Dyadic("exporter", "importer")
    """

    def __init__(self, first: Any, second: Any) -> None:
        self.first, self.second = first, second

    def __repr__(self) -> str:
        return f"Dyadic({name_of(self.first) or '...'}, {name_of(self.second) or '...'})"

    def units(self, rows: Rows) -> Units:
        """Make each node a unit, less each pair."""
        both = [rows.spread(nodes)[rows.used].astype(object) for nodes in (self.first, self.second)]
        codes, nodes = numbered(pd.concat(both).rename(repr(self)), "labels")
        low, high = np.sort(codes.reshape(2, -1), axis=0)
        if (low == high).any():
            raise Refusal(
                f"{self!r} pairs a node with itself, in "
                f"{rows.describe(np.flatnonzero(rows.used)[low == high])}. Drop those rows before "
                "fitting. If you numbered each column apart, number the two together. If they "
                "label different things, use `pmr.Clustered(a, b)`."
            )
        if len(nodes) < MIN_UNITS:
            raise Refusal(f"{self!r} has only {len(nodes)} nodes, and five are the least.")
        if not len(np.intersect1d(*codes.reshape(2, -1))):
            raise Refusal(
                f"No node of {self!r} is in both columns. Label the nodes in the same way in both. "
                "If the columns label different things, use `pmr.Clustered(a, b)`."
            )
        index = np.full(len(rows), -1)
        pairs, index[rows.used] = np.unique(low * len(nodes) + high, return_inverse=True)
        ends, count = np.divmod(pairs, len(nodes)), len(pairs)
        places = np.concatenate(ends), np.tile(np.arange(count), 2)
        merged = scipy.sparse.csr_array((np.ones(2 * count), places))
        labels = pd.MultiIndex.from_arrays([nodes[end] for end in ends])
        groupings = (
            Grouping(index, nodes, np.ones(len(nodes)), merged=merged),
            Grouping(index, labels, np.ones(count), sign=-1),
        )
        description = f"dependence between the pairs that share one of {len(nodes)} nodes"
        # A node's effect adds the square of its rows to a sum's variance, so hubs dominate it.
        variances = (groupings[0].sums @ (rows.weight * rows.frequency)) ** 2
        dof = variances.sum() ** 2 / (variances @ variances) - 1
        return Units(groupings, len(nodes) - 1, description, most_dof=max(dof, 1))
