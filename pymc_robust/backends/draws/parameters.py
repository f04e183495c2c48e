"""The entries of a posterior's variables that make up θ: those that the user names, or a choice."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from pymc_robust.backends.draws.checks import check_draws
from pymc_robust.backends.draws.choice import ParameterChoice
from pymc_robust.backends.draws.families import families
from pymc_robust.backends.draws.log_likelihood import LogLikelihood
from pymc_robust.backends.draws.rounding import independent, rounding_steps
from pymc_robust.backends.draws.supports import Interval, Support
from pymc_robust.backends.draws.unbounded import is_one_signed
from pymc_robust.model.parameters import Names, as_names
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import MAX_PARAMETERS
from pymc_robust.numerics.draws import varies
from pymc_robust.refusal import Refusal, quoted


class Columns(NamedTuple):
    """Some variables' entries on the whole line. The other fields have a value for each.

    Attributes
    ----------
    steps
        As `rounding_steps` gives them, on this scale.
    owners, places
        The entry's variable, and its flat position there.
    """

    values: Floats
    steps: Floats
    owners: np.ndarray
    places: Ints

    @classmethod
    def of(cls, name: str, draws: Floats, support: Support) -> Self:
        """The entries of one variable that vary."""
        flat, free = (x.reshape(len(draws), -1) for x in (draws, support.forward(draws)))
        at = np.flatnonzero(varies(flat) & varies(free))
        steps = rounding_steps(flat[:, at]) * free[:, at].std(axis=0) / flat[:, at].std(axis=0)
        return cls(free[:, at], steps, np.full(len(at), name, object), at)

    @classmethod
    def spanning(cls, parts: list[Self]) -> Self:
        """Independent entries that span all of some parts."""
        every = cls(*map(np.hstack, zip(*parts, strict=True)))
        kept = independent(every.values, every.steps)
        return cls._make(x[..., kept] for x in every)


def read_parameters(
    draws: Mapping[str, Floats],
    supports: Mapping[str, Support],
    levels: Floats,
    terms: LogLikelihood,
    named: Names,
) -> tuple[dict[str, Ints], Floats]:
    """The entries of each variable that make up θ, and the draws of θ."""
    groups, count = families(draws) if named is None else _named(draws, named), len(levels)
    candidates, doubts = {}, {}
    for family, names in groups.items():
        if named is None and sum(draws[n][0].size for n in names) > min(MAX_PARAMETERS, count // 4):
            continue
        parts = [Columns.of(n, draws[n], supports.get(n, Interval())) for n in names]
        found, varying = Columns.spanning(parts), sum(len(own.places) for own in parts)
        # A symmetric matrix repeats half of its entries. Fitted values repeat far more.
        if 0 < varying <= 2 * len(found.places) or named is not None:
            sure = names[0] in supports or not all(is_one_signed(draws[n]) for n in names)
            candidates[family], doubts[family] = found, varying - sure * len(found.places)
    values = {family: own.values for family, own in candidates.items()}
    chosen = ParameterChoice(values, doubts, levels).made(terms.sketch) if named is None else groups
    if not chosen:
        raise Refusal(
            f"The log-likelihood of {quoted(block.name for block in terms.rows.blocks)} varies "
            f"with none of the posterior's continuous variables of up to {MAX_PARAMETERS} entries "
            f"({quoted(candidates) or 'it has none'}). Either its parameters are missing from the "
            "posterior, or each row has its own, or it was computed for other draws."
        )
    theta, _, owners, places = Columns.spanning([candidates[family] for family in chosen])
    check_draws(count, len(places))
    return {name: places[owners == name] for name in dict.fromkeys(owners)}, theta


def _named(draws: Mapping[str, Floats], named: Names) -> dict[str, list[str]]:
    """An array's name stands for all its columns."""
    known, names = {name: [name] for name in draws} | families(draws), as_names(named, "parameters")
    if unknown := [name for name in names if name not in known]:
        raise Refusal(
            f"`parameters` has {quoted(unknown)}, but the posterior's continuous variables are "
            f"{quoted(families(draws), 10)}."
        )
    groups = {name: known[name] for name in names}
    if (size := sum(draws[n][0].size for own in groups.values() for n in own)) > MAX_PARAMETERS:
        raise Refusal(f"`parameters` has {size} entries, and the limit is {MAX_PARAMETERS}.")
    return groups
