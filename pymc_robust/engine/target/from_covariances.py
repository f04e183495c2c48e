"""The target of refits, for any quantity, from its covariances with the units' log-likelihoods.

    variance = the posterior's − the data's share + the data's share × (observed sum / expected sum)

The sums are of squared covariances, under the design. The expected one is that of data simulated
from the model, so a right model needs no change whatever the posterior's shape.
"""

import numpy as np
import scipy

from pymc_robust.designs.small_sample import (
    MIN_DATA_SHARE,
    MIN_DOF,
    Curvatures,
    SmallSample,
    must_borrow,
)
from pymc_robust.engine.influence.covariances import Covariances
from pymc_robust.engine.target.prediction import Prediction
from pymc_robust.model.quantities import LARGE_VARIABLE
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.linalg import quadratic
from pymc_robust.numerics.tails import t_factor

# The entries of a large variable, such as a field, pool their variance ratios. The pool adds at
# most the first number of degrees of freedom, so that one entry can still differ, and at most the
# second for each effectively independent entry.
POOL_DOF, DOF_EACH = 10, 0.25
# A fit absorbs part of its errors. The share that is left is taken to be at least this.
LEAST_LEFT = 0.5


def predict(
    influence: Covariances, slopes: Floats, names: np.ndarray, typical: float = 1
) -> Prediction:
    """Apply the formula and the small-sample rule.

    `names` has each quantity's variable, and `typical` is the excess to borrow.
    """
    share = quadratic(influence.sensitivity, slopes).clip(1e-12, 1)
    seen, expected, left = (
        quadratic(x, slopes)
        for x in (influence.variability, influence.expected, influence.after_absorbing)
    )
    # A right model's sum is no more than the posterior variance. Simulations can say otherwise,
    # where they miss part of what latent values would absorb.
    expected = expected.clip(max=1 + 1 / (2 * len(influence.simulated)))
    kept = (left / seen.clip(1e-12)).clip(LEAST_LEFT)
    excess = seen / np.minimum(expected, np.where(kept < 1, kept * share, np.inf)).clip(1e-12)
    working, dof = _dofs(influence, slopes)
    few = must_borrow(working) & (share > MIN_DATA_SHARE)
    # Clustering in several ways can give a negative sum, and one group has no variance between
    # groups. Both use the sum over independent rows instead.
    rows = influence.scores / np.sqrt(influence.fit.objective.rows.frequency.clip(1e-300))[:, None]
    by_rows = quadratic(rows.T @ rows, slopes) / share
    excess = np.where((excess < 0) | (few & influence.local.any()), by_rows, excess)
    # Refits cannot add t tails, so heavy-tailed scores lower the dof no further than `MIN_DOF`.
    used, pooled = np.minimum(working, dof.clip(MIN_DOF)), excess.copy()
    for name, count in zip(*np.unique(names, return_counts=True), strict=True):
        if count > LARGE_VARIABLE:
            own = names == name
            pooled[own], gained = _moderated(excess[own], working[own], share[own], slopes[:, own])
            used[own] += gained
    if influence.local.any():
        used[few] = np.inf
    else:
        pooled[few], used[few] = max(typical, 1), used[few].clip(MIN_DOF)
    variance = 1 + share * (pooled - 1)
    # Satterthwaite's degrees of freedom: the prior's part of the variance is known exactly.
    part = (share * pooled / variance.clip(1e-12)).clip(1e-6)
    width = variance * t_factor(used / part**2) ** 2
    return Prediction(variance, width, share, excess, working, dof, few)


def _dofs(influence: Covariances, slopes: Floats) -> tuple[Floats, Floats]:
    """The rule's degrees of freedom, from each unit's curvature along each quantity."""
    found = []
    for part in np.array_split(slopes, slopes.shape[1] // 50 + 1, axis=1):
        along, curvatures, size = influence.simulated @ part, [], part.shape[1]
        for grouping in influence.units.groupings:
            own = np.mean([(grouping.sums @ one) ** 2 for one in along], axis=0)
            own, none = own * grouping.copies[:, None], np.empty((0, size, size))
            curvatures.append(Curvatures.of(np.arange(0), none, own, np.zeros(len(own))))
        rule = SmallSample(influence.units, curvatures, [own @ part for own in influence.steps])
        found.append(rule.precision(np.eye(size))[1:3])
    working, dof = np.hstack(found)
    return working, dof


def _moderated(
    excess: Floats, dofs: Floats, weights: Floats, slopes: Floats
) -> tuple[Floats, float]:
    """Smyth's (2004) moderated variances, and the degrees of freedom that each gains."""
    logs, dofs = np.log(excess.clip(1e-3)), dofs.clip(1, 1e6)
    real = np.cov(logs, aweights=weights) - np.average(
        scipy.special.polygamma(1, dofs / 2), weights=weights
    )
    gram = slopes @ slopes.T
    independent = np.trace(gram) ** 2 / np.square(gram).sum()
    gained = min(2 / max(real, 2 / POOL_DOF), DOF_EACH * independent)
    return (dofs * excess + gained * np.average(excess, weights=weights)) / (dofs + gained), gained
