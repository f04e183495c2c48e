"""The sandwich covariance of a fit, with its parts."""

from typing import Any, Literal

import xarray as xr

from pymc_robust.backends import read_fit
from pymc_robust.backends.draws.stated import Stated
from pymc_robust.backends.draws.supports import Bounds
from pymc_robust.designs.simulator import DesignOrSimulator
from pymc_robust.engine import Status, StretchRoute, estimate, prepare
from pymc_robust.model.parameters import Names
from pymc_robust.numerics.arrays import Seed
from pymc_robust.progress import working
from pymc_robust.refusal import Refusal, quoted, warn


def sandwich(
    idata: xr.DataTree,
    *,
    design: DesignOrSimulator = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    bounds: Bounds = None,
    parameters: Names = None,
    weights: Any = None,
    frequency: Any = None,
    at: Literal["posterior", "mle"] = "posterior",
    jackknife: bool = True,
    variational: bool = False,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """Estimate how much a fit's centre varies from sample to sample, right model or not.

    Parameters
    ----------
    idata, design, var_names, likelihood, model, variational, random_seed
        As for `adjust`.
    bounds, parameters, weights, frequency
        As for `adjust`, with no model.
    at : {"posterior", "mle"}
        "posterior" gives the covariance that `adjust` aims at, with the prior's share. "mle" gives
        the textbook D⁻¹VD⁻¹ at the likelihood's maximum, with no prior.
    jackknife : bool
        Whether to allow for each unit's leverage, and for few units. At the maximum, True gives
        HC3 or CR3, and False gives HC0 or CR0.
    progressbar : bool
        Whether to show a clock while the work is slow.

    Returns
    -------
    Dataset
        `covariance`, `sensitivity` (D) and `variability` (V) over (`rows`, `columns`), and
        `center`, all for unconstrained parameters such as `sigma_log__`. The coord `source` names
        each one's variable. `dof` has each parameter's degrees of freedom, and `borrowed` says
        whether too few units inform it to show its spread. `kept` says why a parameter keeps at
        least the model's own spread, and is empty text for the others. `shift` is how far `adjust`
        moves the mean: 0, but for variational draws or a simulator with a `statistic`.

    References
    ----------
    White (1982). Maximum likelihood estimation of misspecified models. Econometrica 50.

    Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with
    multi-stage samples. Survey Methodology 28.

    Hansen (2025). Standard errors for difference-in-difference regression. Journal of Applied
    Econometrics 40.

    Examples
    --------
    >>> result = pmr.sandwich(idata, model=model, at="mle", jackknife=False)
    >>> result["rows"].values.tolist()
    ['b[0]', 'b[1]', 'sigma_log__']
    """
    if at not in ("posterior", "mle"):
        raise Refusal(f'`at` must be "posterior" or "mle", but got {at!r}.')
    with working("Estimating the sandwich", progressbar):
        stated = Stated(bounds, parameters, weights, frequency)
        fit = read_fit(idata, model, likelihood, design, stated)
        found = estimate(
            fit if at == "mle" else prepare(fit, design),
            design,
            var_names,
            scope="named",
            at_mle=at == "mle",
            jackknife=jackknife,
            variational=variational,
            random_seed=random_seed,
        )
        if at == "posterior":
            StretchRoute.of(found)  # A sandwich holds only where a stretch passes its check.
    if at == "mle" and (kept := found.names[found.caveats.reasons != ""].tolist()):
        warn(
            f"{quoted(kept)} has no textbook standard error, and `kept` says why. Its entry "
            "is at least the model's own variance."
        )
    for note in Status.borrowed_notes(found.names[found.caveats.borrowed]):
        warn(note)
    return found.as_dataset("sandwich").assign_attrs(at=at, jackknife=int(jackknife))
