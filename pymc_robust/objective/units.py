"""A user's design, resolved against a model."""

from pymc_robust.core.arrays import Floats, quoted
from pymc_robust.designs import Design, Independent, Units
from pymc_robust.designs.base import MIN_UNITS
from pymc_robust.designs.simulator import DesignOrSimulator, as_simulator
from pymc_robust.distributions.density import is_linked
from pymc_robust.objective.effects import find_group_effects
from pymc_robust.objective.objective import Objective


def read_units(objective: Objective, design: DesignOrSimulator, theta: Floats) -> Units:
    """Resolve a design at a typical θ. With none, refuse a model that hints at dependence."""
    design = as_simulator(design) or design
    if design is not None and not isinstance(design, Design):
        raise TypeError(
            f"`design` must be a design, but got {type(design).__name__}. For cluster labels, "
            "pass `design=pmr.Clustered(labels)`."
        )
    if design is None and (linked := [v.name for v in objective.graph.data if is_linked(v)]):
        raise ValueError(
            f"The rows of {quoted(linked)} read one another's values, so they are not independent. "
            "Pass a simulator of the true model as `design`, or a design such as `pmr.Spatial`."
        )
    units = (design or Independent()).units(objective.rows)
    if design is None and (effects := find_group_effects(objective, theta)):
        raise ValueError(
            f"{quoted(p.name for p in effects)} looks like group effects: each entry has its own "
            "rows. Pass `design=pmr.Clustered(labels)` with each row's group, or "
            "`design=pmr.Independent()` if rows of one group are independent given its effect."
        )
    if (count := units.groupings[0].copies.sum()) < MIN_UNITS:
        raise ValueError(f"The data have only {count:.0f} units, and five are the least.")
    return units
