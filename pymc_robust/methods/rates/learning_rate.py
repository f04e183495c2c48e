"""The learning rate that a rule chooses from a fit."""

from concurrent.futures import Executor
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.fit import positive_eta, read_pymc_fit
from pymc_robust.designs.simulator import DesignOrSimulator
from pymc_robust.methods.rates.drift import drift
from pymc_robust.methods.rates.information import Information
from pymc_robust.methods.rates.matching import Conservative
from pymc_robust.methods.rates.pilot import Choice, Pilot, Rule
from pymc_robust.methods.rates.result import PATH, LearningRate
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import stamp
from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.progress import working
from pymc_robust.refit.workers import check_workers
from pymc_robust.refusal import Refusal, check_level, warn

# Directions whose widths differ by less are served well enough by one η.
LEAST_SPREAD = 1.3


def learning_rate(
    idata: xr.DataTree,
    *,
    rule: Rule | None = None,
    design: DesignOrSimulator = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> LearningRate:
    """Choose the power η to which the likelihood is raised, or by which the loss is multiplied.

    Parameters
    ----------
    idata : DataTree
        A fit at any η.
    rule : callable, optional
        One of `rates`, or any function from a `rates.Pilot` to a number. By default
        `rates.Conservative()`, under which no interval is too narrow.
    design, likelihood, model
        As for `adjust`.
    var_names : str or list of str, optional
        The parameters whose intervals matter. By default, all but group effects. `SafeBayes` scores
        predictions, so its choice does not depend on them.
    random_seed, progressbar, cores, executor
        As for `sample_bagged`. Of the built-in rules, only `SafeBayes` and `Coverage` use them.

    Returns
    -------
    LearningRate
        Print it, or read `.eta`, `.coverage`, `.fits_all`, `.eigenvalues`, `.path` and `.notes`.
        `.eta` replaces the model's own η. A rule that did not converge also warns.

    Examples
    --------
    >>> rate = pmr.learning_rate(idata, model=model)
    >>> cautious = pmr.temper(model, rate.eta)
    >>> rate.eta < 0.25
    True
    """
    rule = checked_rule(rule)
    check_workers(cores, executor)
    fit = read_pymc_fit(idata, model, likelihood)
    fit.refuse_dropped(design)
    positive_eta(fit.objective)
    rng = generator(random_seed)
    pilot = Pilot(fit, design, var_names, rng, progressbar, cores, executor)
    with working("Choosing η", progressbar):
        choice = ask(rule, pilot)
    if not choice.final and (fault := drift(pilot, choice.eta)):
        raise Refusal(fault)
    if not np.isclose(own := pilot.eta / fit.objective.source.tempering, 1):
        advice = (
            f"This replaces the model's η of {own:g}. `pmr.temper` multiplies, so it would need "
            f"{choice.eta / own:.3g}."
        )
        choice = replace(choice, notes=[*choice.notes, advice])
    result = report(rule, pilot, choice)
    warn_of(choice, result)
    return result


def checked_rule(rule: Any) -> Rule:
    """The rule, or the default for None."""
    if isinstance(rule, type):
        raise TypeError(f"`rule` is a class. Call it: `rule={rule.__name__}()`.")
    if rule is not None and not callable(rule):
        raise TypeError(
            f"`rule` must be a rule such as `pmr.rates.SafeBayes()`, or a function of a "
            f"`pmr.rates.Pilot`, but got {rule!r}."
        )
    return Conservative() if rule is None else rule


def ask(rule: Rule, pilot: Pilot) -> Choice:
    """A rule's answer, refused unless it is a usable learning rate."""
    if pilot.var_names is not None:
        pilot.fit.objective.entries(pilot.var_names)
    answer = rule(pilot)
    choice = answer if isinstance(answer, Choice) else Choice(answer)
    eta: Any = np.asarray(choice.eta)[()]
    if not isinstance(eta, Real):
        raise TypeError(f"The rule {_name(rule)} must give one number, but gave {choice.eta!r}.")
    if not 0 < float(eta) < np.inf:
        raise Refusal(f"The rule {_name(rule)} gave η = {eta}. It must be finite and above 0.")
    if choice.path is not None and not all(name in choice.path for name in ("eta", "criterion")):
        raise Refusal(f"The path of the rule {_name(rule)} needs `eta` and `criterion`.")
    return replace(choice, eta=float(eta))


def report(rule: Rule, pilot: Pilot, choice: Choice) -> LearningRate:
    """A choice, with the coverage that it implies."""
    prob = getattr(rule, "prob", check_level())
    notes = [*filter(None, [choice.fault]), *choice.notes]
    rows, size = pilot.fit.objective.rows, pilot.fit.objective.size
    # A loss's η has no natural size to compare with.
    if choice.eta * rows.count < size and not rows.has("loss"):
        notes.append(
            f"At this η the data count as {choice.eta * rows.count:.2g} rows, for {size} "
            "parameters. The posterior is then mostly the prior, and improper under a flat one."
        )
    try:
        information = pilot.information
    except Refusal as error:
        # A rule that has come this far needs no sandwich, and may serve where there is none.
        units = pilot.units
        notes.append(f"The coverage that η implies is unknown. {error}")
        labels, coverage, eigenvalues, fits_all = [], np.empty(0), np.empty(0), False
    else:
        units, misfit = information.estimate.problem.units, _misfit(information)
        notes += [*filter(None, [misfit]), *information.notes(choice.eta)]
        labels, eigenvalues, fits_all = pilot.labels, information.eigenvalues, not misfit
        coverage = information.coverage(float(choice.eta), prob)
    details = {"converged": int(not choice.fault), "fits_all": int(fits_all), "ci_prob": prob}
    details["independent_rows"] = int(units.independent_rows)
    dataset = xr.Dataset(
        {
            "eta": float(choice.eta),
            "coverage": ("parameter", coverage),
            "eigenvalues": ("direction", eigenvalues),
            "notes": ("note", np.array(notes, dtype=str)),
        },
        {"parameter": np.array(labels, dtype=str)},
        stamp("learning_rate", units.description, rule=_name(rule), pilot_eta=pilot.eta, **details),
    )
    if choice.path is not None:
        dataset.update(choice.path.rename(eta=PATH["eta"]))
    return LearningRate(dataset)


def warn_of(choice: Choice, result: LearningRate) -> None:
    """Warn of a fault, and show the path."""
    if choice.fault:
        path = f"\n{result.path.to_string(index=False)}" if len(result.path) else ""
        warn(f"{choice.fault}{path}")


def _misfit(information: Information) -> str | None:
    """Say so if the directions want widths that differ by more than chance would make them."""
    values, estimate = information.eigenvalues, information.estimate
    spread = np.sqrt(values[0] / values[-1])
    # The edges of Marchenko and Pastur's law, with room for scores that have long tails.
    chance = np.exp((2 * np.sqrt(len(values)) + 3) / np.sqrt(estimate.dof))
    if spread <= max(LEAST_SPREAD, chance):
        return None
    return (
        f"No single η fits every parameter: their directions want from {1 / values[0]:.3g} to "
        f"{1 / values[-1]:.3g}, so the η that suits the first leaves the last {spread:.1f} times "
        "too wide. `pmr.adjust` gives each its own width, and `var_names` picks those that matter."
    )


def _name(rule: Rule) -> str:
    return getattr(rule, "__name__", type(rule).__name__)
