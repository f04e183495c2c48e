"""Latent fields in space and time."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_robust as pmr
from tests.gallery.catalogue import Case, counts, fanning, kind, named, persistent


@kind("BYM2", "risks with heavy tails")
def bym2(rng, wrong, form):
    row, column = (a.ravel() for a in np.indices((12, 12)))
    near = (np.abs(row[:, None] - row) + np.abs(column[:, None] - column) == 1).astype(int)
    covariance = np.linalg.pinv(np.diag(near.sum(axis=0)) - near)
    factor = np.exp(np.log(np.diag(covariance)).mean())
    smooth = rng.multivariate_normal(np.zeros(144), covariance / factor, method="eigh")
    rough = rng.standard_t(3, 144) if wrong else rng.normal(size=144)
    expected = rng.uniform(5, 30, 144)
    true = np.exp(0.4 * (0.8 * smooth + 0.6 * rough))
    y = rng.poisson(expected * true)
    with pm.Model() as model:
        sigma, rho = pm.HalfNormal("sigma", 1), pm.Beta("rho", 2, 2)
        own, field = pm.Normal("own", shape=144), pm.ICAR("field", W=near, zero_sum_stdev=0.01)
        mixed = pt.sqrt(1 - rho) * own + pt.sqrt(rho / factor) * field
        risk = pm.Deterministic("risk", pt.exp(pm.Normal("base", 0, 1) + sigma * mixed))
        pm.Poisson("y", expected * risk, observed=y)
    return Case(model, named("risk", "sigma", "rho"), truth={"risk": true})


@kind("latent GP", "overdispersed counts")
def latent_gp(rng, wrong, form):
    x = np.linspace(0, 10, 50)
    y = counts(rng, np.exp(2 + 0.8 * np.sin(x)), wrong, 8)
    with pm.Model() as model:
        length, height = pm.Gamma("length", 8, 5), pm.HalfNormal("height", 1)
        gp = pm.gp.Latent(cov_func=height**2 * pm.gp.cov.Matern52(1, length))
        curve = pm.Deterministic("curve", pm.Normal("base", 2, 1) + gp.prior("f", X=x[:, None]))
        pm.Poisson("y", pt.exp(curve), observed=y)
    return Case(model, named("curve", "length"), target_accept=0.95)


@kind("HSGP", "uneven noise")
def hsgp(rng, wrong, form):
    x = np.linspace(0, 10, 200)
    y = np.sin(x) + 0.4 * np.cos(2.3 * x) + 0.5 * fanning(rng, 1 + x, wrong)
    with pm.Model() as model:
        length, height = pm.InverseGamma("length", 6, 7), pm.HalfNormal("height", 1.5)
        gp = pm.gp.HSGP(m=[30], c=1.5, cov_func=height**2 * pm.gp.cov.Matern52(1, length))
        pm.Normal("y", gp.prior("curve", X=x[:, None]), pm.HalfNormal("sigma", 1), observed=y)
    return Case(model, named("curve", "length", "sigma"))


@kind("stochastic volatility", "heavy-tailed returns")
def volatility(rng, wrong, form):
    level = np.cumsum(0.15 * rng.normal(size=200))
    y = np.exp(level) * (rng.standard_t(4, 200) if wrong else rng.normal(size=200))
    with pm.Model() as model:
        walk = pm.Exponential("step", 10) * pm.Normal("z", shape=200).cumsum()
        scale = pm.Deterministic("volatility", pt.exp(pm.Normal("first", 0, 1) + walk))
        pm.Normal("y", 0, scale, observed=y)
    reported = named("step", level=lambda posterior: np.log(posterior["volatility"]))
    return Case(model, reported, truth={"level": level})


@kind("local level", "uneven noise")
def local_level(rng, wrong, form):
    x = rng.normal(size=120)
    true = np.cumsum(0.4 * rng.normal(size=120))
    y = true + 0.5 * x + 0.6 * fanning(rng, x, wrong)
    with pm.Model() as model:
        step, first = pm.HalfNormal("step", 1), pm.Normal.dist(0, 2)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=first, steps=119)
        pm.Normal("y", level + pm.Normal("b", 0, 1) * x, pm.HalfNormal("sigma", 1), observed=y)
    return Case(model, named("level", "b", "step", "sigma"), truth={"level": true})


@kind("trend and season", "noise that persists")
def trend(rng, wrong, form):
    t = np.arange(240) / 240
    waves = np.column_stack([f(40 * np.pi * k * t) for k in (1, 2) for f in (np.sin, np.cos)])
    y = (2 + t) * (1 + waves @ [0.2, 0.1, 0.05, 0]) + 0.2 * persistent(rng, 240, 0.6 * wrong)
    with pm.Model() as model:
        line = pm.Deterministic("trend", pm.Normal("a", 0, 5) + pm.Normal("growth", 0, 2) * t)
        mean = line * (1 + waves @ pm.Normal("season", 0, 0.5, shape=4))
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)
    return Case(model, named("growth", "season", "trend"), pmr.Serial(np.arange(240)))
