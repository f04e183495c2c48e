"""Control variates that take the nuisance parameters' noise out of gradients at draws.

Given the targets, a nuisance parameter's gradient g has mean 0, and so has 1 + g·e for its
departure e from any function of the targets (Stein's identity). With hundreds of effects, their
noise would otherwise leave several per cent of error in the targets' curvature, and so in a width.
The fit is split in two, and each half uses coefficients that were estimated on the other.
"""

from typing import NamedTuple, Self

import numpy as np

from pymc_robust.engine.structure.problem import Problem
from pymc_robust.model.objective import Objective
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.budgets import SOME_DRAWS
from pymc_robust.numerics.derivatives import coefficients
from pymc_robust.numerics.draws import scattered
from pymc_robust.numerics.frame import Frame

POINTS_PER_CONTROL = 20  # Fitting the controls' coefficients then costs little precision.


class Sample(NamedTuple):
    """Rows of θ, each with its log-likelihood, and the gradients of log posterior and log prior.

    `whole_prior` includes the density of the units' own effects, which `prior` counts as data.
    """

    theta: Floats
    values: Floats
    total: Floats
    prior: Floats
    whole_prior: Floats

    @classmethod
    def at(cls, objective: Objective, theta: Floats, true_prior: Bools) -> Self:
        """A point that is not a draw may lie outside the support, and is left out."""
        values, data = objective.totals(objective.gradient, theta)
        prior = whole = objective.totals(objective.prior_gradient, theta)[1]
        if not true_prior.all():
            prior = objective.totals(objective.prior_gradient, theta, true_prior.astype(float))[1]
        data += whole
        found = theta, values, data, prior, whole
        kept = np.isfinite(values) & np.isfinite(data).all(axis=1)
        return cls(*(found if kept.all() else (x[kept] for x in found)))


class Half(NamedTuple):
    """Some draws from one half of a fit.

    Attributes
    ----------
    slopes
        The regression of θ on the targets. It comes from the other half, so that its noise is
        independent of these draws', and of the other half's.
    controls
        For each draw, Σ(1 + g·e) over each of the largest variables of effects.
    """

    sample: Sample
    slopes: Floats
    controls: Floats


def most_points(size: int) -> int:
    """At how many points to take gradients at most, for a curvature of this size."""
    return max(SOME_DRAWS, 4 * size)


def split_in_halves(problem: Problem) -> list[Half]:
    """Both halves, each with gradients at enough draws for a regression of its own."""
    fit, targets, true_prior = problem.fit, problem.targets, problem.true_prior
    count = most_points(2 * len(targets)) // 2
    objective, frame, half = fit.objective, Frame.whitening(fit.theta, targets), len(fit.theta) // 2
    draws, some = (fit.theta[:half], fit.theta[half:]), scattered(half)[:count]
    samples = [Sample.at(objective, own[some], true_prior) for own in draws]
    # Terms that were fitted to the draws do not obey Stein's identity.
    smooth = ~objective.discrete & objective.exact
    smooth[targets] = False
    effects = [p.where for p in objective.parameters_in(smooth)]
    effects.sort(key=lambda where: where.start - where.stop)
    found = []
    for sample, other in zip(samples, (1, 0), strict=True):
        basis = _regression(frame, draws[other], samples[other], smooth)
        departures = sample.theta - frame.center - frame.coordinates(sample.theta) @ basis.T
        parts = (1 + sample.total * departures) * smooth
        sums = [parts[:, at].sum(axis=1) for at in effects[: count // POINTS_PER_CONTROL]]
        controls = np.reshape(sums, (len(sums), len(parts))).T
        found.append(Half(sample, basis @ frame.inverse, controls))
    return found


def _regression(frame: Frame, draws: Floats, sample: Sample, smooth: Bools) -> Floats:
    """The regression of θ on z over all the draws, moved towards one that allows for each g.

    For normal effects that are independent given z, the second is exact. Each entry takes the
    mixture of the two that has the least variance.
    """
    basis, z = frame.regression(draws), frame.coordinates(sample.theta)
    if (spare := len(z) - frame.size - 2) < POINTS_PER_CONTROL:
        return basis
    values, pulls = sample.theta[:, smooth], sample.total[:, smooth]
    weights, design = coefficients(z), np.column_stack([np.ones(len(z)), z])
    own, theirs = (x - design @ (weights @ x) for x in (values, pulls))
    products = (own * theirs).sum(axis=0)
    with np.errstate(all="ignore"):
        slope = np.nan_to_num(products / (theirs**2).sum(axis=0))
        left = np.nan_to_num(1 - slope * products / (own**2).sum(axis=0), nan=1).clip(0, 1)
    share = (1 - left) / (1 - left + left * (len(draws) / spare - 1))
    basis[smooth] += share[:, None] * ((weights[1:] @ (values - slope * pulls)).T - basis[smooth])
    return basis
