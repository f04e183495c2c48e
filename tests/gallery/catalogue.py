"""The gallery's register, and the ways in which its data go wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

KINDS = {}
FORMS = ("centred", "non-centred")


@dataclass
class Case:
    """One model on one data set.

    `reported` maps a name to a function of the posterior, or to None for a variable of that name.
    `truth` has the true values of those that a coverage study uses, and of those whose true value
    changes with the seed. `sampling` has any further arguments of `pm.sample`.
    """

    model: object
    reported: dict
    design: object = None
    truth: dict = field(default_factory=dict)
    target_accept: float | None = 0.9
    likelihood: list | None = None
    sampling: dict = field(default_factory=dict)

    def draws(self, posterior):
        """Each reported quantity, with one row a draw and one column an entry."""
        found = {
            name: (posterior[name] if rule is None else rule(posterior))
            for name, rule in self.reported.items()
        }
        return {
            name: x.stack(sample=("chain", "draw"))
            .transpose("sample", ...)
            .values.reshape(x.sizes["chain"] * x.sizes["draw"], -1)
            for name, x in found.items()
        }


@dataclass(frozen=True)
class Kind:
    """A kind of model. `build(rng, wrong, form)` gives a `Case`, on the same data in each form."""

    build: Callable
    fault: str
    forms: tuple


def kind(name, fault, forms=("",)):
    """Register a builder. `fault` says what is wrong with its wrong data."""

    def register(build):
        KINDS[name] = Kind(build, fault, forms)
        return build

    return register


def named(*names, **rules):
    """`Case.reported`, from variables' names and from rules."""
    return dict.fromkeys(names) | rules


def fanning(rng, x, wrong):
    """Noise of variance 1. If wrong, its sd is in proportion to |x|."""
    return rng.normal(size=len(x)) * (np.abs(x) / np.sqrt(np.mean(x**2)) if wrong else 1)


def shared(rng, cluster, wrong):
    """Noise of variance 1. If wrong, half of that is the cluster's."""
    own, common = rng.normal(size=len(cluster)), rng.normal(size=cluster.max() + 1)
    return (own + common[cluster]) / np.sqrt(2) if wrong else own


def counts(rng, mean, wrong, shape=2):
    """Poisson counts. If wrong, negative binomial ones."""
    return rng.poisson(mean * rng.gamma(shape, 1 / shape, np.shape(mean)) if wrong else mean)


def persistent(rng, count, rho):
    """An AR(1) series of variance 1."""
    values = rng.normal(size=count)
    for t in range(1, count):
        values[t] = rho * values[t - 1] + np.sqrt(1 - rho**2) * values[t]
    return values
