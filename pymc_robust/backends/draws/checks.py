"""Refusals of fits whose log-likelihood is not well approximated by a quadratic over the draws."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pymc_robust.backends.draws.families import families, indices
from pymc_robust.backends.draws.prior import noise_edge
from pymc_robust.backends.draws.quadratics import draws_needed
from pymc_robust.backends.draws.surrogate import Surrogate
from pymc_robust.designs import Design, Independent
from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.model.parameters import Parameter
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.numerics.budgets import SOME_DRAWS
from pymc_robust.refusal import Refusal, quoted

# With fewer, a prior that has a third of the curvature would pass for Monte Carlo error.
DRAWS_PER_PARAMETER = 20
# A missing parameter leaves near-normal residuals from the quadratics, while higher powers of the
# known ones leave long tails. So a parameter is missing if one direction of the residuals has over
# this share of the variance, and a kurtosis under the second number.
MOST_MISSING, NEAR_NORMAL = 0.02, 4.5
# Limits on the residual variance in any one direction, and on `roughness`. The gallery's models
# that a stretch suits stay under a third of each.
MOST_LEFT, MOST_ROUGHNESS = 0.15, 0.1
# The data's share of the posterior's curvature, in the direction where it is largest, must lie
# between these. The second allows for Monte Carlo error.
LEAST_CURVATURE, MOST_CURVATURE = 1 / 3, 1.5
# A row or a unit with this share of a parameter's squared scores is taken to be the only one that
# informs it.
ALONE = 0.95
# Half of the rows do not inform a parameter if they have under this share. For a slope it is 0.02.
UNINFORMED = 0.001


def check_draws(draws: int, size: int = 0) -> None:
    """Refuse too few draws for a regression on `size` parameters."""
    if draws < (least := max(SOME_DRAWS, DRAWS_PER_PARAMETER * size)):
        raise Refusal(
            f"{draws} draws are too few to show each row's score and curvature"
            f"{f' in {size} parameters' * bool(size)}. Sample at least {least}."
        )


def check_surrogate(
    objective: Surrogate, entries: dict[str, Ints], design: Any, advice: str
) -> None:
    """Refuse a poor approximation.

    `entries` has each parameter's flat positions, and `advice` ends any refusal.
    """
    found = objective.approximation
    data = f"The log-likelihood of {quoted(block.name for block in objective.rows.blocks)}"
    names = quoted((p.name for p in found.parameters), 10)
    left, each = found.residuals[:, :-1], np.square(found.scores).sum() / found.frame.size
    worst = left @ np.linalg.eigh(left.T @ left)[1][:, -1]
    size = np.mean(worst**2)
    if size > MOST_MISSING * min(each, 1) and np.mean(worst**4) < NEAR_NORMAL * size**2:
        raise Refusal(
            f"{data} varies with more than {names}, so a parameter is missing from the posterior. "
            "Store every variable that the likelihood uses, group effects too. If they are all "
            "there, name them in `parameters`."
        )
    _check_effects(objective, entries, design, advice)
    if size > MOST_LEFT * each or objective.roughness > MOST_ROUGHNESS:
        more, needed = "", draws_needed(found.frame.size)
        if len(left) < needed < np.inf:
            more = f" With {needed:.0f} draws, each row could have any curvature."
        raise Refusal(
            f"{data} is far from quadratic in {names}. Either the posterior is curved, or it lacks "
            "a parameter, or the rows have discrete latent values. Store effects as the "
            f"likelihood uses them (`tau * z`), and sum discrete values out.{more} {advice}"
        )
    if (largest := np.linalg.eigvalsh(found.sensitivity)[-1]) < LEAST_CURVATURE:
        raise Refusal(
            f"{data} accounts for little or none of how closely the draws pin {names}. Store the "
            "log density of every row that was fitted, and not a density, a deviance or a loss. "
            "If the prior really has nearly all the information, pass the model."
        )
    if largest > MOST_CURVATURE * (1 + noise_edge(found.z)):
        raise Refusal(
            f"{data} allows {names} less spread than the draws have. Either the fit was tempered, "
            "weighted or approximate, and the stored terms lack those factors, or the posterior "
            f"is curved. {advice}"
        )


def _check_effects(
    objective: Surrogate, entries: dict[str, Ints], design: Any, advice: str
) -> None:
    """Refuse effects that belong to the design's units, or that hint at a design not given."""
    found, rows = objective.approximation, objective.rows
    squares = np.square(found.scores @ found.frame.inverse)
    for name, columns, axes in _arrays(found.parameters, entries, squares):
        own = squares[:, columns]
        if design is None and any(_splits_rows(own, index) for index in axes):
            raise Refusal(
                f"{name} looks like group effects: each entry has its own rows. Pass "
                "`design=pmr.Independent()` if rows of one group are independent given its effect. "
                f"If they are not, the groups are the units, which needs their prior. {advice}"
            )
        units = (design if isinstance(design, Design) else Independent()).units(rows)
        if any(_has_own_units(g.sums @ own) for g in units.groupings if g.sign > 0):
            raise Refusal(
                f"The log-likelihood is conditional on {name}, whose entries each belong to "
                f"one unit of the design ({units.description}). Each absorbs its unit's error, so "
                "the intervals would be far too narrow. Store the log-likelihood of each whole "
                f"group, with its effects integrated out. {advice}"
            )


def _arrays(
    parameters: list[Parameter], entries: dict[str, Ints], squares: Floats
) -> Iterator[tuple[str, Ints, Sequence[Ints]]]:
    """What may be group effects: its name, its entries of θ, and their positions along its axes.

    That is an array, however it is stored, or all the scalars that few rows inform.
    """
    scalars = {p.name: p.where.start for p in parameters if p.size == 1}
    found: list[tuple[str, Ints, Sequence[Ints]]] = [
        (f"`{p.name}`", np.r_[p.where], np.unravel_index(entries[p.name], p.shape))
        for p in parameters
        if p.size > 1
    ]
    for family, names in families(scalars).items():
        found.append((f"`{family}`", np.array([scalars[name] for name in names]), indices(names)))
    half = len(squares) // 2
    rest = {
        name: at
        for name, at in scalars.items()
        if np.partition(squares[:, at], half)[:half].sum() < UNINFORMED * squares[:, at].sum()
    }
    found.append((quoted(rest), np.array([*rest.values()]), [np.arange(len(rest))]))
    return (own for own in found if len(own[1]) + 1 >= MIN_UNITS)


def _splits_rows(squares: Floats, index: Ints) -> bool:
    """Whether most rows have a score for one value of `index` alone."""
    if index.max() + 2 < MIN_UNITS:
        return False
    sums = squares @ (index[:, None] == np.arange(index.max() + 1))
    totals = sums.sum(axis=1)
    touched = totals > np.quantile(totals, 0.95) / 100
    return bool(np.median(sums[touched].max(axis=1) / totals[touched]) > ALONE)


def _has_own_units(squares: Floats) -> bool:
    """Whether entries (columns) each have scores in one unit. Zero-sum ones also have the last."""
    if len(squares) < MIN_UNITS:
        return False
    largest = np.argpartition(-squares, 2, axis=0)[:2]
    alone = np.take_along_axis(squares, largest, 0).sum(axis=0) > ALONE * squares.sum(axis=0)
    return bool(alone.mean() > 0.5 and len(np.unique(largest[:, alone])) >= MIN_UNITS)
