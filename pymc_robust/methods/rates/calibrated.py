"""A fit at the learning rate that a rule chooses, with the model compiled only once."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.fit import at_eta, positive_eta, record
from pymc_robust.backends.pymc.tree import as_tree
from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.engine import Adjusted, EtaTooSmall, NoStretch
from pymc_robust.methods.rates.drift import drift
from pymc_robust.methods.rates.learning_rate import ask, checked_rule, report, warn_of
from pymc_robust.methods.rates.pilot import Pilot, Rule
from pymc_robust.methods.rates.shrinkage import Untempered
from pymc_robust.model.parameters import Names
from pymc_robust.model.provenance import CALIBRATED, stamp
from pymc_robust.model.units import read_units
from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.numerics.budgets import MANY_DRAWS, MAX_PARAMETERS, SAMPLES_PER_PARAMETER
from pymc_robust.refit.failures import seeds
from pymc_robust.refit.nuts import MIN_CHAIN_DRAWS, Refit, refit
from pymc_robust.refit.starts import structure_of
from pymc_robust.refit.warm import Warm
from pymc_robust.refit.workers import Workers
from pymc_robust.refusal import Refusal, check_count, check_level, listing

MAX_ETA_RATIO = 30  # A posterior at an η further off than this factor is a poor warm start.
MAX_PILOTS = 5  # A pilot that is too flat is rerun with η raised by that factor, up to 30⁴ in all.


def sample_calibrated(
    draws: int = 1000,
    *,
    rule: Rule | None = None,
    design: DesignOrSimulator = None,
    var_names: Names = None,
    likelihood: Names = None,
    model: Any = None,
    chains: int = 4,
    tolerance: float = 0.05,
    max_rounds: int = 10,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Fit the model, choose η by a rule, and fit at that η, until η settles.

    The pilot fit is at the model's own η, or higher if that is too small to learn from. The
    model is compiled once, and is not changed. As in `learning_rate`, every rule but `SafeBayes`
    refuses a curved posterior.

    Parameters
    ----------
    draws : int
        How many draws to keep in all, rounded up to a multiple of `chains`.
    rule, design, var_names, likelihood
        As for `learning_rate`. Every variable is stored, whatever `var_names` is.
    model : pymc.Model or bambi.Model, optional
        By default, that of the `with` block.
    chains : int
        How many chains to run.
    tolerance : float
        η has settled when the rule, applied to the fit at η, moves it by less than this share.
    max_rounds : int
        How many fits to make after the pilot before giving up, with a warning.
    random_seed, progressbar, cores, executor
        As for `sample_bagged`.

    Returns
    -------
    DataTree
        As `pm.sample` gives. `attrs["eta"]` is the η of the draws, and the other functions read
        `model` at it. The `learning_rate` group has the rule's result, and along `round` the η
        that each fit was `sampled` at and the one that it `proposed`. The `status` group is as
        `adjust` gives, and also marks what this η leaves too narrow.

    Examples
    --------
    >>> calibrated = pmr.sample_calibrated(model=model, random_seed=1)  # doctest: +SKIP
    >>> pmr.rates.LearningRate(calibrated["learning_rate"].to_dataset())  # doctest: +SKIP
    >>> pmr.diagnose(calibrated, model=model)  # doctest: +SKIP
    """
    rule, max_rounds = checked_rule(rule), check_count(max_rounds, "max_rounds")
    kept = -(-check_count(draws, "draws") // check_count(chains, "chains"))
    check_level(tolerance, "tolerance")
    objective, rng = PyMCObjective(model, likelihood), generator(random_seed)
    eta = positive_eta(objective)
    # Refuse a bad design or name now, and not after the compile.
    if not as_simulator(design):
        read_units(structure_of(objective), design)
    if var_names is not None:
        objective.entries(var_names)
    # A rule estimates D and V from the draws, so each fit has enough for a sandwich.
    least = max(MANY_DRAWS, 2 * SAMPLES_PER_PARAMETER * min(objective.size, MAX_PARAMETERS))
    job = partial(_refit, objective, max(kept, -(-least // chains), MIN_CHAIN_DRAWS), chains)

    with Workers(job, cores, executor, progressbar) as workers:

        def sample(eta: float, warm: Warm | None) -> tuple[Refit, Pilot]:
            run = workers.map([(eta, warm, *seeds(rng, 1))], f"Sampling at η = {eta:.3g}")[0]
            tempered = at_eta(objective, eta)
            if run.fault:
                raise Refusal(
                    f"The model does not sample at η = {tempered.eta:.3g}: {run.fault}. "
                    "Reparametrise it (a non-centred form often helps), or give it firmer priors. "
                    "The pilot is at the model's own η, which `pmr.temper` changes. For other "
                    "sampler settings, use `pm.sample` and `pmr.adjust`."
                )
            fit = run.as_fit(tempered)
            return run, Pilot(fit, design, var_names, rng, progressbar, cores, executor)

        for left in reversed(range(MAX_PILOTS)):
            run, pilot = sample(eta, None)
            try:
                choice = ask(rule, pilot)
                break
            except EtaTooSmall:
                if not left:
                    raise
                eta *= MAX_ETA_RATIO
        rounds, untempered = [(eta, float(choice.eta))], Untempered.of(pilot)
        for number in range(max_rounds):
            # After two full steps what is left is noise or a cycle, which shorter steps average.
            step = (choice.eta / eta) ** (1 / max(number, 1))
            eta = float(choice.eta if number < 2 or choice.final else eta * step)
            if not choice.final and (fault := drift(pilot, eta)):
                raise Refusal(fault)
            run, pilot = sample(eta, run.warm if 1 / MAX_ETA_RATIO < step < MAX_ETA_RATIO else None)
            if untempered and not choice.final and (fault := untempered.fault(pilot)):
                raise Refusal(fault)
            try:
                choice = choice if choice.final else ask(rule, pilot)
            except NoStretch as failure:
                if number == max_rounds - 1:
                    raise NoStretch(
                        f"The rule cannot read the fit at η = {eta:.3g}. {failure.reason}"
                    ) from None
                # At a small η a scale makes the posterior a funnel, so try a larger one.
                choice = replace(choice, eta=2 * eta)
            rounds.append((eta, float(choice.eta)))
            if abs(np.log(choice.eta / eta)) <= np.log1p(tolerance):
                break
        else:
            path = listing((f"{x:.3g}" for x in (*dict(rounds), choice.eta)), len(rounds) + 1)
            fault = (
                f"η did not settle within {tolerance:.0%} in {max_rounds} rounds: it went {path}. "
                f"The draws are at {eta:.3g}. Raise `draws` or `max_rounds`, or use `pmr.adjust`."
            )
            choice = replace(choice, fault=fault)

    rate = report(rule, pilot, replace(choice, eta=eta))
    warn_of(choice, rate)
    details = {name: rate.attrs[name] for name in ("rule", "converged", "independent_rows")}
    details |= record(pilot.fit.objective) | {"eta": eta}
    attrs = stamp(CALIBRATED, str(rate.attrs["design"]), **details)
    stats = {"lp": run.logp[:, :kept], "diverging": run.diverging[:, :kept]}
    tree = as_tree(objective, run.chains[:, :kept], attrs, stats, rng)
    sampled, proposed = np.transpose(rounds)
    tree["learning_rate"] = rate.dataset.assign(
        sampled=("round", sampled), proposed=("round", proposed)
    )
    return _judged(pilot, list(map(str, tree["posterior"].data_vars))).marked(tree)


def _judged(pilot: Pilot, names: list[str]) -> Adjusted:
    """The last fit's statuses. An entry is corrected only if it is as wide as `adjust` would be."""
    try:
        return pilot.stretched(lopsided=True).reporting(names).draw().as_plain()
    except Refusal:
        # Rules such as SafeBayes serve where there is no sandwich.
        return Adjusted.unmoved(replace(pilot.fit, reported=tuple(names)), pilot.units, "unchecked")


def _refit(
    objective: PyMCObjective, draws: int, chains: int, task: tuple[float, Warm | None, int]
) -> Refit:
    eta, warm, seed = task
    return refit(objective, seed, eta=eta, warm=warm, draws=draws, chains=chains)
