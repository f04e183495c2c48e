"""How well the casebook's intervals agree, and the manual's table of that."""

import numpy as np
import pandas as pd
import scipy

from tests.benchmarks.study import markdown, span
from tests.casebook.cases import CASES, REFERENCES

RUN = ["case", "quantity", "form", "seed"]


def factor(ratios):
    """The largest factor by which some ratios differ from 1."""
    return np.exp(np.abs(np.log(ratios)).groupby(["case", "quantity"]).max())


def agreement(found):
    """One row a quantity: its default interval, and the largest factors between its widths."""
    found = found.assign(width=found["upper"] - found["lower"]).set_index(["method", *RUN])
    default, refits = found.loc["auto"], found.loc["refit"]
    by_form = default["width"].groupby(RUN[:3])
    table = default.groupby(RUN[:2])[["lower", "upper", "width", "ratio"]].mean()
    table["status"] = default["status"].groupby(RUN[:2]).agg(lambda own: own.mode()[0])
    table["forms"] = by_form.mean().groupby(RUN[:2]).agg(lambda own: own.max() / own.min())
    table["seeds"] = factor(default["width"] / by_form.transform("mean"))
    alike = default["status"].isin(["corrected", "borrowed"]) & refits["status"].isin(
        ["corrected", "borrowed"]
    )
    table["routes"] = factor((refits["width"] / default["width"])[alike])
    known = REFERENCES.reindex(table.index)
    wanted = 2 * known["error"] * scipy.stats.t.ppf(0.975, known["dof"].clip(lower=2))
    table["reference"], table["reference dof"] = table["width"] / wanted, known["dof"]
    middle = (table["lower"] + table["upper"]) / 2
    table["off centre"] = 2 * (middle - known["estimate"]).abs() / table["width"]
    return table.assign(source=known["source"])


def corrected_by_both(found):
    """Of the quantities that the default corrects, the share that refits correct too."""
    corrected = found.set_index(["method", *RUN])["status"] == "corrected"
    return corrected["refit"][corrected["auto"]].mean()


def table(folder):
    every = pd.concat(map(pd.read_csv, folder.glob("case *.csv")))
    found, rows = agreement(every), {}
    for name, case in CASES.items():
        own, first = found.loc[name], found.loc[name, case.reported[case.headline]]
        rows[name.capitalize()] = {
            "Interval": f"[{first['lower']:.2f}, {first['upper']:.2f}]".replace("-", "−"),
            "Status": first["status"],
            "Width": f"{first['ratio']:.2f}",
            "Reference": f"{first['reference']:.2f} ({first['source']})",
        } | {x.capitalize(): f"{own[x].max() - 1:.0%}" for x in ("forms", "seeds", "routes")}
    ratios = found["reference"].dropna()
    return (
        f"{markdown(pd.DataFrame(rows).T.rename_axis('Analysis'))}\n\n"
        f"Over all {len(ratios)} slopes, the width is {span(ratios)} times the reference."
    )
