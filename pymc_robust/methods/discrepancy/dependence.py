"""What keeps the cut's intervals honest under a wrong model, weights and dependent rows."""

import numpy as np
import scipy

from pymc_robust.backends.pymc.objective import PyMCObjective
from pymc_robust.designs import Units
from pymc_robust.methods.discrepancy.outcome import Outcome
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Bools, Floats, Ints
from pymc_robust.numerics.frame import Frame

# A sandwich is estimated for at most this many parameters, and only with this many rows and draws
# for each. With fewer, its noise alone would widen a right model's draws.
MOST_WIDENED, ROWS_PER_PARAMETER, DRAWS_PER_PARAMETER = 50, 50, 20
# Polynomials of the PIT up to this degree see errors in location, scale, skewness and kurtosis.
DEGREE = 4
# Over this many draws, the log-likelihood may fall this many times as far as a quadratic does.
CHECKED, MOST_FALL = 100, 2


def spread_draws(fit: Fit[PyMCObjective], units: Units, picked: Ints) -> Floats:
    """Some draws of θ, with the spread of an untempered posterior or the sandwich's if it is wider.

    A divergence depends on θ, and heavy tails leave a scale less certain than its posterior says.
    `adjust` is not used: it refuses many models that have a discrepancy, and it also narrows.
    """
    objective, plain = fit.objective, fit.theta[picked]
    center, untemper = fit.theta.mean(axis=0), np.sqrt(min(objective.eta, 1))
    theta = center + untemper * (plain - center)
    limit = min(
        MOST_WIDENED,
        objective.rows.count / ROWS_PER_PARAMETER,
        len(fit.theta) / DRAWS_PER_PARAMETER,
    )
    # Small variables come first. Group effects have too few rows each for a sandwich.
    smallest = sorted(objective.parameters, key=lambda p: p.size)
    places = [p.where for p in smallest[: (np.cumsum([p.size for p in smallest]) <= limit).sum()]]
    if places:
        frame = Frame.whitening(fit.theta, np.r_[*places])
        used = objective.rows.used
        with np.errstate(invalid="ignore"):
            scores = np.column_stack(
                [
                    (objective.terms(center + step)[0] - objective.terms(center - step)[0])[used]
                    for step in frame.basis.T / 2
                ]
            )
        scores[~np.isfinite(scores)] = 0
        mass = objective.factors[used]
        scores -= np.outer(mass / mass.sum(), scores.sum(axis=0))
        ratios, axes = np.linalg.eigh(_covariance_of_sum(units, used, scores))
        extra = (axes * (np.sqrt(ratios.clip(untemper**2)) - untemper)) @ axes.T
        z = frame.coordinates(plain)
        moved = theta + z @ extra @ frame.basis.T
        # On a curved ridge a linear move leaves the data behind, and any model would look wrong.
        quadratic = ((untemper * z + z @ extra) ** 2 - (untemper * z) ** 2).sum(axis=1).mean() / 2
        before, after = (_mean_height(objective, own) for own in (theta, moved))
        theta = moved if before - after < MOST_FALL * quadratic + 1 else theta
    # A move can leave the support where no transform guards it, as under an identity link.
    inside = np.isfinite([objective.logp(point) for point in theta])
    return np.where(inside[:, None], theta, plain)


def _mean_height(objective: PyMCObjective, theta: Floats) -> float:
    """The log-likelihood's mean, over some draws at which it is finite."""
    some, used = theta[:: len(theta) // CHECKED + 1], objective.rows.used
    heights = np.array([objective.terms(point)[0][used].sum() for point in some])
    return float(heights[np.isfinite(heights)].mean())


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
