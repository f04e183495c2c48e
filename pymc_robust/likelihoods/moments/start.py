"""Checks on a model's moment conditions, and a start for its sampler inside their hull."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Variable, ancestors

from pymc_robust.backends.pymc.editing.start import narrow_jitter
from pymc_robust.likelihoods.moments import hull
from pymc_robust.likelihoods.moments.tilted import MomentsRV
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.budgets import SAMPLES_PER_PARAMETER
from pymc_robust.refusal import Refusal, listing, quoted


def start_inside(model: pm.Model, name: str, new: Variable, params: list[Variable]) -> None:
    """Check a new variable's moments, and set initial values at which every hull contains 0."""
    earlier = [rv for rv in model.observed_RVs if isinstance(rv.owner.op, MomentsRV)]
    graphs = [_moments(rv) for rv in (new, *earlier)]
    own, free = _free(model, graphs[:1]), _free(model, graphs)
    if not own:
        raise Refusal(f"The moments of `{name}` depend on none of the model's parameters.")
    if discrete := [rv.name for rv in free if not rv.type.dtype.startswith("float")]:
        raise Refusal(f"`{name}` needs continuous parameters, but {quoted(discrete)} is not.")
    point = _Point(model, free)
    conditions = point.function(graphs)
    nearby = point.start + np.random.default_rng(0).uniform(0, 0.1, len(point.start))
    # `params` may have fewer entries than the free variables behind them, so take the lower count.
    counts = [sum(point.initial[model.rvs_to_values[rv].name].size for rv in own)]
    if (given := [p for p in params if rvs_in_graph(p)]) and _free(model, given) == own:
        counts.append(sum(v.size for v in point.function(given)(nearby)))
    with np.errstate(all="ignore"):
        _check_shape(name, conditions(nearby)[0], min(counts), own)
        theta, misfit = hull.search(conditions, point.start)
        _check_found(name, [conditions(at)[0] for at in (theta, nearby)], misfit)
        jitter = point.split(hull.safe_jitter(conditions, theta))
    for rv, value, part in zip(free, point.function(free)(theta), jitter.values(), strict=True):
        model.set_initval(rv, value)
        narrow_jitter(model, rv, part)


def _moments(rv: Variable) -> Variable:
    _, _, data, *inputs = rv.owner.inputs
    return rv.owner.op.moments(data, inputs)


def _free(model: pm.Model, graphs: list[Variable]) -> list[Variable]:
    used = set(ancestors(graphs, blockers=model.basic_RVs))
    return [rv for rv in model.free_RVs if rv in used]


class _Point:
    """Some free variables as one unconstrained vector. The others stay at their initial values."""

    def __init__(self, model: pm.Model, free: list[Variable]) -> None:
        self.model, self.initial = model, model.initial_point(0)
        self.names = [model.rvs_to_values[rv].name for rv in free]
        self.start = np.concatenate([self.initial[n] for n in self.names], axis=None, dtype=float)

    def split(self, theta: Floats) -> dict[str, Any]:
        likes = [self.initial[name] for name in self.names]
        parts = np.split(theta, np.cumsum([like.size for like in likes])[:-1])
        return {
            name: part.reshape(like.shape).astype(like.dtype)
            for name, part, like in zip(self.names, parts, likes, strict=True)
        }

    def function(self, graphs: list[Variable]) -> Callable[[Floats], list[Floats]]:
        outputs = self.model.replace_rvs_by_values(graphs)
        function = self.model.compile_fn(
            outputs, inputs=self.model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        return lambda theta: function(self.initial | self.split(theta))


def _check_shape(name: str, moments: Floats, parameters: int, free: list[Variable]) -> None:
    rows, size = moments.shape
    if rows < SAMPLES_PER_PARAMETER * size:
        raise Refusal(
            f"`{name}` has {rows} rows, which are too few for {size} moments: each needs at least "
            f"{SAMPLES_PER_PARAMETER}. Check that `conditions` gives one row an observation and "
            "one column a moment, with no average over the rows, or use fewer moments."
        )
    if size < parameters:
        raise Refusal(
            f"`{name}` has fewer moments ({size}) than parameters ({parameters}, in "
            f"{quoted(rv.name for rv in free)}), so it cannot identify them. Add moments, such as "
            "more instruments, or fix some parameters."
        )
    if (bad := ~np.isfinite(moments).all(axis=1)).any():
        raise Refusal(
            f"The moments of `{name}` are not finite in rows {listing(np.flatnonzero(bad))} near "
            "the initial point. Drop any missing values, or give the parameters an `initval`."
        )


def _check_found(name: str, moments: list[Floats], misfit: float) -> None:
    if (tied := np.all([hull.collinear(at) for at in moments], axis=0)).any():
        raise Refusal(
            f"The moments of `{name}` in columns {listing(np.flatnonzero(tied))} are collinear: "
            "some combination of them is 0 in every row. Drop the redundant ones."
        )
    if misfit == np.inf:
        raise Refusal(
            f"The convex hull of the moments of `{name}` never held zero, at any parameters that "
            "were tried: no weighting of the rows satisfies them all. Look for a moment that has "
            "one sign in every row, or two that contradict each other. If you know a point that "
            "works, give it as the parameters' `initval`."
        )
