"""What a rule is given, and what it gives back."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.designs import Units
from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.engine import StretchRoute, estimate, prepare
from pymc_robust.methods.rates.information import Information
from pymc_robust.methods.rates.particles import Particles
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.units import read_units
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.hamiltonian import Hamiltonian
from pymc_robust.refit.workers import Workers
from pymc_robust.refusal import Refusal

MAX_MOVED_TERMS = 20_000  # Bounds the time of rules that evaluate every term at every HMC step.


@dataclass(frozen=True)
class Choice:
    """A rule's answer, if it has more to say than a number.

    Attributes
    ----------
    eta : float
        The learning rate.
    path : Dataset, optional
        What the rule saw, along the dim `step`: each `eta` that it tried, and its `criterion`,
        with an optional `criterion_mcse`. The criterion's `long_name` labels the plot.
    fault : str, optional
        Why the answer is not to be trusted. It becomes a warning that shows the path.
    notes : sequence of str
        Anything else that the reader should know.
    final : bool
        True if a pilot at another η would give the same answer, so `sample_calibrated` asks once.
        Such an answer is taken as it is, with no check that the posterior stays centred.

    Examples
    --------
    >>> def capped(pilot):
    ...     return pmr.rates.Choice(min(1, 1 / pilot.eigenvalues[0]), notes=["At most 1."])
    >>> pmr.learning_rate(idata, rule=capped, model=model).notes[0]
    'At most 1.'
    """

    eta: float
    path: xr.Dataset | None = None
    fault: str | None = None
    notes: Sequence[str] = ()
    final: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Pilot:
    """A fit at any η, under a design. A rule is a function from this to a number or a `Choice`.

    D and V are at η = 1, over the unconstrained parameters in `labels`, and are estimated when
    they are first asked for.

    Attributes
    ----------
    rng : Generator
        The source of a rule's random numbers.

    Examples
    --------
    >>> def geometric_mean(pilot):
    ...     return np.exp(-np.log(pilot.eigenvalues).mean())
    >>> pmr.learning_rate(idata, rule=geometric_mean, model=model).eta < 1
    True
    """

    fit: Fit
    design: DesignOrSimulator
    var_names: Names
    rng: np.random.Generator
    progressbar: bool = True
    cores: int | None = None
    executor: Executor | None = None

    @property
    def eta(self) -> float:
        """The learning rate of the fit."""
        return self.fit.objective.eta

    @property
    def labels(self) -> list[str]:
        """The parameters that are to be calibrated, such as `b[1]` and `sigma_log__`."""
        return self.information.estimate.labels

    @property
    def sensitivity(self) -> Floats:
        """D, the curvature of the log-likelihood or the loss."""
        return self.information.in_units(self.information.sensitivity)

    @property
    def variability(self) -> Floats:
        """V, the covariance of the summed scores under the design."""
        return self.information.in_units(self.information.variability)

    @property
    def eigenvalues(self) -> Floats:
        """Those of D⁻¹V, largest first. A right model has them all near 1."""
        return self.information.eigenvalues

    @cached_property
    def stretch(self) -> StretchRoute:
        """The fit's sandwich, and the draws that have it, refused if they fail their check.

        No η makes an interval lopsided, so the rules read a sandwich that has none.
        """
        return self.stretched(lopsided=False)

    def stretched(self, lopsided: bool) -> StretchRoute:
        """As `stretch`, but for whether the intervals of scales and rates are `lopsided`."""
        simulator = as_simulator(self.design)
        # Matching a true posterior moves the centre too, which no η does. Only V is wanted.
        design = replace(simulator, statistic=None) if simulator else self.design
        fit = prepare(self.fit, design)
        return StretchRoute.of(
            estimate(fit, design, self.var_names, lopsided=lopsided, random_seed=self.rng)
        )

    @cached_property
    def information(self) -> Information:
        """D and V, in coordinates that whiten the posterior."""
        return Information.of(self.stretch.estimate)

    @cached_property
    def units(self) -> Units:
        """The design's units. A simulator has none, and is refused."""
        return read_units(self.fit.structure, self.design)

    def map(self, job: Callable[[Any], Any], tasks: Sequence[Any], title: str) -> list[Any]:
        """Run `job` on each task, with the caller's workers and progress bar."""
        with Workers(job, self.cores, self.executor, self.progressbar) as workers:
            return workers.map_all(tasks, title)

    def some_draws(self, count: int) -> Floats:
        """Draws of θ, evenly spread over the fit."""
        theta = self.fit.theta
        return theta[np.linspace(0, len(theta), count, endpoint=False).astype(np.intp)]


type Rule = Callable[[Pilot], float | Choice]


def particles(objective: PyMCObjective, theta: Floats, weight: float, seed: int) -> Particles:
    """Start sequential Monte Carlo from draws of the posterior with this weight on every term."""
    weights = np.full(len(objective.rows), weight)
    return Particles(objective, theta, weights, Hamiltonian(np.random.default_rng(seed)))


def check_movable(objective: PyMCObjective, rule: str) -> None:
    """Refuse data on which moving hundreds of draws, thousands of times, would take hours."""
    if len(objective.rows) > MAX_MOVED_TERMS:
        raise Refusal(
            f"The data have {len(objective.rows):,} terms, and `{rule}` takes at most "
            f"{MAX_MOVED_TERMS:,}. Use the default rule, `pmr.rates.Conservative()`."
        )
