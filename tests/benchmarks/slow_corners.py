"""Models on which `adjust` has the most to do beside its peer, each as a `Corner`."""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import statsmodels.api as sm

import pymc_robust as pmr
from tests.benchmarks.study import timed
from tests.exact import multilevel_model, poisson_model

SHORT = {"chains": 1, "draws": 100, "tune": 50}
CLUB_SANDWICH = """
suppressMessages(library(clubSandwich))
d <- read.csv(commandArgs(TRUE)[1])
cat(system.time(
  coef_test(lm(y ~ x + factor(unit), d), vcov = "CR2", cluster = d$unit)
)[["elapsed"]])
"""


@dataclass(frozen=True)
class Corner:
    """A model and its design. `peer` is another program's name, and what gives its seconds.

    Where the whole sampling would take an hour, `short` has the options of a shorter run.
    """

    model: object
    design: object = None
    peer: tuple[str, Callable] | None = None
    short: dict = field(default_factory=dict)


def predictors(rng, rows, size):
    return np.column_stack([np.ones(rows), rng.normal(size=(rows, size - 1))])


def statsmodels(name, build, cov_type):
    return f"statsmodels' {name} with {cov_type}", lambda: timed(
        lambda: build().fit(cov_type=cov_type).bse
    )[1]


def wide(size, rows):
    rng = np.random.default_rng(0)
    X = predictors(rng, rows, size)
    y = X @ rng.normal(0, 0.2, size) + (0.5 + np.abs(X[:, 1])) * rng.normal(size=rows)
    with pm.Model() as model:
        mean = X @ pm.Normal("b", 0, 5, shape=size)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    return Corner(model, None, statsmodels("OLS", partial(sm.OLS, y, X), "HC3"))


def counts(X, y):
    build = partial(sm.GLM, y, X, sm.families.Poisson())
    return Corner(poisson_model(X, y), None, statsmodels("GLM", build, "HC0"))


def long_counts():
    rng = np.random.default_rng(0)
    X = predictors(rng, 100_000, 20)
    mean = np.exp(X @ np.r_[1, rng.normal(0, 0.1, 19)])
    return counts(X, rng.poisson(mean * rng.gamma(2, 0.5, len(X))))


def long_binary():
    rng = np.random.default_rng(1)
    X = predictors(rng, 100_000, 20)
    X[:, 10:] = X[:, 10:] > 0.5
    y = (X @ rng.normal(0, 0.3, 20) + np.exp(X[:, 1] / 2) * rng.logistic(size=len(X)) > 0) * 1
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("b", 0, 5, shape=20), observed=y)
    build = partial(sm.GLM, y, X, sm.families.Binomial())
    return Corner(model, None, statsmodels("GLM", build, "HC0"))


def rand():
    data = sm.datasets.randhie.load_pandas()
    return counts(sm.add_constant(data.exog).to_numpy(), data.endog.to_numpy())


def club_sandwich(table):
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        table.to_csv(file.name)
        return float(subprocess.check_output(["Rscript", "-e", CLUB_SANDWICH, file.name]))


def panel(units, periods, bambi=False):
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(units), periods)
    x, noise = rng.normal(size=(2, units, periods)).cumsum(axis=2).reshape(2, -1) / periods**0.5
    table = pd.DataFrame({"unit": unit, "x": x, "y": rng.normal(size=units)[unit] + x + noise})
    if bambi:
        model = bmb.Model("y ~ x + C(unit)", table)
    else:
        with pm.Model() as model:
            mean = pm.Normal("a", 0, 10, shape=units)[unit] + pm.Normal("b", 0, 10) * x
            pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=table["y"])
    peer = ("clubSandwich's CR2 test", partial(club_sandwich, table)) if units < 1000 else None
    return Corner(model, pmr.Clustered(unit), peer)


def schools():
    table = pd.read_csv("tests/populations/data/maths.csv.xz")
    table.columns = table.columns.str.lower()
    return Corner(bmb.Model("mathach ~ ses + (1 | school)", table), pmr.Independent())


def groups():
    rng = np.random.default_rng(0)
    group = rng.integers(1000, size=50_000)
    x, (level, slope) = rng.normal(size=len(group)), rng.normal(size=(2, 1000))[:, group]
    y = level + 0.5 * (1 + slope) * x + rng.normal(size=len(x))
    return Corner(multilevel_model(np.column_stack([x**0, x]), y, group), pmr.Clustered(group))


def marginal_gp(rows, free, **options):
    """With `free`, the kernel's height and length are fitted, besides the noise."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, rows))
    y = np.sin(x) + 0.3 * (0.3 + x / 6) * rng.normal(size=rows)
    with pm.Model() as model:
        height, length = (pm.HalfNormal("height", 2), pm.Gamma("length", 4, 2)) if free else (1, 2)
        gp = pm.gp.Marginal(cov_func=height**2 * pm.gp.cov.Matern52(1, length))
        gp.marginal_likelihood("y", x[:, None], y, sigma=pm.HalfNormal("sigma", 1))
    return Corner(model, **options)


def smoothing(rows):
    """Exponential smoothing, as a `scan`."""
    rng = np.random.default_rng(0)
    y = 0.4 * rng.normal(size=rows).cumsum() + rng.standard_t(5, rows)
    with pm.Model() as model:
        level = pytensor.scan(
            lambda seen, level, alpha: level + alpha * (seen - level),
            pt.as_tensor(y[:-1]),
            pt.as_tensor(y[0]),
            pm.Beta("alpha", 2, 2),
            return_updates=False,
        )
        pm.Normal("y", level, pm.HalfNormal("sigma", 2), observed=y[1:])
    return Corner(model)


def state_space():
    """It needs pymc-extras."""
    from pymc_extras.statespace.models import structural

    rng = np.random.default_rng(0)
    y = 0.5 * rng.standard_t(6, 400).cumsum() + rng.standard_t(5, 400)
    parts = structural.LevelTrend(order=1, innovations_order=1, name="level")
    space = (parts + structural.MeasurementError(name="noise")).build(verbose=False)
    with pm.Model(coords=space.coords) as model:
        pm.Deterministic("P0", 100 * pt.eye(1), dims=space.param_dims["P0"])
        pm.Normal("initial_level", 0, 5, dims=space.param_dims["initial_level"])
        pm.HalfNormal("sigma_noise", 3)
        pm.HalfNormal("sigma_level", 3, dims=space.param_dims["sigma_level"])
        space.build_statespace_graph(pd.DataFrame({"data": y}, pd.date_range("2020", periods=400)))
    return Corner(model)


CORNERS = {
    "Poisson, 100,000 × 20": long_counts,
    "Logit, 100,000 × 20": long_binary,
    "Poisson on RAND's data, 20,190 × 10": rand,
    "Linear, 1,800 × 200": partial(wide, 200, 1800),
    "Linear, 4,000 × 200": partial(wide, 200, 4000),
    "Linear, 4,000 × 400": partial(wide, 400, 4000),
    "150 fixed effects, 3,000 rows": partial(panel, 150, 20),
    "The same in Bambi": partial(panel, 150, 20, True),
    "5,000 fixed effects, 25,000 rows": partial(panel, 5000, 5),
    "160 real schools in Bambi, `Independent()`": schools,
    "1,000 random effects, 50,000 rows": groups,
    "Marginal GP, 240 rows": partial(marginal_gp, 240, True),
    "Marginal GP of one parameter, 1,200 rows": partial(marginal_gp, 1200, False, short=SHORT),
    "A `scan` of 2,000 steps": partial(smoothing, 2000),
    "A state-space model of 400 steps": state_space,
}
