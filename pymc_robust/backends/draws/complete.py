"""Whether the stored terms are the ones that were fitted, as far as the sampler's density shows.

That density less the terms should be the log prior. Where weights were left out of the terms, it
also holds a sum of log-likelihoods. Such a sum ties the parameters together, which most priors do
not. And unlike a joint normal prior, it is not quadratic, or it curves in every direction, or
curves upwards, or pulls with no curvature at all.
"""

import numpy as np

from pymc_robust.backends.draws.log_likelihood import LogLikelihood
from pymc_robust.backends.draws.prior import MOST_UNEXPLAINED, stored_curvature
from pymc_robust.backends.draws.surrogate import Approximation
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER
from pymc_robust.refusal import Refusal, quoted

DEGREE = 4  # Over a posterior's range, a polynomial of this degree follows any usual prior.
# A difference whose sd is under this many nats could hide weights that vary by at most a tenth.
HARMLESS = 0.1
# A joint prior has under this share of the curvature in some direction. The estimate lies within
# the second number of its sds, in each direction on average.
FREE_SHARE, MOST_CONFLICT = 0.05, 4
SLIGHT_TIES = 1e-4  # In nats squared. A joint prior that has less need not be normal.
SUMS = 100  # This many of the sketch's sums of terms are enough to follow another such sum.
LEAST_CURVATURE = 0.002  # A smaller share is taken to be this much, and may be negative.


def check_complete(found: Approximation, terms: LogLikelihood, rest: Floats, stated: bool) -> None:
    """Refuse terms that leave a `rest` of the sampler's density which is no prior.

    If the user has `stated` the weights, only their own absence from the terms is refused.
    """
    theta, rows, plain = found.z @ found.frame.axes, terms.rows, found.plain
    powers = np.hstack([theta**degree for degree in range(DEGREE + 1)])
    if rest.std() < HARMLESS or len(rest) < SAMPLES_PER_PARAMETER * powers.shape[1]:
        return
    data, joint = quoted(block.name for block in rows.blocks), _left(powers, rest)
    factors = rows.weight * rows.frequency
    if (factors != factors[0]).any():
        # The weights may have been fitted on another scale than the one that they were given on.
        sums = np.zeros((len(rest), 2))
        for draws, where, values in terms.pieces():
            sums[draws] += values @ np.column_stack([factors, factors**0])[where]
        if _left(np.hstack([powers, sums]), rest) < joint / 100:
            raise Refusal(
                f"The sampler's `lp` shows that the stored log-likelihood of {data} lacks its "
                "weights. Multiply each row's term by its weight, as it was fitted."
            )
    if stated:
        return
    quadratic = np.hstack([powers, plain.features(found.z)])
    by_normal, by_terms = (
        _left(x, rest) for x in (quadratic, np.hstack([quadratic, terms.sketch[:, -SUMS:]]))
    )
    # A hierarchical prior also reads variables that are not in θ, and then nothing can be told.
    ties = by_terms < min(joint / 2, MOST_UNEXPLAINED)
    normal = by_terms > by_normal / 2 or joint < SLIGHT_TIES
    if ties and not (normal and _could_be_prior(found, rest)):
        raise Refusal(
            f"The sampler's `lp` disagrees with the stored log-likelihood of {data}: what is left "
            "does not look like a prior. If the rows were weighted or tempered, as by NumPyro's "
            "`handlers.scale`, multiply each stored term by its weight, and pass those as "
            "`weights` or `frequency`. If the terms are as they were fitted, pass `weights=1`."
        )


def _left(features: Floats, values: Floats) -> float:
    """The residual variance of a regression."""
    features, values = features - features.mean(axis=0), values - values.mean()
    coefficients, _, rank, _ = np.linalg.lstsq(features, values, 1e-10)
    return float(np.square(values - features @ coefficients).sum() / max(len(values) - rank, 1))


def _could_be_prior(found: Approximation, rest: Floats) -> bool:
    shares, directions = np.linalg.eigh(stored_curvature(found.plain, [rest]))
    pulls = np.linalg.lstsq(found.z, rest - rest.mean())[0] @ directions
    conflict = np.mean(pulls**2 / shares.clip(LEAST_CURVATURE))
    return bool(-LEAST_CURVATURE < shares[0] < FREE_SHARE and conflict < MOST_CONFLICT**2)
