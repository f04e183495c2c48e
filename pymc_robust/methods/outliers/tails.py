"""What the weights take from the model's own tails, put back.

Weights that fall in the tails bias a fit to clean data. The cure is to subtract the weighted
score's expectation under the model, as the density power loss's integral does.
That is the expected score of what the weights discount. Here a few simulated values from each
row's tails stand for it. Each adds a logistic function of its log density, which has the first two
derivatives of the integral, and is bounded, so that it cannot outweigh the real rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs.base import group
from pymc_robust.methods.outliers.modes import ModeFinder, discounting
from pymc_robust.model.structure import Structure
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import MIN_DRAWS
from pymc_robust.refusal import Refusal, quoted

# Values kept for each row, out of a hundred simulated data sets. They leave a tenth of a standard
# error of noise.
VALUES = 4
# Rows with frequencies need more of both. One set serves this many repeats, with twice that noise.
REPEATS_A_SET, MOST_SETS = 4, 250
# A logistic function starts at least this far up its range, which bounds it by ten times its slope.
LEAST_START = 0.1
# With parameters of their own for a ninth of the terms, σ fell by over half a standard error.
MOST_OWN = 0.05
STEP = 0.01  # For the weight's derivative, in log density.


@dataclass(frozen=True)
class Tails:
    """Each term gains the sum over k of `heights[k] · expit(logp(values[k]) − middles[k])`.

    Attributes
    ----------
    values
        For each observed variable, its simulated values along a first axis.
    heights, middles
        One row for each of those, and one column a term.
    """

    values: dict[str, np.ndarray]
    heights: Floats
    middles: Floats

    @classmethod
    def of(cls, finder: ModeFinder, theta: Floats, levels: Floats, seed: int) -> Self:
        """Simulate at θ. A value's chance of being kept is in proportion to the weight it loses."""
        objective, rng, rule = finder.objective, np.random.default_rng(seed), discounting(levels)
        sets = _sets(objective.rows.frequency)
        shape, count = (VALUES * sets, len(levels)), MIN_DRAWS * sets
        values: dict[str, np.ndarray] = {}
        terms, lost = np.zeros(shape), np.zeros(shape)
        # Each kept value is the survivor of its own share of the data sets.
        for number in range(count):
            drawn, k = _simulated(objective, theta, rng), number % len(terms)
            own = finder.terms(theta, objective.with_observed(drawn))
            loses = np.where(np.isfinite(own), 1 - rule(np.nan_to_num(own))[1], 0)
            lost[k] += loses
            replaced = rng.random(len(own)) * lost[k] < loses
            terms[k, replaced] = own[replaced]
            for (name, new), where in zip(drawn.items(), objective.rows.slices, strict=True):
                if name not in values:
                    values[name] = np.repeat(new[None], len(terms), axis=0)
                kept, rows = values[name][k], replaced[where]
                kept.reshape(len(rows), -1)[rows] = new.reshape(len(rows), -1)[rows]
        weights, ahead = (np.array([rule(own + step)[1] for own in terms]) for step in (0, STEP))
        start = ((ahead - weights) / STEP / (2 * (1 - weights))).clip(LEAST_START, 1 - LEAST_START)
        heights = lost / count / (start * (1 - start))
        return cls(values, heights, terms - scipy.special.logit(start))


def check_correctable(structure: Structure) -> None:
    """Refuse rows with parameters of their own, which no one θ describes, or too many repeats."""
    objective, rows = structure.objective, structure.objective.rows
    _sets(rows.frequency)
    own = structure.locals(group(rows, np.arange(len(rows)), pd.RangeIndex(len(rows))))
    if own.entries.sum() > MOST_OWN * rows.used.sum():
        names = quoted(p.name for p in objective.parameters_in(own.entries))
        raise Refusal(
            f"Each entry of {names} belongs to one row, as an imputed predictor does. The weights "
            "would then shrink the noise's scale, and that cannot be corrected. Use a heavy-tailed "
            "likelihood such as Student-t, or pass `unbiased=False`."
        )


def _sets(frequency: Floats) -> int:
    typical = frequency @ frequency / frequency.sum()
    if typical > (most := REPEATS_A_SET * MOST_SETS):
        raise Refusal(
            f"A row stands for {typical:.0f} repeats, and correcting the weights' bias takes "
            f"at most {most}. Model the counts themselves, or pass `unbiased=False`."
        )
    return int(np.ceil(typical / REPEATS_A_SET))


def _simulated(
    objective: PyMCObjective, theta: Floats, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    try:
        return objective.simulate(theta, rng)
    except NotImplementedError as error:
        raise Refusal(
            f"The weights would also trim the tails of clean data, which biases a scale by about "
            f"3%. Correcting that takes simulations of {quoted(objective.graph.data_names)}, and "
            "the model cannot make them. Write an observed variable that can draw, or pass "
            "`unbiased=False` to accept the bias."
        ) from error
