"""A fit's `log_likelihood` group, read in pieces so that it is never copied whole."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import Self

import numpy as np
import scipy
import xarray as xr

from pymc_robust.designs.rows import Block, Rows
from pymc_robust.model.fit import SAMPLE_DIMS, at_draws
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.model.provenance import made_by
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import BATCH_CELLS
from pymc_robust.numerics.draws import spread_over
from pymc_robust.refusal import Refusal, quoted

PIECE_DRAWS = 500  # The group is read in pieces of at most this many draws.
# The terms are projected on this many columns with random signs (a count sketch). That preserves
# any sum of their squares to about a tenth.
SKETCH = 256


@dataclass(frozen=True)
class LogLikelihood:
    """Every term at every draw.

    Attributes
    ----------
    arrays
        One for each of the blocks of `rows`, with the axes (chain, draw, ...).
    """

    rows: Rows
    arrays: Sequence[xr.DataArray]

    @classmethod
    def read(cls, idata: xr.DataTree, posterior: xr.Dataset, likelihood: Names) -> Self:
        """The group's variables, or the named ones, at the draws of `posterior`."""
        group = _group(idata)
        names = [*map(str, group)] if likelihood is None else as_names(likelihood, "likelihood")
        if unknown := [name for name in names if name not in group]:
            raise Refusal(
                f"`likelihood` has {quoted(unknown)}, but `log_likelihood` has {quoted(group)}."
            )
        arrays = [_pointwise(group[name], posterior) for name in dict.fromkeys(names)]
        blocks = tuple(
            Block(str(x.name), x.shape[2:], named_dims(x), np.arange(prod(x.shape[2:])))
            for x in arrays
        )
        stored = [idata[name] for name in ("observed_data", "constant_data") if name in idata]
        data = {n: (x, named_dims(x)) for own in stored for n, x in own.to_dataset().items()}
        indexes = {dim: index for dim, index in group.indexes.items() if dim not in SAMPLE_DIMS}
        coords = {name: x.values for name, x in group.coords.items() if x.ndim == 1}
        coords = {**posterior.indexes, **coords, **indexes}
        ones = np.ones(sum(len(block.present) for block in blocks))
        coords = {name: x for name, x in coords.items() if name not in SAMPLE_DIMS}
        return cls(Rows(blocks, ones, ones, coords, data, indexes=indexes), arrays)

    def pieces(self) -> Iterator[tuple[Ints, slice, Floats]]:
        """Some draws, some terms, and the values there. Each chunk of a Dask array is one piece."""
        for array, where in zip(self.arrays, self.rows.slices, strict=True):
            draws = np.arange(prod(array.shape[:2])).reshape(array.shape[:2])
            inner, length = prod(array.shape[3:]), min(array.shape[1], PIECE_DRAWS)
            steps = 1, length, max(BATCH_CELLS // (length * inner), 1)
            edges = [
                np.cumsum([0, *array.chunks[axis]])
                if array.chunks
                else [*range(0, array.shape[axis], step), array.shape[axis]]
                for axis, step in enumerate(steps)
            ]
            for piece in product(*([slice(*ends) for ends in pairwise(own)] for own in edges)):
                own, (start, stop) = draws[piece[:2]].ravel(), (piece[2].start, piece[2].stop)
                terms = slice(where.start + inner * start, where.start + inner * stop)
                yield own, terms, np.asarray(array[piece].values, float).reshape(len(own), -1)

    @cached_property
    def mixing(self) -> "scipy.sparse.csr_array":
        """The matrix from the terms to the columns of `sketch`."""
        count, rng = len(self.rows), np.random.default_rng(0)
        places = np.arange(count), rng.permutation(count) % SKETCH
        signed = scipy.sparse.csr_array((rng.choice([-1.0, 1.0], count), places))
        return scipy.sparse.hstack([signed, np.ones((count, 1))], format="csr")

    @property
    def sketch(self) -> Floats:
        """For each draw, a few random sums of the terms, and last their total."""
        return self._summaries[0]

    @property
    def some(self) -> Floats:
        """For each draw, as many of the terms themselves, spread evenly."""
        return self._summaries[1]

    @cached_property
    def _summaries(self) -> tuple[Floats, Floats]:
        found = np.zeros((prod(self.arrays[0].shape[:2]), self.mixing.shape[1]))
        bad, picked = np.zeros(len(self.rows), bool), spread_over(len(self.rows), SKETCH)
        some = np.zeros((len(found), len(picked)))
        for draws, terms, values in self.pieces():
            found[draws] += values @ self.mixing[terms]
            inside = slice(*np.searchsorted(picked, [terms.start, terms.stop]))
            some[draws, inside] = values[:, picked[inside] - terms.start]
            bad[terms] |= ~np.isfinite(values).all(axis=0)
        if bad.any():
            raise Refusal(
                f"The log-likelihood of {self.rows.describe(np.flatnonzero(bad))} is NaN or "
                "infinite at some draws, which no draw of that model's posterior can be. Compute "
                "it on the log scale throughout, and only for the rows that were fitted."
            )
        return found, some


def named_dims(array: xr.DataArray) -> tuple[str | None, ...]:
    """Its dims but `chain` and `draw`, with None for those that ArviZ made up."""
    dims = (str(dim) for dim in array.dims if dim not in SAMPLE_DIMS)
    return tuple(None if re.search(r"_dim_\d+$", dim) else dim for dim in dims)


def _group(idata: xr.DataTree) -> xr.Dataset:
    if "log_likelihood" in idata.children and idata["log_likelihood"].data_vars:
        return idata["log_likelihood"].to_dataset()
    if made_by(idata["posterior"].attrs):
        raise Refusal(
            "There is no model, and an adjusted fit keeps no `log_likelihood`. Pass `model=`, or "
            "the original fit."
        )
    raise Refusal(
        "There is no model, and the fit has no `log_likelihood` group. For a PyMC model, pass "
        "`model=` or call this inside `with model:`. For another sampler, store each row's "
        'log-likelihood, as with `az.from_cmdstanpy(fit, log_likelihood="log_lik")` or '
        "`az.from_numpyro(mcmc, log_likelihood=True)`."
    )


def _pointwise(array: xr.DataArray, posterior: xr.Dataset) -> xr.DataArray:
    if array.ndim < 3 or array.size == prod(array.sizes.get(dim, 1) for dim in SAMPLE_DIMS):
        raise Refusal(
            f"`{array.name}` in `log_likelihood` needs the dims `chain` and `draw`, and one term a "
            "row. A single, summed term has no units to compare: store each row's, or pass the "
            "PyMC model, whose joint densities are split for you."
        )
    return at_draws(array, posterior, f"`{array.name}` in `log_likelihood`")
