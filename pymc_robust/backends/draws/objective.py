"""The variables of a posterior that comes with no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_robust.backends.draws.supports import read_supports
from pymc_robust.backends.draws.surrogate import Approximation, Surrogate
from pymc_robust.backends.draws.unbounded import Unbounded
from pymc_robust.backends.draws.variables import EXACT, Variable
from pymc_robust.designs.rows import Rows
from pymc_robust.model.objective import Doubts
from pymc_robust.model.parameters import entry_labels
from pymc_robust.numerics.arrays import Floats, Ints

# The error of a Deterministic's quadratic regression grows with the cube of the stretch. It may
# reach this share of the new sd.
MOST_ERROR = 0.25
NEAR_BOUND = 0.8  # A suspected bound matters once a draw has gone this share of the way to it.


@dataclass
class DrawsObjective(Surrogate):
    """Parameters that were chosen from a posterior's variables, and the rest as their functions.

    Attributes
    ----------
    positions
        For each parameter, the flat positions of the entries that are in θ.
    variables
        Every variable that is continuous, the parameters among them.
    fixed
        The other variables, which are not moved.
    named_dims
        Each variable's dims.
    suspects
        The refusal for each parameter that may have a bound, in case a stretch crosses it.
    """

    approximation: Approximation
    rows: Rows
    positions: dict[str, Ints]
    variables: dict[str, Variable]
    fixed: dict[str, np.ndarray]
    named_dims: dict[str, tuple[str | None, ...]]
    suspects: list[Unbounded]

    def __post_init__(self) -> None:
        self.parameters = self.approximation.parameters
        determined = (name for name, own in self.variables.items() if own.determined)
        self.derived = [name for name in determined if name not in self.positions]

    @property
    def labels(self) -> list[str]:
        """A label for each entry of θ, unconstrained."""
        return [x for p in self.parameters for x in self._labels(p.value_name, p.name)]

    @property
    def names(self) -> np.ndarray:
        """The user's name for each entry of θ."""
        return np.array([x for p in self.parameters for x in self._labels(p.name, p.name)])

    def dims(self, name: str) -> tuple[str | None, ...]:
        """A variable's dims."""
        return self.named_dims.get(name, ())

    def parents(self, name: str) -> set[str]:
        """All the parameters: a regression does not say which of them it could do without."""
        return set(self.positions)

    def unconstrain(self, draws: Mapping[str, np.ndarray]) -> Floats:
        """θ for each draw."""
        whole = (self.variables[name].support.forward(draws[name]) for name in self.positions)
        pairs = zip(whole, self.positions.values(), strict=True)
        return np.hstack([x.reshape(len(x), -1)[:, taken] for x, taken in pairs])

    def constrain(
        self,
        theta: Floats,
        names: Sequence[str] | None = None,
        imputed: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """The parameters, or any named Deterministics, for each row of `theta`."""
        z = self.approximation.frame.coordinates(theta)
        return {n: self.variables[n].at(z) for n in (self.positions if names is None else names)}

    def carried(self, theta: Floats) -> dict[str, np.ndarray]:
        """Every stored variable, moved to `theta` by its regression on the parameters."""
        z = self.approximation.frame.coordinates(theta)
        moved = {name: own.moved(z) for name, own in self.variables.items()}
        for suspect in self.suspects:
            old = {name: self.variables[name].draws for name in suspect.guessed}
            for name, support in read_supports(suspect.guessed, old).items():
                center = moved[name].mean(axis=0)
                if not support.holds(center + (moved[name] - center) / NEAR_BOUND):
                    raise suspect
        return moved | self.fixed

    def doubts(self, theta: Floats) -> Doubts:
        """The entries whose values at `theta` are not determined by the draws, with the reason."""
        z, found = self.approximation.frame.coordinates(theta), {}
        for name, own in self.variables.items():
            if own.determined:
                rough = own.unexplained * own.growth(z).clip(1) > MOST_ERROR
                found[name] = (
                    "unsure",
                    rough | own.escapes(z) if own.unexplained.max() > EXACT else rough,
                )
            else:
                found[name] = "indirect", own.unexplained > 0
        for name, x in self.fixed.items():
            found[name] = "discrete", ((x != x[0]).any(axis=0) | (x.dtype.kind != "f")).ravel()
        return found

    def _labels(self, shown: str, name: str) -> list[str]:
        shape = self.variables[name].draws.shape[1:]
        every = entry_labels(shown, shape, self.dims(name), self.rows.coords)
        return [every[entry] for entry in self.positions[name]]
