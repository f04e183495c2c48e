"""A Bambi model's new rows, by Bambi's own predictions of the likelihood's parameters."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.basic import CategoricalRV

from pymc_robust.backends.pymc.evaluating.new_groups import redrawn
from pymc_robust.backends.pymc.evaluating.new_rows import (
    check_alone,
    refuse_lacking,
    refuse_missing,
)
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.outcome import NewRows, distribution, read_by_rows
from pymc_robust.backends.pymc.reading.bambi import BAMBI_ROWS
from pymc_robust.designs.labels import check_spellings
from pymc_robust.designs.rows import Block
from pymc_robust.model.fit import SAMPLE_DIMS, Fit, aligned
from pymc_robust.numerics.arrays import Floats
from pymc_robust.refusal import Refusal


def predictor_names(spec: Any) -> list[str]:
    """The columns that the formula's predictors read."""
    used = set().union(*(x.design.model.var_names for x in spec.conditional_parameters.values()))
    return [name for name in spec.data.columns if name in used - spec.response_term.term.var_names]


def bambi_rows(
    spec: Any,
    fit: Fit[PyMCObjective],
    block: Block,
    data: Any,
    theta: Floats,
    rng: np.random.Generator,
) -> NewRows:
    """From a table. Each new group gets effects of its own."""
    table, complete = pd.DataFrame(data).reset_index(drop=True), fit.objective.rows.complete
    fitted = (spec.data if complete is None else spec.data[complete]).reset_index(drop=True)
    refuse_lacking([name for name in predictor_names(spec) if name not in table])
    for name in predictor_names(spec):
        refuse_missing(name, table[name].isna().to_numpy())
        if not all(own[name].dtype.kind in "iuf" for own in (fitted, table)):
            old, new = ({*own[name].unique().tolist()} for own in (fitted, table))
            for label in new - old:
                check_spellings(
                    pd.Index([label, *old], object, tupleize_cols=False), f"`{name}`", "labels"
                )
    if not len(table):
        raise Refusal("The new data have no rows.")
    first = _Predictor(spec, fit, block, theta[:1], fitted, rng)
    check_alone(fit.objective, block, theta, lambda rows: first.rows(fitted.iloc[rows]))
    found = _Predictor(spec, fit, block, theta, fitted, rng).rows(table)
    return replace(found, observed=_outcomes(spec, fitted, table))


@dataclass(frozen=True)
class _Predictor:
    """Bambi knows only the fitted groups. So new ones borrow their labels, in rounds."""

    spec: Any
    fit: Fit[PyMCObjective]
    block: Block
    theta: Floats
    fitted: pd.DataFrame
    rng: np.random.Generator
    _effects: dict[Any, Floats] = field(default_factory=dict)

    def rows(self, table: pd.DataFrame) -> NewRows:
        objective, parts = self.fit.objective, self.spec.conditional_parameters
        variables = {(x := own.alias or name): objective.model[x] for name, own in parts.items()}
        # Bambi predicts an ordinal outcome's chances, but the graph's `p` holds other values.
        if isinstance((node := distribution(objective, self.block).owner).op, CategoricalRV):
            variables = dict.fromkeys(variables, node.inputs[-1])
        drawn = self._trials(table, read_by_rows(objective, self.block, variables.values()))
        table, rounds, new_groups = self._relabelled(table.reset_index(drop=True))
        natural = objective.constrain(self.theta)
        for _, own in rounds.groupby([0 * rounds.index, *(rounds[name] for name in rounds)]):
            theta = self._with_new_effects(natural, own.iloc[0].to_dict())
            predicted = self._predicted(theta, table.loc[own.index].reset_index(drop=True))
            for name, variable in variables.items():
                values = predicted[name].transpose(*SAMPLE_DIMS, BAMBI_ROWS, ...).values[0]
                if variable not in drawn:
                    drawn[variable] = np.empty((len(values), len(table), *values.shape[2:]))
                drawn[variable][:, own.index] = values
        fresh = rounds.any(axis=1).to_numpy(bool)
        return NewRows(len(table), drawn=drawn, new_groups=new_groups, in_new_group=fresh)

    def _trials(self, table: pd.DataFrame, rest: list[Variable]) -> dict[Variable, np.ndarray]:
        """What else the distribution reads of each row, which can be only its number of trials."""
        response = self.spec.response_term
        if response.term.kind == "proportion":
            absent = sorted(response.term.var_names & {*self.fitted} - {*table})
            trials = response.evaluate_new_data(table.assign(**dict.fromkeys(absent, 0)))[:, 1]
            refuse_lacking(absent * (not trials.any()))
            each = len(self.theta), len(table)
            return {v: np.broadcast_to(trials.astype(v.dtype), each) for v in rest}
        if rest:
            raise Refusal(
                f"`{self.block.name}` is censored or truncated, and new rows have no such limits. "
                "Leave `data` out, or write the model in PyMC with the limits in a `pm.Data`."
            )
        return {}

    @property
    def _terms(self) -> list[Any]:
        parts = self.spec.conditional_parameters.values()
        return [term for part in parts for term in part.group_specific_terms.values()]

    def _relabelled(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, int]:
        """The table with fitted labels only, each row's round by column, and the new groups' count.

        A fitted group has round 0. A column that is also a predictor is left for Bambi to refuse.
        """
        parts = self.spec.conditional_parameters.values()
        others = [term.term for part in parts for term in part.common_terms.values()]
        others += [term.term.expr for term in self._terms]
        names = set().union(*(term.term.factor.var_names for term in self._terms))
        rounds, count = pd.DataFrame(index=table.index), 0
        for name in sorted(names - set().union(*(term.var_names for term in others))):
            known, labels = self.fitted[name].drop_duplicates(), table[name].astype(object)
            new = ~labels.isin(known.astype(object))
            codes, distinct = pd.factorize(labels[new])
            rounds[name], count = 0, count + len(distinct)
            rounds.loc[new, name] = 1 + codes // len(known)
            labels[new] = known.to_numpy(object)[codes % len(known)]
            table = table.assign(**{name: labels.astype(known.dtype)})
        return table, rounds, count

    def _with_new_effects(self, natural: dict[str, np.ndarray], rounds: dict[str, int]) -> Floats:
        objective, new = self.fit.objective, {}
        for term in self._terms:
            name = term.alias or term.name
            if any(key := tuple(rounds.get(x, 0) for x in sorted(term.term.factor.var_names))):
                free = ancestors([objective.model[name]], blockers=objective.graph.free)
                own = next(
                    v
                    for v in free
                    if v.name in (name, f"{name}_offset") and v in objective.graph.free
                )
                if (name, key) not in self._effects:
                    drawn = redrawn(objective, own, self.theta, 1, self.rng)
                    self._effects[name, key] = drawn[:, 0]
                new[own.name] = self._effects[name, key]
        return objective.unconstrain(natural | new) if new else self.theta

    def _predicted(self, theta: Floats, table: pd.DataFrame) -> xr.Dataset:
        objective, stored = self.fit.objective, self.fit.posterior
        known = {*(p.name for p in objective.parameters), *objective.derived}
        names = [str(n) for n, x in stored.items() if n in known and BAMBI_ROWS not in x.dims]
        draws, posterior = objective.constrain(theta, names), {}
        for name in names:
            like = aligned(objective, stored[name].isel(chain=[0], draw=[0])).drop_vars(SAMPLE_DIMS)
            posterior[name] = xr.DataArray(draws[name][None], like.coords, like.dims)
        coords = {"chain": [0], "draw": np.arange(len(theta))}
        tree = xr.DataTree.from_dict({"posterior": xr.Dataset(posterior, coords)})
        try:
            self.spec.predict(tree, data=table)
        except ValueError as error:
            raise Refusal(f"Bambi cannot predict for the new data: {error}") from error
        return tree["posterior"].to_dataset()


def _outcomes(spec: Any, fitted: pd.DataFrame, table: pd.DataFrame) -> np.ndarray | None:
    """The new rows' outcomes as the model codes them, if the table has them all."""
    response = spec.response_term
    names = sorted(response.term.var_names & {*fitted})
    if response.is_weighted and len(absent := {*names} - {*table}) == 1:
        weights = np.asarray(response.data)[:, 1]
        table = table.assign(**{x: 1.0 for x in absent if np.array_equal(fitted[x], weights)})
    if not {*names} <= {*table} or table[names].isna().any(axis=None):
        return None
    if not response.categorical:
        return response.evaluate_new_data(table).reshape(len(table), -1)[:, 0]
    codes = dict(zip(fitted[names[0]], spec.family.get_data(response), strict=True))
    found = table[names[0]].astype(object).map(codes)
    return None if found.isna().any() else found.to_numpy(np.int64)
