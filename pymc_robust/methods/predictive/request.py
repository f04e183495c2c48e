"""The user's new data, read as what is to be predicted of each observed variable."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Constant

from pymc_robust.backends.pymc.evaluating.bambi_rows import bambi_rows, predictor_names
from pymc_robust.backends.pymc.evaluating.joint_rows import JointRows
from pymc_robust.backends.pymc.evaluating.new_rows import pymc_rows
from pymc_robust.backends.pymc.evaluating.objective import PyMCObjective
from pymc_robust.backends.pymc.evaluating.outcome import NewRows, RowDistribution, read_by_rows
from pymc_robust.backends.pymc.reading.bambi import is_bambi
from pymc_robust.designs import Clustered, Design, Grouping, Serial, Survey
from pymc_robust.designs.columns import as_pandas, name_of
from pymc_robust.designs.rows import Block, Rows
from pymc_robust.methods.predictive.clusters import Clusters
from pymc_robust.methods.predictive.dependence import Dependence
from pymc_robust.methods.predictive.paths import Paths, new_steps
from pymc_robust.methods.predictive.predictors import Columns, Predictor, joined
from pymc_robust.methods.predictive.variable import Request
from pymc_robust.model.fit import Fit
from pymc_robust.numerics.arrays import Floats, Ints
from pymc_robust.refusal import Refusal, quoted, warn

LEAST_TIMES = 10  # The fewest times at which the average series of a panel is seen.


@dataclass(frozen=True)
class NewData:
    """The arguments of `sample_predictive` that have these names, and the fit."""

    fit: Fit[PyMCObjective]
    model: Any
    data: Any
    design: Design | None
    times: Any
    clusters: Any

    def __post_init__(self) -> None:
        objective, data, serial = self.fit.objective, self.data, isinstance(self.design, Serial)
        if self.times is not None and not serial:
            raise Refusal("`times` needs the fitted rows' times too, as `design=pmr.Serial(...)`.")
        if self.clusters is not None and not isinstance(self.design, Clustered | Survey):
            raise Refusal("`clusters` needs the fitted rows' too, as `design=pmr.Clustered(...)`.")
        if serial and data is None and self.times is None:
            raise Refusal("A forecast needs the new rows' `data`, or their `times`.")
        if is_bambi(self.model) or data is None or isinstance(data, pd.DataFrame):
            return
        if not isinstance(data, Mapping):
            raise TypeError(
                f"`data` must be a dict of `pm.Data` values, not a {type(data).__name__}."
            )
        containers = [variable.name for variable in objective.model.data_vars]
        if unknown := [
            x for x in data if x not in (*containers, *objective.observed, self._unit_name)
        ]:
            raise Refusal(
                f"`data` has {quoted(unknown)}, but the model's `pm.Data` are "
                f"{quoted(containers, 10) or 'none'}. Put each predictor in a `pm.Data`."
            )

    def rows(self, block: Block, theta: Floats, rng: np.random.Generator) -> NewRows | None:
        """The new rows, or None if they are like the fitted ones."""
        data, times = self.data, None if isinstance(self.times, str) else self.times
        if data is None:
            if times is None:
                return None
            data = pd.DataFrame(index=range(len(times)))
        if is_bambi(self.model):
            return bambi_rows(self.model, self.fit, block, data, theta, rng)
        count = None if times is None else len(times)
        return pymc_rows(self.fit, block, data, count, theta, rng)

    def request(
        self, block: Block, rows: NewRows | None, theta: Floats, grouping: Grouping | None
    ) -> Request:
        """The design's `grouping` is given if its new units have shocks of their own."""
        objective, layout = self.fit.objective, self.fit.objective.rows
        where = layout.slices[layout.blocks.index(block)]
        drawn = (JointRows if block.joint else RowDistribution)(objective, block, theta, rows)
        used, others = self._columns(block, rows)
        predictors = [*Predictor.every(used, layout.used[where])]
        ones = np.ones(np.prod(drawn.shape))
        new = Rows((Block(block.name, drawn.shape, block.dims, np.arange(len(ones))),), ones, ones)
        dependence: Dependence | None = None
        if grouping and isinstance(self.design, Serial):
            dependence = self._paths(grouping, block, new, used | others)
        elif grouping:
            labels = self._labels(self.clusters)
            codes = grouping.index[where] if rows is None else np.arange(len(new))
            codes = (
                np.unique(codes, return_inverse=True)[1] if labels is None else new.codes(labels)[0]
            )
            shared = len(np.unique(codes)) < len(codes)
            dependence = Clusters(grouping, layout.frequency, codes) if shared else None
        exact = isinstance(self.design, Serial) | (rows.in_new_group if rows else False)
        exact = np.broadcast_to(exact, drawn.shape[::-1]).T.ravel()
        return Request(drawn, predictors, dependence, exact)

    @property
    def labels(self) -> Any:
        """The new rows' names: their times if those are distinct, or else their table's index."""
        times: Any = self._labels(self.times) if isinstance(self.design, Serial) else None
        if np.ndim(times) == 1 and (index := pd.Index(as_pandas(times))).is_unique:
            return index
        return getattr(self.data, "index", None)

    @property
    def _unit_name(self) -> str | None:
        """The name that the design's own labels or times go by."""
        design = self.design
        if isinstance(design, Clustered):
            return name_of(design.labels[0])
        return name_of(getattr(design, "time", getattr(design, "psu", None)))

    def _labels(self, given: Any) -> Any:
        """The new rows' clusters or times: those `given`, or the design's own column."""
        name = given if isinstance(given, str) else self._unit_name
        data = {} if self.data is None else self.data
        if isinstance(given, str) and name not in data:
            raise Refusal(f"The new data have no column `{name}`.")
        if isinstance(given, pd.Series) and isinstance(data, pd.DataFrame):
            own, rows = given.index, data.index
            if not own.equals(rows) and len(own) == len(rows) and own.isin(rows).all():
                raise Refusal(
                    "The new rows' times or clusters have the index of `data` in another order. "
                    "Put them in its order, or pass an array to be read by position."
                )
        return data[name] if name in data and (given is None or given is name) else given

    def _columns(self, block: Block, rows: NewRows | None) -> tuple[Columns, Columns]:
        """The fitted and the new values of the columns that the model reads, and of any others."""
        objective, size = self.fit.objective, block.shape[0]
        if len(block.shape) > 1:
            return {}, {}
        if is_bambi(self.model):
            table = pd.DataFrame({} if self.data is None else self.data)
            names = predictor_names(self.model)
            old = {
                name: objective.rows.column(name, "data").values
                for name in self.model.data
                if name in names or name in table
            }
            every = {name: (x, table[name] if rows else x) for name, x in old.items()}
        else:
            read = read_by_rows(objective, block)
            values = {v: v.data for v in read if isinstance(v, Constant)}
            values |= {v: v.get_value() for v in objective.model.data_vars}
            pairs = {v: (x, rows.containers.get(v) if rows else x) for v, x in values.items()}
            names = [v.auto_name for v in read]
            every = {
                v.auto_name: (np.moveaxis(x, axis, 0), np.moveaxis(new, axis, 0))
                for v, (x, new) in pairs.items()
                if new is not None and size in np.shape(x) and np.ndim(x) <= 2
                for axis in [x.shape.index(size)]
            }
        others = {name: every.pop(name) for name in [*every] if name not in names}
        return every, others

    def _paths(self, grouping: Grouping, block: Block, new: Rows, columns: Columns) -> Paths:
        layout = self.fit.objective.rows
        where, times = layout.slices[layout.blocks.index(block)], self._labels(self.times)
        if times is not None and np.ndim(times) == 1 and len(times) not in new.blocks[0].shape:
            raise Refusal(
                f"`times` has {len(times)} values, for {new.blocks[0].shape[0]} new rows."
            )
        found = _series(grouping.index[where], block, len(new), columns)
        if times is not None:
            steps = new_steps(grouping, new.spread(times, "times"))
        elif found is None:
            raise Refusal("The fitted rows share times, so the new rows' `times` must be given.")
        else:
            steps = pd.Series(found[1]).groupby(found[1]).cumcount().to_numpy(float)
        if found is None:
            warn(
                f"No column of both the fitted and the new data tells the series of `{block.name}` "
                "apart. So totals over all the series cover, but one series' own sum may not. Put "
                "each row's series in a `pm.Data`, or in a column of Bambi's table."
            )
            return Paths(grouping, steps, None, None)
        if pd.MultiIndex.from_arrays([steps, found[1]]).has_duplicates:
            raise Refusal(f"Two new rows of one series of `{block.name}` have the same time.")
        series = np.zeros(len(layout), np.intp)
        series[where] = found[0]
        return Paths(grouping, steps, series, found[1])


def _series(time: Ints, block: Block, count: int, columns: Columns) -> tuple[Ints, Ints] | None:
    """The fitted and the new rows' series: by a column, or by dummies, that no time repeats."""
    used, width = time >= 0, int(np.prod(block.shape[1:]))
    candidates = [np.append(np.arange(len(time)), np.arange(count)) % width]
    dummies = np.zeros(len(time) + count, np.intp)
    for place, column in enumerate(joined(columns), 1):
        candidates.append(pd.factorize(column)[0])
        ones = column.eq(1).to_numpy(bool, na_value=False)
        if column.isin([0, 1]).all() and pd.Index(time[used & ones[: len(time)]]).is_unique:
            dummies[ones] = place
    candidates.append(dummies)
    for codes in sorted(candidates, key=lambda own: len(np.unique(own[: len(time)]))):
        old, new = np.split(codes, [len(time)])
        distinct = not pd.MultiIndex.from_arrays([time[used], old[used]]).has_duplicates
        # A series is seen at many times, which a continuous predictor's value is not.
        if distinct and len(np.unique(old)) * LEAST_TIMES <= used.sum():
            return old, new
    return None
