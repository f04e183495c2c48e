"""Terms that each carry a latent weight in (0, 1), with the weight integrated out."""

from typing import Any

import pytensor.tensor as pt
import scipy
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size
from pymc.logprob.abstract import _logcdf, _logprob
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_robust.backends.pymc.editing.pointwise import pointwise_logp
from pymc_robust.backends.pymc.editing.scaled import ScaledRV

# The weight's Beta prior has nine tenths of its mass next to 1, and the rest next to 0.
PRIOR_A, PRIOR_B = 0.1, 0.01
# Quadrature nodes, the |excess| at which the series takes over, and its terms: accurate to 1e-7.
NODES, SERIES_FROM, SERIES_TERMS = 12, 30.0, 8


def discounted(excess: TensorVariable) -> TensorVariable:
    """The log of E exp(w · excess) over the weight's prior, which is ₁F₁(0.1; 0.11; excess).

    PyTensor has no such function. Gauss-Jacobi quadrature near 0, and the asymptotic series
    beyond, give it to 1e-7 from operations that every backend can differentiate.
    """
    nodes, masses = scipy.special.roots_jacobi(NODES, PRIOR_B - 1, PRIOR_A - 1)
    clipped = excess.clip(-SERIES_FROM, SERIES_FROM)
    near = pt.exp(clipped[..., None] * (nodes + 1) / 2) * masses / masses.sum()
    size, above = pt.maximum(pt.abs(excess), SERIES_FROM), excess > 0
    far = pt.switch(above, excess + _tail(size, PRIOR_B, PRIOR_A), _tail(size, PRIOR_A, PRIOR_B))
    return pt.switch(pt.abs(excess) < SERIES_FROM, pt.log(near.sum(axis=-1)), far)


def mean_weight(excess: TensorVariable) -> TensorVariable:
    """The weight's posterior mean, given the parameters."""
    return pt.grad(discounted(excess).sum(), excess)


def _tail(size: TensorVariable, a: float, b: float) -> TensorVariable:
    """The log of ₁F₁(a; a + b; -size), for a large size."""
    series = 1.0
    for j in reversed(range(SERIES_TERMS)):
        series = 1 + (a + j) * (1 - b + j) / (j + 1) * series / size
    constant = scipy.special.gammaln(a + b) - scipy.special.gammaln(b)
    return constant - a * pt.log(size) + pt.log(series)


def downweighted_potential(terms: TensorVariable, reference: TensorVariable) -> TensorVariable:
    """A Potential's terms, discounted by one operation that keeps them as its first input."""
    inner = [terms.type(), reference.type()]
    result = discounted(inner[0] - inner[1]) + inner[1]
    return OpFromGraph(inner, [result], inline=True)(terms, reference)


class DownweightedRV(SymbolicRandomVariable):
    """Draws as its base distribution does. Its terms are discounted below a reference level.

    Its inputs are the base, the reference, the three arrays of `Tails` and a mark on the imputed
    entries, which keep the base density.
    """

    _print_name = ("Downweighted", "\\operatorname{Downweighted}")
    term_kind = "downweighted"

    @classmethod
    def rv_op(cls, dist: TensorVariable, *others: Any) -> Any:
        """Wrap a distribution."""
        inputs = [dist, *map(pt.as_tensor, others)]
        inner = [variable.type() for variable in inputs]
        op = cls(inputs=inner, outputs=[inner[0].copy()], ndim_supp=dist.owner.op.ndim_supp)
        return op(*inputs)


@_logprob.register(DownweightedRV)
def _logp(op: Any, values: list[Any], dist: Any, reference: Any, *others: Any, **_: Any) -> Any:
    simulated, heights, middles, imputed = others
    terms = pointwise_logp(dist, values[0])
    result = discounted(terms - reference) + reference
    if heights.type.ndim:
        one = pt.tensor(dtype=simulated.type.dtype, shape=simulated.type.shape[1:])
        tails = vectorize_graph(pointwise_logp(dist, one), {one: simulated})
        result += (heights * pt.sigmoid(tails - middles)).sum(axis=0)
    return pt.switch(imputed, terms, result) if imputed.type.ndim else result


# As for a tempered variable, these are the base distribution's.
_logcdf.register(DownweightedRV, _logcdf.dispatch(ScaledRV))
_support_point.register(DownweightedRV, _support_point.dispatch(ScaledRV))


@_change_dist_size.register(DownweightedRV)
def _resize(op: Any, rv: Any, new_size: Any, expand: bool = False) -> Any:
    dist, *rest = rv.owner.inputs
    return DownweightedRV.rv_op(change_dist_size(dist, new_size, expand), *rest)
