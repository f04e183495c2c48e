"""The coverage of a marginal risk ratio, a simultaneous band and a calibrated mean."""

import numpy as np
import scipy
import xarray as xr

import pymc_robust as pmr
from tests.benchmarks.averages import logit_draws
from tests.benchmarks.study import HELD, Study
from tests.exact import linear_draws, linear_model, logit_model
from tests.populations.catalogue import POPULATIONS
from tests.situations import swapped

LEVEL = {"ci_prob": 0.95, "ci_kind": "eti"}


def all_held(table, truth):
    """Whether all the plain intervals hold, whether all ours do, and the ratio of their widths."""
    ends = table[["plain_lower", "plain_upper", "lower", "upper"]].to_numpy().T
    return [*((ends[::2] < truth) & (truth < ends[1::2])).all(axis=1), table["ratio"].mean()]


def ratio(rng):
    """400 rows of a logit in which the treatment's effect grows with x."""
    (nodes, weights), x = np.polynomial.hermite_e.hermegauss(80), rng.normal(size=400)
    t, expit = rng.integers(2, size=400), scipy.special.expit
    X = np.column_stack([x**0, x, t, t * x])
    y = rng.binomial(1, expit(X @ [-1, 1, 0.7, 1]))
    fit, x = logit_draws(X, y, rng, 1000), xr.DataArray(x, dims="row")
    b = [fit.posterior["b"].isel(b_dim_0=k, drop=True) for k in range(4)]
    risks = [expit(b[0] + b[1] * x + t * (b[2] + b[3] * x)).rename(f"y{t}") for t in (0, 1)]
    model, derived = swapped(logit_model, X=X, outcome=y), {"ratio": lambda p: p["y1"] / p["y0"]}
    result = pmr.average(fit, risks, derived=derived, model=model, random_seed=rng)
    truth = weights @ expit(2 * nodes - 0.3) / (weights @ expit(nodes - 1))
    return all_held(pmr.summary(result, var_names="ratio", **LEVEL), truth)


def band(rng):
    """An event study: 30 units at 15 times, half of them treated, with AR(.6) noise."""
    unit, time = np.divmod(np.arange(450), 15)
    noise = scipy.signal.lfilter([1], [1, -0.6], rng.normal(size=(30, 65)))[:, 50:].ravel()
    dummies = np.delete(np.eye(15)[time], 6, axis=1)
    X = np.hstack([dummies * (unit < 15)[:, None], dummies, np.eye(30)[unit]])
    model, fit = swapped(linear_model, X=X, outcome=noise), linear_draws(X, noise, rng, 2000)
    robust = pmr.adjust(fit, model=model, design=pmr.Clustered(unit), cores=1, progressbar=False)
    given = {"var_names": "b", "coords": {"b_dim_0": range(14)}} | LEVEL
    kinds = {"simultaneous": True, "pointwise": False}
    return {
        name: all_held(pmr.summary(robust, simultaneous=x, **given), 0) for name, x in kinds.items()
    }


def calibrated(rng):
    """California's mean school score from 30 districts, calibrated on subsidised meals."""
    X, y, members = POPULATIONS["school districts"].data
    drawn = [members[unit] for unit in rng.integers(len(members), size=30)]
    rows, psu = np.concatenate(drawn), np.repeat(np.arange(30), [*map(len, drawn)])
    meals, ones = X[rows, 1], X[rows, :1]
    # Raking, which keeps the weights positive. The population's mean of `meals` is 0.
    tilt = scipy.optimize.brentq(lambda a: meals @ np.exp(a * meals), -9, 9)
    weights = scipy.special.softmax(tilt * meals) * len(rows)
    model = pmr.weight(linear_model(ones, y[rows]), sampling=weights)
    fit = linear_draws(ones, y[rows], rng, 1000, weights)
    given = {"model": model, "design": pmr.Survey(psu=psu, calibrated_on=meals)}
    table = pmr.summary(pmr.adjust(fit, cores=1, **given), var_names="b", **LEVEL)
    error = pmr.sandwich(fit, at="mle", jackknife=False, **given)["covariance"][0, 0].item() ** 0.5
    half, gap = scipy.stats.t.ppf(0.975, 29) * error, weights @ y[rows] / len(rows) - y.mean()
    plain, ours, width = all_held(table, y.mean())
    narrower = 2 * half / (table.upper - table.lower).item()
    return {
        "`adjust`": [plain, ours, width],
        "R's linearisation": [plain, abs(gap) < half, width * narrower],
    }


CASES = {
    "A marginal risk ratio": ratio,
    "All 14 effects of an event study in 30 clusters": band,
    "A calibrated mean of 30 real districts": calibrated,
}
STUDIES = [Study("reported", "Quantity", CASES, 200, HELD)]
