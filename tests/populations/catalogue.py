"""Each population, its model, and how it is sampled. The truth is the whole table's estimate."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

import pymc_robust as pmr
from tests.benchmarks.scenarios import Sample, Scenario

FAMILIES = {
    "linear": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "logit": sm.families.Binomial(),
}


@dataclass
class Population:
    """`size` rows, or clusters if there are any, are drawn with replacement."""

    table: str
    formula: str
    size: int
    cluster: str | None = None
    family: str = "linear"

    @cached_property
    def data(self):
        """X with an intercept and standardised predictors, y, and each unit's rows."""
        if self.table == "rand":
            table = sm.datasets.randhie.load_pandas().data
        else:
            table = pd.read_csv(Path(__file__).with_name("data") / f"{self.table}.csv.xz")
        outcome, predictors = self.formula.split(" ~ ")
        X, y = table[predictors.split(" + ")].to_numpy(float), table.eval(outcome).to_numpy()
        X = sm.add_constant((X - X.mean(axis=0)) / X.std(axis=0))
        y = y / y.std() if self.family in ("linear", "multilevel") else y
        members = table.groupby(self.cluster).indices if self.cluster else {}
        return X, y, list(members.values())

    @cached_property
    def truth(self):
        X, y, members = self.data
        if self.family == "multilevel":
            group = np.repeat(np.arange(len(members)), [*map(len, members)])
            rows = np.concatenate(members)
            fit = sm.MixedLM(y[rows], X[rows], group).fit(reml=False)
            return {"b": fit.fe_params, "sigma": fit.scale**0.5, "tau": fit.cov_re[0, 0] ** 0.5}
        fit = sm.GLM(y, X, FAMILIES[self.family]).fit()
        scale = {"sigma": fit.resid_response.std()} if self.family == "linear" else {}
        return {"b": fit.params} | scale

    @cached_property
    def scenario(self):
        return Scenario(self.sample, self.family)

    def sample(self, rng):
        X, y, members = self.data
        if self.cluster:
            drawn = [members[unit] for unit in rng.integers(len(members), size=self.size)]
            rows, group = np.concatenate(drawn), np.repeat(np.arange(self.size), [*map(len, drawn)])
        else:
            rows, group = rng.integers(len(y), size=self.size), None
        if np.linalg.matrix_rank(X[rows]) < X.shape[1]:  # Five workers may share one education.
            return self.sample(rng)
        design = pmr.Clustered(group) if self.cluster else None
        return Sample(X[rows, -1], y[rows], design, group, controls=tuple(X[rows, 1:-1].T))


POPULATIONS = {
    "wages": Population("wages", "wage ~ education + experience", 200),
    "log wages": Population("wages", "log(wage) ~ education + experience", 100),
    "card spending": Population("credit", "expenditure ~ income + owner", 150),
    "serum protein": Population("serum", "kappa ~ age + sex", 200),
    "body mass": Population("weight", "bmi ~ age + male", 60),
    "RAND visits": Population("rand", "mdvis ~ lncoins + disea + idp", 150, family="poisson"),
    "Medicare visits": Population(
        "elderly", "visits ~ chronic + school + gender", 100, family="poisson"
    ),
    "lymph nodes": Population("nodes", "nodes ~ age + grade", 120, family="poisson"),
    "mortgages": Population("mortgages", "deny ~ lvrat + afam", 400, family="logit"),
    "school districts": Population("schools", "api00 ~ meals + ell", 40, "dnum"),
    "five schools": Population("maths", "MathAch ~ MEANSES", 5, "School"),
    "five workers": Population("workers", "log(wage) ~ education", 5, "id"),
    "workers": Population("workers", "wage ~ education + experience", 30, "id"),
    "classes": Population("language", "lang ~ IQ + SES", 12, "class"),
    "towns": Population("towns", "expenditures ~ grants", 20, "municipality"),
    "liver patients": Population("liver", "bili ~ albumin + age", 40, "id"),
    "verbal aggression": Population("anger", "r2 ~ Anger + mode", 20, "id", "logit"),
    "classes, multilevel": Population("language", "lang ~ IQ + SES", 40, "class", "multilevel"),
}
