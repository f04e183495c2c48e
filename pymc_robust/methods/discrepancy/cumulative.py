"""One observed variable's distribution function, quantiles and mean, as functions of θ."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import Variable
from pytensor.tensor.elemwise import DimShuffle

from pymc_robust.backends.pymc.editing.scaled import ScaledRV
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.interpreting.program import Program
from pymc_robust.backends.pymc.upstream import print_name
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal, quoted


class Cumulative:
    """The distribution of an objective's one data variable, free of η and of row weights.

    Every array, such as the observed `data`, has one entry a term. `censored=False` drops any
    censoring: survival data often have bounds only in censored rows, which reveals the outcome.
    """

    def __init__(self, objective: PyMCObjective, *, censored: bool = True) -> None:
        graph, blocks = objective.graph, objective.rows.blocks
        if len(blocks) > 1:
            raise Refusal(
                f"The data are {quoted(block.name for block in blocks)}, and each has its own "
                f"discrepancy. Pick one, as in `likelihood={blocks[0].name!r}`."
            )
        [variable], [block] = graph.data, blocks
        self.name, self._objective = block.name, objective
        if variable not in graph.observed:
            raise Refusal(
                f"`{self.name}` is a Potential, which has no `logcdf`. Write it as an observed "
                "variable, with `pm.CustomDist(..., logcdf=...)` if PyMC lacks its distribution."
            )
        given = [*graph.free, *(rv for rv in graph.observed if rv is not variable)]
        [dist] = graph.lower(graph.by_value([variable], given))
        observed = objective.observed[variable.name]
        shape = np.shape(observed) if len(block.present) < np.prod(block.shape) else block.shape
        # Unwrap the base distribution, and find each term's flat position in its array.
        wrappers = []
        while _wraps(op := dist.owner.op) or (isinstance(op, CensoredRV) and not censored):
            wrappers.append(op)
            dist = dist.owner.inputs[0]
        if block.event_shape or int(getattr(dist.owner.op, "ndim_supp", 0)):
            raise Refusal(
                f"`{self.name}` is multivariate, so it has no `logcdf`. Write it as univariate "
                "variables, each given those before it, and pick one with `likelihood=`."
            )
        partial = any(isinstance(op, PartialObservedRV) for op in wrappers)
        shape = block.shape if partial else shape
        order = np.arange(len(shape))
        for op in wrappers:
            order = np.array(op.shuffle)[order] if isinstance(op, DimShuffle) else order
        self._shape = tuple(shape[axis] for axis in np.argsort(order))
        places = np.arange(np.prod(shape)).reshape(self._shape).transpose(order).ravel()
        self._places = places[block.present] if partial else places
        self._observed_shape = np.shape(observed) if partial else shape
        self.data = self.of(objective)
        self._dist = dist
        self._value = pt.tensor(dtype="float64", shape=self._shape)
        try:
            self._logcdf = self._program(pm.logcdf(dist, self._value, warn_rvs=False))
        except NotImplementedError as error:
            raise Refusal(_without_logcdf(self.name, dist)) from error

    def of(self, objective: PyMCObjective) -> Floats:
        """The variable's values in an objective, which may hold simulated data."""
        observed = objective.observed[objective.graph.data[0].name]
        return np.broadcast_to(observed, self._observed_shape).ravel().astype(float)

    def cdf(self, theta: Floats) -> Callable[[Floats | float], Floats]:
        """The distribution function at θ. It takes one value a term, or one for all."""
        state = self._objective.state_at(self._logcdf, theta)

        def cdf(values: Floats | float) -> Floats:
            [logcdf] = self._logcdf.finish(state, [self._padded(values, self.data[0])])
            return np.exp(self._by_term(logcdf).clip(max=0))

        return cdf

    def quantile(self, theta: Floats, probabilities: Floats) -> Floats:
        """Each term's quantile at θ, or NaN where PyMC has no formula for it."""
        state = self._objective.state_at(self._icdf, theta)
        return self._by_term(self._icdf.finish(state, [self._padded(probabilities, 0.5)])[0])

    def mean(self, theta: Floats) -> Floats:
        """The fitted means at θ, or NaN where PyMC knows of none."""
        state = self._objective.state_at(self._mean, theta)
        return self._by_term(self._mean.finish(state, [None])[0])

    def is_discrete(self, theta: Floats) -> bool:
        """Whether the variable takes whole numbers. A `CustomDist` need not say so in its dtype."""
        if not self._dist.type.dtype.startswith("float"):
            return True
        used = self._objective.rows.used
        if (self.data[used] % 1).any():
            return False
        cdf = self.cdf(theta)
        steps = (cdf(self.data) - cdf(self.data - 1))[used]
        logp = self._objective.terms(theta)[0][used] / self._objective.factors[used]
        return bool(np.isclose(steps, np.exp(logp), rtol=1e-7, atol=1e-13)[steps >= 0].all())

    @cached_property
    def _mean(self) -> Program:
        with suppress(NotImplementedError, UndefinedMomentException):
            return self._program(mean(self._dist))
        return self._program(pt.constant(np.nan))

    @cached_property
    def _icdf(self) -> Program:
        with suppress(NotImplementedError):
            program = self._program(pm.icdf(self._dist, self._value, warn_rvs=False))
            if not program.needs_compiler:
                return program
        return self._program(pt.constant(np.nan))

    def _padded(self, values: Floats | float, missing: float) -> Floats:
        whole = np.full(self._shape, missing)
        whole.reshape(-1)[self._places] = values
        return whole

    def _program(self, output: Variable) -> Program:
        return Program([*self._objective.graph.stages, [self._value]], [output])

    def _by_term(self, values: np.ndarray) -> Floats:
        return np.broadcast_to(values, self._shape).reshape(-1)[self._places].astype(float)


def _wraps(op: object) -> bool:
    return isinstance(op, ScaledRV | PartialObservedRV) or (
        isinstance(op, DimShuffle) and op.is_transpose
    )


def _without_logcdf(name: str, dist: Variable) -> str:
    title = print_name(dist.owner.op)
    if getattr(dist.owner.op, "term_kind", None) in ("loss", "composite"):
        advice = "It is not a distribution for the data, so there is no density to compare."
    else:
        advice = "Give it one with `pm.CustomDist(..., logcdf=...)`."
    return f"`{name}` is a {title} variable, which has no `logcdf`. {advice}"
