"""A study: some cases, each run on a fixed number of samples, and the table that they make."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import pandas as pd

import pymc_robust as pmr

QUIET = {"cores": 1, "progressbar": False}
SEED = 2027  # Sample i of every case has the seed (SEED, i).


def share(values):
    return f"{np.mean(values):.3f}".removeprefix("0")


def mean(values):
    return f"{np.mean(values):.2f}"


def geometric(values):
    return f"{np.exp(np.log(values).mean()):.2f}"


def median(values):
    return f"{np.median(values):.2f}"


def span(values):
    return f"{np.min(values):.2f} to {np.max(values):.2f}"


def each(summary):
    """For a column whose cells have several numbers."""
    return lambda values: ", ".join(map(summary, np.transpose(values)))


def text(values):
    return values[0]


# Whether the plain interval holds the truth, whether ours does, and the ratio of their widths.
HELD = {"Plain": share, "Corrected": share, "Width": geometric}


def held(plain, ours, truth, level=0.95):
    """The columns of `HELD`, from draws along the first axis. Further entries are averaged."""
    tails = [(1 - level) / 2, (1 + level) / 2]
    # The usual quantiles of a hundred draws hold 93%, and Weibull's hold 95%.
    ends = np.array([np.quantile(x, tails, axis=0, method="weibull") for x in (plain, ours)])
    covers = ((ends[:, 0] < truth) & (truth < ends[:, 1])).reshape(2, -1).mean(axis=1)
    widths = np.log(ends[:, 1] - ends[:, 0]).reshape(2, -1).mean(axis=1)
    return [*covers, np.exp(widths[1] - widths[0])]


def draws_of(group, name, entry=0):
    values = group[name].values
    return values.reshape(values.shape[0] * values.shape[1], -1)[:, entry]


def held_by(robust, truth, name="b", entry=0):
    """`held`, for one entry of an adjusted fit."""
    return held(*(draws_of(robust[g], name, entry) for g in ("unadjusted", "posterior")), truth)


def timed(function, *args, **kwargs):
    start = perf_counter()
    result = function(*args, **kwargs)
    return result, perf_counter() - start


def markdown(table):
    rows = [[table.index.name or "", *table.columns], ["---"] * (1 + table.shape[1])]
    rows += [[label, *row] for label, row in table.fillna("").iterrows()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


@dataclass(frozen=True)
class Study:
    """`cases` maps a row's label to a function of a Generator, which gives one value a column.

    A function that gives a dict of such rows adds them all. `columns` maps each heading to the
    summary of its values. `arrange` may reshape the table of those summaries.
    """

    name: str
    heading: str
    cases: dict[str, Callable]
    samples: int
    columns: dict[str, Callable]
    arrange: Callable = lambda table: table

    def run(self, case, samples):
        """Each sample's values, or None where it was refused."""
        found = []
        for index in range(samples):
            try:
                found.append(self.cases[case](np.random.default_rng([SEED, index])))
            except pmr.Refusal:
                found.append(None)
        return found

    def table(self, results):
        """Markdown, from what `run` gave for each case."""
        rows, counts = {}, {len(found) for found in results.values()}
        for case, found in results.items():
            answers = [own if isinstance(own, dict) else {"": own} for own in found if own]
            for part in answers[0] if answers else [""]:
                values = zip(self.columns.items(), *(own[part] for own in answers), strict=True)
                cells = {name: of(own) for (name, of), *own in values if own and None not in own}
                cells |= {"Refused": str(refused)} if (refused := found.count(None)) else {}
                rows[": ".join(filter(None, [case, part]))] = cells
        table = pd.DataFrame(rows.values(), list(rows), [*self.columns, "Refused"], object)
        table = self.arrange(table.dropna(axis=1, how="all").rename_axis(self.heading))
        return markdown(table) + "".join(f"\n\n{n} samples a row." for n in counts if n > 1)
