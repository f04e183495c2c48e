"""What people report from a fit, as columns: parameters, Deterministics and fitted values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import entry_labels
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import BATCH_CELLS, WORKING_CELLS
from pymc_robust.numerics.draws import spread_over

# A large variable is represented by this many entries, spread evenly over it.
MOST_ENTRIES = 200
# With more entries than this, a variable is read as a whole, such as a curve or a field.
LARGE_VARIABLE = 30


@dataclass(frozen=True)
class Quantities:
    """Some entries of each variable, and of the inputs of each observed variable's distribution.

    Attributes
    ----------
    variables
        For each name, the flat positions of the entries that are taken.
    inputs
        For each observed variable, how many entries are taken.
    width
        How many numbers it takes to compute them at one draw.
    held
        Whether discrete parameters keep one value. No correction moves them, and their jumps
        would hide what it does move.
    """

    fit: Fit
    variables: dict[str, Ints]
    inputs: dict[str, int]
    width: int
    held: bool = False

    @classmethod
    def of(cls, fit: Fit, names: list[str] | None = None, *, inputs: bool = True) -> Self:
        """Some variables, by default `stored_names`, and the likelihood's `inputs`."""
        objective, first = fit.objective, values(fit, fit.theta[:1], names)
        variables = {name: spread_over(x.size, MOST_ENTRIES) for name, x in first.items()}
        given = objective.likelihood_inputs(fit.theta[:1], MOST_ENTRIES) if inputs else {}
        sizes = {name: x.size for name, x in given.items()}
        width = sum(x.size for x in first.values()) + objective.rows.work * bool(sizes)
        return cls(fit, variables, sizes, width, held=True)

    @property
    def unseen(self) -> list[str]:
        """The data whose fitted values are not among these, as a Potential's are not."""
        seen = {name.removesuffix("_observed") for name in self.inputs} | {*self.inputs}
        return [block.name for block in self.fit.objective.rows.blocks if block.name not in seen]

    @property
    def names(self) -> np.ndarray:
        """Each column's variable."""
        counts = [*map(len, self.variables.values()), *self.inputs.values()]
        return np.repeat([*self.variables, *self.inputs], counts)

    @property
    def labels(self) -> np.ndarray:
        """Each column's entry, as `az.summary` has it."""
        objective, labels = self.fit.objective, self.names.astype(object)
        first, start = objective.constrain(self.fit.theta[:1], list(self.variables)), 0
        for name, taken in self.variables.items():
            shape, dims = first[name].shape[1:], objective.dims(name)
            every = entry_labels(name, shape, dims, objective.rows.coords)
            labels[start : start + len(taken)] = [every[entry] for entry in taken]
            start += len(taken)
        return labels.astype(str)

    def affordable(self, least: int, most: int) -> int:
        """At how many draws to evaluate them: `most`, or fewer on large data, down to `least`."""
        return max(min(WORKING_CELLS // (2 * self.width), most), least)

    def at(self, theta: Floats) -> Floats:
        """One row a draw, and one column a quantity, whose draws lie side by side in memory."""
        objective, rows = self.fit.objective, []
        if self.held and objective.discrete.any():
            theta = np.where(objective.discrete, self.fit.theta[0], theta)
        for part in np.array_split(
            theta, min(len(theta) * self.width // BATCH_CELLS + 1, len(theta))
        ):
            found = values(self.fit, part, list(self.variables))
            columns = [found[name][:, taken] for name, taken in self.variables.items()]
            rows.append(np.hstack(columns))
        given = objective.likelihood_inputs(theta, MOST_ENTRIES).values() if self.inputs else []
        return np.vstack([np.vstack(rows).T, *(x.T for x in given)]).T


def stored_names(fit: Fit) -> list[str]:
    """The parameters, and the Deterministics that the posterior holds."""
    objective = fit.objective
    wanted = {*fit.posterior, *fit.reported, *(n for p in objective.parameters for n, _ in p.shown)}
    derived = [name for name in objective.derived if name in wanted]
    # What uses a missing observation varies with that observation's own noise.
    derived = [name for name in derived if objective.parents(name).isdisjoint(objective.imputed)]
    return [*(p.name for p in objective.parameters), *derived]


def values(fit: Fit, theta: Floats, names: list[str] | None = None) -> dict[str, Floats]:
    """Each variable, by default of `stored_names`, with one row a draw and one column an entry."""
    found = fit.objective.constrain(theta, names or stored_names(fit))
    return {name: x.reshape(len(theta), -1).astype(float, copy=False) for name, x in found.items()}


def is_continuous(draws: Floats) -> np.ndarray:
    """Which columns are finite and take many values, as a constant or an indicator does not."""
    ordered = np.sort(np.ascontiguousarray(draws.T)).T
    with np.errstate(invalid="ignore"):
        distinct = np.diff(ordered, axis=0) > 1e-12 * np.abs(ordered[1:])
    return np.isfinite(draws).all(axis=0) & (distinct.mean(axis=0) > 0.1)
