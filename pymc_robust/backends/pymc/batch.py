"""An objective evaluated at many θ at once, each with its own weights, and with no compiler.

One NumPy call then serves hundreds of points, which makes a point of a small model cheaper than a
call of compiled code. A sampler makes thousands of such calls, so here the graph is vectorised and
simplified as a whole, which makes a call up to a third cheaper than the objective's own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, Variable, graph_replace, rewrite_graph, vectorize_graph

from pymc_robust.backends.pymc.compiled import compiled_density
from pymc_robust.backends.pymc.derivatives import gradients_of, without_compiler
from pymc_robust.backends.pymc.graph import Graph
from pymc_robust.backends.pymc.interpreter import Program, inline
from pymc_robust.backends.pymc.objective import PyMCObjective
from pymc_robust.numerics.arrays import Floats, Seed
from pymc_robust.numerics.hamiltonian import Density

CHUNK = 16_000  # Arrays of this many numbers stay in the processor's cache.
MIN_POINTS = 8  # But a chunk has at least this many points, to share Python's overhead.
# Up to this many terms, a refit takes less time than the compiler would need to start.
MOST_UNCOMPILED = 5000

_PROGRAMS: WeakKeyDictionary[Graph, tuple[Program, Program]] = WeakKeyDictionary()


def batch_terms(objective: PyMCObjective, theta: Floats) -> Floats:
    """The data terms (columns) at each θ (rows)."""
    program = _programs(objective.graph)[0]
    state = objective.bind(program)
    terms = np.empty((len(theta), len(objective.rows)))
    for rows in _chunks(objective, len(theta)):
        parts = program.finish(state, objective.split(theta[rows]))
        terms[rows] = _joined(parts, len(theta[rows]))
    return objective.source.tempering * terms


def batch_density(
    objective: PyMCObjective, theta: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The log posterior and its gradient at each θ. `weights` has one row, or one for each θ."""
    program = _programs(objective.graph)[1]
    state = objective.bind(program)
    weights = objective.source.tempering * np.atleast_2d(weights)
    weights = np.broadcast_to(weights, (len(theta), len(objective.rows)))
    values, gradients = np.empty(len(theta)), np.empty(theta.shape)
    for rows in _chunks(objective, len(theta)):
        blocks = zip(objective.rows.slices, objective.term_shapes, strict=True)
        parts = [weights[rows, where].reshape(-1, *shape) for where, shape in blocks]
        values[rows], *slopes = program.finish(state, [*objective.split(theta[rows]), *parts])
        gradients[rows] = _joined(slopes, len(theta[rows]))
    return values, gradients


def is_uncompiled(objective: PyMCObjective) -> bool:
    """Whether `densities` needs no compiler. Then one row of weights may serve every point."""
    return len(objective.rows) <= MOST_UNCOMPILED and not objective.graph.data_chain.needs_compiler


def densities(objective: PyMCObjective, weights: Floats) -> Density:
    """As `Objective.densities`. A model that has a loop, or much data, is compiled."""
    if is_uncompiled(objective):
        return partial(batch_density, objective, weights=weights)
    compiled = [compiled_density(objective, own) for own in weights]

    def density(theta: Floats) -> tuple[Floats, Floats]:
        found = [one(point) for one, point in zip(compiled, theta, strict=True)]
        return np.array([value for value, _ in found]), np.array([slope for _, slope in found])

    return density


@without_compiler
def terms_of_data_sets(
    objective: PyMCObjective, data: Sequence[Mapping[str, np.ndarray]]
) -> Callable[[Floats], Floats]:
    """The function from one θ to the data terms (columns) of each data set (rows)."""
    graph, stacked = objective.graph, [_stacked(value) for value in objective.graph.stages[0]]
    terms = vectorize_graph(graph.data_terms, dict(zip(graph.stages[0], stacked, strict=True)))
    program = Program([stacked, graph.values], terms)
    values = [np.array([own.get(n, x) for own in data]) for n, x in objective.observed.items()]
    state, tempering = program.advance(program.start(), 1, values), objective.source.tempering
    return lambda at: tempering * _joined(program.finish(state, objective.split(at)), len(data))


def prior_draws(objective: PyMCObjective, count: int, random_seed: Seed) -> Floats | None:
    """Draws of θ from the prior, or None if forward sampling does not give that distribution."""
    graph = objective.graph
    if len(graph.prior_factors) > len(graph.free) or objective.source.offsets:
        return None
    try:
        draws = pm.draw(graph.free, count, random_seed, mode="FAST_COMPILE")
    except NotImplementedError:
        return None
    theta = objective.unconstrain({rv.name: x for rv, x in zip(graph.free, draws, strict=True)})
    return theta if np.isfinite(theta).all() else None


def _chunks(objective: PyMCObjective, count: int) -> Iterator[slice]:
    pieces = -(-count * len(objective.rows) // CHUNK)
    size = max(-(-count // pieces), MIN_POINTS)
    return (slice(start, start + size) for start in range(0, count, size))


def _joined(parts: list[np.ndarray], count: int) -> Floats:
    """One row a point. A part that does not depend on θ has only one row to begin with."""
    flat = [part.reshape(len(part), prod(part.shape[1:])) for part in parts]
    return np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in flat])


def stacked_factors(graph: Graph, values: list[Variable]) -> list[Variable]:
    """The data's terms and then the prior's, at `values` that have one more axis in front."""
    # An inner graph would become a loop over the points, and a loop needs the compiler.
    opened = FunctionGraph(outputs=[*graph.data_terms, *graph.prior_terms], copy_inputs=False)
    inline(opened)
    single, blanks = list(opened.outputs), [_stacked(value) for value in graph.values]
    factors = vectorize_graph(single, dict(zip(graph.values, blanks, strict=True)))
    factors = [f[None] if f.ndim == s.ndim else f for f, s in zip(factors, single, strict=True)]
    # That rewrite makes an operation that has no gradient.
    exclude = ["local_pow_to_nested_squaring"]
    factors = rewrite_graph(factors, ("canonicalize", "specialize"), clone=True, exclude=exclude)
    pairs = zip(blanks, values, strict=True)
    given = {old: old.type.filter_variable(new.astype(old.dtype)) for old, new in pairs}
    return graph_replace(factors, given, strict=False)


@without_compiler
def _programs(graph: Graph) -> tuple[Program, Program]:
    """The program of the terms, and that of the weighted log posterior and its gradient."""
    if graph not in _PROGRAMS:
        values = [_stacked(value) for value in graph.values]
        factors = stacked_factors(graph, values)
        terms, priors = factors[: len(graph.data_terms)], factors[len(graph.data_terms) :]
        weights = [_stacked(term) for term in graph.data_terms]
        weighted = [pt.switch(pt.eq(w, 0), 0.0, w * t) for w, t in zip(weights, terms, strict=True)]
        total = pt.add(*(f.sum(axis=tuple(range(1, f.ndim))) for f in (*weighted, *priors)))
        gradients = gradients_of(total.sum(), values)
        outputs = rewrite_graph([total, *gradients], include=("canonicalize",), clone=True)
        observed = graph.stages[0]
        _PROGRAMS[graph] = (
            Program([observed, values], terms),
            Program([observed, [*values, *weights]], outputs),
        )
    return _PROGRAMS[graph]


def _stacked(variable: Variable) -> Variable:
    return pt.tensor(dtype=variable.type.dtype, shape=(None, *variable.type.shape))
