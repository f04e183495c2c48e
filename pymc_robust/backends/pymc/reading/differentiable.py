"""Log densities rewritten so that their derivatives are finite wherever PyMC's gradient is."""

import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import disconnected_grad
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import out2in
from pytensor.scalar import Add, Mul, Pow, Sqrt, Sub
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Prod
from pytensor.tensor.rewriting.linalg.solvers import batched_vector_b_solve_to_matrix_b_solve

from pymc_robust.backends.pymc.interpreting.derivatives import is_discrete, without_compiler
from pymc_robust.backends.pymc.interpreting.program import inline


@without_compiler
def prepared(factors: list[Variable]) -> list[Variable]:
    """Make log densities safe to differentiate, and minus infinity at invalid parameters."""
    floats = [pt.as_tensor(factor).astype("float64") for factor in factors]
    graph = FunctionGraph(outputs=floats, clone=True, copy_inputs=False)
    inline(graph)
    out2in(local_check_parameter_to_ninf_switch).rewrite(graph)
    rewrite_pregrad(graph)
    # A multivariate normal would otherwise solve for its rows one by one.
    out2in(batched_vector_b_solve_to_matrix_b_solve).rewrite(graph)
    for node in graph.toposort():
        if _is_root(node):
            # Where a predictor such as a dose is 0, its root is 0 whatever the parameters are. The
            # chain rule would multiply 0 by infinity there.
            root = node.clone().out
            graph.replace(
                node.out, pt.switch(pt.eq(node.inputs[0], 0), disconnected_grad(root), root)
            )
        if isinstance(node.op, Prod) and not is_discrete(node.inputs[0]):
            graph.replace(node.out, _product(node))
        # Counts would otherwise be converted again at every θ.
        if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Mul | Add | Sub):
            for i, v in enumerate(node.inputs):
                if is_discrete(v) and node.out.dtype == "float64" and not isinstance(v, Constant):
                    graph.change_node_input(node, i, v.astype("float64"), check=False)
    return list(graph.outputs)


def _is_root(node: Apply) -> bool:
    """Whether a node raises an array to a power that may be under 1."""
    if not isinstance(getattr(node.op, "scalar_op", None), Sqrt | Pow):
        return False
    base, *exponent = node.inputs
    whole = any(isinstance(v, Constant) and (v.data >= 1).all() for v in exponent)
    return not (whole or all(base.type.broadcastable))


def _product(node: Apply) -> Variable:
    """A product whose derivative never divides by a factor that is 0."""
    factors, axis = node.inputs[0], node.op.axis
    zero = pt.eq(factors, 0)
    others = pt.prod(pt.switch(zero, 1, factors), axis, no_zeros_in_input=True)
    count, lone = zero.sum(axis), pt.switch(zero, factors, 0).sum(axis)
    found = others * pt.switch(pt.eq(count, 0), 1, pt.eq(count, 1) * lone)
    return found.astype(node.out.dtype)
