"""Resamples that keep some of every parameter's data.

A resample that lacks a rare dummy's rows would give that parameter its prior. So where a resample
keeps too little of the information in any direction, the units that hold it are put back.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.model.objective import Objective
from pymc_robust.model.structure import Locals
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.derivatives import regress
from pymc_robust.numerics.draws import subset
from pymc_robust.numerics.frame import Frame
from pymc_robust.numerics.linalg import apply, normalised
from pymc_robust.refit.resampling import Resampling

# A resample keeps at least this share. One of four treated clusters is enough, so that the usual
# resamples stay as they were drawn.
LEAST_KEPT = 0.2
# Past this many entries of θ, the largest variables are left out. Those are pooled effects.
MOST_ENTRIES = 300


@dataclass(frozen=True)
class Informed:
    """Each term's information: the outer product of its row of `parts` is its part of H."""

    resampling: Resampling
    parts: Floats

    @classmethod
    def of(cls, objective: Objective, resampling: Resampling, own: Locals, theta: Floats) -> Self:
        """From the directions of the terms' scores, and the data's share of the curvature."""
        shared = [np.r_[p.where][~own.entries[p.where]] for p in objective.parameters]
        entries = np.concatenate(sorted(shared, key=len))[:MOST_ENTRIES]
        frame = Frame.whitening(theta, entries)
        some = subset(theta, 4 * frame.size + 100)
        true_prior = np.where(own.prior_unit < 0, 1.0, 0.0)
        pulls = objective.totals(objective.prior_gradient, some, true_prior)[1]
        prior = regress(frame.coordinates(some), pulls @ frame.basis).hessian()
        # A score's length is its residual's, which says nothing of what the term informs.
        rows = normalised(np.nan_to_num(objective.scores(some[0], frame.target_basis)))
        rows *= np.sqrt(objective.rows.frequency * objective.rows.used)[:, None]
        whiten = apply(rows.T @ rows, lambda x: (x > 1e-9) / np.sqrt(x.clip(1e-9)))
        return cls(resampling, rows @ whiten @ apply(prior, lambda x: np.sqrt(1 - x.clip(0, 1))))

    def counts(self, rng: np.random.Generator, size: float) -> Floats:
        """Draw a resample, and put back the units that it cannot do without."""
        resampling, parts = self.resampling, self.parts
        counts = resampling.resampler.counts(rng, size)
        while True:
            change = resampling.by_term(counts / size - 1)
            values, vectors = np.linalg.eigh(parts.T @ (change[:, None] * parts))
            lost = parts @ vectors[:, 1 + values < LEAST_KEPT]
            loads = resampling.by_unit((lost**2).sum(axis=1)) * (1 - counts / size)
            if not loads.max() > 0:
                return counts
            counts[loads > loads.max() / 2] = np.ceil(size)
