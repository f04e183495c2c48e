"""The exponentially tilted likelihood as a PyTensor operation, and as a random variable."""

from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import DisconnectedType, disconnected_grad, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.tensor.random.op import RandomVariable

from pymc_robust.likelihoods.moments.tilting import tilt


class Tilt(Op):
    """From an n × k matrix of moments to their log tilted likelihood, its gradient and the tilt."""

    __props__ = ()

    def make_node(self, moments: Any) -> Apply:
        """Apply the operation."""
        # Numba is slow to import, so register this operation with it only when it is used.
        import_module("pymc_robust.likelihoods.moments.tilted_numba")
        moments = pt.as_tensor(moments).astype("float64")
        return Apply(self, [moments], [pt.dscalar(), moments.type(), pt.dvector()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Evaluate it on NumPy."""
        with np.errstate(all="ignore"):
            value, outputs[1][0], outputs[2][0] = tilt(inputs[0])
        outputs[0][0] = np.asarray(value)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        """The outputs' shapes."""
        return [(), shapes[0], shapes[0][1:]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """The first derivative, which the operation has already found."""
        if not all(isinstance(own.type, DisconnectedType) for own in cotangents[1:]):
            return [grad_not_implemented(self, 0, inputs[0], "It has no second derivative.")]
        return [cotangents[0] * outputs[1]]


class MomentsRV(RandomVariable):
    """All the rows as one value, since the tilted likelihood does not factorise over rows.

    Its parameters are the data, which give it its shape, and the other inputs of `conditions`.
    """

    name = "moments"
    dtype = "float64"
    term_kind = "moments"
    _print_name = ("Moments", "\\operatorname{Moments}")
    __props__ = (*RandomVariable.__props__, "conditions")

    def __init__(self, conditions: OpFromGraph, **props: Any) -> None:
        self.conditions = conditions
        super().__init__(**props)

    @classmethod
    def of(cls, conditions: OpFromGraph, data: Any, inputs: list[Any]) -> Any:
        """Make the variable."""
        axes = [
            f"({','.join(f'i{place}_{axis}' for axis in range(variable.ndim))})"
            for place, variable in enumerate([data, *inputs])
        ]
        op = cls(conditions, signature=f"{','.join(axes)}->{axes[0]}")
        return op(data, *inputs, rng=pt.random.shared_rng(seed=0), return_next_rng=True)[1]

    def moments(self, value: Any, inputs: Any) -> Any:
        """The n × k matrix of moments."""
        return self.conditions.fgraph.bind([value, *inputs])[0]

    def row_terms(self, value: Any, inputs: Any) -> Any:
        """The likelihood's derivative by each row's weight. These terms add up to the likelihood.

        A term's score is its row's influence on the whole score, with the tilt's own error. That
        is the sandwich of θ and the tilt as one system, which holds if the conditions cannot.
        """
        g = self.moments(value, inputs)
        g = g / (scales := disconnected_grad(pt.sqrt((g**2).mean(axis=0))))
        height, _, t = map(disconnected_grad, Tilt()(disconnected_grad(g * scales)))
        # At the solution, a Newton step moves nothing, and gives the tilt its derivative.
        tilts = pt.exp(g @ (t := t * scales))
        exponents = g @ (t - pt.linalg.solve((g.T * tilts) @ g, tilts @ g))
        tilts = pt.exp(exponents)
        through_tilt = tilts * (g @ pt.linalg.solve((g.T * tilts) @ g, g.sum(axis=0)))
        terms = exponents - pt.log(tilts.sum()) + 1 - tilts / tilts.mean() - through_tilt
        return pt.switch(pt.isinf(height), height, terms)

    @classmethod
    def rng_fn(cls, *_: Any) -> Any:
        """Refuse to draw."""
        raise NotImplementedError(
            "`Moments` assumes no distribution, so it cannot simulate data. For draws from the "
            "prior, name the parameters in `var_names`."
        )


@_logprob.register(MomentsRV)
def _logp(
    op: MomentsRV, values: Any, rng: Any, size: Any, data: Any, *inputs: Any, **_: Any
) -> Any:
    return Tilt()(op.moments(values[0], inputs))[0]
