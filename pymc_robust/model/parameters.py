"""The layout of θ, and the names by which users know its entries."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from pymc_robust.refusal import Refusal

type Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Parameter:
    """One free variable.

    Attributes
    ----------
    name, shape, dims
        As the user knows it.
    value_name, value_shape
        Unconstrained, as in `sigma_log__`.
    where
        Its place in θ.
    shown
        If its own entries mean nothing to the user, as a packed Cholesky factor's do not: for each
        entry of θ, the Deterministic and the index in it that stand for that entry.
    discrete
        Whether its values are whole numbers. No derivative is taken by them, and they never move.
    """

    name: str
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    value_name: str
    value_shape: tuple[int, ...]
    where: slice
    shown: tuple[tuple[str, tuple[int, ...]], ...] = ()
    discrete: bool = False

    @property
    def size(self) -> int:
        """How many entries of θ it has."""
        return self.where.stop - self.where.start

    @property
    def constrained(self) -> bool:
        """Whether a transform stands between θ and the user's scale."""
        return self.name != self.value_name


def entry_labels(
    name: str,
    shape: tuple[int, ...],
    dims: Sequence[str | None],
    coords: Mapping[Any, Any],
    first: tuple[int, ...] | None = None,
) -> list[str]:
    """A label for each entry of a variable, or the `first` on each axis, as `az.summary` has it."""
    if not shape:
        return [name]
    axes = [
        coords[dim] if dim in coords and len(coords[dim]) == length else range(length)
        for dim, length in zip((*dims, *[None] * len(shape)), shape, strict=False)
    ]
    axes = [list(axis)[:count] for axis, count in zip(axes, first or shape, strict=True)]
    return [f"{name}[{', '.join(map(str, entry))}]" for entry in product(*axes)]


def as_names(names: Any, argument: str) -> list[str]:
    """Read an argument that takes one name or several."""
    if not (isinstance(names, Iterable) or hasattr(names, "owner")):
        raise TypeError(f"`{argument}` must be a name or a list of names, but got {names!r}.")
    given = [names] if isinstance(names, str) or hasattr(names, "owner") else list(names)
    if not given:
        raise Refusal(f"`{argument}` is empty. Name at least one variable, or leave it out.")
    return [getattr(name, "name", name) for name in given]
