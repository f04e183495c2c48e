"""The user's own functions of a posterior, read as further Deterministics of the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from pymc_robust.model.fit import SAMPLE_DIMS, Fit
from pymc_robust.model.objective import Doubts, Objective
from pymc_robust.model.posterior import agree, in_place_of
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, quoted

type Functions = Mapping[str, Callable[[xr.Dataset], xr.DataArray]] | None

# Other draws, in another order, show whether a function treats each draw by itself.
TRIED = {"chain": [-1], "draw": [-1, 1, 2]}


@dataclass(frozen=True)
class Derived:
    """One function, checked on a posterior.

    Attributes
    ----------
    plain
        Its value on that posterior.
    inputs
        The variables that it reads.
    """

    function: Callable[[xr.Dataset], xr.DataArray]
    plain: xr.DataArray
    inputs: list[str]

    @classmethod
    def every(cls, functions: Functions, posterior: xr.Dataset) -> dict[str, Self]:
        """Refuse a name that the posterior has for something else, or a function that is unfit."""
        given = {} if functions is None else functions
        if not isinstance(given, Mapping) or not all(
            isinstance(name, str) and callable(own) for name, own in given.items()
        ):
            raise TypeError(
                '`derived` must be a dict of functions, as in `{"gap": lambda p: p["a"] - p["b"]}`.'
            )
        return {name: cls._of(name, own, posterior) for name, own in given.items()}

    @classmethod
    def _of(cls, name: str, function: Any, posterior: xr.Dataset) -> Self:
        plain, some = _called(name, function, posterior), posterior.isel(TRIED)
        if name in (*plain.dims, *posterior.coords) or not agree(posterior.get(name, plain), plain):
            raise Refusal(f"The name `{name}` is taken. Give the derived quantity another.")
        if not agree(wanted := _called(name, function, some), plain.isel(TRIED)):
            raise Refusal(
                f"The derived `{name}` is not repeatable: it gave other values for the same draws. "
                "It must not be random, nor average over `chain` or `draw`."
            )

        def reads(variable: Any) -> bool:
            try:
                return not agree(_called(name, function, some.drop_vars(variable)), wanted)
            except Refusal:
                return True

        if not (inputs := [str(variable) for variable in posterior if reads(variable)]):
            raise Refusal(f"The derived `{name}` reads no variable of the posterior it is given.")
        return cls(function, plain, inputs)

    def on(self, posterior: xr.Dataset) -> xr.DataArray:
        """Its value on other draws."""
        return _called(str(self.plain.name), self.function, posterior)


def _called(name: str, function: Any, posterior: xr.Dataset) -> xr.DataArray:
    try:
        with np.errstate(all="ignore"):
            found = function(_read_only(posterior))
    except Exception as error:
        raise Refusal(
            f"The derived `{name}` failed, with {error!r}. It is given the variables that the fit "
            f"stores: {quoted(posterior, 10)}. Bambi stores its `mu` when you call `predict`."
        ) from error
    if not isinstance(found, xr.DataArray) or any(
        found.sizes.get(dim) != posterior.sizes[dim] for dim in SAMPLE_DIMS
    ):
        got = f"dims {dict(found.sizes)}" if hasattr(found, "dims") else type(found).__name__
        raise Refusal(
            f"The derived `{name}` must give a DataArray with every `chain` and `draw`, not {got}."
        )
    if found.dtype.kind not in "biuf":
        raise Refusal(f"The derived `{name}` must give numbers, not {found.dtype}.")
    # A selection leaves a scalar coord, which would clash with the posterior's dim of that name.
    found = found.reset_coords(drop=True).transpose(*SAMPLE_DIMS, ...).rename(name)
    own = {}
    for dim in {*found.dims[2:]} & {*posterior.dims}:
        if not found.get_index(dim).equals(posterior.get_index(dim)):
            own[dim] = f"{name}_{dim}"
    return found.rename(own)


def _read_only(posterior: xr.Dataset) -> xr.Dataset:
    """A function that works in place would otherwise change the user's fit."""
    views = {name: np.broadcast_to(x.values, x.shape) for name, x in posterior.items()}
    return posterior.copy(data=views)


def with_derived(fit: Fit, functions: Functions) -> Fit:
    """A fit whose objective and posterior also have these quantities."""
    if not (found := Derived.every(functions, fit.posterior)):
        return fit
    base = fit.objective
    known = {*(p.name for p in base.parameters), *base.derived}
    for name, own in found.items():
        if name in known and base.exact:
            raise Refusal(f"The name `{name}` is taken. Give the derived quantity another.")
        unknown = [x for x in own.inputs if x not in known or base.parents(x) & {*base.imputed}]
        if unknown:
            raise Refusal(
                f"The derived `{name}` reads {quoted(unknown)}, which the model does not compute "
                "from its parameters. Compute that inside the function too."
            )
    objective = _Extended.of(base, found, fit.posterior.isel(chain=[0], draw=[0]))
    for name, values in objective.constrain(fit.given[:3], [*found]).items():
        if base.exact and not agree(found[name].plain[0, :3], values):
            raise Refusal(
                f"The derived `{name}` reads {quoted(found[name].inputs)}, whose stored draws are "
                "not the model's, as after Bambi's `predict` on other rows. Compute such "
                "predictions inside the function."
            )
    posterior = fit.posterior.assign({name: own.plain for name, own in found.items()})
    return replace(fit, objective=objective, posterior=posterior)


class _Extended:
    """What is mixed into an objective's class, so that all else about it stays as it is."""

    plain: Objective
    functions: dict[str, Derived]
    template: xr.Dataset

    @classmethod
    def of(cls, base: Objective, functions: dict[str, Derived], template: xr.Dataset) -> Objective:
        found: Any = object.__new__(type(type(base).__name__, (cls, type(base)), {}))
        vars(found).update(vars(base), plain=base, functions=functions, template=template)
        found.derived = [*dict.fromkeys([*base.derived, *functions])]
        coords = {
            dim: own.plain.get_index(shown)
            for name, own in functions.items()
            for dim, shown in zip(found.dims(name), own.plain.dims[2:], strict=True)
        }
        found.rows = replace(base.rows, coords={**base.rows.coords, **coords})
        return found

    def __reduce__(self) -> Any:
        """Refits in other processes need none of the functions."""
        return self.plain.__reduce__()

    def dims(self, name: str) -> tuple[str | None, ...]:
        """A function's are its own, since its labels need not be the model's."""
        if name not in self.functions:
            return self.plain.dims(name)
        return tuple(f"{dim} of {name}" for dim in self.functions[name].plain.dims[2:])

    def parents(self, name: str) -> set[str]:
        if name not in self.functions:
            return self.plain.parents(name)
        plain, inputs = self.plain, self.functions[name].inputs
        return set().union(*(plain.parents(x) if x in plain.derived else {x} for x in inputs))

    def constrain(
        self, theta: Floats, names: Sequence[str] | None = None, imputed: Any = None
    ) -> dict[str, np.ndarray]:
        if not (own := {x: self.functions[x] for x in names or () if x in self.functions}):
            return self.plain.constrain(theta, names, imputed)
        inputs = dict.fromkeys(x for derived in own.values() for x in derived.inputs)
        wanted = [x for x in dict.fromkeys([*(names or ()), *inputs]) if x not in own]
        found = self.plain.constrain(theta, wanted, imputed)
        found |= self._computed(own, found, len(theta))
        return {name: found[name] for name in names or ()}

    def carried(self, theta: Floats) -> dict[str, np.ndarray]:
        found = self.plain.carried(theta)
        return found and found | self._computed(self.functions, found, len(theta))

    def doubts(self, theta: Floats) -> Doubts:
        found = self.plain.doubts(theta)
        for name, own in self.functions.items():
            for why, which in (found[x] for x in own.inputs if x in found):
                found |= {name: (why, np.ones(own.plain[0, 0].size, bool))} if which.any() else {}
        return found

    def _computed(
        self, functions: dict[str, Derived], values: dict[str, np.ndarray], count: int
    ) -> dict[str, np.ndarray]:
        inputs = {x for own in functions.values() for x in own.inputs}
        posterior = self.template.drop_vars({*self.template} - inputs)
        posterior = posterior.isel(draw=np.zeros(count, int)).assign_coords(draw=np.arange(count))
        for name in inputs:
            old = posterior[name]
            old = old.astype(float) if old.dtype.kind == "f" else old
            posterior[name] = in_place_of(self.plain, old, values[name])
        return {name: own.on(posterior).values[0] for name, own in functions.items()}
