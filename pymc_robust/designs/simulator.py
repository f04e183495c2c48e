"""A known true model, for data that have no independent units."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np

from pymc_robust.designs.base import Design, Units
from pymc_robust.designs.rows import Rows

type Simulate = Callable[[dict[str, Any], np.random.Generator], Any]
type DesignOrSimulator = Design | Simulate | None

MIN_DRAWS = 100


@dataclass(frozen=True)
class Simulator(Design):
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
            raise ValueError(f"`draws` must be a whole number from {MIN_DRAWS}, not {self.draws}.")

    def units(self, rows: Rows) -> Units:
        """Refuse: a method that asks for units cannot work from simulations."""
        raise TypeError(
            "This method needs independent units, and a simulator gives none. Pass a design such "
            "as `pmr.Spatial`, or use `pmr.sandwich`, `pmr.adjust` or `pmr.curvature`."
        )


def as_simulator(design: Any) -> Simulator | None:
    """The simulator that a `design` argument stands for, if it stands for one."""
    if isinstance(design, Design):
        return design if isinstance(design, Simulator) else None
    return Simulator(design) if callable(design) and not isinstance(design, type) else None


def is_matching(design: Any) -> bool:
    """Whether a `design` argument asks for the true posterior's mean and covariance."""
    return isinstance(design, Simulator) and design.statistic is not None
