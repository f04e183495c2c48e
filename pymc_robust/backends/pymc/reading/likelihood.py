"""Which of a model's variables count as data, and which count as prior."""

from collections.abc import Collection
from typing import Any

import numpy as np
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.model import BaseModel
from pytensor.graph import Variable, ancestors
from pytensor.scalar import Cast
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType
from pytensor.xtensor.type import XTensorType

from pymc_robust.backends.pymc.editing.density import tensor
from pymc_robust.backends.pymc.editing.pointwise import is_joint
from pymc_robust.backends.pymc.editing.scaled import base_of, lower_dims, unscale
from pymc_robust.backends.pymc.interpreting.program import evaluate
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.refusal import Refusal, listing, quoted

# A joint variable's Cholesky factor and its derivatives then take 200 MB each, and seconds to make.
MAX_JOINT_ROWS = 5000


def user_name(model: BaseModel, variable: Variable) -> str:
    """A variable's name as the user wrote it: PyMC renames one that has missing values."""
    name = str(variable.name)
    stem = name.removesuffix("_observed")
    return stem if f"{stem}_unobserved" in model.named_vars else name


def pick_data(model: BaseModel, likelihood: Names) -> list[Variable]:
    """The observed variables and Potentials that count as data, in the model's order."""
    candidates = [*model.observed_RVs, *model.potentials]
    if likelihood is not None:
        names = as_names(likelihood, "likelihood")
        known = {name: v for v in candidates for name in (user_name(model, v), v.name)}
        if unknown := [name for name in names if name not in known]:
            raise Refusal(
                f"`likelihood` names {quoted(unknown)}, but the model's observed variables and "
                f"Potentials are {quoted((user_name(model, v) for v in candidates), 10)}."
            )
        picked = {known[name] for name in names}
        return [variable for variable in candidates if variable in picked]
    if not candidates:
        raise Refusal("The model has no observed variable and no Potential, so it has no data.")
    unclear = [potential for potential in model.potentials if unscale(potential)[1] is None]
    if unclear and (len(candidates) > 1 or not unclear[0].type.ndim):
        everything = [user_name(model, variable) for variable in candidates]
        rest = [user_name(model, variable) for variable in candidates if variable not in unclear]
        raise Refusal(
            f"The Potential {quoted(p.name for p in unclear)} could be a prior or a likelihood. "
            f"Name the data: `likelihood={everything}` if it is a likelihood"
            + (f", or `likelihood={rest}` if it is a prior" if rest else "")
            + ". A likelihood needs one term a row, so leave out any `.sum()`."
        )
    return candidates


def check_counts(model: BaseModel, data: list[Variable]) -> None:
    """Refuse fractions in the `pm.Data` that a discrete variable observes: PyMC cuts them off."""
    for variable in data:
        value = model.rvs_to_values.get(variable)
        if value is not None and "int" in value.type.dtype:
            given = before_cast(value)
            if given.type.dtype.startswith("float"):
                [values] = evaluate(lower_dims([tensor(given)]))
                refuse_fractions(variable.name, values)


def check_joint_size(model: BaseModel, data: list[Variable]) -> None:
    """Refuse a joint variable that is too large to factorise hundreds of times."""
    for rv in (rv for rv in data if rv in model.rvs_to_values and is_joint(base_of(rv)[0])):
        name, values = rv.name, evaluate(lower_dims([tensor(model.rvs_to_values[rv])]))[0]
        if (size := values.size) > MAX_JOINT_ROWS:
            raise Refusal(
                f"`{name}` is one draw of {size:,} correlated values. Splitting it into rows takes "
                f"its Cholesky factor at hundreds of draws, and the limit is {MAX_JOINT_ROWS:,}. "
                "For a Gaussian process, use `pm.gp.HSGP`, which has one term a row."
            )


def improper_priors(free: list[Variable]) -> list[str]:
    """The variables that are `Flat` or `HalfFlat`."""
    return [rv.name for rv in free if isinstance(base_of(rv)[0].owner.op, FlatRV | HalfFlatRV)]


def unsampled(model: BaseModel, sampled: Collection[Any]) -> frozenset[str]:
    """The free variables that were added after sampling, as `gp.conditional` adds one.

    Nothing that was fitted depends on them, so they integrate out of the posterior.
    """
    fitted = [*model.observed_RVs, *model.potentials]
    used = set(ancestors(fitted + [v for v in model.unobserved_RVs if v.name in sampled]))
    return frozenset(rv.name for rv in model.free_RVs if rv not in used)


def before_cast(value: Variable) -> Variable:
    """An observed value as it was before PyMC cast it to its variable's type."""
    while value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), Cast):
        value = value.owner.inputs[0]
    return value


def refuse_fractions(name: str, values: np.ndarray) -> None:
    """Refuse the observed values of a discrete variable unless they are whole numbers."""
    if len(rows := np.unique(np.nonzero(np.atleast_1d(values) % 1 != 0)[0])):
        raise Refusal(
            f"`{name}` is discrete, but its data are not whole numbers (rows {listing(rows)}). "
            "PyMC drops the fractions, so it fits other data than yours. Round them yourself, or "
            "write the pseudo-likelihood as a Potential. For a Poisson mean `mu`, that is "
            f'`pm.Potential("{name}", y * pm.math.log(mu) - mu)`.'
        )


def find_imputed(model: BaseModel) -> list[Variable]:
    """The imputed observations that no other term uses. They integrate out of the posterior."""
    factors = [*model.basic_RVs, *model.potentials]
    parents = set(ancestors([v for f in factors if f.owner for v in f.owner.inputs]))
    return [
        rv
        for rv in model.free_RVs
        if rv.name.endswith("_unobserved")
        and rv.name.removesuffix("_unobserved") + "_observed" in model.named_vars
        and rv not in parents
        and not (isinstance(rv.owner.op, PartialObservedRV) and rv.owner.op.ndim_supp)
    ]


def find_inputs(
    data: list[Variable], free: list[Variable], observed: list[Variable]
) -> dict[Variable, str]:
    """The last expressions of the parameters that come before any draw of the data is made."""
    found: dict[Variable, str] = {}
    for rv in data:
        waiting, seen = list(rv.owner.inputs), set()
        while waiting:
            if (variable := waiting.pop()) in seen:
                continue
            seen.add(variable)
            behind = set(ancestors([variable], blockers=[*free, *observed]))
            if behind.isdisjoint(free):
                continue
            dense = isinstance(variable.type, DenseTensorType | XTensorType)
            if not dense or any(isinstance(v.type, RandomType) for v in behind):
                waiting += variable.owner.inputs
            elif variable.type.dtype.startswith("float"):
                found[variable] = rv.name
    return found
