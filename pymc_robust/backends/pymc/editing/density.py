"""A random variable whose log density is specified separately from how it is drawn."""

from collections.abc import Sequence
from typing import Any

from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph import FunctionGraph, Variable, graph_replace
from pytensor.tensor import TensorVariable
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorVariable

from pymc_robust.designs.rows import Kind


class DensityRV(SymbolicRandomVariable):
    """Draws as its first input does. Its log density is `density`, of the value and the others.

    Attributes
    ----------
    term_kind, linked, loss
        As in `Block`.
    """

    density: Any
    term_kind: Kind
    linked: bool
    loss: str

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) and self.density is other.density

    def __hash__(self) -> int:
        return super().__hash__()

    def dist_params(self, node: Any) -> list[Variable]:
        """What PyMC prints as the parameters."""
        return node.inputs[1:]


def density_rv(
    title: str,
    draw: TensorVariable,
    value: TensorVariable,
    terms: TensorVariable,
    parents: Sequence[Variable],
    kind: Kind = "density",
    linked: bool = False,
    loss: str = "",
) -> TensorVariable:
    """A variable that draws as `draw`, with the log density `terms` at the placeholder `value`.

    `parents` are all else that `terms` reads. They become inputs, so a copy of the model has its
    own, and a draw never computes `terms`.
    """
    plain = [tensor(parent) for parent in parents]
    blanks = [parent.type() for parent in plain]
    swaps = {old: labelled(new, old) for old, new in zip(parents, blanks, strict=True)}
    density = FunctionGraph([value, *blanks], graph_replace([terms], swaps, strict=False))
    inner = [variable.type() for variable in (draw, *plain)]
    ndim_supp = max(draw.ndim - terms.ndim, 0)
    op = DensityRV(inputs=inner, outputs=[inner[0].copy()], ndim_supp=ndim_supp)
    op.density, op.term_kind, op.linked, op.loss = density.freeze(), kind, linked, loss
    op._print_name = (title, f"\\operatorname{{{title}}}")
    return op(draw, *plain)


def tensor(variable: Any) -> Any:
    """A `pymc.dims` variable without its labels, and anything else as it is."""
    return variable.values if isinstance(variable, XTensorVariable) else variable


def labelled(values: TensorVariable, like: Variable) -> Variable:
    """A plain tensor with the labels of `like`, if that has any."""
    return as_xtensor(values, dims=like.dims) if isinstance(like, XTensorVariable) else values


@_logprob.register(DensityRV)
def _density_logp(op: DensityRV, values: list[Any], draw: Any, *parents: Any, **_: Any) -> Any:
    given = zip(op.density.inputs, (*values, *parents), strict=True)
    return op.density.bind([blank.type.filter_variable(v) for blank, v in given])[0]


@_support_point.register(DensityRV)
def _density_support_point(op: DensityRV, rv: Any, draw: Any, *_: Any) -> Any:
    return support_point(draw)
