"""Directions along which a matrix of scores, one row a term, cannot give a variance."""

from collections.abc import Callable

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.linalg import normalised, null_space

FULL_LEVERAGE = 1 - 1e-8  # A leverage of 1, up to rounding.
# The shortcut in `may_be_one_signed`. If it gives up, the linear program decides.
TILTING_STEPS, MAX_FITTED = 8, 0.9  # The proof needs fitted values below 1; 0.9 leaves a margin.
MIN_POSITIVE = 1e-6  # A smaller score could be the linear program's own error.
# Under separation the log-likelihood never falls. It is checked at these distances, in sds.
DISTANCES, MAX_FALL = (0, 10, 1000), 0.01  # The fall that is allowed covers rounding.


def whitener(gram: Floats) -> Floats:
    """The columns W, outside the null space of a Gram matrix, with Wᵀ gram W = I."""
    values, vectors = np.linalg.eigh(gram)
    touched = values > 1e-12 * values.max(initial=0)
    return vectors[:, touched] / np.sqrt(values[touched])


def lone_directions(scores: Floats, members: "scipy.sparse.csr_array") -> dict[int, Floats]:
    """For each unit that has any, the directions along which only its own terms change.

    `members` has one row a unit, with its terms' shares in one copy of it.
    """
    whiten = whitener(scores.T @ scores)
    white = scores @ whiten
    found = {}
    for candidate in np.flatnonzero(members @ np.einsum("ij,ij->i", white, white) > FULL_LEVERAGE):
        own = members[[candidate]]
        rows = np.sqrt(own.data)[:, None] * white[own.indices]
        _, values, vectors = np.linalg.svd(rows, full_matrices=False)
        found[int(candidate)] = whiten @ vectors[values > FULL_LEVERAGE].T
    return found


def may_be_one_signed(scores: Floats) -> bool:
    """False if positive weights are found that make the scores sum to 0.

    No direction can then have every score 0 or more (Stiemke's lemma), and this is far
    cheaper than a linear program. Each iteration is a Newton step of exponential tilting.
    """
    weights = np.ones(len(scores))
    for _ in range(TILTING_STEPS):
        whiten = whitener(scores.T @ (weights[:, None] * scores))
        fitted = scores @ (whiten @ (whiten.T @ (weights @ scores)))
        if fitted.max(initial=0) < MAX_FITTED:
            return False
        weights *= np.exp(-fitted.clip(-1, 1))
    return True


def one_signed(scores: Floats) -> tuple[Bools, Floats]:
    """Find the direction that gives the most rows a positive score, and none a negative one.

    Returns those rows and the direction. The rows of `scores` must have length 1 or 0.
    """
    rows, direction = np.zeros(len(scores), bool), np.zeros(scores.shape[1])
    distinct = np.unique(scores.round(11), axis=0)
    while not rows.all():
        found = scipy.optimize.linprog(
            -scores[~rows].sum(axis=0), -distinct, np.zeros(len(distinct)), bounds=(-1, 1)
        ).x
        if found is None or not (new := (scores @ found > MIN_POSITIVE) & ~rows).any():
            break
        rows, direction = rows | new, direction + found
    return rows, direction


def separation(scores: Floats, height: Callable[[Floats], float]) -> Floats:
    """Orthonormal directions that raise some terms and change no other, however far they go.

    `height` is the terms' sum at a point in the scores' coordinates, in which an sd is about 1.
    """
    nothing = np.empty((scores.shape[1], 0))
    if not may_be_one_signed(scores):
        return nothing
    rows = normalised(scores)
    raised, direction = one_signed(rows)
    untouched = null_space(rows.T @ rows)
    directions = null_space(rows[~raised].T @ rows[~raised] + untouched @ untouched.T)
    if not raised.any() or not directions.size:
        return nothing
    # Scores also share a sign where a prior holds the fit far from the data. There, unlike under
    # separation, the log-likelihood falls again further along the direction.
    direction = directions @ (directions.T @ direction)
    direction /= np.linalg.norm(direction)
    here, far, farther = (height(distance * direction) for distance in DISTANCES)
    return nothing if far < here - MAX_FALL or farther < far - MAX_FALL else directions
