"""A user's design, resolved against a model."""

from dataclasses import replace
from typing import Any

from pymc_robust.designs import Design, Independent, Units
from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.designs.simulator import as_simulator
from pymc_robust.model.structure import Structure
from pymc_robust.refusal import Refusal, quoted


def check_design(design: Any) -> None:
    """Refuse anything but a design that has units, or None."""
    if as_simulator(design):
        raise TypeError(
            "This method needs independent units, and a simulator gives none. Pass a design such "
            "as `pmr.Spatial`, or use `pmr.sandwich`, `pmr.adjust` or `pmr.curvature`."
        )
    if not isinstance(design, Design | None):
        raise TypeError(
            f"`design` must be a design, but got {type(design).__name__}. For cluster labels, "
            "pass `design=pmr.Clustered(labels)`."
        )


def read_units(structure: Structure, design: Any) -> Units:
    """Resolve a design against a model. With none, refuse a model that hints at dependence."""
    objective = structure.objective
    check_design(design)
    if design is None and (linked := [b.name for b in objective.rows.blocks if b.linked]):
        raise Refusal(
            f"The rows of {quoted(linked)} read one another's values, so they are not independent. "
            "Pass a simulator of the true model as `design`, or a design such as `pmr.Spatial`."
        )
    units = (design or Independent()).units(objective.rows)
    if design is None and (effects := structure.effects):
        raise Refusal(
            f"{quoted(p.name for p in effects)} look{'s' * (len(effects) == 1)} like group "
            "effects: each entry has its own rows. Pass `design=pmr.Clustered(labels)` with each "
            "row's group, or "
            "`design=pmr.Independent()` if rows of one group are independent given its effect."
        )
    if (count := units.groupings[0].copies.sum()) < MIN_UNITS:
        raise Refusal(f"The data have only {count:.0f} units, and five are the least.")
    if joint := [block.name for block in objective.rows.blocks if block.joint]:
        given = f", with each row of {quoted(joint)} conditional on those before it"
        return replace(units, description=units.description + given)
    return units
