"""Leave-one-out cross-validation that is right at any learning rate."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.fit import positive_eta, read_pymc_fit
from pymc_robust.designs import Design, Grouping, Independent, Units
from pymc_robust.methods.loo.exact import SteppingStones
from pymc_robust.model.fit import Fit
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import CALIBRATED, made_by, stamp
from pymc_robust.model.scored import Scored
from pymc_robust.model.units import read_units
from pymc_robust.model.view import storable
from pymc_robust.numerics.arrays import Floats, Seed
from pymc_robust.numerics.budgets import RESULT_CELLS, SOME_DRAWS, STANDARD_ERRORS
from pymc_robust.numerics.draws import subset
from pymc_robust.numerics.importance import MAX_REFITS, good_k, smoothed
from pymc_robust.progress import working
from pymc_robust.refit.failures import seeds
from pymc_robust.refit.warm import Warm
from pymc_robust.refit.workers import Workers, check_workers
from pymc_robust.refusal import Refusal, listing, warn

if TYPE_CHECKING:
    from pymc_robust.methods.loo.result import TemperedLOO

MAX_REPEATS = 10_000_000  # Bounds the result's size, which has an entry for each repeat of a row.
# The draws' variance is checked on this many, a gradient each. It may be off by a relative
# tolerance, which allows for imperfect sampling, plus some Monte Carlo errors.
VARIANCE_TOLERANCE = 0.2


def loo(
    idata: xr.DataTree,
    *,
    design: Design | None = None,
    likelihood: Names = None,
    model: Any = None,
    refit: bool = True,
    random_seed: Seed = 0,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> "TemperedLOO":
    """Estimate how well a plain or tempered fit predicts new data, by PSIS-LOO.

    Leaving a unit out removes its tempered term, so the importance ratios are exp(-ηℓ). Its score
    is the untempered ℓ. `az.loo` uses one array for both, and so is wrong unless η is 1. A unit
    whose Pareto k is too high is really left out, by a refit.

    Parameters
    ----------
    idata : DataTree
        A fit at any η. It needs no `log_likelihood` group. Adjusted, bagged and bootstrap draws
        are refused.
    design : Design, optional
        What is left out at a time: a row by default, or a whole cluster under `Clustered`.
    likelihood, model
        As for `adjust`.
    refit : bool
        False keeps the importance sampling estimate of such units, with a warning.
    random_seed, progressbar, cores, executor : optional
        For refits, as in `sample_bagged`.

    Returns
    -------
    ELPDData
        As `az.loo(..., pointwise=True)` gives, ready for `az.compare`. It also has `to_netcdf`.

    References
    ----------
    Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
    cross-validation and WAIC. Statistics and Computing 27.

    Vehtari, Simpson, Gelman, Yao and Gabry (2024). Pareto smoothed importance sampling. Journal of
    Machine Learning Research 25.

    Examples
    --------
    >>> result = pmr.loo(idata, model=model, progressbar=False)
    >>> result.n_data_points
    200
    """
    from pymc_robust.methods.loo.result import TemperedLOO

    check_workers(cores, executor)
    _refuse_corrected(idata)
    fit = read_pymc_fit(idata, model, likelihood)
    eta, (units, grouping) = positive_eta(fit.objective), _units(fit, design)
    if fit.logp is None:
        _check_spread(fit)
    rows, sums = fit.objective.rows, grouping.sums
    # A sampling weight says how many units of the population this one's score stands for.
    weights = (sums @ (rows.weight * rows.frequency)) / (sums @ rows.frequency)
    terms = np.empty((len(grouping), len(fit.theta)))
    with working("Cross-validating", progressbar):
        for draws, (own, _) in fit.objective.batches(fit.objective.terms, fit.theta):
            terms[:, draws] = sums @ own.T
        efficiency, loss = _efficiency(fit), rows.has("loss")
        scores = np.array(
            [
                _left_out(own, eta * w, efficiency, loss)
                for own, w in zip(terms, weights, strict=True)
            ]
        )
    bad, refitted = np.flatnonzero(scores[:, 2] > good_k(len(fit.theta))), 0
    if refit and len(bad):
        if len(bad) > MAX_REFITS:
            raise Refusal(
                f"Pareto k is too high for {len(bad)} units, and the most refits are {MAX_REFITS}. "
                "Leave out larger clusters, or pass `refit=False` for scores that are too high."
            )
        job = SteppingStones(fit.objective, grouping, Warm(fit.theta))
        tasks = zip(bad, eta * weights[bad], seeds(random_seed, len(bad)), strict=True)
        with Workers(job, cores, executor, progressbar) as workers:
            found = workers.map_all(list(tasks), "Refits")
        for unit, elpd in zip(bad, found, strict=True):
            if np.isfinite(elpd):
                scores[unit], refitted = (elpd, scores[unit, :2].sum() - elpd, 0), refitted + 1
    scores[:, :2] *= weights[:, None]
    repeated = np.repeat(np.arange(len(grouping)), grouping.copies.astype(np.intp))
    # By these, `compare` can tell whether two results score the same rows.
    totals = sums @ (rows.frequency * fit.objective.outcome_totals())
    columns = zip(("elpd_i", "p_loo_i", "pareto_k"), scores[repeated].T, strict=True)
    dataset = xr.Dataset(
        {name: ("unit", values) for name, values in columns}
        | {"outcome_total": ("unit", totals[repeated])},
        {"unit": storable(grouping.labels)[repeated]},
        stamp("loo", units.description, eta=eta, draws=len(fit.theta), refitted=refitted)
        | {"independent_rows": int(units.independent_rows)},
    )
    result = TemperedLOO.of(Scored(rows, grouping.index, grouping.copies).added_to(dataset))
    result.rows = rows
    if rows.has("downweighted"):
        warn(
            "A downweighted density is not normalised, so this score is too high. Do not compare "
            "it with another model's."
        )
    if result.warning:
        bad = grouping.labels[scores[:, 2] > result.good_k]
        warn(
            f"Pareto k is above {result.good_k:.2f} for {len(bad)} of {len(grouping)} units "
            f"({listing(bad)}): the posterior without them is too far from this one, and their "
            f"scores are likely too high. {'Its refit failed.' if refit else 'Leave `refit` out.'}"
        )
    return result


def _refuse_corrected(idata: Any) -> None:
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        return
    if (method := made_by(idata["posterior"].attrs)) not in (None, CALIBRATED):
        raise Refusal(
            f"These draws come from `{method}`, so they are not the prior times a power of the "
            "likelihood, and dividing a unit's term out of them does not leave that unit out. Pass "
            "the original fit, from `pm.sample` or `pmr.sample_calibrated`."
        )


def _units(fit: Fit[PyMCObjective], design: Design | None) -> tuple[Units, Grouping]:
    """The design's units, and the parts of the data that are left out."""
    fit.objective.rows.refuse_joint("left out")
    # Group effects allow leaving out one row, but terms that use other rows' values do not.
    linked = any(block.linked for block in fit.objective.rows.blocks)
    design = Independent() if design is None and not linked else design
    units = read_units(fit.structure, design)
    if (grouping := units.separate) is None:
        raise Refusal(
            f"Assuming {units.description}, a unit that is left out still depends on those that "
            "are kept, so its score would be too high. Pass `pmr.Clustered` with one set of blocks "
            "that are large enough to be independent."
        )
    if (grouping.copies % 1).any() or grouping.copies.sum() > MAX_REPEATS:
        raise Refusal(
            "One repeat of a row is left out at a time, so frequency weights must be whole numbers "
            f"that add up to at most {MAX_REPEATS:,}."
        )
    if len(grouping) * len(fit.theta) > RESULT_CELLS:
        raise Refusal(
            f"{len(grouping):,} units by {len(fit.theta):,} draws are over the limit of "
            f"{RESULT_CELLS:,} values. Thin the draws: `idata.sel(draw=slice(None, None, 4))`."
        )
    return units, grouping


def _check_spread(fit: Fit[PyMCObjective]) -> None:
    """Check the draws by Stein's identity: E[(θⱼ − mean) ∂ⱼ log posterior] = −1 for each j."""
    objective, theta = fit.objective, subset(fit.theta, SOME_DRAWS)
    gradients = objective.slopes(theta)
    products = -((theta - theta.mean(axis=0)) * gradients).mean(axis=1)
    mean, error = products.mean(), products.std() / np.sqrt(len(theta))
    if abs(mean - 1) > VARIANCE_TOLERANCE + STANDARD_ERRORS * error:
        raise Refusal(
            f"The draws have {mean:.2g} times the variance of this model's posterior, whose η is "
            f"{objective.eta:g}. They belong to another model or another `eta`, or they are "
            "approximate. Pass the model that was fitted, tempered as it was then."
        )


def _efficiency(fit: Fit[PyMCObjective]) -> float:
    """The mean relative effective sample size, which sets the length of the smoothed tail."""
    from arviz_stats.base import array_stats

    chains = fit.theta.T.reshape(fit.objective.size, fit.posterior.sizes["chain"], -1)
    return float(array_stats.ess(chains, method="mean").mean() / len(fit.theta))


def _left_out(
    terms: Floats, factor: float, efficiency: float, loss: bool
) -> tuple[float, float, float]:
    """A unit's log predictive density, its `p_loo`, and Pareto k, from its term at each draw."""
    log_weights, k = smoothed(terms, efficiency)
    scores = terms / factor
    elpd = _mean_score(scores, loss, log_weights)
    return elpd, _mean_score(scores, loss) - elpd, k


def _mean_score(scores: Floats, loss: bool, log_weights: Floats | None = None) -> float:
    """The log of the mean density, or the mean of a loss, whose exponential would have units."""
    logs = np.zeros(len(scores)) if log_weights is None else log_weights
    logs = logs - _log_sum(logs)
    return float(np.exp(logs) @ scores) if loss else _log_sum(logs + scores)


def _log_sum(logs: Floats) -> float:
    """SciPy's `logsumexp` takes ten times as long, and this runs for every unit."""
    top = logs.max()
    return float(top + np.log(np.exp(logs - top).sum()) if np.isfinite(top) else top)
