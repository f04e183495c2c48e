"""A known true model, for data that have no independent units."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymc_robust.designs.base import Design, Grouping, Units
from pymc_robust.designs.kernels import WithinStrata
from pymc_robust.designs.rows import Rows
from pymc_robust.numerics.budgets import MIN_DRAWS
from pymc_robust.refusal import Refusal

type Simulate = Callable[[dict[str, Any], np.random.Generator], Any]
type DesignOrSimulator = Design | Simulator | Simulate | None


@dataclass(frozen=True)
class Simulator:
    """A way to draw data from the true model. `sandwich`, `adjust` and `curvature` take it.

    A bare function can be passed as `design` too, and stands for `Simulator(function)`.

    Parameters
    ----------
    simulate : callable
        `simulate(params, rng)` draws one data set. `params` has the model's parameters and
        Deterministics by name, on your own scale. It returns an array in the shape of the observed
        data, or a dict of such arrays by the names of observed variables and `pm.Data`.
    statistic : callable, optional
        For a true model p(y | θ) ∝ exp(Σ θ[name] · s[name]). `statistic(y)` takes data as
        `simulate` returns them, and gives the dict s, by the names of parameters or Deterministics.
        The result then has the true posterior's mean and covariance (Stoehr and Friel).
    draws : int
        How many data sets to simulate. The error in an sd is about 1 / √(2 · draws).

    References
    ----------
    Stoehr and Friel (2015). Calibration of conditional composite likelihood for Bayesian inference
    on Gibbs random fields. Proceedings of Machine Learning Research 38.

    Examples
    --------
    >>> X = model["X"].get_value()
    >>> def simulate(params, rng):
    ...     return X @ params["b"] + X[:, 1] ** 2 * rng.normal(size=len(X))
    >>> robust = pmr.adjust(idata, design=pmr.Simulator(simulate, draws=200), model=model)
    """

    simulate: Simulate
    _: KW_ONLY
    statistic: Callable[[Any], Mapping[str, Any]] | None = None
    draws: int = 1000

    def __post_init__(self) -> None:
        try:
            signature(self.simulate).bind({}, None)
        except TypeError as error:
            raise TypeError(
                f"A simulator must be a function `simulate(params, rng)`: {error}."
            ) from None
        if not (self.statistic is None or callable(self.statistic)):
            raise TypeError("`statistic` must be a function of the data, which returns a dict.")
        if not isinstance(self.draws, Integral) or self.draws < MIN_DRAWS:
            raise Refusal(f"`draws` must be a whole number from {MIN_DRAWS}, not {self.draws}.")

    def units(self, rows: Rows) -> Units:
        """Each simulated data set is a unit, and V is the sample covariance of their scores."""
        if (rows.frequency != 1).any():
            raise Refusal(
                "A simulator draws each row once, so it cannot stand for the independent copies "
                "that frequency weights count. Repeat the rows, and leave out the weights."
            )
        if self.statistic and np.ptp(rows.weight):
            raise Refusal("The true posterior has no row weights. Leave out `statistic` or them.")
        each, ones = np.arange(self.draws), np.ones(self.draws)
        kernel = WithinStrata(0 * each, ones, np.array([1 / (self.draws - 1)]))
        kind = "the exponential family" if self.statistic else "the model"
        grouping = Grouping(each, pd.Index(each), ones, kernel)
        return Units((grouping,), self.draws - 1, f"{kind} that the simulator draws from")


def as_simulator(design: Any) -> Simulator | None:
    """The simulator that a `design` argument stands for, if it stands for one."""
    if isinstance(design, Simulator):
        return design
    return Simulator(design) if callable(design) and not isinstance(design, type) else None


def is_matching(design: Any) -> bool:
    """Whether a `design` argument asks for the true posterior's mean and covariance."""
    return isinstance(design, Simulator) and design.statistic is not None
