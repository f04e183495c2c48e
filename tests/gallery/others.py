"""The other methods at their defaults, on one of the gallery's cases."""

import numpy as np
import pymc as pm

import pymc_robust as pmr

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}
BAGS = 20  # The default of 50 would take hours over the gallery.


def given(case):
    return {"model": case.model, "design": case.design, "likelihood": case.likelihood}


def resampled(case, model):
    """A new model, with the case's own sampler settings and half its draws."""
    options = {
        "chains": 2,
        "target_accept": case.target_accept,
        "compute_convergence_checks": False,
    }
    return pm.sample(model=model, **options, **QUIET)


def curvature(case, idata):
    if not isinstance(case.model, pm.Model):
        raise pmr.Refusal("`curvature` takes a PyMC model.")
    model = pmr.curvature(case.model, idata, design=case.design, likelihood=case.likelihood)
    return resampled(case, model)


def downweighted(case, _):
    if not isinstance(case.model, pm.Model):
        raise pmr.Refusal("`downweight_outliers` takes a PyMC model.")
    return resampled(case, pmr.downweight_outliers(case.model, likelihood=case.likelihood))


METHODS = {
    "adjust": lambda case, idata: pmr.adjust(idata, **given(case), **QUIET),
    "sample_bootstrap": lambda case, _: pmr.sample_bootstrap(**given(case), **QUIET),
    "sample_martingale": lambda case, _: pmr.sample_martingale(**given(case), **QUIET),
    "sample_bagged": lambda case, _: pmr.sample_bagged(bags=BAGS, **given(case), **QUIET),
    "sample_calibrated": lambda case, _: pmr.sample_calibrated(**given(case), **QUIET),
    "curvature": curvature,
    "downweight_outliers": downweighted,
    "discrepancy": lambda case, idata: pmr.discrepancy(idata, **given(case)),
}


def beside(case, result, robust, plain):
    """A result's reported quantities beside the adjusted ones.

    A shift is of the worst entry's median, in the result's own sds. A width is over the adjusted
    one, at each quantity's median entry.
    """
    shifts, ratios, over_plain = {}, {}, {}
    found, wanted, before = (case.draws(fit.posterior) for fit in (result, robust, plain))
    for name in wanted:
        (low, mid, high), (lower, middle, upper), (start, _, end) = (
            np.quantile(x[name], [0.025, 0.5, 0.975], axis=0) for x in (found, wanted, before)
        )
        shifts[name] = float(np.max(3.92 * np.abs(mid - middle) / (high - low)))
        ratios[name] = float(np.median((high - low) / (upper - lower)))
        over_plain[name] = float(np.median((high - low) / (end - start)))
    return {
        "route": result.attrs.get("correction") or robust.attrs["correction"],
        "shift": max(shifts.values()),
        "narrowest": min(ratios.values()),
        "typical": float(np.median(list(ratios.values()))),
        "widest": max(ratios.values()),
        "shifts": shifts,
        "ratios": ratios,
        "over_plain": over_plain,
    }
