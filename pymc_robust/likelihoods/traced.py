"""An observed variable from a user's function, which is tried on the data before it is used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import convert_observed_data
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors, graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.type import XTensorVariable

from pymc_robust.backends.pymc.editing.density import density_rv, labelled, tensor
from pymc_robust.backends.pymc.editing.scaled import Factors, checked_eta, lower_dims, scale_rv
from pymc_robust.designs.rows import Kind
from pymc_robust.refusal import Refusal, listing, warn

FLAT_SHARE = 0.95  # Warn if more of the terms than this ignore θ: a sampler has little gradient.


@dataclass(eq=False)
class Checked:
    """A loss or log density with a check of the data that it accepts.

    `fault` gives, for the observed values, what is wrong with them, or None.
    """

    function: Callable[..., TensorVariable]
    fault: Callable[[np.ndarray], str | None]

    def __call__(self, value: Any, *params: Any) -> TensorVariable:
        """Apply the function."""
        return self.function(value, *params)


class NoDraws(RandomVariable):
    """The draws of a variable that has no distribution to draw from."""

    __props__ = (*RandomVariable.__props__, "message")

    def __init__(self, message: str = "", **props: Any) -> None:
        super().__init__(**{"name": "no_draws", "signature": "->()"} | props)
        self.message = message

    def rng_fn(self, *_: Any) -> Any:
        """Refuse."""
        raise NotImplementedError(self.message)


class Traced:
    """Builds an observed variable from a user's function: `call`, `trial`, then `register`."""

    def __init__(self, title: str, name: str, observed: Any, dims: Any) -> None:
        self.title, self.name, self.model = title, name, pm.modelcontext(None)
        if observed is None:
            raise TypeError(f"`{name}` needs `observed` data: a {title} variable is never a prior.")
        inherit = isinstance(observed, XTensorVariable) and not dims
        self.dims = convert_dims(observed.dims if inherit else dims)
        self.observed = _as_observed(name, self._aligned(observed))
        self.data = _evaluate([self.observed])[0]
        if not self.data.ndim or not self.data.size:
            raise Refusal(f"`{name}` needs rows of data, but got shape {self.data.shape}.")
        if not np.isfinite(self.data).all():
            raise Refusal(
                f"`{name}` has missing or infinite values (rows {_rows(~np.isfinite(self.data))}), "
                f"and a {title} variable has no distribution to impute them from. Drop those rows."
            )
        self._check_dims()
        self.value = pt.tensor(name, dtype=self.observed.dtype, shape=self.observed.type.shape)

    def call(self, role: str, function: Any, params: Sequence[Any], hint: str = "") -> Any:
        """Apply the user's function to a placeholder for the data. `hint` ends a TypeError."""
        if not callable(function):
            raise TypeError(
                f"The {role} of `{self.name}` must be a function of (value, *params), "
                f"but got {type(function).__name__}."
            )
        if isinstance(function, Checked) and (fault := function.fault(self.data)):
            raise Refusal(f"The data of `{self.name}` do not suit its {role}: {fault}.")
        params = [p if isinstance(p, Variable) else pt.as_tensor(np.asarray(p)) for p in params]
        try:
            signature(getattr(function, "function", function)).bind(self.value, *params)
        except TypeError as error:
            raise TypeError(
                f"The {role} of `{self.name}` cannot take the data and {len(params)} parameters: "
                f"{error}.{hint}"
            ) from None
        try:
            return function(self.value, *map(self._aligned, params))
        except ValueError as error:
            raise self._failure(role, error) from error

    def trial(self, role: str, output: Any) -> tuple[Callable[..., np.ndarray], list[np.ndarray]]:
        """Compile `output` to `run(data, seed)`. Run it at the initial point and two near it."""
        if not isinstance(output, TensorVariable):
            raise TypeError(
                f"The {role} of `{self.name}` must return a PyTensor tensor, but returned "
                f"{type(output).__name__}. Write it with `pm.math` or `pytensor.tensor`."
            )
        model, used = self.model, set(ancestors([output]))
        free = [rv for rv in model.free_RVs if rv in used]
        start = make_initial_point_expression(
            free_rvs=free,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        point = _evaluate([tensor(entry) for entry in start])
        values = [model.rvs_to_values[rv] for rv in free]
        compiled = _function([self.value, *values], model.replace_rvs_by_values([output]))

        def run(data: np.ndarray, seed: int | None) -> np.ndarray:
            rng = np.random.default_rng(seed)
            moved = [
                (x + rng.uniform(-1, 1, x.shape)).astype(x.dtype)
                if seed is not None and x.dtype.kind == "f"
                else x
                for x in point
            ]
            try:
                with np.errstate(all="ignore"):
                    return compiled(data, *moved)[0]
            except (ValueError, IndexError, AssertionError) as error:
                raise self._failure(role, error) from error

        return run, [run(self.data, seed) for seed in (None, 0, 1)]

    def check_numbers(self, role: str, results: list[np.ndarray]) -> None:
        """Refuse results with NaN at every point tried. PyMC's jitter can escape a single one."""
        if all(np.isnan(result).any() for result in results):
            raise Refusal(
                f"The {role} of `{self.name}` is NaN at the initial point (rows "
                f"{_rows(np.isnan(results[0]))}). Look in those rows for a missing covariate, a "
                "value that it does not allow, or a log or root of a negative number. If only "
                "the initial point is at fault, give the parameters an `initval`."
            )
        same = np.all([result == results[0] for result in results], axis=0)
        if self.model.free_RVs and (same & np.isfinite(results[0])).mean() > FLAT_SHARE:
            warn(
                f"The {role} of `{self.name}` is flat around the initial point, so a sampler may "
                "never find the data. Give the parameters an `initval` near a rough fit."
            )

    def register(
        self, terms: TensorVariable, eta: Any, kind: Kind, linked: bool = False, loss: str = ""
    ) -> TensorVariable:
        """Add the variable whose log density is `eta * terms`."""
        named = set(self.model.named_vars.values())
        parents = [
            v for v in ancestors([terms], named) if v in named or isinstance(v, SharedVariable)
        ]
        message = (
            f"`{self.name}` is a {self.title} variable: it scores data, but has no distribution to "
            "draw them from. Name the other variables with `var_names=[...]`. To predict a fitted "
            "value, make it a `pm.Deterministic`."
        )
        _, draw = NoDraws(message, dtype=self.value.dtype)(
            size=tuple(self.observed.shape), rng=pt.random.shared_rng(seed=0), return_next_rng=True
        )
        base = density_rv(
            self.title, draw, self.value, terms.astype("float64"), parents, kind, linked, loss
        )
        rv = scale_rv(base, Factors(eta=checked_eta(eta)))
        return self.model.register_rv(rv, self.name, observed=self.observed, dims=self.dims)

    def _aligned(self, variable: Any) -> Any:
        """A `pymc.dims` variable as a plain tensor that broadcasts against the data."""
        if not isinstance(variable, XTensorVariable):
            return variable
        if self.dims and set(variable.dims) <= set(self.dims):
            own = variable.dims
            return variable.values.dimshuffle(
                *(own.index(d) if d in own else "x" for d in self.dims)
            )
        return variable.values

    def _check_dims(self) -> None:
        for dim, length in zip(self.dims or (), self.data.shape, strict=False):
            known = self.model.dim_lengths.get(dim)
            if known is not None and (wanted := _evaluate([pt.as_tensor(known)])[0]) != length:
                raise Refusal(f"`{self.name}` has {length} values along `{dim}`, not {wanted}.")

    def _failure(self, role: str, error: Exception) -> Refusal:
        return Refusal(
            f"The {role} of `{self.name}` cannot be computed for data of shape {self.data.shape}: "
            f"{str(error).partition('\n')[0]}"
        )


def _as_observed(name: str, observed: Any) -> TensorVariable:
    if not isinstance(observed, Variable):
        try:
            values: Any = np.ma.asarray(observed)
            values = values if values.dtype.kind in "biu" else values.astype(float).filled(np.nan)
        except (TypeError, ValueError) as error:
            raise TypeError(f"The data of `{name}` must be numbers: {error}.") from error
        if np.ma.is_masked(values):
            values = values.astype(float).filled(np.nan)
        observed = pt.as_tensor(np.ma.getdata(convert_observed_data(np.array(values))))
    # Booleans cannot be subtracted, and unsigned or small integers wrap round.
    return observed if observed.dtype.startswith("float") else observed.astype("int64")


def _function(inputs: list[Variable], outputs: list[Variable]) -> Any:
    """An unoptimised PyTensor function, since it is called only a few times."""
    plain = [v.values.type() if isinstance(v, XTensorVariable) else v for v in inputs]
    pairs = zip(inputs, plain, strict=True)
    swaps = {old: labelled(new, old) for old, new in pairs if new is not old}
    outputs = lower_dims(graph_replace(outputs, swaps, strict=False))
    # PyMC's `compile` makes an invalid parameter give minus infinity, in place of an error.
    return pm.compile(plain, outputs, mode="FAST_COMPILE", on_unused_input="ignore")


def _evaluate(outputs: list[Variable]) -> list[np.ndarray]:
    return _function([], outputs)() if outputs else []


def _rows(bad: np.ndarray) -> str:
    return listing(np.unique(np.nonzero(bad)[0]))
