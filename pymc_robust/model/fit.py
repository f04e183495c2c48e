"""A fit read as draws of θ, and refused unless they are this model's posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.model.objective import Objective
from pymc_robust.model.parameters import Parameter
from pymc_robust.model.provenance import (
    CALIBRATED,
    CURVATURE_MATRIX,
    VARIATIONAL,
    assumed_rows,
    made_by,
)
from pymc_robust.model.structure import Structure
from pymc_robust.numerics.arrays import Bools, Floats, Ints, batches
from pymc_robust.numerics.budgets import BATCH_CELLS, MIN_DRAWS, SOME_DRAWS
from pymc_robust.numerics.draws import UNMIXED_RHAT, quantiles_of, rhat, subset
from pymc_robust.refusal import Refusal, quoted

# The sd, in nats, of the gap between two log densities of one model. Another prior gives far more.
MAX_LOGP_GAP = 0.05
SAMPLE_DIMS = ("chain", "draw")


@dataclass(frozen=True)
class Fit[O: Objective]:
    """A plain or tempered posterior, with the model that it belongs to.

    Attributes
    ----------
    tree
        What the user passed.
    posterior
        Its draws before any adjustment.
    theta
        Those draws, unconstrained: one row a draw, one chain after another.
    logp
        The log density that the sampler stored, if the model reproduces it.
    approximate
        If `theta` was made from variational draws, those.
    trusted
        Whether the draws are known to be this model's: by `logp`, or since the package made them.
    reported
        Deterministics that are to be checked and given a status, though `posterior` lacks them.
    """

    objective: O
    tree: xr.DataTree
    posterior: xr.Dataset
    theta: Floats
    logp: xr.DataArray | None
    approximate: Floats | None = None
    trusted: bool = False
    reported: tuple[str, ...] = ()

    @classmethod
    def of_chains(cls, objective: O, chains: Floats, reported: Sequence[str] = ()) -> "Fit[O]":
        """Draws of θ that the package itself made, with the axes (chain, draw, entry)."""
        posterior = xr.Dataset({"theta": ((*SAMPLE_DIMS, "entry"), chains)})
        tree = xr.DataTree.from_dict({"posterior": posterior})
        theta = chains.reshape(-1, chains.shape[-1])
        return cls(objective, tree, posterior, theta, None, trusted=True, reported=tuple(reported))

    @property
    def given(self) -> Floats:
        """The draws that the user gave, as θ."""
        return self.theta if self.approximate is None else self.approximate

    @cached_property
    def rhat(self) -> Floats:
        """Split R-hat for each entry of θ: the larger of its location's and its spread's."""
        chains = self.theta.reshape(self.posterior.sizes["chain"], -1, self.objective.size)
        medians, found = quantiles_of(subset(self.theta, SOME_DRAWS), 0.5), []
        for at in batches(len(medians), BATCH_CELLS // len(self.theta)):
            found.append(np.fmax(rhat(own := chains[..., at]), rhat(np.abs(own - medians[at]))))
        # A discrete entry may rightly never move. If it sticks, the continuous ones show it.
        return np.where(self.objective.discrete, 1, np.concatenate(found))

    @cached_property
    def structure(self) -> Structure:
        """The model's group effects and hyperparameters, found at these draws."""
        return Structure(self.objective, self.theta)

    def refuse_dropped(self, design: Any) -> None:
        """Refuse to forget, by default, the design that this fit was made under."""
        attrs = self.tree["posterior"].attrs
        if design is None and made_by(attrs) and not assumed_rows(attrs):
            raise Refusal(
                f"This fit was made assuming {attrs['design']}. Pass that `design` again, or "
                "`design=pmr.Independent()` to drop it."
            )

    def draws(self, name: str) -> np.ndarray:
        """One variable's draws in the order of `theta`, with its axes in the model's order."""
        return _stacked(self.objective, self.posterior[name])


def fit_of[O: Objective](
    objective: O, idata: xr.DataTree, posterior: xr.Dataset, whole: xr.Dataset
) -> Fit[O]:
    """Check a `plain_posterior` against an objective. `whole` is that with every parameter."""
    theta, exact = _unconstrained(
        objective, {p.name: _draws(objective, whole, p) for p in objective.parameters}
    )
    names = objective.names
    if (invalid := ~np.isfinite(theta).all(axis=0)).any():
        raise Refusal(
            f"Some draws of {quoted(names[invalid])} are NaN or outside the model's support. "
            "Pass the model that was fitted, and the draws as the sampler gave them."
        )
    if len(theta) < MIN_DRAWS:
        raise Refusal(f"{len(theta)} draws are too few. Sample at least {MIN_DRAWS}.")
    logp = _checked_logp(objective, idata, posterior, theta, np.flatnonzero(exact))
    fit = Fit(objective, idata, posterior, theta, logp, trusted=logp is not None)
    if (unmixed := ~(fit.rhat <= UNMIXED_RHAT)).any():
        raise Refusal(
            f"The chains have not mixed: R-hat is above {UNMIXED_RHAT}, or the draws never move, "
            f"for {quoted(names[unmixed])}. Sample for longer, or reparametrise. If the chains sit "
            "in different modes, as a mixture's may, add a constraint that picks one."
        )
    return fit


def plain_posterior(idata: Any) -> xr.Dataset:
    """A fit's own draws. An adjusted fit's are in its `unadjusted` group."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            f"Pass the DataTree that `pm.sample` returns, not a {type(idata).__name__}. "
            "After `pm.fit`, call `.sample(2000)` on the approximation."
        )
    if "posterior" not in idata.children:
        raise Refusal("The fit has no `posterior` group. Pass all that `pm.sample` returned.")
    posterior = idata["posterior"].to_dataset()
    if made_by(posterior.attrs) == "adjust":
        if "unadjusted" not in idata.children:
            raise Refusal(
                "These draws are already adjusted, and their `unadjusted` group is gone. "
                "Pass the original fit."
            )
        posterior = idata["unadjusted"].to_dataset()
    if (method := made_by(posterior.attrs)) == VARIATIONAL and posterior.attrs["alpha"] != 1:
        raise Refusal(
            f"These draws come from `{method}` at an `alpha` of {posterior.attrs['alpha']:g}, so "
            "they do not approximate the model's own posterior. Fit again with `alpha=1`."
        )
    if method not in (None, CALIBRATED, VARIATIONAL):
        raise Refusal(
            f"These draws come from `{method}`, so they are not the model's own posterior. "
            "Pass a plain or tempered posterior, from `pm.sample`."
        )
    if "constant_data" in idata.children and CURVATURE_MATRIX in idata["constant_data"]:
        raise Refusal(
            "These draws come from a `curvature` model, and already allow for a wrong model. "
            "Pass the fit that `curvature` was given."
        )
    if not set(SAMPLE_DIMS) <= set(posterior.dims):
        raise Refusal("The posterior needs both of the dims `chain` and `draw`.")
    return posterior


def aligned(objective: Objective, draws: xr.DataArray) -> xr.DataArray:
    """A variable's draws with their axes, and the entries along each, in the model's order."""
    draws = draws.transpose(*SAMPLE_DIMS, ...)
    dims = objective.dims(str(draws.name))
    if set(dims) == set(draws.dims[2:]):
        draws = draws.transpose(*SAMPLE_DIMS, *dims)
    for dim in set(dims) & set(draws.indexes) & set(objective.rows.coords):
        index, wanted = draws.indexes[dim], list(objective.rows.coords[dim])
        if index.is_unique and len(index) == len(wanted):
            order = index.get_indexer(wanted)
            draws = draws.isel({dim: order}) if (order >= 0).all() else draws
    return draws


def at_draws(array: xr.DataArray, posterior: xr.Dataset, what: str) -> xr.DataArray:
    """An array at a posterior's draws, in their order, with `chain` and `draw` first."""
    for dim in SAMPLE_DIMS:
        own, wanted = array.get_index(dim) if dim in array.dims else None, posterior.get_index(dim)
        if own is not None and own.equals(wanted):
            continue
        if own is None or not own.is_unique or not wanted.isin(own).all():
            raise Refusal(
                f"{what} lacks some of the posterior's values of `{dim}`. Compute it for the same "
                "draws, and keep both of the dims `chain` and `draw`."
            )
        array = array.isel({dim: own.get_indexer(wanted)})
    return array.transpose(*SAMPLE_DIMS, ...)


def _stacked(objective: Objective, draws: xr.DataArray) -> np.ndarray:
    draws = aligned(objective, draws)
    return draws.values.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])


def _draws(objective: Objective, posterior: xr.Dataset, parameter: Parameter) -> np.ndarray:
    if parameter.name not in posterior:
        raise Refusal(
            f"The posterior has no draws of `{parameter.name}`. Pass the model that was fitted, "
            "and keep every free variable when sampling."
        )
    draws = _stacked(objective, posterior[parameter.name])
    if draws.shape[1:] != parameter.shape:
        raise Refusal(
            f"`{parameter.name}` has shape {draws.shape[1:]} in the posterior and "
            f"{parameter.shape} in the model. Pass the model and the data that were fitted."
        )
    return draws if draws.dtype.kind == "f" else draws.astype(float)


def _unconstrained(objective: Objective, draws: dict[str, np.ndarray]) -> tuple[Floats, Bools]:
    """θ, and which draws it gives exactly.

    A draw can round onto the edge of its support, as a Gamma's does to 0. The nearest number
    inside the support stands in for it.
    """
    theta = objective.unconstrain({name: x.astype(float, copy=False) for name, x in draws.items()})
    exact = np.isfinite(theta).all(axis=1)
    if not exact.all():
        inside = {}
        for name, values in draws.items():
            edge = values[~exact]
            step = np.maximum(np.abs(np.spacing(edge)), np.finfo(edge.dtype).tiny)
            inside[name] = edge + step * np.sign(values.mean(axis=0, dtype=float) - edge)
        theta[~exact] = objective.unconstrain(inside)
    return theta, exact


def _checked_logp(
    objective: Objective, idata: xr.DataTree, posterior: xr.Dataset, theta: Floats, exact: Ints
) -> xr.DataArray | None:
    stored = stored_logp(idata, posterior) if objective.exact else None
    # The sampler's density also holds the imputed values' terms, which the objective leaves out.
    # And it is stored before the discrete parameters take their turn.
    if stored is None or objective.imputed or objective.discrete.any() or not len(exact):
        return None
    some = exact[np.linspace(0, len(exact) - 1, 12).astype(int)]
    own, theirs = objective.logps(theta[some]), stored.values.ravel()[some]
    # A sampler in single precision rounds its sum, by a few units in the last place.
    allowed = MAX_LOGP_GAP + 4 * objective.precision * np.abs(own).max()
    # NumPyro stores the potential energy, which is minus the log density.
    for sign in (1, -1):
        if np.isfinite(own).all() and (sign * theirs - own).std() < allowed:
            return sign * stored
    raise Refusal(
        f"The draws of {quoted(p.name for p in objective.parameters)} belong to another model "
        "or other data: this model's log density is not the one that the sampler stored. Pass "
        "the model that was fitted, with the same priors, data, weights and `eta`."
    )


def stored_logp(idata: xr.DataTree, posterior: xr.Dataset) -> xr.DataArray | None:
    """The log density that the sampler stored, or minus that, if it has every draw's."""
    if (stored := _logp_variable(idata)) is None:
        return None
    stored = stored.reindex({dim: posterior[dim] for dim in SAMPLE_DIMS}).transpose(*SAMPLE_DIMS)
    return None if stored.isnull().any() else stored


def _logp_variable(idata: xr.DataTree) -> xr.DataArray | None:
    if "adjustment" in idata.children:
        return idata["adjustment"].to_dataset().get("unadjusted_logp")
    stats = idata["sample_stats"].to_dataset() if "sample_stats" in idata.children else xr.Dataset()
    stored = stats.get("lp", stats.get("logp"))
    # Where several step methods take turns, one of them stores the density part of the way.
    if stored is None or stored.ndim != 2 or {"accept", "nstep_in"} & set(stats):
        return None
    return stored
