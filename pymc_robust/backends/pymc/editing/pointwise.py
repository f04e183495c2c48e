"""A variable's log density, as finely split into terms as its distribution allows.

PyMC gives one number for a whole series, or for one draw of a multivariate normal. Here each row
has its density given the rows before it. Those terms add up to the joint density, and under a right
model their scores are uncorrelated, as independent rows' are. Leave-one-out conditionals have
neither property.

The rows of a multivariate normal have no order of their own, and the first few would carry most of
the information. So they are decorrelated first, at one value of the parameters, and symmetrically.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import KroneckerNormalRV, MvStudentTRV, PrecisionMvNormalRV
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import ancestors, graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV

from pymc_robust.numerics.arrays import Floats, Ints

DOUBLINGS = 24  # They reach back over 16 million steps.
_JOINT = MvNormalRV, PrecisionMvNormalRV, KroneckerNormalRV, MvStudentTRV


class Conditioning(NamedTuple):
    """How a joint variable is split: its rows are multiplied by `mixing`, and taken in `order`."""

    order: Ints
    mixing: Floats | None = None


def is_joint(dist: TensorVariable) -> bool:
    """Whether this is one draw of a multivariate normal or t, whose rows have no natural order."""
    return isinstance(_op(dist), _JOINT) and all(dist.type.broadcastable[:-1])


def is_split(dist: TensorVariable) -> bool:
    """Whether `pointwise_logp` has a last axis that PyMC's log density sums over."""
    return _series_rule(dist) is not None or is_joint(dist)


def pointwise_logp(dist: TensorVariable, value: TensorVariable) -> TensorVariable:
    """The log density of `value`, or of each of its rows given those before it."""
    if not is_joint(dist):
        return (_series_rule(dist) or pm.logp)(dist, value)
    errors, sds = _whitened(dist, value, None)
    if isinstance(_op(dist), MvStudentTRV):
        return _placed(_t_terms(dist, errors**2), sds, value, None)
    return _placed(_normal_terms(errors**2), sds, value, None)


def conditioned_logp(
    dist: TensorVariable, value: TensorVariable, how: Conditioning
) -> list[TensorVariable]:
    """A joint variable's terms, each in its row's place. A t has a second set, which is prior.

    A t is a normal whose precision was drawn once. No number of rows shows how that draw varies,
    and the first few would carry all of its influence. So the rows are normal given its posterior
    mean, and the rest of the density counts as its prior.
    """
    errors, sds = _whitened(dist, value, how)
    squares = errors**2
    if not isinstance(_op(dist), MvStudentTRV):
        return [_placed(_normal_terms(squares), sds, value, how)]
    nu = dist.owner.inputs[2].squeeze()
    precision = (nu + squares.shape[0]) / (nu + squares.sum())
    terms = _normal_terms(precision * squares) + pt.log(precision) / 2
    rest = _t_terms(dist, squares) - terms
    return [_placed(terms, sds, value, how), _placed(rest, sds / sds, value, how)]


def _op(dist: TensorVariable) -> Any:
    return dist.owner.op if dist.owner else None


def _series_rule(dist: TensorVariable) -> Callable[..., TensorVariable] | None:
    """The function that splits a series into one term a time, if this is a series or the like."""
    rules: dict[type, Callable[..., TensorVariable]] = {
        AutoRegressiveRV: _autoregression,
        GARCH11RV: _garch,
        EulerMaruyamaRV: _diffusion,
        RandomWalkRV: _as_drawn,
    }
    if hasattr(_op(dist), "row_terms"):  # The package's own `Moments`.
        return lambda dist, value: dist.owner.op.row_terms(value, dist.owner.inputs[3:])
    # A model can hold pymc-extras' variables only if that package has been imported. Its Kalman
    # filter has one term a time already.
    extras = sys.modules.get("pymc_extras.statespace.filters.distributions")
    if stationary := getattr(extras, "StationaryVARRV", None):
        rules[stationary] = _as_drawn
    return next((rule for kind, rule in rules.items() if isinstance(_op(dist), kind)), None)


def scale_matrix(dist: TensorVariable) -> TensorVariable:
    """A joint variable's covariance, or that of the normal in its t."""
    return moments(dist)[1]


def predictions(
    dist: TensorVariable, value: TensorVariable, how: Conditioning | None
) -> list[TensorVariable]:
    """A joint variable's fitted values: each row's mean less its value, and its scale."""
    errors, sds = _whitened(dist, value, how)
    return [-errors * sds, sds]


def moments(dist: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """A joint variable's mean, and its `scale_matrix`."""
    drawn = dist if isinstance(_op(dist), MvNormalRV | MvStudentTRV) else _inner(dist)
    *_, mean, scale = drawn.owner.inputs
    return mean, scale[(0,) * (scale.ndim - 2)]


def _whitened(dist: TensorVariable, value: TensorVariable, how: Conditioning | None) -> list[Any]:
    """With the scale matrix LLᵀ, the errors L⁻¹(y − m) and the diagonal of L."""
    mean, scale = moments(dist)
    errors = (value - mean).ravel()
    if how and how.mixing is not None:
        mixing = pt.constant(how.mixing[how.order].astype(scale.dtype))
        errors, scale = mixing @ errors, mixing @ scale @ mixing.T
    elif how:
        errors, scale = errors[how.order], scale[how.order][:, how.order]
    root = pt.linalg.cholesky(scale, lower=True)
    return [pt.linalg.solve_triangular(root, errors, lower=True, b_ndim=1), pt.diagonal(root)]


def _normal_terms(squares: TensorVariable) -> TensorVariable:
    return -(squares + np.log(2 * np.pi)) / 2


def _t_terms(dist: TensorVariable, squares: TensorVariable) -> TensorVariable:
    nu = dist.owner.inputs[2].squeeze()
    dof, earlier = nu + pt.arange(squares.shape[0]), nu + pt.cumsum(squares) - squares
    terms = pt.gammaln((dof + 1) / 2) - pt.gammaln(dof / 2) - pt.log(np.pi * earlier) / 2
    return terms - (dof + 1) / 2 * pt.log1p(squares / earlier)


def _placed(
    terms: TensorVariable, sds: TensorVariable, value: TensorVariable, how: Conditioning | None
) -> TensorVariable:
    """The whitened errors' terms as those of the rows."""
    # A factorisation that failed is NaN throughout.
    terms = pt.switch(sds > 0, terms - pt.log(sds), -np.inf)
    return pt.atleast_Nd(terms[np.argsort(how.order)] if how else terms, n=value.ndim)


def _inner(dist: TensorVariable) -> TensorVariable:
    """A symbolic distribution as the graph that draws from it."""
    return dist.owner.op.fgraph.bind(dist.owner.inputs)[dist.index]


def _autoregression(dist: TensorVariable, value: TensorVariable) -> TensorVariable:
    op = dist.owner.op
    rho, sigma, start = dist.owner.inputs[:3]
    order, offset = op.ar_order, int(op.constant_term)
    expected = rho[..., :1] if op.constant_term else 0
    for lag in range(1, order + 1):
        expected = expected + rho[..., offset + lag - 1, None] * value[..., order - lag : -lag]
    steps = pm.logp(pm.Normal.dist(0, sigma[..., None]), value[..., order:] - expected)
    first = pm.logp(start, value[..., :order])
    if start.owner.op.ndim_supp:
        first = pt.zeros_like(value[..., :order])[..., 0].set(first)
    return pt.concatenate([first, steps], axis=-1)


def _garch(dist: TensorVariable, value: TensorVariable) -> TensorVariable:
    """The variance is a linear recursion. Doubling its reach at each pass avoids a `scan`."""
    omega, alpha, beta, first = (x[..., None] for x in dist.owner.inputs[:4])
    first = first**2 * pt.ones_like(value[..., :1])
    variance = pt.concatenate([first, omega + alpha * value[..., :-1] ** 2], axis=-1)
    length = value.type.shape[-1]
    for lag in (2**k for k in range(length.bit_length() if length else DOUBLINGS)):
        carried = beta ** pt.minimum(lag, value.shape[-1]) * variance[..., :-lag]
        variance = variance[..., lag:].inc(carried)
    return pm.logp(pm.Normal.dist(0, pt.sqrt(variance)), value)


def _diffusion(dist: TensorVariable, value: TensorVariable) -> TensorVariable:
    op, (start, _, *parameters, _) = dist.owner.op, dist.owner.inputs
    before = value[..., :-1]
    drift, noise = op.sde_fn(before, *(x[..., None] for x in parameters))
    steps = pm.Normal.dist(before + op.dt * drift, np.sqrt(op.dt) * noise)
    first = pm.logp(start, value[..., 0])[..., None]
    return pt.concatenate([first, pm.logp(steps, value[..., 1:])], axis=-1)


def _as_drawn(dist: TensorVariable, value: TensorVariable) -> TensorVariable:
    """A series that is drawn one step at a time, so that PyMC can derive each step's density."""
    # It would take the model's own variables for further steps, so those are hidden from it.
    named = [v for v in ancestors(dist.owner.inputs) if v.name and v.owner and rvs_in_graph(v)]
    blanks = {v: v.type() for v in named}
    terms = pm.logp(_inner(graph_replace(dist, blanks, strict=False)), value)
    return graph_replace(terms, {blank: v for v, blank in blanks.items()}, strict=False)
