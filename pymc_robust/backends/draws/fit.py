"""A fit with no model, read from `posterior` and `log_likelihood`."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.draws import unbounded
from pymc_robust.backends.draws.checks import check_draws, check_surrogate
from pymc_robust.backends.draws.choice import discrete_levels
from pymc_robust.backends.draws.complete import check_complete
from pymc_robust.backends.draws.log_likelihood import LogLikelihood
from pymc_robust.backends.draws.objective import DrawsObjective
from pymc_robust.backends.draws.parameters import read_parameters
from pymc_robust.backends.draws.prior import effective_draws
from pymc_robust.backends.draws.quadratics import Regression
from pymc_robust.backends.draws.scale import Scaled
from pymc_robust.backends.draws.stated import Stated
from pymc_robust.backends.draws.supports import Bounds, Interval, read_supports
from pymc_robust.backends.draws.surrogate import Approximation
from pymc_robust.backends.draws.variables import Variable
from pymc_robust.model.fit import SAMPLE_DIMS, Fit, fit_of, plain_posterior, stored_logp
from pymc_robust.model.parameters import Names, Parameter
from pymc_robust.model.provenance import made_by
from pymc_robust.numerics.arrays import Floats
from pymc_robust.numerics.frame import Frame
from pymc_robust.refusal import Refusal, quoted

ADVICE = "With the PyMC model as `model=`, `pmr.adjust` does this itself."


def read_draws_fit(
    idata: Any, likelihood: Names, design: Any, stated: Stated, guess: bool
) -> Fit[DrawsObjective]:
    """With `guess`, a variable that looks bounded is given those bounds, and is not refused."""
    posterior = plain_posterior(idata)
    terms, bounds = LogLikelihood.read(idata, posterior, likelihood), stated.bounds
    terms = replace(terms, rows=stated.weighted(terms.rows))
    if made_by(posterior.attrs):
        raise Refusal(
            "These draws are from a tempered or variational fit. Pass the model as `model=`."
        )
    check_draws(posterior.sizes["chain"] * posterior.sizes["draw"])
    stored = stored_logp(idata, posterior)
    total = terms.sketch[:, -1]
    # NumPyro stores minus the log density.
    log_priors = [] if stored is None else [s * stored.values.ravel() - total for s in (1, -1)]
    log_priors = sorted(log_priors, key=np.var)[:1]
    while True:
        try:
            objective = _objective(posterior, terms, log_priors, bounds, stated.parameters)
            break
        except unbounded.Unbounded as refusal:
            if not guess:
                raise
            bounds = {**refusal.given, **refusal.guessed}
    fit = fit_of(objective, idata, posterior, posterior)
    check_surrogate(objective, objective.positions, design, ADVICE)
    if log_priors and len(terms.arrays) == len(idata["log_likelihood"].data_vars):
        check_complete(
            objective.approximation,
            terms,
            log_priors[0],
            stated.weights is not None or stated.frequency is not None,
        )
    return replace(fit, trusted=True)


def _objective(
    posterior: xr.Dataset,
    terms: LogLikelihood,
    log_priors: list[Floats],
    bounds: Bounds,
    named: Names,
) -> DrawsObjective:
    draws, dims = _stacked(posterior, terms)
    if bad := [n for n, x in draws.items() if x.dtype.kind == "f" and not np.isfinite(x).all()]:
        raise Refusal(
            f"Some draws of {quoted(bad)} are NaN or infinite, so they cannot be moved. If the "
            "likelihood does not use them, drop them from the posterior."
        )
    supports = read_supports(bounds, draws)
    smooth = {n: x.astype(float, copy=False) for n, x in draws.items() if _is_continuous(x)}
    fixed = {name: x for name, x in draws.items() if name not in smooth}
    levels = discrete_levels(fixed, terms.sketch[:, :-1])
    entries, theta = read_parameters(smooth, supports, levels, terms, named)
    frame = Frame.whitening(theta, np.arange(theta.shape[1]))
    z = frame.coordinates(theta)
    line, curve = Regression(z, False, levels), Regression.of(z, levels)
    variables = {
        name: Variable.of(x, supports.get(name, Interval()), line, line, frame.axes)
        if name in entries
        else Variable.of(x, supports.get(name), line, curve, frame.axes)
        for name, x in smooth.items()
    }
    parameters = []
    for (name, taken), end in zip(
        entries.items(), accumulate(map(len, entries.values())), strict=True
    ):
        shape, suffix = smooth[name].shape[1:], variables[name].support.suffix
        whole, where = len(taken) == smooth[name][0].size, slice(end - len(taken), end)
        value = name + (suffix or ("" if whole else "_free__")), shape if whole else taken.shape
        parameters.append(Parameter(name, shape, dims[name], *value, where))
    approximation = Approximation.of(parameters, frame, curve, terms, log_priors)
    free = {name: own for name, own in variables.items() if name not in supports}
    suspects = _suspects(free, approximation, terms.sketch[:, -1], bounds or {})
    return DrawsObjective(approximation, terms.rows, entries, variables, fixed, dims, suspects)


def _stacked(
    posterior: xr.Dataset, terms: LogLikelihood
) -> tuple[dict[str, np.ndarray], dict[str, tuple[str | None, ...]]]:
    """Each variable's draws along a first axis, and its dims. Rows are in the terms' order."""
    for dim, own in posterior.indexes.items():
        wanted = terms.rows.indexes.get(dim, own)
        if own.is_unique and len(own) == len(wanted) and not own.equals(wanted):
            order = own.get_indexer(wanted)
            posterior = posterior.isel({dim: order}) if (order >= 0).all() else posterior
    arrays = {
        str(name): x.transpose(*SAMPLE_DIMS, ...)
        for name, x in posterior.items()
        if set(SAMPLE_DIMS) <= set(x.dims)
    }
    draws = {n: x.values.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for n, x in arrays.items()}
    return draws, {name: tuple(map(str, x.dims[2:])) for name, x in arrays.items()}


def _is_continuous(x: np.ndarray) -> bool:
    """Stan stores whole numbers as floats."""
    return x.dtype.kind == "f" and bool((x != x[0]).any() and (x != np.rint(x)).any())


def _suspects(
    free: Mapping[str, Variable],
    approximation: Approximation,
    total: Floats,
    given: Mapping[str, Any],
) -> list[unbounded.Unbounded]:
    """Refuse the `free` variables that look bounded, and list those that only may be."""
    effective, guessed, suspects = effective_draws(approximation.z), {}, []
    entries = {p.name: p.where for p in approximation.parameters}
    for name, own in free.items():
        if name not in entries and own.determined:
            continue
        if guess := unbounded.by_draws(own.draws, effective):
            guessed[name] = guess
        elif name in entries:
            regression, left = approximation.terms.regression, approximation.residuals[:, -1]
            # A scale's factor has taken its skew out of the residuals.
            axes = approximation.frame.axes[:, entries[name]]
            if isinstance(regression, Scaled) and np.isclose(regression.axis @ axes, 1).any():
                regression, left = approximation.plain, approximation.plain.residuals(total)
            guess, size = unbounded.by_likelihood(own.draws, regression, left)
            if unbounded.OF_SCALE[0] < size < unbounded.OF_SCALE[1]:
                guessed[name] = guess
            elif size > unbounded.OF_SUSPECT:
                suspects.append(unbounded.Unbounded({name: guess}, given))
    if guessed:
        raise unbounded.Unbounded(guessed, given)
    return suspects
