"""Rubin's rules, as draws.

With M imputations, U is the mean of their variances and B the variance of their means. The pooled
variance is U + (1 + 1/M)B, on Barnard and Rubin's degrees of freedom.
"""

from typing import NamedTuple

import numpy as np

from pymc_robust.backends.draws.supports import Interval
from pymc_robust.designs.small_sample import MIN_DOF
from pymc_robust.numerics.arrays import Bools, Floats
from pymc_robust.numerics.budgets import STANDARD_ERRORS
from pymc_robust.numerics.draws import skewness
from pymc_robust.numerics.tails import student_tails, t_factor

SUPPORTS = np.array([(0, 1), (0, np.inf), (-np.inf, 0), (-1, 1)])


class Pooled(NamedTuple):
    """Some quantities (columns): their draws, and what the imputations leave unknown of each."""

    draws: Floats
    dof: Floats
    missing: Floats


def pooled(draws: Floats, dof: Floats, bounded: Bools, rng: np.random.Generator) -> Pooled:
    """From draws with the axes (imputation, draw, quantity), and their complete-data `dof`.

    A quantity is pooled as it stands, which keeps linear relations, unless that takes it out of
    its range. It is then pooled as a logarithm or a logit. Unless it is known to be `bounded`, only
    a clear skew shows that it has such a range: a slope may be positive in every draw, and cross 0.
    """
    count, length, size = draws.shape
    mixing = rng.normal(size=(count * length, count))
    mixing = np.linalg.qr(mixing - mixing.mean(axis=0))[0] * np.sqrt(len(mixing))
    found, ends = _on_this_scale(draws, dof, mixing), np.tile([-np.inf, np.inf], (size, 1))
    flat, skew = draws.reshape(-1, size), _skew(draws)
    skew = np.where(bounded, np.inf, skew - STANDARD_ERRORS * np.sqrt(6 / len(flat)))
    for lower, upper in SUPPORTS:
        inside, kept = (((lower < x) & (x < upper)).all(axis=0) for x in (flat, found.draws))
        at = np.flatnonzero(inside & ~kept)
        own = _skew(Interval(lower, upper).forward(draws[..., at]))
        ends[at[own < skew[at]]], skew[at] = (lower, upper), np.minimum(own, skew[at])
    if np.isinf(ends).all():
        return found
    scale = Interval(*ends.T)
    found = _on_this_scale(scale.forward(flat).reshape(draws.shape), dof, mixing)
    return found._replace(draws=scale.backward(found.draws))


def _skew(draws: Floats) -> Floats:
    return np.abs(np.mean([skewness(own) for own in draws], axis=0))


def _on_this_scale(draws: Floats, complete: Floats, mixing: Floats) -> Pooled:
    """Each draw keeps its departure from its imputation's mean, and gets a random mix of means."""
    count, means = len(draws), draws.mean(axis=1)
    within = (draws - means[:, None]).reshape(len(mixing), -1) / t_factor(complete.clip(MIN_DOF))
    between = (means - means.mean(axis=0)) * np.sqrt((1 + 1 / count) / (count - 1))
    added = np.square(between).sum(axis=0)
    missing = added / (total := within.var(axis=0) + added)
    observed = (1 - 2 / (complete + 3)) * complete * (1 - missing)
    dof = 1 / (missing**2 / (count - 1) + 1 / observed.clip(1e-9))
    # A width that rests on very few units was borrowed, and has the least degrees of freedom.
    tails = 1 / (missing**2 / (count - 1) + 1 / observed.clip(MIN_DOF * (1 - missing)))
    standard = student_tails((within + mixing @ between) / np.sqrt(total), tails.clip(MIN_DOF))
    standard -= standard.mean(axis=0)
    reach = np.sqrt(total) * t_factor(tails.clip(1))
    return Pooled(means.mean(axis=0) + standard * reach, dof, missing)
