"""An earlier fit, whose estimate a later model holds as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_robust.backends import in_context, read_fit
from pymc_robust.model.derived import with_derived
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.quantities import values
from pymc_robust.numerics.arrays import SINGLE_ROUNDING, Floats, Ints
from pymc_robust.numerics.budgets import MANY_DRAWS, MIN_DRAWS, WORKING_CELLS
from pymc_robust.numerics.draws import subset
from pymc_robust.refusal import Refusal, quoted

# Data count as an estimate within this many posterior sds of the median, in root mean square. A
# mean, a mode or a function of those is well within it, and a single draw is at 1.
MOST_GAP = 0.5


@dataclass(frozen=True)
class Stage:
    """An earlier fit, whose estimate this model took as known. Pass it as `given`.

    The intervals then allow for that estimate's error, and for how it goes with this fit's own.
    They may widen or narrow.

    Parameters
    ----------
    idata : DataTree
        The earlier fit.
    model : pymc.Model or bambi.Model, optional
        Its model. By default, that of the `with` block in which the stage is made.
    data : dict
        For each `pm.Data` of the later model that holds an estimate, what it estimates: the name
        of a variable of the earlier model, or a function of its posterior, as for `derived`.
    likelihood : str or list of str, optional
        As for `adjust`, in the earlier model.

    References
    ----------
    Murphy and Topel (1985). Estimation and inference in two-step econometric models. Journal of
    Business & Economic Statistics 3.

    Examples
    --------
    >>> stage = pmr.Stage(idata, model=model, data={"slope": lambda p: p["b"][..., 1]})
    """

    idata: xr.DataTree
    _: KW_ONLY
    data: Mapping[str, str | Callable[[xr.Dataset], xr.DataArray]]
    model: Any = None
    likelihood: Names = None

    def __post_init__(self) -> None:
        pairs = self.data.items() if isinstance(self.data, Mapping) else ()
        if not pairs or not all(
            isinstance(name, str) and (isinstance(own, str) or callable(own)) for name, own in pairs
        ):
            raise TypeError(
                "`data` must be a dict from the later model's `pm.Data` to the earlier model's "
                'variables, by name, as in `{"w": "weight"}`.'
            )
        object.__setattr__(self, "model", in_context(self.model))
        if self.model is None:
            raise TypeError("A stage needs its model. Pass `model=`.")

    def __repr__(self) -> str:
        return f"Stage(..., data={dict(self.data)!r})"


type Given = Stage | Sequence[Stage] | None


class Link(NamedTuple):
    """One `pm.Data`, which holds about `scale` times the earlier model's `variable`."""

    variable: str
    held: Floats
    scale: float


class StageFit(NamedTuple):
    """A stage as it was read, with a `Link` for each of the later model's data that it gave."""

    fit: Fit
    links: dict[str, Link]

    @property
    def rows_given(self) -> Ints | None:
        """If it gives a value for some of its own rows, their positions, in the order given."""
        objective, posterior = self.fit.objective, self.fit.posterior
        dims = {dim for block in objective.rows.blocks for dim in block.dims if dim}
        for name, held, _ in (link for link in self.links.values() if link.held.ndim == 1):
            if {*objective.dims(name)} & dims:
                return np.arange(len(held))
            # A function's result has a dim of its own, if it picked or reordered the rows.
            for dim in dims & {*posterior.dims} if name in posterior else ():
                for own in {dim, f"{name}_{dim}"} & {*posterior[name].dims}:
                    every, picked = posterior.get_index(dim), posterior.get_index(own)
                    if every.is_unique and picked.isin(every).all():
                        return every.get_indexer(picked)
        return None


def read_stages(given: Given, later: Fit) -> list[StageFit]:
    """Read what was passed as `given`, and refuse to forget what an adjusted fit was given."""
    stages = [given] if isinstance(given, Stage) else [] if given is None else given
    if not isinstance(stages, list | tuple) or not all(isinstance(x, Stage) for x in stages):
        raise TypeError(f"`given` must be a `pmr.Stage` or a list of them, but got {given!r:.60}.")
    names = [name for stage in stages for name in stage.data]
    if twice := {name for name in names if names.count(name) > 1}:
        raise Refusal(f"Two stages give {quoted(sorted(twice))}. Give each a `pm.Data` of its own.")
    if (before := later.tree["posterior"].attrs.get("given")) and not stages:
        raise Refusal(
            f"This fit was adjusted given an earlier one, for `{before}`. Pass that `given` again, "
            "or pass the original fit to treat those data as known."
        )
    return [_read(stage, later) for stage in stages]


def _read(stage: Stage, later: Fit) -> StageFit:
    fit = read_fit(stage.idata, stage.model, stage.likelihood)
    if fit.tree["posterior"].attrs.get("given"):
        raise Refusal("The earlier fit has a stage of its own, and stages cannot be chained.")
    if not fit.objective.exact:
        raise Refusal("A stage's model must have a gradient.")
    variables = {n: x if isinstance(x, str) else f"data[{n!r}]" for n, x in stage.data.items()}
    fit = with_derived(fit, {variables[n]: x for n, x in stage.data.items() if callable(x)})
    return StageFit(fit, {name: _link(fit, own, later, name) for name, own in variables.items()})


def _link(fit: Fit, variable: str, later: Fit, name: str) -> Link:
    objective, rows = fit.objective, later.objective.rows
    known = [*(p.name for p in objective.parameters), *objective.derived]
    if variable not in known:
        raise Refusal(
            f"The stage's model has no variable `{variable}`. It has {quoted(known, 10)}."
        )
    if objective.parents(variable) & {*objective.imputed}:
        raise Refusal(f"`{variable}` uses random imputed values. Use their fitted means instead.")
    if name not in (changeable := later.objective.changeable):
        raise Refusal(
            f"This model has no `pm.Data` of floats named `{name}` (it has: "
            f"{quoted(changeable, 10) or 'none'}). Write the later stage in PyMC, with the "
            "estimate in `pm.Data`, and pass it as `model=`."
        )
    held = np.array(rows.data[name][0], float)
    count = np.clip(WORKING_CELLS // held.size, MIN_DRAWS, MANY_DRAWS)
    shape = objective.constrain(fit.theta[:1], [variable])[variable].shape[1:]
    if [x for x in shape if x != 1] != [x for x in held.shape if x != 1]:
        raise Refusal(f"`{name}` has shape {held.shape}, but the stage's `{variable}` has {shape}.")
    draws = values(fit, subset(fit.theta, count), [variable])[variable]
    if not np.isfinite(draws).all():
        raise Refusal(f"The stage's `{variable}` is NaN or infinite in some draws.")
    median, flat, scale = np.median(draws, axis=0), held.ravel(), 1.0
    # The model scales its sampling weights to a mean of 1, so the user may have done so too.
    if flat.size == len(rows) and np.allclose(flat * rows.weight.sum(), rows.weight * flat.sum()):
        scale = float(np.median(flat[median != 0] / median[median != 0]))
    sds = draws.std(axis=0) + SINGLE_ROUNDING * (np.abs(median) + np.abs(median).mean())
    if not (gap := np.sqrt(np.mean(((flat / scale - median) / sds) ** 2))) < MOST_GAP:
        raise Refusal(
            f"`{name}` does not hold the stage's estimate of `{variable}`: it is {gap:.2g} "
            "posterior sds away. Give it that variable's posterior mean, with the rows in the same "
            "order. If you centred, scaled or trimmed it, do that inside the stage's variable."
        )
    return Link(variable, held, scale)
