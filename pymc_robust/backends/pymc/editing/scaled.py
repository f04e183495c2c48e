"""Terms multiplied by a learning rate and by row weights, with each factor kept apart."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import (
    PartialObservedRV,
    SymbolicRandomVariable,
    _support_point,
    support_point,
)
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size
from pymc.logprob.abstract import _logcdf, _logprob
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Variable, graph_inputs, graph_replace, rewrite_graph
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.xtensor.basic import XTensorFromTensor
from pytensor.xtensor.type import XTensorVariable

from pymc_robust.backends.pymc.editing.density import labelled, tensor
from pymc_robust.backends.pymc.editing.pointwise import is_split, pointwise_logp
from pymc_robust.refusal import Refusal


class Factors(NamedTuple):
    """What multiplies a variable's terms: a scalar η, and two weights that have their shape."""

    eta: Any = 1.0
    weight: Any = 1.0
    frequency: Any = 1.0

    def tensors(self) -> list[TensorVariable]:
        """The factors as floating-point tensors."""
        return [pt.as_tensor(factor).astype("float64") for factor in self]

    def times(self, other: "Factors") -> "Factors":
        """Both sets of factors at once."""
        return Factors(*(a * b for a, b in zip(self.tensors(), other.tensors(), strict=True)))

    def apply(self, terms: TensorVariable) -> TensorVariable:
        """Multiply terms. A factor of 0 gives 0, even on a term of minus infinity."""
        factor = self.eta * self.weight * self.frequency
        return check_parameters(
            pt.switch(pt.eq(factor, 0), 0.0, factor * terms),
            factor >= 0,
            msg="eta >= 0, weights >= 0",
        )


class ScaledRV(SymbolicRandomVariable):
    """Draws as its base distribution does, with a log density that is multiplied by `Factors`.

    The last input marks imputed entries. They keep the base density: tempering them would
    spread them out, and so bias every scale parameter.
    """

    _print_name = ("Fractional", "\\operatorname{Fractional}")

    @classmethod
    def rv_op(cls, dist: TensorVariable, factors: Factors, imputed: Any = np.False_) -> Variable:
        """Wrap a distribution."""
        inputs = [dist, *factors.tensors(), pt.as_tensor(imputed)]
        inner = [variable.type() for variable in inputs]
        op = cls(inputs=inner, outputs=[inner[0].copy()], ndim_supp=dist.owner.op.ndim_supp)
        return op(*inputs)


class Normalised(OpFromGraph):
    """Sampling weights over their mean. The mean, its second input, can thus be found again."""

    @classmethod
    def of(cls, weights: Any, mean: Any) -> TensorVariable:
        """Divide the weights by their mean."""
        inputs = [pt.as_tensor(x).astype("float64") for x in (weights, mean)]
        inner = [variable.type() for variable in inputs]
        return cls(inner, [inner[0] / inner[1]], inline=True)(*inputs)


class ScaledPotential(OpFromGraph):
    """A Potential that is multiplied by `Factors`, and so is known to be data."""


@_logprob.register(ScaledRV)
def _scaled_logp(op: ScaledRV, values: list[Any], dist: Any, *inputs: Any, **_: Any) -> Any:
    *factors, imputed = inputs
    split = is_split(dist) and any(x.type.ndim for x in inputs)
    terms = pointwise_logp(dist, values[0]) if split else pm.logp(dist, values[0])
    scaled = Factors(*factors).apply(terms)
    if imputed.type.ndim:
        scaled = pt.switch(imputed, terms, scaled)
    return scaled.sum(axis=-1) if split else scaled


@_logcdf.register(ScaledRV)
def _scaled_logcdf(op: ScaledRV, value: Any, dist: Any, *_: Any, **__: Any) -> Any:
    return pm.logcdf(dist, value)


@_support_point.register(ScaledRV)
def _scaled_support_point(op: ScaledRV, rv: Any, dist: Any, *_: Any) -> Any:
    return support_point(dist)


@_change_dist_size.register(ScaledRV)
def _resize_scaled(op: ScaledRV, rv: Any, new_size: Any, expand: bool = False) -> Any:
    dist, *factors, imputed = rv.owner.inputs
    return ScaledRV.rv_op(change_dist_size(dist, new_size, expand), Factors(*factors), imputed)


def unscale(variable: Variable) -> tuple[Variable, Factors | None]:
    """Split an observed variable or Potential into its base and its factors, if it has any."""
    node = variable.owner
    if node is None:
        return variable, None
    if isinstance(node.op, ScaledRV | ScaledPotential):
        return node.inputs[0], Factors(*node.inputs[1:4])
    if isinstance(node.op, PartialObservedRV | XTensorFromTensor) or _is_transpose(variable):
        base, factors = unscale(node.inputs[0])
        if factors is not None:
            return base, factors
    return variable, None


def scale_potential(terms: Variable, factors: Factors) -> Variable:
    """Multiply a Potential by `factors`, on top of any that it has."""
    base, own = unscale(terms)
    inputs = [tensor(base), *(factors.times(own) if own else factors).tensors()]
    inner = [variable.type() for variable in inputs]
    scaled = ScaledPotential(inner, [Factors(*inner[1:]).apply(inner[0])], inline=True)(*inputs)
    return labelled(scaled, terms)


def scale_rv(rv: Variable, factors: Factors) -> Variable:
    """Multiply a random variable's log density by `factors`, on top of any that it has.

    For a variable that PyMC has split in two around missing values, the new variable's node
    has both halves as outputs, and the weights have the shape of the whole.
    """
    node = rv.owner
    if isinstance(rv, XTensorVariable):
        return labelled(scale_rv(node.inputs[0], factors), rv)
    if _is_transpose(rv):
        back = np.argsort(node.op.shuffle)
        turned = [f.transpose(*back) if f.ndim == rv.type.ndim else f for f in factors.tensors()]
        return node.op(scale_rv(node.inputs[0], Factors(*turned)))
    if isinstance(node.op, ScaledRV):
        return ScaledRV.rv_op(node.inputs[0], factors.times(Factors(*node.inputs[1:4])))
    if not isinstance(node.op, PartialObservedRV):
        return ScaledRV.rv_op(rv, factors)
    whole, imputed = node.inputs
    base, own = unscale(whole)
    if node.op.ndim_supp:
        raise Refusal(
            f"`{rv.name}` is multivariate and has rows that are partly missing. Their imputed "
            "entries cannot be kept out of the tempering, which would bias the scale. Write the "
            "variable as univariate conditionals, or drop those rows."
        )
    scaled = ScaledRV.rv_op(base, factors.times(own) if own else factors, imputed)
    return node.op(scaled, imputed)[0]


def lower_dims(variables: list[Variable]) -> list[Variable]:
    """Rewrite `pymc.dims` operations as plain tensor operations, in a copy of the graph."""
    return rewrite_graph(variables, include=("lower_xtensor",), clone=True)


def as_plain(rv: Variable) -> Variable:
    """A `pymc.dims` variable as a labelled view of a plain one, with its parents untouched."""
    drawn = rv
    while isinstance(drawn, XTensorVariable) and len(drawn.owner.inputs) == 1:
        drawn = drawn.owner.inputs[0]
    if not isinstance(drawn, XTensorVariable):
        return rv
    parents = [v for v in drawn.owner.inputs if v.owner]
    blanks = [parent.type() for parent in parents]
    alone = graph_replace(rv, dict(zip(parents, blanks, strict=True)))
    [lowered] = lower_dims([alone])
    return graph_replace(lowered, dict(zip(blanks, parents, strict=True)), strict=False)


def base_of(rv: Variable) -> tuple[Variable, Factors | None]:
    """As `unscale`, with a `pymc.dims` variable's base as a plain distribution."""
    base, factors = unscale(rv)
    if isinstance(base, XTensorVariable):
        base = as_plain(base)
        base = base.owner.inputs[0] if isinstance(base.owner.op, XTensorFromTensor) else base
    return base, factors


def checked_eta(eta: Any) -> TensorVariable:
    """A learning rate as a scalar tensor, refused unless it is a number or data, and 0 or more."""
    if isinstance(eta, Variable):
        leaves = graph_inputs([eta])
        if rvs_in_graph(eta) or not all(isinstance(v, Constant | SharedVariable) for v in leaves):
            raise TypeError(
                "`eta` must be a number or `pm.Data`, not a random variable: the tempered density "
                "is not normalised, so the data cannot inform it."
            )
        eta = tensor(eta)
        check_eta_value(eta.eval(mode="FAST_COMPILE"))
        return eta
    return pt.constant(check_eta_value(eta), dtype="float64")


def check_eta_value(eta: Any) -> float:
    """Refuse a learning rate that is not one finite number, 0 or more."""
    value = np.asarray(eta)
    if value.dtype.kind not in "iuf":
        raise TypeError(f"`eta` must be a number or `pm.Data`, but got {eta!r}.")
    if value.ndim:
        raise Refusal(
            f"`eta` must be a scalar, but has shape {value.shape}. "
            "To give rows their own weights, use `pmr.weight`."
        )
    if not 0 <= value < np.inf:
        raise Refusal(f"`eta` must be finite and not negative, but is {value}.")
    return float(value)


def _is_transpose(variable: Variable) -> bool:
    op = variable.owner.op
    return isinstance(op, DimShuffle) and op.is_transpose
