"""What keeps the cut's intervals honest under a wrong model, weights and dependent rows."""

from dataclasses import replace

import numpy as np
import scipy

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Units
from pymc_robust.designs.base import Design
from pymc_robust.engine import StretchRoute, estimate, prepare
from pymc_robust.methods.discrepancy.outcome import Outcome
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.linalg import apply, power
from pymc_robust.refusal import Refusal

# Parameters are widened only while there are this many rows for each, and for no more than this
# many. With fewer rows, a sandwich's noise alone would widen a right model's draws.
ROWS_PER_PARAMETER = 50
# Polynomials of the PIT up to this degree see errors in location, scale, skewness and kurtosis.
DEGREE = 4


def spread_draws(fit: Fit[PyMCObjective], design: Design, picked: Ints) -> Floats:
    """Some draws of θ, with the spread of an untempered posterior or the sandwich's if it is wider.

    A divergence depends on θ, and heavy tails leave a scale less certain than its posterior says.
    """
    objective, eta, center = fit.objective, min(fit.objective.eta, 1), fit.theta.mean(axis=0)
    # Small variables come first. Group effects have too few rows each for a sandwich.
    limit = min(ROWS_PER_PARAMETER, objective.rows.count / ROWS_PER_PARAMETER)
    smallest = sorted(objective.parameters, key=lambda p: p.size)
    names = [p.name for p in smallest[: (np.cumsum([p.size for p in smallest]) <= limit).sum()]]
    widened = _widened(fit, design, names, eta) if names else fit.theta
    theta = center + np.sqrt(eta) * (widened[picked] - center)
    # A move can leave the support where no transform guards it, as under an identity link.
    return np.where(np.isfinite(objective.logps(theta))[:, None], theta, fit.theta[picked])


def _widened(fit: Fit, design: Design, names: list[str], eta: float) -> Floats:
    """The draws, stretched wherever the sandwich over `eta` is wider than they are."""
    try:
        found = estimate(prepare(fit, design), design, names, jackknife=False)
        root, whiten = power(found.spread, 0.5), power(found.spread, -0.5)
        width = root @ apply(whiten @ found.plain @ whiten / eta, lambda x: x.clip(1)) @ root
        route = StretchRoute.of(replace(found, width=width))
    except Refusal:  # A curved posterior has no sandwich, but it still has a discrepancy.
        return fit.theta
    return route.fit.objective.outward(route.theta)


def design_effects(
    outcome: Outcome, units: Units, pit: Floats, stratum: Ints, strata: int
) -> Floats:
    """For each stratum, what to divide its weighted counts by to make them independent counts.

    It is the largest ratio, among smooth functions of the PIT, of the design's variance to that of
    independent rows. So it errs towards wide intervals.
    """
    mass = outcome.mass
    shapes = np.polynomial.legendre.legvander(2 * pit - 1, DEGREE)[:, 1:]

    def largest(scale: Floats) -> float:
        values = (scale * mass)[:, None] * shapes
        independent = shapes.T @ values + 1e-9 * mass.mean() * np.eye(DEGREE)
        return scipy.linalg.eigvalsh(_covariance_of_sum(units, outcome.used, values), independent)[
            -1
        ]

    effects = np.ones(strata)
    for number in np.unique(stratum):
        inside = stratum == number
        shapes[inside] -= np.average(shapes[inside], axis=0, weights=mass[inside])
        least = mass[inside].sum() / outcome.frequency[inside].sum()
        effects[number] = max(largest(inside.astype(float)), least)
    # Clusters that span strata move several of them at once.
    return effects * max(largest(1 / effects[stratum]), 1)


def _covariance_of_sum(units: Units, used: Bools, values: Floats) -> Floats:
    """The design's covariance of a sum, from one centred row for each term that is used."""
    by_term = np.zeros((len(used), values.shape[1]))
    by_term[used] = values
    sums = [grouping.sums @ by_term for grouping in units.groupings]
    return units.covariance(sums, [grouping.inflation for grouping in units.groupings])
