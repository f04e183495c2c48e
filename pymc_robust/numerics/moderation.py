"""Many noisy estimates of a variance, each pulled towards their common value.

References
----------
Smyth (2004). Linear models and empirical Bayes methods for assessing differential expression in
microarray experiments. Statistical Applications in Genetics and Molecular Biology 3.
"""

import numpy as np
import scipy

from pymc_robust.numerics.arrays import Floats

PRIOR_DOFS = np.geomspace(2, 200, 25)


def moderated(variances: Floats, dofs: Floats) -> tuple[Floats, float]:
    """Each estimate's weighted mean with the common value, and the latter's degrees of freedom.

    The estimates are taken to be that value times F variables, which is fitted by its likelihood.
    """
    if not (known := (dofs > 0) & (variances > 0)).any():
        return variances, 0.0
    own, prior = dofs[known], PRIOR_DOFS[:, None]
    common = np.full_like(prior, np.average(variances[known], weights=own))
    for _ in range(30):
        precisions = (prior + own) / (prior * common + own * variances[known])
        common = 1 / precisions.mean(axis=1, keepdims=True)
    best = scipy.stats.f.logpdf(variances[known], own, prior, 0, common).sum(axis=1).argmax()
    gained = float(prior[best, 0])
    return (gained * common[best] + dofs * variances) / (gained + dofs), gained
